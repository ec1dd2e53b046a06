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
    """The bytes that each target token spells. A control token spells none.

    `size` is that of the model's output layer, which may have rows that no token uses.
    """

    def __init__(self, tokenizer: Any, size: int, eos: int) -> None:
        self._tokenizer = tokenizer
        self._eos = eos
        control = _control_names(tokenizer)
        self._ids: dict[str, int] = {}
        for index, name in enumerate(_target_names(tokenizer, size)):
            if name is None or name in self._ids:
                name = f"<unused {index}>"
                control.add(name)
            self._ids[name] = index
        self._components = _component_types(tokenizer)
        added = {token.content for token in tokenizer.added_tokens_decoder.values()}
        ordinary = [name for name in self._ids if name not in control and name not in added]
        spell = _speller(tokenizer, ordinary, self._components)
        self._bytes = [
            b"" if name in control or index == eos else spell(name)
            for name, index in self._ids.items()
        ]

    def silence(self, tokens: Iterable[int]) -> None:
        """Makes these tokens spell nothing, as control tokens do."""
        for token in tokens:
            self._bytes[token] = b""

    def stop_at(self, text: str) -> tuple[list[int], list[int]]:
        """Cuts off each token that holds the stop `text`.

        Returns the tokens with nothing left, and then the others. With the stop `;`, the token `;`
        is of the first kind, and `);` is of the second and spells `)`.
        """
        token = self._ids.get(text)
        if token is not None and not self._bytes[token]:
            return [token], []
        stop = (text.lstrip(" ") or text).encode()
        emptied: list[int] = []
        shortened: list[int] = []
        for token, spelling in enumerate(self._bytes):
            if stop and stop in spelling:
                self._bytes[token] = spelling.partition(stop)[0].rstrip()
                if self._bytes[token]:
                    shortened.append(token)
                else:
                    emptied.append(token)
        return emptied, shortened

    def vocabulary(self, *, follows_prompt: bool) -> Vocabulary:
        tokenizer = self._tokenizer
        # An output is one line, so a token with a line break spells nothing.
        spellings = [b"" if b"\n" in text or b"\r" in text else text for text in self._bytes]
        is_moses = hasattr(tokenizer, "moses_tokenize")
        # Tokenising a word shows whether the tokenizer puts a space before a text.
        sample = [] if is_moses else target_ids(tokenizer, "a")
        has_space = b"".join(spellings[i] for i in sample if i < len(spellings)).startswith(b" ")
        unk = self._ids.get(tokenizer.unk_token)
        splits_punctuation = bool(self._components & {"BertPreTokenizer", "Whitespace"})
        keeps_spaces = bool(self._components & {"ByteLevel", "Metaspace"})
        return Vocabulary(
            tuple(self._ids),
            tuple(spellings),
            self._eos,
            None if unk == self._eos else unk,
            leading_space=None if follows_prompt else has_space,
            splits_punctuation=is_moses or (splits_punctuation and not keeps_spaces),
        )


def _target_names(tokenizer: Any, size: int) -> list[str | None]:
    """Returns the token for each of `size` ids, or None where the tokenizer has none."""
    # Marian and FSMT may have a separate target vocabulary, which `len` does not count.
    target_vocabulary = getattr(tokenizer, "decoder", None)
    if not isinstance(target_vocabulary, dict):
        target_vocabulary = {}
    count = min(size, max(len(tokenizer), len(target_vocabulary)))
    if _has_two_vocabularies(tokenizer):
        names = [target_vocabulary.get(index) for index in range(count)]
    else:
        names = tokenizer.convert_ids_to_tokens(list(range(count)))
    return names + [None] * (size - count)


def _control_names(tokenizer: Any) -> set[str]:
    """Returns the special tokens and the language codes."""
    is_special = {token.content: token.special for token in tokenizer.added_tokens_decoder.values()}
    names = set(tokenizer.all_special_tokens)
    names.update(name for name in is_special if is_special[name])
    names.update(getattr(tokenizer, "supported_language_codes", ()))
    names.update(getattr(tokenizer, "lang_token_to_id", ()))
    return names


def splits_targets(tokenizer: Any) -> bool:
    """Whether it can tokenise target text. FSMT's tokenizer reads any text as a source."""
    return not hasattr(tokenizer, "tgt_vocab_size")


def _has_two_vocabularies(tokenizer: Any) -> bool:
    return getattr(tokenizer, "separate_vocabs", False) or not splits_targets(tokenizer)


def target_ids(tokenizer: Any, text: str) -> list[int]:
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    return tokenizer(text_target=text, **options)["input_ids"]


def _speller(
    tokenizer: Any, names: Sequence[str], components: Collection[str]
) -> Callable[[str], bytes]:
    """Tells from the tokens' names how they mark spaces, and returns a function that spells one."""

    def is_common(has_marker: Callable[[str], bool]) -> bool:
        """Whether over 5% of the names have the marker. A few may look like that by chance."""
        return sum(map(has_marker, names)) * 20 > len(names)

    if "ByteLevel" in components or hasattr(tokenizer, "byte_decoder"):
        return _spell_byte_level
    if set(names) == set(map(chr, range(256))):  # ByT5
        return lambda name: name.encode("latin-1" if len(name) == 1 else "utf-8")
    if any(name.startswith(WORD_START) for name in names):
        return _spell_sentencepiece
    if "WordPiece" in components or is_common(lambda name: name.startswith("##")):
        return lambda name: (name[2:] if name.startswith("##") else f" {name}").encode()
    if is_common(lambda name: name.endswith("</w>")):
        return lambda name: name.replace("</w>", " ").encode()
    if is_common(lambda name: name.endswith("@@")):
        return lambda name: (name[:-2] if name.endswith("@@") else f"{name} ").encode()
    if " " in names:  # The tokens are characters.
        return str.encode
    return lambda name: f" {name}".encode()  # The tokens are words.


def _spell_byte_level(name: str) -> bytes:
    """GPT-2's tokenizer writes each byte as a printable character."""
    return b"".join(bytes([_BYTE_OF[char]]) if char in _BYTE_OF else char.encode() for char in name)


def _spell_sentencepiece(name: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(name)
    return bytes.fromhex(byte[1]) if byte else piece_spelling(name)


def _component_types(tokenizer: Any) -> set[str]:
    """Returns the types of the tokenizer's model, pre-tokenizers and decoders."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        return set()
    types = {type(backend.model).__name__}
    # The whole tokenizer's JSON would hold its vocabulary too.
    parts = filter(None, [backend.pre_tokenizer, backend.decoder])
    pending = [json.loads(part.__getstate__()) for part in parts]
    while pending:
        component = pending.pop()
        types.add(component["type"])
        pending += component.get("pretokenizers", []) + component.get("decoders", [])
    return types
