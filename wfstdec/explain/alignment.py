"""Sets each predictor's tokens, with their scores, under the text that they spell.

Offsets count the bytes of the printed text without its spaces, on which all tokenizers agree.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from wfstdec.decoding.token_scores import by_model
from wfstdec.explain.recording import Reading, Recording
from wfstdec.syntax.linearise import CLOSE
from wfstdec.text.offsets import UNKNOWN, Span, bare_spans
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


def rows_of(search: Recording, reading: Reading) -> list[Row]:
    """Leaves out a predictor that only allows or forbids, since all its scores are zero."""
    hypothesis, path = reading
    rows: dict[str, Row] = {}
    if path and path[-1].score is not None:
        columns = zip(*search.member_scores(path), strict=True)
        for member, scores in zip(search.scorer.ensemble.members, columns, strict=True):
            ids = [node.token for node in path]
            rows[member.name] = Row(member.name, search.vocabulary, ids, list(scores))
    for member in search.system.members:
        vocabulary, names = member.predictor.vocabulary, hypothesis.predictors[member.name].tokens
        is_scored = member.predictor.step_range != (0, 0)
        # A user's wrapper may report the tokens of what it wraps.
        if member.name not in rows and is_scored and set(names) <= vocabulary.ids.keys():
            ids = [vocabulary.ids[name] for name in names]
            (own,) = by_model(
                member.predictor, [(search.source, hypothesis.predictors[member.name])], 1
            )
            rows[member.name] = Row(member.name, vocabulary, [*ids, vocabulary.eos], own)
    listed = [rows[name] for name in search.system.names if name in rows]
    return [row for row in listed if any(row.scores)] or listed[:1]


def columns_of(text: str, rows: Sequence[Row]) -> list[Column]:
    """The last column has no text, and holds the ends of sentence."""
    words = text.encode().split()
    bare, word_starts = b"".join(words), set(accumulate(map(len, words), initial=0))
    spans = [_spans(row, text) for row in rows]
    crossed = {at for own in spans for start, end in own for at in range(start + 1, end)}
    cuts = [at for at, byte in enumerate(bare) if at not in crossed and byte & 0xC0 != 0x80]
    cuts.append(len(bare))
    columns = []
    for start, end in pairwise([*cuts, len(bare)]):
        inside = [at for at in range(start + 1, end) if at in word_starts]
        own = b" ".join(bare[a:b] for a, b in pairwise([start, *inside, end]))
        columns.append(Column(own.decode(), start in word_starts, [[] for _ in rows]))
    for number, (row, own_spans) in enumerate(zip(rows, spans, strict=True)):
        column = 0
        for token, score, (start, _) in zip(row.ids, row.scores, own_spans, strict=True):
            name, is_nonterminal = (
                row.vocabulary.tokens[token],
                token in row.vocabulary.nonterminals,
            )
            # A closing bracket belongs to the word before it, and all else to what follows.
            if not (is_nonterminal and name == CLOSE):
                column = bisect_right(cuts, start) - 1
            columns[column].cells[number].append(Token(name, score, is_nonterminal))
    return columns


def _spans(row: Row, text: str) -> list[Span]:
    vocabulary = row.vocabulary
    spellings = [UNKNOWN if t == vocabulary.unk else vocabulary.spellings[t] for t in row.ids]
    return bare_spans(spellings, text)
