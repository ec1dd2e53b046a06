"""Sets each predictor's tokens, with their scores, under the text that they spell.

Offsets count the bytes of the printed text without its spaces, on which all tokenizers agree.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from wfstdec.decoding.token_scores import model_token_scores
from wfstdec.explain.recording import Recording, Translation, is_complete
from wfstdec.syntax.linearise import CLOSE
from wfstdec.text.offsets import UNKNOWN, Span, bare_spans
from wfstdec.text.utf8 import CONTINUATION_BYTES
from wfstdec.text.vocabulary import Vocabulary


class Token(NamedTuple):
    name: str
    score: float
    is_nonterminal: bool


class Row(NamedTuple):
    """One predictor's tokens and unweighted scores, the end of sentence last."""

    name: str
    vocabulary: Vocabulary
    ids: list[int]
    scores: list[float]


class Column(NamedTuple):
    """The shortest stretch of text that no token crosses, and each row's tokens in it."""

    text: str
    starts_word: bool
    cells: list[list[Token]]


def rows_of(search: Recording, translation: Translation) -> list[Row]:
    """Leaves out a predictor that only allows or forbids, since all its scores are zero."""
    hypothesis, path = translation
    rows: dict[str, Row] = {}
    if is_complete(path):
        ids = [node.token for node in path]
        by_member = search.member_scores(path).T.tolist()
        for member, scores in zip(search.scorer.ensemble.members, by_member, strict=True):
            rows[member.name] = Row(member.name, search.vocabulary, ids, scores)
    # An internal predictor has tokens of its own, which the path does not hold.
    for member in search.system.members:
        if member.name in rows or member.predictor.step_range == (0, 0):
            continue
        vocabulary = member.predictor.vocabulary
        report = hypothesis.predictors[member.name]
        # A user's wrapper may report the tokens of what it wraps.
        if set(report.tokens) <= vocabulary.ids.keys():
            ids = [vocabulary.ids[name] for name in report.tokens]
            (scores,) = model_token_scores(member.predictor, [(search.source, report)], 1)
            rows[member.name] = Row(member.name, vocabulary, [*ids, vocabulary.eos], scores)
    ordered = [rows[name] for name in search.system.names if name in rows]
    return [row for row in ordered if any(row.scores)] or ordered[:1]


def columns_of(text: str, rows: Sequence[Row]) -> list[Column]:
    """The last column has no text, and holds the ends of sentence."""
    words = text.encode().split()
    bare = b"".join(words)
    word_starts = set(accumulate(map(len, words), initial=0))
    spans_by_row = [_spans(row, text) for row in rows]
    cuts = _cuts(bare, chain.from_iterable(spans_by_row))

    columns = []
    for start, end in pairwise([*cuts, len(bare)]):
        spaces = [offset for offset in range(start + 1, end) if offset in word_starts]
        parts = (bare[left:right] for left, right in pairwise([start, *spaces, end]))
        columns.append(Column(b" ".join(parts).decode(), start in word_starts, [[] for _ in rows]))

    for number, (row, spans) in enumerate(zip(rows, spans_by_row, strict=True)):
        column = 0
        for token, score, (start, _) in zip(row.ids, row.scores, spans, strict=True):
            name = row.vocabulary.tokens[token]
            is_nonterminal = token in row.vocabulary.nonterminals
            # A closing bracket belongs to the word before it, and all else to what follows.
            if not (is_nonterminal and name == CLOSE):
                column = bisect_right(cuts, start) - 1
            columns[column].cells[number].append(Token(name, score, is_nonterminal))
    return columns


def _cuts(bare: bytes, spans: Iterable[Span]) -> list[int]:
    """Returns the offsets that are inside no token and no character, with the end as the last."""
    inside = {offset for offset, byte in enumerate(bare) if byte in CONTINUATION_BYTES}
    for start, end in spans:
        inside.update(range(start + 1, end))
    return [offset for offset in range(len(bare) + 1) if offset not in inside]


def _spans(row: Row, text: str) -> list[Span]:
    vocabulary = row.vocabulary
    spellings = [UNKNOWN if id_ == vocabulary.unk else vocabulary.spellings[id_] for id_ in row.ids]
    return bare_spans(spellings, text)
