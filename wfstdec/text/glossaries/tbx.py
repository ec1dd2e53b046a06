"""Reads a termbase in TBX: its versions 2 and 3, in either style, and TBX-Min."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, iterparse

from wfstdec.errors import WfstdecError
from wfstdec.text.glossaries.entries import (
    Choice,
    Entry,
    GlossaryFile,
    choose_languages,
    means_forbidden,
    warn_of_skipped,
)
from wfstdec.text.languages import base_language, tag_of_code

_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CONCEPTS = ("conceptEntry", "termEntry", "entry")
_LANGUAGES = ("langSec", "langSet", "langGroup")
_TERM_GROUPS = ("termSec", "tig", "ntig", "termGroup")
_STATUSES = (
    "administrativestatus",
    "normativeauthorization",
    "usagestatus",
    "termstatus",
    "status",
)


class _Term(NamedTuple):
    language: str  # It is the code as the file writes it.
    text: str
    is_forbidden: bool


def read_tbx(path: Path, choice: Choice) -> GlossaryFile:
    main_language, concepts = _parse(path)
    codes = dict.fromkeys(term.language for terms in concepts for term in terms)
    tags = {code: tag_of_code(code) or code for code in codes}
    main_tag = tag_of_code(main_language) or ""
    # With no key, the source is the language that the file says it is written in.
    languages = sorted(
        dict.fromkeys(tags.values()),
        key=lambda tag: (tag != main_tag, base_language(tag) != base_language(main_tag)),
    )
    if len(languages) < 2:
        raise WfstdecError(f"{path} is not a TBX termbase with terms in two languages")
    source, target = choose_languages(languages, choice, path)

    entries = []
    skipped = []
    for number, terms in enumerate(concepts, 1):
        # A source text may use a deprecated term too, and it needs the same translation.
        sources = [term.text for term in terms if tags[term.language] == source]
        targets = [term for term in terms if tags[term.language] == target]
        allowed = [term.text for term in targets if not term.is_forbidden]
        forbidden = [term.text for term in targets if term.is_forbidden]
        if sources and targets:
            entries += [Entry(text, allowed, forbidden) for text in sources]
        else:
            skipped.append(f"concept {number}")
    if not entries:
        raise WfstdecError(f"{path}: no concept has terms in both {source} and {target}")
    warn_of_skipped(path, skipped, f"lacks a term in {source} or in {target}")
    return GlossaryFile(entries, f"{source} to {target}", source, target)


def _parse(path: Path) -> tuple[str, list[list[_Term]]]:
    """Returns the root's language and each concept's terms. No external entity is read."""
    concepts = []
    try:
        with path.open("rb") as stream:
            for _, element in iterparse(stream):
                if _name(element) in _CONCEPTS:
                    concepts.append(list(_terms(element)))
                    element.clear()
    except OSError as error:
        raise WfstdecError(f"cannot read {path}: {error.strerror}") from None
    except ParseError as error:
        reason = str(error).partition(":")[0]
        raise WfstdecError(f"{path}, line {error.position[0]}: not valid XML: {reason}") from None
    except (ValueError, LookupError) as error:  # The parser lacks the encoding that it declares.
        raise WfstdecError(f"{path}: {error}: save it as UTF-8") from None
    # The last element to end is the root.
    return element.get(_LANG, ""), concepts


def _terms(concept: Element) -> Iterator[_Term]:
    for section in _children(concept, _LANGUAGES):
        language = section.get(_LANG) or section.get("lang", "")
        for group in _children(section, _TERM_GROUPS):
            is_forbidden = any(map(_forbids, group.iter()))
            texts = (_text(element) for element in group.iter() if _name(element) == "term")
            for text in filter(None, texts):
                yield _Term(language, text, is_forbidden)


def _children(element: Element, names: tuple[str, ...]) -> list[Element]:
    return [child for child in element if _name(child) in names]


def _forbids(element: Element) -> bool:
    """A data category is an attribute in one style of TBX, and the element's name in the other."""
    category = element.get("type", _name(element)).lower()
    if category == "forbidden":
        return _text(element).lower() == "true"
    return category in _STATUSES and means_forbidden(_text(element))


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _text(element: Element) -> str:
    return " ".join("".join(element.itertext()).split())
