"""What a checkpoint reads before it writes: the source with its prefix, prompt or languages."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from rapidfuzz.distance import Postfix, Prefix

from wfstdec.errors import WfstdecError
from wfstdec.models.pretrained import languages
from wfstdec.models.pretrained.loading import Checkpoint
from wfstdec.models.pretrained.spelling import target_ids

_SOURCE = "{source}"


@dataclass(frozen=True)
class Wording:
    prefix: str | None
    prompt: str | None
    chat: bool | None
    source_lang: str | None
    target_lang: str | None


class Inputs:
    def __init__(self, checkpoint: Checkpoint, wording: Wording) -> None:
        self._tokenizer = tokenizer = checkpoint.tokenizer
        self._config = config = checkpoint.config
        self._generation = checkpoint.generation_config
        self._lock = checkpoint.lock
        self._special = [t.content for t in tokenizer.added_tokens_decoder.values() if t.special]
        self.ids = lru_cache(4096)(self._ids)
        self.is_seq2seq: bool = config.is_encoder_decoder
        if wording.prompt is not None and _SOURCE not in wording.prompt:
            raise WfstdecError(f"the prompt must hold {_SOURCE}")
        prompt = wording.prompt or _SOURCE
        for key in ("source_lang", "target_lang"):
            if f"{{{key}}}" in prompt:
                if getattr(wording, key) is None:
                    raise WfstdecError(f"the prompt holds {{{key}}}: set the key {key}")
                prompt = prompt.replace(f"{{{key}}}", getattr(wording, key))
        self._template = prompt.replace(_SOURCE, (wording.prefix or "") + _SOURCE)
        chat_template = getattr(tokenizer, "chat_template", None)
        wants_languages = bool(wording.source_lang or wording.target_lang)
        # TranslateGemma's template writes the instruction itself, from the two languages.
        chat_takes_languages = wants_languages and "source_lang_code" in str(chat_template)
        has_instruction = bool(wording.prefix) or chat_takes_languages
        by_default = bool(chat_template) and has_instruction and not wording.prompt
        self.is_chat = by_default if wording.chat is None else wording.chat
        is_worded = bool(wording.prefix or wording.prompt or self.is_chat)
        self.reads_source = self.is_seq2seq or is_worded
        if self.is_chat:
            if not chat_template:
                raise WfstdecError("the model has no chat template: give it a prompt instead")
            self._template = self._as_chat(wording, chat_takes_languages)
        elif not self.is_seq2seq and not wording.prompt:
            self._template += "\n"
        is_told = _names_languages(wording) or (self.is_chat and chat_takes_languages)
        if wants_languages and not self.is_seq2seq and not is_told:
            raise WfstdecError(
                "a causal model takes languages through its prompt, "
                "as {source_lang} and {target_lang}"
            )
        # The tokens that the decoder reads before its first choice, unless a prompt is there.
        self.start = self._seq2seq_start(wording) if self.is_seq2seq else [self._first_token()]

    def target_ids(self, text: str) -> list[int]:
        with self._lock:
            if self.reads_source and not self.is_seq2seq and not self._template[-1].isspace():
                spaced = target_ids(self._tokenizer, f" {text}")
                return min(spaced, target_ids(self._tokenizer, text), key=len) if text else []
            return target_ids(self._tokenizer, text)

    @property
    def shared_start(self) -> list[int]:
        """The tokens that stand before any source."""
        first, second = self.ids("A"), self.ids("語")
        return first[: Prefix.similarity(first, second)]

    def source_range(self, ids: list[int]) -> range:
        """Which of the tokens that are read belong to the source, and not to the template."""
        first, second = self.ids("A"), self.ids("語")
        before = min(Prefix.similarity(ids, first), Prefix.similarity(ids, second))
        after = min(Postfix.similarity(ids, first), Postfix.similarity(ids, second))
        return range(before, len(ids) - after)

    def is_unknown(self, character: str) -> bool:
        with self._lock:
            return self._tokenizer.unk_token_id in self._tokenised(character, False)

    def _ids(self, source: str) -> list[int]:
        """All the tokens that are read before the output."""
        if not self.reads_source:
            return self.start
        # The name of a special token is text in the source, and not in the template.
        pieces = self._template.split(_SOURCE)
        cut = [source]
        for name in self._special:
            if len(name) > 1 and name in source:
                cut = [part for piece in cut for part in _cut_inside(piece, name)]
        texts = pieces[:1]
        for piece in pieces[1:]:
            texts[-1:] = [texts[-1] + cut[0], *cut[1:]]
            texts[-1] += piece
        with self._lock:
            first, *others = (self._tokenised(text, False) for text in texts)
            whole = self._tokenised(texts[0], not self.is_chat)
        # Whatever the tokenizer adds goes around all the parts.
        at = next(i for i in range(len(whole) + 1) if whole[i : i + len(first)] == first)
        end = at + len(first)
        return [*whole[:end], *(token for ids in others for token in ids), *whole[end:]]

    def _tokenised(self, text: str, add_special: bool) -> list[int]:
        return self._tokenizer(text, add_special_tokens=add_special, verbose=False)["input_ids"]

    def _first_token(self) -> int:
        tokenizer = self._tokenizer
        found = tokenizer.bos_token_id, self._generation.bos_token_id, tokenizer.eos_token_id
        return next((token for token in found if token is not None), tokenizer.cls_token_id)

    def _as_chat(self, wording: Wording, with_languages: bool) -> str:
        """The template, as the user's message in a chat."""
        content: Any = self._template
        if with_languages:
            if not (wording.source_lang and wording.target_lang):
                raise WfstdecError("the model's chat template needs source_lang and target_lang")
            codes = {
                "source_lang_code": wording.source_lang,
                "target_lang_code": wording.target_lang,
            }
            content = [{"type": "text", "text": self._template, **codes}]
        remedy = "set the key chat=false, and write the whole prompt in the key prompt"
        if "source_lang_code" in str(self._tokenizer.chat_template):
            remedy = "set the keys source_lang and target_lang to codes that it knows"
        try:
            chat = self._tokenizer.apply_chat_template(
                [{"role": "user", "content": content}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
        except Exception as error:  # a template is a program, and may fail in any way
            reason = " ".join(str(error).split())[:200].rstrip(".")
            raise WfstdecError(f"the model's chat template failed ({reason}): {remedy}") from error
        if _SOURCE not in chat:
            raise WfstdecError(f"the model's chat template leaves out the message: {remedy}")
        return chat

    def _seq2seq_start(self, wording: Wording) -> list[int]:
        tokenizer, generation = self._tokenizer, self._generation
        first, forced = generation.decoder_start_token_id, generation.forced_bos_token_id
        source, target = wording.source_lang, wording.target_lang
        family = languages.family_of(tokenizer)
        if family in ("M2M100", "Nllb", "MBart", "MBart50"):
            first, forced = languages.multilingual_start(tokenizer, generation, source, target)
        elif family == "Marian":
            code = languages.marian_prefix(tokenizer, source, target, self._template)
            self._template = code + self._template
        elif (source or target) and not _names_languages(wording):
            if family == "FSMT":
                languages.check_language("source_lang", source, tokenizer.src_lang)
                languages.check_language("target_lang", target, tokenizer.tgt_lang)
            else:
                task = languages.task_prefix(self._config, source, target)
                if not (wording.prefix or wording.prompt):
                    self._template = task + _SOURCE
        first = self._first_token() if first is None else first
        return [first] if forced is None else [first, forced]


def _names_languages(wording: Wording) -> bool:
    return "_lang}" in (wording.prompt or "")


def _cut_inside(text: str, name: str) -> list[str]:
    """Parts that join to give `text`, none of which holds `name`."""
    parts = text.split(name)
    last = len(parts) - 1
    return [name[1:] * (n > 0) + part + name[0] * (n < last) for n, part in enumerate(parts)]
