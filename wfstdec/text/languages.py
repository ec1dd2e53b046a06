"""Languages, as users name them: by a code such as `de` or `pt_BR`, or by a name."""

import re

from wfstdec.errors import WfstdecError

_CODE = re.compile(r"[a-z]{2,3}([-_]\w{2,8})*", re.IGNORECASE | re.ASCII)


def language_tag(text: str) -> str:
    """Returns the standard tag, such as `pt-BR`, for a code or a name."""
    tag = tag_of_code(text.strip()) or tag_of_name(text.strip())
    if tag is None:
        raise WfstdecError(f"{text!r} is not a language: give an ISO code, such as de or pt-BR")
    return tag


def base_language(tag: str) -> str:
    return tag.partition("-")[0]


def tag_of_code(text: str) -> str | None:
    import langcodes

    if not _CODE.fullmatch(text) or not langcodes.tag_is_valid(text):
        return None
    return langcodes.standardize_tag(text)


def tag_of_name(text: str) -> str | None:
    """Only languages with a code of two letters count, since many a word names some rarer one."""
    import langcodes

    try:
        language = langcodes.find(text)
    except LookupError:
        return None
    # The search also succeeds if only the first words are a name, as in "English definition".
    name_words = re.findall(r"\w+", f"{language.display_name()} {language.autonym()}".lower())
    later_words = re.findall(r"\w+", text.lower())[1:]
    is_whole = set(later_words) <= {*name_words, "simplified", "traditional"}
    return language.to_tag() if is_whole and len(language.language or "") == 2 else None


def tag_of_variety(language: str, text: str) -> str | None:
    """Returns the tag of the language in the region or script that `text` names, if it does."""
    import langcodes

    subtag = {"simplified": "Hans", "traditional": "Hant"}.get(text, text)
    if tag := tag_of_code(f"{language}-{subtag}"):
        return tag
    try:
        region = langcodes.find_name("territory", text).territory
    except LookupError:
        return None
    return tag_of_code(f"{language}-{region}")


def is_same_variety(first: str, second: str) -> bool:
    """Tells whether each tag implies the other, as `zh-CN` and `zh-Hans` do."""
    import langcodes

    return langcodes.get(first).maximize() == langcodes.get(second).maximize()
