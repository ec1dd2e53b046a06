"""Tells a seq2seq checkpoint its languages, in whichever way its family takes them."""

import logging
import re
from typing import Any

from wfstdec.errors import WfstdecError

_log = logging.getLogger("wfstdec")
_T5_TASK = re.compile(r"translation_(.+)_to_(.+)")


def family_of(tokenizer: Any) -> str:
    return type(tokenizer).__name__.removesuffix("Fast").removesuffix("Tokenizer")


def multilingual_start(
    tokenizer: Any, generation: Any, source: str | None, target: str | None
) -> tuple[int | None, int | None]:
    """Returns the first token of an NLLB, M2M100 or mBART decoder, and any that is forced next.

    It also sets the source's language in the tokenizer.
    """
    first = generation.decoder_start_token_id
    forced = generation.forced_bos_token_id
    if source:
        _language_token(tokenizer, source)  # This raises if the code is unknown.
        tokenizer.src_lang = source
    else:
        _log.warning(
            f"warning: no source_lang is set, so the source is read as {tokenizer.src_lang}"
        )
    # These tokenizers split no target text until they are told some language for it.
    tokenizer.tgt_lang = tokenizer.src_lang
    starts_with_language = family_of(tokenizer) == "MBart"
    if target and starts_with_language:
        return _language_token(tokenizer, target), None
    if target:
        return first, _language_token(tokenizer, target)
    first_is_language = starts_with_language and first not in (None, tokenizer.eos_token_id)
    if forced is None and not first_is_language:
        raise WfstdecError("the model writes many languages: set the key target_lang")
    return first, forced


def _language_token(tokenizer: Any, code: str) -> int:
    codes = getattr(tokenizer, "lang_code_to_id", None)
    if not codes:
        codes = {token.content: index for index, token in tokenizer.added_tokens_decoder.items()}
    if code not in codes:
        names = [name for name in codes if name[0].isalpha()]
        similar = [name for name in names if name[:2].lower() == code[:2].lower()]
        examples = similar or names
        raise WfstdecError(
            f"the model has no language {code!r}; its codes include {', '.join(examples[:8])}"
        )
    return codes[code]


def marian_prefix(tokenizer: Any, source: str | None, target: str | None, template: str) -> str:
    """Returns what goes before the source: `>>deu<< `, say, if the model has language codes."""
    check_language("source_lang", source, tokenizer.source_lang)
    # The tokenizer's own list of codes is empty if the target has a vocabulary of its own.
    codes = [name[2:-2] for name in tokenizer.encoder if re.fullmatch(">>.+<<", name)]
    if not codes:
        check_language("target_lang", target, tokenizer.target_lang)
        if target and not tokenizer.target_lang:
            _log.warning("warning: the model has no language codes, so target_lang has no effect")
        return ""
    known = ", ".join(codes[:12])
    if target and target not in codes:
        raise WfstdecError(f"the model has no language {target!r}; its codes include {known}")
    if target:
        return f">>{target}<< "
    if len(codes) > 1 and not template.startswith(">>"):
        _log.warning(
            "warning: the model writes several languages, so set the key target_lang, "
            f"unless each line starts with its >>code<<; its codes include {known}"
        )
    return ""


def check_language(key: str, given: str | None, declared: str | None) -> None:
    """Checks a language against the one that the tokenizer of a model without codes declares."""
    if not given or not declared:
        return
    known = {_without_region(code) for code in declared.split("+")}
    if _without_region(given) in known:
        return
    problem = f"{key} is {given}, and the model's is {declared}"
    # A code of three letters may name the same language as one of two, or a whole family.
    if all(len(code) == 2 for code in known) and len(_without_region(given)) != 3:
        raise WfstdecError(f"{problem}: choose another model")
    _log.warning(f"warning: {problem}")


def _without_region(code: str) -> str:
    return re.split("[-_]", code)[0].lower()


def task_prefix(config: Any, source: str | None, target: str | None) -> str:
    """Returns the prefix of a T5 translation task. One language will do if it leaves one task."""
    tasks = getattr(config, "task_specific_params", None) or {}
    translations = [match for match in map(_T5_TASK.fullmatch, tasks) if match]
    fitting = [
        match[0]
        for match in translations
        if source in (None, match[1]) and target in (None, match[2])
    ]
    if len(fitting) == 1:
        return tasks[fitting[0]]["prefix"]
    known = ", ".join(f"{match[1]} to {match[2]}" for match in translations)
    if fitting:
        missing = "target_lang" if source else "source_lang"
        raise WfstdecError(f"the model translates {known}: set the key {missing} too")
    wanted = f"{source or 'any language'} to {target or 'any language'}"
    others = f"; it has {known}" if known else ""
    raise WfstdecError(f"the model has no codes for {wanted}: use the key prefix{others}")
