"""A transducer from tokens to bytes, compiled to tensors and walked along given bytes.

Each of its arcs reads a token, writes a byte, or does neither. A *choice* is an inner token with
the score of the arcs that lead over it.
"""

from typing import NamedTuple

import pynini
import torch
from torch import Tensor

from wfstdec.core.tensors import best_of_equals, spans, where
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.build.spelling import spelling
from wfstdec.fsts.build.styles import Restyling
from wfstdec.fsts.io.disk_cache import cached
from wfstdec.fsts.runtime.arc_table import read_arcs
from wfstdec.text.vocabulary import BYTES, Vocabulary

END = BYTES.eos  # the byte after the text
_EMPTY, _KEYS = END + 1, END + 2
# Raise this whenever the transducers or their tables change, so that old caches are left unused.
_VERSION = 2


class Stops(NamedTuple):
    """Where walks have got to. `at` is the place of the next byte."""

    row: Tensor
    state: Tensor
    at: Tensor
    score: Tensor

    def take(self, index: Tensor) -> "Stops":
        return Stops(*(column.index_select(0, index) for column in self))


class SpellingTable:
    """Choices are numbered: first the arcs that read a token, and then each state's next tokens."""

    def __init__(self, inner: Vocabulary, restyling: Restyling, device: torch.device) -> None:
        inputs = _VERSION, inner.spellings, inner.eos, inner.unk, inner.leading_space
        forms = getattr(inner, "inflections", ())
        styles, mapping = map(sorted, restyling[:2]), restyling.mapping
        own = mapping and mapping.fst.write_to_string()
        found = cached(
            (*inputs, inner.splits_punctuation, *styles, own, *forms),
            lambda: _compile(restyling.after(spelling(inner)), inner),
        )
        self._tensors = tensors = {name: each.to(device) for name, each in found.items()}
        self.start, self.size = int(tensors["start"]), len(tensors["arc_bounds"]) - 1
        self.choice_tokens, self.choice_scores = tensors["tokens"], tensors["token_scores"]
        self.arc_targets = tensors["token_targets"]
        # Two paths may then have the same tokens and the same bytes.
        self.is_ambiguous = bool((tensors["keys"] % _KEYS == _EMPTY).any())

    def token_arcs(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The first choice and the count of the tokens that end at each state."""
        return _ranges(self._tensors["arc_bounds"], states)

    def next_tokens(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Likewise, of the tokens that end there or further on."""
        return _ranges(self._tensors["next_bounds"], states)

    def walk(self, states: Tensor, text: Tensor, at: Tensor, ends: Tensor) -> tuple[Stops, Stops]:
        """Follows `text[at:end]` from each state, and reads no token.

        Returns the walks that got to the end, and the places before it where a token can end.
        """
        distinct, inverse = (at * self.size + states).unique(return_inverse=True)
        ends = torch.empty_like(distinct).scatter_(0, inverse, ends)
        rows = torch.arange(len(distinct), device=states.device)
        scores = torch.zeros(len(rows), device=states.device)
        now = Stops(rows, distinct % self.size, distinct // self.size, scores)
        visited = [now]
        while len(going := where(now.at < ends[now.row])):
            now = now.take(going)
            moved = self._moved(now, text[now.at], 1)
            if self.is_ambiguous:
                moved = _joined([moved, self._moved(now, _EMPTY, 0)])
                moved = moved.take(best_of_equals(moved[:3], moved.score))
            visited.append(now := moved)
        every = _joined(visited)
        arrived = every.at == ends[every.row]
        breaks = ~arrived & (self.token_arcs(every.state)[1] > 0)
        return (
            _for_each(every.take(where(arrived)), inverse, len(rows)),
            _for_each(every.take(where(breaks)), inverse, len(rows)),
        )

    def _moved(self, stops: Stops, labels: Tensor | int, advance: int) -> Stops:
        keys, wanted = self._tensors["keys"], stops.state * _KEYS + labels
        firsts = torch.searchsorted(keys, wanted)
        rows, arcs = spans(firsts, torch.searchsorted(keys, wanted, right=True) - firsts)
        scores = stops.score[rows] + self._tensors["scores"][arcs]
        targets = self._tensors["targets"][arcs]
        return Stops(stops.row[rows], targets, stops.at[rows] + advance, scores)


def _compile(fst: pynini.Fst, inner: Vocabulary) -> dict[str, Tensor]:
    """A final weight becomes an arc that writes `END`, to a state where only `eos` can end."""
    if not fst.num_states():
        raise WfstdecError("the transducer reads no text that its predictor can write")
    size, cpu = fst.num_states() + 1, torch.device("cpu")
    arcs = read_arcs(fst, inner, BYTES, cpu)
    is_final, reads = arcs.outer == END, arcs.inner != EPSILON
    moves = arcs.take(where(is_final | ~reads))
    keys, order = (moves.source * _KEYS + moves.outer.where(moves.outer >= 0, _EMPTY)).sort()
    ending = arcs.take(where(is_final)[:1])
    ending = ending._replace(source=ending.target, score=torch.zeros(1))
    tokens = arcs.take(where(reads & ~is_final))
    # Without `connect`, epsilon removal keeps every state and its number.
    ahead = read_arcs(pynini.project(fst, "input").rmepsilon(connect=False), inner, inner, cpu)
    parts, states = (tokens, ending, ahead, ending), torch.arange(size + 1)
    arc_bounds = torch.searchsorted(torch.cat([tokens.source, ending.source]), states)
    next_bounds = torch.searchsorted(torch.cat([ahead.source, ending.source]), states)
    return {
        "start": torch.tensor(fst.start()),
        "keys": keys,
        "targets": moves.target[order],
        "scores": moves.score[order],
        "tokens": torch.cat([part.inner for part in parts]),
        "token_scores": torch.cat([part.score for part in parts]),
        "token_targets": torch.cat([tokens.target, ending.target]),
        "arc_bounds": arc_bounds,
        "next_bounds": next_bounds + arc_bounds[-1],
    }


def _ranges(bounds: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
    starts = bounds[states]
    return starts, bounds[states + 1] - starts


def _joined(parts: list[Stops]) -> Stops:
    return Stops(*map(torch.cat, zip(*parts, strict=True)))


def _for_each(stops: Stops, inverse: Tensor, distinct: int) -> Stops:
    """Repeats the stops of each distinct walk for every row that asked for it."""
    counts = torch.bincount(stops.row, minlength=distinct)
    rows, index = spans((counts.cumsum(0) - counts)[inverse], counts[inverse])
    return stops.take(stops.row.argsort(stable=True)[index])._replace(row=rows)
