"""What a checkpoint reads before it writes: the source with its prefix, prompt or languages."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

from rapidfuzz.distance import Postfix, Prefix

from wfstdec.errors import WfstdecError
from wfstdec.models.pretrained import languages
from wfstdec.models.pretrained.loading import Checkpoint
from wfstdec.models.pretrained.spelling import target_ids

_SOURCE = "{source}"
# These two sources have no token in common, so what their inputs share is the template's.
_UNLIKE_SOURCES = ("A", "語")


@dataclass(frozen=True)
class PromptSettings:
    """The user's settings that shape a model's input. None stands for one that was not given."""

    prefix: str | None
    prompt: str | None
    chat: bool | None
    source_lang: str | None
    target_lang: str | None


class Inputs:
    """Puts a source into a template, and tokenises the result."""

    def __init__(self, checkpoint: Checkpoint, wording: PromptSettings) -> None:
        self._tokenizer = checkpoint.tokenizer
        self._config = checkpoint.config
        self._generation = checkpoint.generation_config
        self._lock = checkpoint.lock
        added_tokens = self._tokenizer.added_tokens_decoder.values()
        self._special_names = [token.content for token in added_tokens if token.special]
        self.ids = lru_cache(4096)(self._ids)
        self.is_seq2seq: bool = self._config.is_encoder_decoder
        self._template = _plain_template(wording)

        chat_template = getattr(self._tokenizer, "chat_template", None)
        has_languages = bool(wording.source_lang or wording.target_lang)
        # TranslateGemma's template writes the instruction itself, from the two languages.
        chat_takes_languages = has_languages and "source_lang_code" in str(chat_template)
        has_instruction = bool(wording.prefix) or chat_takes_languages
        chat_by_default = bool(chat_template) and has_instruction and not wording.prompt
        self.is_chat = chat_by_default if wording.chat is None else wording.chat
        # A causal model with no prompt of any kind is a language model, and ignores the source.
        self.reads_source = bool(
            self.is_seq2seq or wording.prefix or wording.prompt or self.is_chat
        )
        if self.is_chat:
            if not chat_template:
                raise WfstdecError("the model has no chat template: give it a prompt instead")
            self._template = self._as_chat(wording, chat_takes_languages)
        elif not self.is_seq2seq and not wording.prompt:
            self._template += "\n"

        uses_languages = _names_languages(wording) or (self.is_chat and chat_takes_languages)
        if has_languages and not self.is_seq2seq and not uses_languages:
            raise WfstdecError(
                "a causal model takes languages through its prompt, "
                "as {source_lang} and {target_lang}"
            )
        # The tokens that the decoder reads before its first choice, unless a prompt is there.
        self.start = self._seq2seq_start(wording) if self.is_seq2seq else [self._first_token()]

    def target_ids(self, text: str) -> list[int]:
        """Tokenises an output. After a prompt such as `French:`, it may start with a space."""
        follows_prompt = self.reads_source and not self.is_seq2seq
        with self._lock:
            if not follows_prompt or self._template[-1].isspace():
                return target_ids(self._tokenizer, text)
            if not text:
                return []
            spaced = target_ids(self._tokenizer, f" {text}")
            return min(spaced, target_ids(self._tokenizer, text), key=len)

    @property
    def shared_start(self) -> list[int]:
        """The tokens that stand before any source."""
        first, second = map(self.ids, _UNLIKE_SOURCES)
        return first[: Prefix.similarity(first, second)]

    def source_range(self, ids: list[int]) -> range:
        """Which of the tokens that are read belong to the source, and not to the template."""
        first, second = map(self.ids, _UNLIKE_SOURCES)
        before = min(Prefix.similarity(ids, first), Prefix.similarity(ids, second))
        after = min(Postfix.similarity(ids, first), Postfix.similarity(ids, second))
        return range(before, len(ids) - after)

    def is_unknown(self, character: str) -> bool:
        with self._lock:
            return self._tokenizer.unk_token_id in self._tokenised(character, add_special=False)

    def _ids(self, source: str) -> list[int]:
        """All the tokens that are read before the output."""
        if not self.reads_source:
            return self.start
        first_text, *other_texts = self._input_segments(source)
        with self._lock:
            first = self._tokenised(first_text, add_special=False)
            others = [self._tokenised(text, add_special=False) for text in other_texts]
            framed = self._tokenised(first_text, add_special=not self.is_chat)
        # Whatever the tokenizer adds around the first segment goes around them all.
        start = next(i for i in range(len(framed) + 1) if framed[i : i + len(first)] == first)
        end = start + len(first)
        return [*framed[:end], *chain.from_iterable(others), *framed[end:]]

    def _input_segments(self, source: str) -> list[str]:
        """Fills in the template, and cuts the text into segments that are tokenised apart.

        The name of a special token is that token in the template, but plain text in the source.
        So the source is cut inside each such name: `a</s>b` becomes `a<` and `/s>b`.
        """
        pieces = [source]
        for name in self._special_names:
            if len(name) > 1 and name in source:
                pieces = list(chain.from_iterable(_cut_inside(piece, name) for piece in pieces))
        opening, *after_each_source = self._template.split(_SOURCE)
        segments = [opening]
        for text in after_each_source:
            segments[-1] += pieces[0]
            segments += pieces[1:]
            segments[-1] += text
        return segments

    def _tokenised(self, text: str, add_special: bool) -> list[int]:
        return self._tokenizer(text, add_special_tokens=add_special, verbose=False)["input_ids"]

    def _first_token(self) -> int:
        tokenizer = self._tokenizer
        candidates = tokenizer.bos_token_id, self._generation.bos_token_id, tokenizer.eos_token_id
        return next((token for token in candidates if token is not None), tokenizer.cls_token_id)

    def _as_chat(self, wording: PromptSettings, with_languages: bool) -> str:
        """Wraps the template in the model's chat template, as the user's message."""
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

    def _seq2seq_start(self, wording: PromptSettings) -> list[int]:
        """Returns the decoder's first tokens. A family may add its languages to the template."""
        tokenizer = self._tokenizer
        generation = self._generation
        first = generation.decoder_start_token_id
        forced = generation.forced_bos_token_id
        source = wording.source_lang
        target = wording.target_lang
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


def _plain_template(wording: PromptSettings) -> str:
    """Fills the languages and the prefix into the prompt, and leaves `{source}` to be filled."""
    if wording.prompt is not None and _SOURCE not in wording.prompt:
        raise WfstdecError(f"the prompt must hold {_SOURCE}")
    prompt = wording.prompt or _SOURCE
    for key in ("source_lang", "target_lang"):
        field = "{" + key + "}"
        language = getattr(wording, key)
        if field in prompt:
            if language is None:
                raise WfstdecError(f"the prompt holds {field}: set the key {key}")
            prompt = prompt.replace(field, language)
    return prompt.replace(_SOURCE, (wording.prefix or "") + _SOURCE)


def _names_languages(wording: PromptSettings) -> bool:
    return "_lang}" in (wording.prompt or "")


def _cut_inside(text: str, name: str) -> list[str]:
    """Cuts `text` after the first character of each occurrence of `name`."""
    first, *rest = text.split(name)
    pieces = [first]
    for piece in rest:
        pieces[-1] += name[0]
        pieces.append(name[1:] + piece)
    return pieces
