"""Works out the bytes that each token of a Hugging Face tokenizer spells."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

from wfstdec.text.vocabulary import WORD_START, Vocabulary, piece_spelling

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}


class Spellings:
    """Of the target side. `size` is the model's, which may have rows that no token uses."""

    def __init__(self, tokenizer: Any, size: int, eos: int) -> None:
        self._tokenizer, self._eos = tokenizer, eos
        # Marian and FSMT may have a target vocabulary of its own, which `len` does not count.
        own = getattr(tokenizer, "decoder", None)
        own = own if isinstance(own, dict) else {}
        count = min(size, max(len(tokenizer), len(own)))
        if _has_two_vocabularies(tokenizer):
            known = [own.get(index) for index in range(count)]
        else:
            known = tokenizer.convert_ids_to_tokens(list(range(count)))
        added = {t.content: t.special for t in tokenizer.added_tokens_decoder.values()}
        control = {*tokenizer.all_special_tokens, *filter(added.get, added)}
        control |= {*getattr(tokenizer, "supported_language_codes", ())}
        control |= {*getattr(tokenizer, "lang_token_to_id", ())}
        self._ids: dict[str, int] = {}
        for index in range(size):
            name = known[index] if index < count else None
            if name is None or name in self._ids:
                control.add(name := f"<unused {index}>")
            self._ids[name] = index
        self._steps = _steps(tokenizer)
        ordinary = [name for name in self._ids if name not in control and name not in added]
        spell = _speller(tokenizer, ordinary, self._steps)
        self._bytes = [
            b"" if name in control or index == eos else spell(name)
            for name, index in self._ids.items()
        ]

    def silence(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            self._bytes[token] = b""

    def stop_at(self, text: str) -> tuple[list[int], list[int]]:
        """Cuts each token off at `text`. Returns those with nothing left, and then the others."""
        if (named := self._ids.get(text)) is not None and not self._bytes[named]:
            return [named], []
        stop = (text.lstrip(" ") or text).encode()
        whole: list[int] = []
        partial: list[int] = []
        for index, own in enumerate(self._bytes):
            if stop and stop in own:
                self._bytes[index] = own.partition(stop)[0].rstrip()
                (partial if self._bytes[index] else whole).append(index)
        return whole, partial

    def vocabulary(self, *, follows_prompt: bool) -> Vocabulary:
        tokenizer, steps = self._tokenizer, self._steps
        spellings = [b"" if b"\n" in own or b"\r" in own else own for own in self._bytes]
        is_moses = hasattr(tokenizer, "moses_tokenize")
        first = [] if is_moses else target_ids(tokenizer, "a")
        has_space = b"".join(spellings[i] for i in first if i < len(spellings)).startswith(b" ")
        unk = self._ids.get(tokenizer.unk_token)
        splits = steps & {"BertPreTokenizer", "Whitespace"} and not steps & {
            "ByteLevel",
            "Metaspace",
        }
        return Vocabulary(
            tuple(self._ids),
            tuple(spellings),
            self._eos,
            None if unk == self._eos else unk,
            leading_space=None if follows_prompt else has_space,
            splits_punctuation=bool(splits or is_moses),
        )


def splits_targets(tokenizer: Any) -> bool:
    """FSMT's tokenizer reads any text as a source."""
    return not hasattr(tokenizer, "tgt_vocab_size")


def _has_two_vocabularies(tokenizer: Any) -> bool:
    return getattr(tokenizer, "separate_vocabs", False) or not splits_targets(tokenizer)


def target_ids(tokenizer: Any, text: str) -> list[int]:
    keys = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    return tokenizer(text_target=text, **keys)["input_ids"]


def _speller(
    tokenizer: Any, names: Sequence[str], steps: Collection[str]
) -> Callable[[str], bytes]:
    def common(test: Callable[[str], bool]) -> bool:
        return sum(map(test, names)) * 20 > len(names)

    if "ByteLevel" in steps or hasattr(tokenizer, "byte_decoder"):
        return lambda name: b"".join(
            bytes([_BYTE_OF[each]]) if each in _BYTE_OF else each.encode() for each in name
        )
    if set(names) == set(map(chr, range(256))):  # ByT5
        return lambda name: name.encode("latin-1" if len(name) == 1 else "utf-8")
    if any(name.startswith(WORD_START) for name in names):
        return _sentencepiece
    if "WordPiece" in steps or common(lambda name: name.startswith("##")):
        return lambda name: (name[2:] if name.startswith("##") else f" {name}").encode()
    if common(lambda name: name.endswith("</w>")):
        return lambda name: name.replace("</w>", " ").encode()
    if common(lambda name: name.endswith("@@")):
        return lambda name: (name[:-2] if name.endswith("@@") else f"{name} ").encode()
    return str.encode if " " in names else lambda name: f" {name}".encode()


def _sentencepiece(name: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(name)
    return bytes.fromhex(byte[1]) if byte else piece_spelling(name)


def _steps(tokenizer: Any) -> set[str]:
    """The types of the tokenizer's model, pre-tokenizers and decoders."""
    if (backend := getattr(tokenizer, "backend_tokenizer", None)) is None:
        return set()
    found = {type(backend.model).__name__}
    # The whole tokenizer's JSON would hold its vocabulary too.
    parts = filter(None, [backend.pre_tokenizer, backend.decoder])
    waiting = [json.loads(part.__getstate__()) for part in parts]
    for step in waiting:
        found.add(step["type"])
        waiting += step.get("pretokenizers", []) + step.get("decoders", [])
    return found
