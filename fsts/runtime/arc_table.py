"""A transducer as tensors, so that a search never walks its arcs in Python.

Its input labels are inner tokens, and its output labels are outer tokens or bytes. A path has to
write a sequence of output labels: one outer token, or the bytes of one.
Arcs are sorted by `compiling.arc_keys`, so those that fit a state and a label are one range, which
a binary search finds. Start with `ArcTable.expand`. Shapes: N rows.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.tensors import best_of_equals, spans, true_indices
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.compiling import Arcs, arc_keys
from wfstdec.text.vocabulary import Vocabulary

# Which arcs a lookup wants: the lowest and the highest value of "the arc reads a token".
_Reads = tuple[bool, bool]
_READS_EPSILON = (False, False)
_READS_TOKEN = (True, True)
_READS_EITHER = (False, True)


class Paths(NamedTuple):
    """Partial paths through a transducer. Each column has N rows."""

    owner: Tensor  # the number of the beam that the path competes in
    state: Tensor  # of the transducer
    # The inner prefix is the inner predictor's state `history`, and then the pending `token` unless
    # that is epsilon. Keeping them apart spares the predictor a state for each path that is pruned.
    history: Tensor
    token: Tensor
    depth: Tensor  # arcs with output epsilon since the last output label
    offset: Tensor  # the path has still to write `labels[offset:end]`
    end: Tensor
    score: Tensor

    def take(self, index: Tensor) -> "Paths":
        return Paths(*(column.index_select(0, index) for column in self))

    def filter(self, mask: Tensor) -> "Paths":
        return self.take(true_indices(mask))

    @staticmethod
    def joined(parts: Sequence["Paths"]) -> "Paths":
        return Paths(*map(torch.cat, zip(*parts, strict=True)))


class ArcRanges(NamedTuple):
    """Each of N rows stands for the arcs numbered `first`, ..., `first + size - 1`."""

    first: Tensor
    size: Tensor

    def take(self, index: Tensor) -> "ArcRanges":
        return ArcRanges(self.first[index], self.size[index])

    @staticmethod
    def joined(parts: Sequence["ArcRanges"]) -> "ArcRanges":
        return ArcRanges(*map(torch.cat, zip(*parts, strict=True)))


class ExpandedPaths(NamedTuple):
    arrived: Paths  # These have written all their labels.
    stopped: Paths  # These stand before arcs that a search has to choose among.
    arcs: ArcRanges  # These are the arcs of each stopped path.


class ArcTable:
    """A compiled transducer, along whose arcs many paths move at once.

    A path may take up to `max_depth` arcs in a row that have output epsilon.
    """

    def __init__(
        self,
        compiled: Mapping[str, Tensor],
        inner: Vocabulary,
        outer: Vocabulary,
        max_depth: int,
        device: torch.device,
    ) -> None:
        self.inner = inner
        self.outer = outer
        self.max_depth = max_depth
        self.device = device
        self.start = int(compiled["start"])
        self._keys = compiled["keys"].to(device)
        self._targets = compiled["targets"].to(device)
        self._lookahead_starts = compiled["lookahead_starts"].to(device)
        # The input label and the score of each arc, the lookahead arcs included.
        self.inputs = compiled["inputs"].to(device)
        self.scores = compiled["scores"].to(device)
        # From these states the sentence cannot end until another inner token has been paid for.
        self.needs_input_label = compiled["needs_input_label"].to(device)
        self.size = len(self.needs_input_label)

        arcs = self._arcs()
        self.highest_score = float(arcs.score.max())
        writes = arcs.output != EPSILON
        self.has_output_epsilon = self._state_mask(arcs.source[~writes])
        # A path can wait at these states for the next outer token. From others it must move on.
        self.has_output_arc = self._state_mask(arcs.source[writes])
        self.has_output_arc[-1] = True  # the state after the end of sentence
        # Here a path has written the first part of an inner token, and has not yet read it.
        reads_and_writes = self._state_mask(arcs.source[writes & (arcs.input != EPSILON)])
        self._is_inside_token = self.needs_input_label & ~reads_and_writes

    def expand(self, paths: Paths, labels: Tensor) -> ExpandedPaths:
        """Follows each path's labels over the arcs that read nothing, which no model has to score.

        At each state on the way, a copy of the path stops before the other arcs that it could take.
        """
        visited = self._walk(paths, labels)
        has_arrived = (visited.offset == visited.end) & self.has_output_arc[visited.state]
        moving = visited.filter(~has_arrived)
        arcs = ArcRanges.joined(
            [self.output_epsilon_arcs(moving), self.reading_arcs(moving, labels)]
        )
        has_arcs = true_indices(arcs.size > 0)
        # `arcs` has two blocks of rows, each with one row for each moving path.
        stopped = moving.take(has_arcs % max(len(moving.state), 1))
        return ExpandedPaths(visited.filter(has_arrived), stopped, arcs.take(has_arcs))

    def cross(self, paths: Paths, arcs: Tensor) -> Paths:
        """Moves each path over one arc. The input label becomes its `token`, not yet scored."""
        writes = self._outputs(self._keys[arcs]) != EPSILON
        return paths._replace(
            state=self._targets[arcs],
            token=self.inputs[arcs],
            depth=(paths.depth + 1).masked_fill_(writes, 0),
            offset=paths.offset + writes,
            score=paths.score + self.scores[arcs],
        )

    def is_blocked(self, paths: Paths, labels: Tensor) -> Tensor:
        """Says whether each path has labels to write, and no arc to take."""
        has_arcs = self.has_output_epsilon[paths.state] | (self.output_arcs(paths, labels).size > 0)
        return (paths.offset < paths.end) & ~has_arcs

    def output_arcs(self, paths: Paths, labels: Tensor, reads: _Reads = _READS_EITHER) -> ArcRanges:
        """Finds the arcs that write each path's next label, if it has one."""
        is_written = paths.offset == paths.end
        next_labels = labels[paths.offset.masked_fill(is_written, 0)]
        first, size = self._find(paths.state, next_labels, reads)
        return ArcRanges(first, size.masked_fill_(is_written, 0))

    def reading_arcs(self, paths: Paths, labels: Tensor) -> ArcRanges:
        """Finds the arcs that write each path's next label and also read a token."""
        return self.output_arcs(paths, labels, _READS_TOKEN)

    def output_epsilon_arcs(self, paths: Paths) -> ArcRanges:
        first, count = self._find(paths.state, EPSILON)
        return ArcRanges(first, count.masked_fill_(paths.depth >= self.max_depth, 0))

    def lookahead_arcs(self, states: Tensor) -> ArcRanges:
        """Gives an arc for each inner token that could come next, or epsilon if none has to."""
        first = self._lookahead_starts[states]
        return ArcRanges(first, self._lookahead_starts[states + 1] - first)

    def token_end_arcs(self, states: Tensor) -> ArcRanges:
        """Narrows the lookahead arcs to the tokens that need no more output.

        After the bytes of " cat", `▁cat` and `▁cats` both have lookahead arcs. This gives `▁cat`.
        """
        ending = self._find(states, EPSILON, _READS_TOKEN)
        lookahead = self.lookahead_arcs(states)
        is_inside = self._is_inside_token[states]
        return ArcRanges(
            ending.first.where(is_inside, lookahead.first),
            ending.size.where(is_inside, lookahead.size),
        )

    def output_epsilon_inputs(self, state: int) -> tuple[Tensor, Tensor]:
        """Returns the input labels and the scores of a state's arcs that have output epsilon."""
        arcs = self._arcs()
        arcs = arcs.take(true_indices((arcs.source == state) & (arcs.output == EPSILON)))
        return arcs.input, arcs.score

    @cached_property
    def is_transparent(self) -> Tensor:
        """Marks the output labels that change nothing, such as an outer model's non-terminals.

        Such a label has a free loop at each state that has an output arc, and no other arc.
        """
        arcs = self._output_arcs()
        size = len(self.outer)
        is_loop = (arcs.source == arcs.target) & (arcs.input == EPSILON) & (arcs.score == 0)
        distinct_loops = (arcs.source * size + arcs.output)[is_loop].unique()
        loops = torch.bincount(distinct_loops % size, minlength=size)
        others = torch.bincount(arcs.output[~is_loop], minlength=size)
        return (loops == self.has_output_arc[:-1].sum()) & (others == 0)

    @cached_property
    def relabelling(self) -> tuple[Tensor, Tensor] | None:
        """Maps each outer token to its inner token and arc score, if there is no choice."""
        if self.size != 2:  # one state, and the one after the end of sentence
            return None
        arcs = self._output_arcs()
        arcs = arcs.take(true_indices(~self.is_transparent[arcs.output]))
        if len(arcs.output.unique()) < len(arcs.output) or (arcs.input == EPSILON).any():
            return None
        tokens = arcs.input.new_zeros(len(self.outer)).index_copy_(0, arcs.output, arcs.input)
        scores = arcs.score.new_full(tokens.shape, -torch.inf)
        return tokens, scores.index_copy_(0, arcs.output, arcs.score)

    def _walk(self, paths: Paths, labels: Tensor) -> Paths:
        """Returns the paths, and their extensions by arcs that write a label and read nothing."""
        visited = [paths]
        paths = paths.filter(paths.offset < paths.end)
        while len(paths.state):
            ranges = self._find(paths.state, labels[paths.offset], _READS_EPSILON)
            rows, arcs = spans(*ranges)
            paths = self.cross(paths.take(rows), arcs)
            if (ranges.size > 1).any():
                # Branches that meet again would otherwise double with every label.
                columns = paths.owner, paths.state, paths.history, paths.offset
                paths = paths.take(best_of_equals(columns, paths.score))
            visited.append(paths)
            paths = paths.filter(paths.offset < paths.end)
        return Paths.joined(visited)

    def _find(
        self, states: Tensor, outputs: Tensor | int, reads: _Reads = _READS_EITHER
    ) -> ArcRanges:
        """Finds the arcs that leave these states with these output labels."""
        lowest, highest = reads
        keys = arc_keys(states, outputs, lowest, len(self.outer))
        first = torch.searchsorted(self._keys, keys)
        after = torch.searchsorted(self._keys, keys + (highest - lowest), right=True)
        return ArcRanges(first, after - first)

    def _outputs(self, keys: Tensor) -> Tensor:
        """Recovers the output labels from `arc_keys`."""
        return keys // 2 % (len(self.outer) + 1) + EPSILON

    def _arcs(self) -> Arcs:
        """Returns the transducer's real arcs, without the lookahead arcs."""
        count = len(self._keys)
        sources = self._keys // (2 * (len(self.outer) + 1))
        outputs = self._outputs(self._keys)
        return Arcs(sources, self.inputs[:count], outputs, self._targets, self.scores[:count])

    def _output_arcs(self) -> Arcs:
        arcs = self._arcs()
        return arcs.take(true_indices(arcs.output != EPSILON))

    def _state_mask(self, states: Tensor) -> Tensor:
        return torch.bincount(states, minlength=self.size) > 0
