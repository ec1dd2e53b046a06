"""Splits a line into sentences, without parting its markup, and joins their translations."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import regex
import sentencex

from wfstdec.text.markup import TAG

# An emoji may be several code points, and an accent may be one of its own.
GRAPHEME = regex.compile(r"\X")
_ANY_TAG = re.compile(r"</?[A-Za-z\d][^<>]*>")
_BRACES = regex.compile(r"\{(?:[^{}]++|(?R))*+\}")
_CLOSING_TAGS = re.compile(r"(?:\s*</[^<>]*>)*")
# Where this is absent, the splitter need not be asked.
_STOP_BEFORE_TEXT = regex.compile(r"[\p{Sentence_Terminal}…]\W*\w")


class Split(NamedTuple):
    sentences: list[str]
    # The text before, between and after them: spaces, and tags that enclose several sentences.
    gaps: list[str]


def split_sentences(text: str, language: str) -> Split:
    if not _STOP_BEFORE_TEXT.search(text):
        return Split([text], ["", ""])
    spans = _sentence_spans(text, language)
    for opening, closing in _tag_pairs(text):
        starts = [start for start, _ in spans]
        first = bisect_right(starts, opening.start()) - 1
        last = bisect_right(starts, closing.start()) - 1
        if first == last:
            continue
        if spans[first][0] == opening.start() and spans[last][1] == closing.end():
            # The tags enclose whole sentences, so they go into the gaps.
            spans[first] = _trimmed(text, opening.end(), spans[first][1])
            spans[last] = _trimmed(text, spans[last][0], closing.start())
        else:
            # Apart, the sentences could put their tags out of order.
            spans[first : last + 1] = [(spans[first][0], spans[last][1])]
    spans = [(start, end) for start, end in spans if start < end]
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    gaps = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    return Split([text[start:end] for start, end in spans], gaps)


def without_edge_symbols(split: Split, may_move: Callable[[str], bool]) -> Split:
    """Moves symbols such as emoji from each sentence's start and end into the gaps."""

    def must_stay(grapheme: str) -> bool:
        is_symbol = unicodedata.category(grapheme[0]) == "So"
        return not grapheme.isspace() and not (is_symbol and may_move(grapheme))

    sentences = []
    gaps = list(split.gaps)
    for number, sentence in enumerate(split.sentences):
        graphemes = GRAPHEME.findall(sentence)
        kept = [index for index, grapheme in enumerate(graphemes) if must_stay(grapheme)]
        start = kept[0] if kept else 0
        end = kept[-1] + 1 if kept else len(graphemes)
        before = "".join(graphemes[:start]).strip()
        after = "".join(graphemes[end:]).strip()
        if before:
            gaps[number] += f"{before} "
        if after:
            space = "" if gaps[number + 1].startswith("</") else " "
            gaps[number + 1] = f" {after}{space}{gaps[number + 1]}"
        sentences.append("".join(graphemes[start:end]))
    return Split(sentences, gaps)


def join_sentences(sentences: Sequence[str], gaps: Sequence[str]) -> str:
    """Whether a space parts two sentences depends on the output's script, not on the source's."""
    parts = [gaps[0].lstrip()]
    for sentence, gap in zip(sentences, gaps[1:], strict=True):
        closing = _closing_tags(gap, 0)
        # A full-width stop has its space built in.
        space = "" if _ends_with_wide_punctuation(sentence) else " "
        rest = gap[len(closing) :].lstrip()
        if re.search("</[^<>]*>$", rest):
            rest += " "
        parts += [sentence, closing, space, rest]
    return re.sub(" +", " ", "".join(parts)).strip(" ")


def _ends_with_wide_punctuation(sentence: str) -> bool:
    if not sentence:
        return False
    is_wide = unicodedata.east_asian_width(sentence[-1]) in ("W", "F")
    return is_wide and unicodedata.category(sentence[-1]).startswith("P")


def _sentence_spans(text: str, language: str) -> list[tuple[int, int]]:
    # The splitter sees a tag as a space, and a placeholder or a whole message as a word.
    masked = _ANY_TAG.sub(lambda match: " " * len(match[0]), text)
    masked = _BRACES.sub(lambda match: "Name".ljust(len(match[0]), "e")[: len(match[0])], masked)
    cuts = [0]
    for boundary in sentencex.get_sentence_boundaries(language, masked)[:-1]:
        end = len(masked[: boundary["end_index"]].rstrip())
        has_words = any(map(str.isalnum, masked[cuts[-1] : end]))
        if has_words and any(map(str.isalnum, masked[end:])):
            cuts.append(end + len(_closing_tags(text, end)))
    return [_trimmed(text, start, end) for start, end in pairwise([*cuts, len(text)])]


def _closing_tags(text: str, start: int) -> str:
    match = _CLOSING_TAGS.match(text, start)
    return match[0] if match else ""


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    part = text[start:end]
    return end - len(part.lstrip()), start + len(part.rstrip())


def _tag_pairs(text: str) -> list[tuple[re.Match[str], re.Match[str]]]:
    """Returns each opening tag with its closing tag, the outermost first."""
    open_tags: dict[str, list[re.Match[str]]] = {}
    pairs = []
    for tag in TAG.finditer(text):
        slash, name = tag.groups()
        stack = open_tags.setdefault(name.lower(), [])
        if not slash:
            stack.append(tag)
        elif stack:
            pairs.append((stack.pop(), tag))
    return sorted(pairs, key=lambda pair: pair[0].start())
