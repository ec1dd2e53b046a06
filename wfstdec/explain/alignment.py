"""Sets each predictor's tokens, with their scores, under the text that they spell.

Offsets count the bytes of the printed text without its spaces, on which all tokenizers agree.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import NamedTuple

from wfstdec.explain.recording import Reading, Recording
from wfstdec.search.forced import token_scores
from wfstdec.syntax.linearise import CLOSE
from wfstdec.text.vocabulary import Vocabulary

_UNKNOWN = b"\xff"  # in no UTF-8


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
            (own,) = token_scores(member.predictor, [search.source], [ids])
            rows[member.name] = Row(member.name, vocabulary, [*ids, vocabulary.eos], own)
    listed = [rows[name] for name in search.system.names if name in rows]
    return [row for row in listed if any(row.scores)] or listed[:1]


def columns_of(text: str, rows: Sequence[Row]) -> list[Column]:
    """The last column has no text, and holds the ends of sentence."""
    words = text.encode().split()
    bare, word_starts = b"".join(words), set(accumulate(map(len, words), initial=0))
    spans = [list(_spans(row, bare)) for row in rows]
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


def _spans(row: Row, bare: bytes) -> Iterator[tuple[int, int]]:
    pieces = [
        _UNKNOWN
        if token == row.vocabulary.unk
        else b"".join(row.vocabulary.spellings[token].split())
        for token in row.ids
    ]
    offsets = _offsets(b"".join(pieces), bare)
    for start, end in pairwise(accumulate(map(len, pieces), initial=0)):
        yield offsets[start], offsets[end]


def _offsets(own: bytes, bare: bytes) -> Sequence[int]:
    """Where each offset of `own` falls in `bare`: a predictor may write the text its own way."""
    if own.lower() == bare.lower():
        return range(len(own) + 1)
    offsets = [len(bare)] * (len(own) + 1)
    matcher = SequenceMatcher(None, own.lower(), bare.lower(), autojunk=False)
    for kind, start, end, target, _ in matcher.get_opcodes():
        for at in range(start, end):
            offsets[at] = target + (at - start) * (kind == "equal")
    return offsets
