"""The predictor of text constraints whose automata all have tables. It runs on the device.

A state is a row of integers: the context of `marks`, and a state of each of the line's automata.
A phrase's table comes with the tokens to suggest at each state. A grammar's has none, and
`GrammarRows` finds them, and its scores for all tokens, when a search first meets the state.

Shapes: N rows, A automata, V tokens, of which the last X are stand-ins.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.capture import Capturable, upload
from wfstdec.core.guide import (
    NO_TOKEN,
    ConstraintProgress,
    Guide,
    GuidingPredictor,
    joint_progress,
)
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.tensors import Table
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.byte_table import ByteTable, StateInfo
from wfstdec.fsts.runtime.marks import AFTER_SPACE
from wfstdec.predictors.text.stand_ins import Tokens
from wfstdec.predictors.text.table_set import ANY_TEXT, Rows, TableSet, shared_table_set

_BEGUN = StateInfo._fields.index("begun")


class Tabulated(GuidingPredictor):
    """Runs each line's automata from their tables, on the device.

    `weight` is the one that the ensemble gives this predictor.

    `tables` and `stand_in_masks` are by index in the batch. A mask marks the stand-ins that its
    line may use. `may_glue` is as in `TableSet`.
    """

    def __init__(
        self,
        tables: Mapping[int, Sequence[ByteTable]],
        tokens: Tokens,
        weight: float,
        stand_in_masks: Mapping[int, Array],
        may_glue: bool,
    ) -> None:
        self.tables = tables
        self.weight = weight
        self.stand_in_masks = stand_in_masks
        self.vocabulary = tokens.vocabulary
        self.breaks_word = tokens.breaks_word
        self.stand_ins = len(tokens.stand_ins)
        distinct = tuple(dict.fromkeys(chain.from_iterable(tables.values())))
        make_set = shared_table_set if len(distinct) == 1 else TableSet
        self.table_set = make_set((ANY_TEXT, *distinct), tokens, may_glue)
        self.adds_rows = self.table_set.is_weighted
        self.costly = not self.table_set.rows and any(table.may_refuse for table in distinct)

    def start(self, sources: Sequence[Source]) -> Guide:
        return _TabulatedScorer(self, range(len(sources)))


class _TabulatedScorer(Guide, Capturable):
    def __init__(self, predictor: Tabulated, numbers: Sequence[int]) -> None:
        lines = [predictor.tables[number] for number in numbers]
        self._tables = predictor.table_set
        self._weight = predictor.weight
        self._eos = predictor.vocabulary.eos
        device = self._tables.tokens.device
        width = max(1, *map(len, lines))
        starts = []
        for line in lines:
            padded = [*line, *[ANY_TEXT] * (width - len(line))]
            starts.append([AFTER_SPACE, *(self._tables.starts[table] for table in padded)])
        self.roots = torch.arange(len(lines), device=device)
        # These three have a row for each state. The last is kept up only if there are stand-ins.
        self._states = Table(upload(starts, device))
        self._totals = Table(torch.zeros(len(lines), device=device))
        self._sentences = Table(self.roots.clone())

        # A pushed FST pays for its best path with the first token.
        start_scores = [sum(table.start_score for table in line) for line in lines]
        self._start_scores: Tensor | None = None
        if any(start_scores):
            self._start_scores = upload(torch.tensor(start_scores).float(), device)
        masks = np.stack([predictor.stand_in_masks[number] for number in numbers])
        self._stand_in_masks = upload(torch.from_numpy(masks), device)
        self._last_rows: tuple[Tensor, Rows] | None = None

    def parts(self) -> Iterable[object]:
        return self._states, self._totals, self._sentences

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        reached, scores = self._walk(states, tokens)
        self._totals.append(self._totals.rows[states] + scores)
        if self._stand_in_masks.numel():
            self._sentences.append(self._sentences.rows[states])
        return self._states.append(reached)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is None:
            every_token = torch.arange(len(self._tables.tokens.vocabulary), device=states.device)
            candidates = every_token.expand(len(states), -1)
        repeated = states[:, None].expand_as(candidates).flatten()
        return self.peek(repeated, candidates.flatten())[0].view(candidates.shape)

    def peek(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        reached, scores = self._walk(states, tokens)
        info = self._info(reached)
        is_end = tokens == self._eos
        # These are the first two fields of `StateInfo`. A dead state's distance is infinite.
        final, distance = info[:, :, :2].sum(1).unbind(1)
        scores = (scores + final.where(is_end, 0)).masked_fill_(distance == math.inf, FORBIDDEN)
        info.masked_fill_((is_end | (scores == FORBIDDEN))[:, None, None], 0)
        return scores, _progress(info, self._totals.rows[states] + scores)

    def progress(self, states: Tensor) -> Tensor:
        return _progress(self._info(self._states.rows[states]), self._totals.rows[states])

    def advancing(self, states: Tensor) -> tuple[Tensor, Tensor]:
        if self._tables.rows:
            rows = self._grammar_rows(states)
            return rows.suggested, rows.gains
        current = self._states.rows[states]
        # To get on with one phrase is to give up any other that is further along.
        begun = self._info(current)[:, :, _BEGUN : _BEGUN + 1]
        gains = self._tables.gains[current[:, 1:]] + (begun - begun.amax(1, keepdim=True))
        return self._tables.suggested[current[:, 1:]].flatten(1), gains.flatten(1)

    def forbidden(self, states: Tensor) -> Tensor | None:
        if self._tables.rows and not self._tables.is_weighted:
            return self._grammar_rows(states).by_token
        return None

    def constrain(self, states: Tensor, scores: Tensor) -> None:
        rows = self._grammar_rows(states).by_token
        scores += rows.where(rows == FORBIDDEN, rows * self._weight)

    def wanted_stand_ins(self, states: Tensor) -> Tensor:
        tokens = self._tables.tokens
        suggested, _ = self.advancing(states)
        # All other tokens go to a first column, which is dropped.
        columns = (suggested - tokens.first_stand_in).clamp_(min=NO_TOKEN) + 1
        wanted = columns.new_zeros(len(states), len(tokens.stand_ins) + 1, dtype=torch.bool)
        wanted.scatter_(1, columns, True)
        return wanted[:, 1:] & self._stand_in_masks[self._sentences.rows[states]]

    def _walk(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        reached, scores = self._tables.walk(self._states.rows.index_select(0, states), tokens)
        if self._start_scores is not None:
            # A root's number is its sentence's. Other states read any score, and add none.
            is_root = states < len(self.roots)
            scores += self._start_scores[states * is_root] * is_root
        return reached, scores

    def _info(self, states: Tensor) -> Tensor:
        return self._tables.info[states[:, 1:]]

    def _grammar_rows(self, states: Tensor) -> Rows:
        """A step asks about one tensor of states several times, and should wait only once."""
        assert self._tables.rows
        if not self._last_rows or self._last_rows[0] is not states:
            self._last_rows = states, self._tables.rows.read(self._states.rows[states])
        return self._last_rows[1]


def _progress(info: Tensor, totals: Tensor) -> Tensor:
    """Sums the (N, A, fields) `StateInfo` of the automata to their joint progress."""
    _, distance, begun, needs_boundary, to_reward = info.unbind(2)
    zeros = torch.zeros_like(distance)
    by_automaton = ConstraintProgress(
        distance=distance,
        pending=distance,
        begun=begun,
        needs_boundary=needs_boundary,
        remaining=zeros,
        to_reward=to_reward,
        offer=zeros,
        score=zeros,
    )
    stacked = joint_progress(torch.stack(by_automaton, 2))
    ConstraintProgress.of(stacked).score.copy_(totals)
    return stacked
