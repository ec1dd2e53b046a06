"""The predictor of text constraints whose automata all have tables. It runs on the device.

A state is a row of integers: the context of `marks`, and a state of each of the line's automata.
Shapes: N rows, A automata, V tokens, of which the last X are stand-ins.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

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
from wfstdec.fsts.runtime.byte_table import ByteTable
from wfstdec.fsts.runtime.marks import AFTER_SPACE
from wfstdec.predictors.text.stand_ins import Tokens
from wfstdec.predictors.text.table_set import ANY_TEXT, TableSet, shared_table_set


class Tabulated(GuidingPredictor):
    """`weight` is the one that the ensemble gives this predictor.

    `tables` are by position in the batch, and so is `named`: which stand-ins are the line's own.
    """

    def __init__(
        self,
        tables: Mapping[int, Sequence[ByteTable]],
        tokens: Tokens,
        weight: float,
        named: Mapping[int, Array],
        may_glue: bool,
    ) -> None:
        self.tables = tables
        self.weight = weight
        self.named = named
        self.vocabulary = tokens.vocabulary
        self.breaks_word = tokens.breaks_word
        self.stand_ins = len(tokens.stand_ins)
        distinct = tuple(dict.fromkeys(table for line in tables.values() for table in line))
        make = shared_table_set if len(distinct) == 1 else TableSet
        self.table_set = make((ANY_TEXT, *distinct), tokens, may_glue)
        self.adds_rows = self.table_set.is_weighted
        self.costly = not self.table_set.rows and any(table.may_refuse for table in distinct)

    def start(self, sources: Sequence[Source]) -> Guide:
        return _TabulatedScorer(self, range(len(sources)))


class _TabulatedScorer(Guide, Capturable):
    def __init__(self, predictor: Tabulated, numbers: Sequence[int]) -> None:
        lines = [predictor.tables[number] for number in numbers]
        self._set = predictor.table_set
        self._weight = predictor.weight
        self._eos = predictor.vocabulary.eos
        device = self._set.tokens.device
        width = max(1, *map(len, lines))
        padded = ([*line, *[ANY_TEXT] * (width - len(line))] for line in lines)
        starts = [[AFTER_SPACE, *(self._set.starts[table] for table in line)] for line in padded]
        self._states = Table(upload(starts, device))
        self._earned = Table(torch.zeros(len(lines), device=device))
        # A pushed FST pays for its best path with the first token.
        owed = [sum(table.start_score for table in line) for line in lines]
        self._start_scores = upload(torch.tensor(owed).float(), device) if any(owed) else None
        self.roots = torch.arange(len(lines), device=device)
        self._sentences = Table(self.roots.clone())
        named = np.stack([predictor.named[number] for number in numbers])
        self._named = upload(torch.from_numpy(named), device)
        self._last_rows: tuple[Tensor, list[Tensor]] | None = None

    def parts(self) -> Iterable[object]:
        return self._states, self._earned, self._sentences

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        reached, scores = self._walk(states, tokens)
        self._earned.append(self._earned.rows[states] + scores)
        if self._named.numel():
            self._sentences.append(self._sentences.rows[states])
        return self._states.append(reached)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is None:
            every_token = torch.arange(len(self._set.tokens.vocabulary), device=states.device)
            candidates = every_token.expand(len(states), -1)
        repeated = states[:, None].expand_as(candidates).flatten()
        return self.peek(repeated, candidates.flatten())[0].view(candidates.shape)

    def peek(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        reached, scores = self._walk(states, tokens)
        notes = self._notes(reached)
        ends = tokens == self._eos
        final, distance = notes[:, :, :2].sum(1).unbind(1)
        scores = (scores + final.where(ends, 0)).masked_fill_(distance == math.inf, FORBIDDEN)
        notes.masked_fill_((ends | (scores == FORBIDDEN))[:, None, None], 0)
        return scores, _progress(notes, self._earned.rows[states] + scores)

    def progress(self, states: Tensor) -> Tensor:
        return _progress(self._notes(self._states.rows[states]), self._earned.rows[states])

    def advancing(self, states: Tensor) -> tuple[Tensor, Tensor]:
        if self._set.rows:
            _, tokens, gains = self._rows(states)
            return tokens, gains
        current = self._states.rows[states]
        # To get on with one phrase is to give up any other that is further along.
        begun = self._notes(current)[:, :, 2:3]
        gains = self._set.gains[current[:, 1:]] + (begun - begun.amax(1, keepdim=True))
        return self._set.suggested[current[:, 1:]].flatten(1), gains.flatten(1)

    def forbidden(self, states: Tensor) -> Tensor | None:
        return self._rows(states)[0] if self._set.rows and not self._set.is_weighted else None

    def constrain(self, states: Tensor, scores: Tensor) -> None:
        rows = self._rows(states)[0]
        scores += rows.where(rows == FORBIDDEN, rows * self._weight)

    def wanted_stand_ins(self, states: Tensor) -> Tensor:
        tokens = self._set.tokens
        # All other tokens go to a first column, which is dropped.
        columns = (self.advancing(states)[0] - tokens.first_stand_in).clamp_(min=NO_TOKEN) + 1
        wanted = columns.new_zeros(len(states), len(tokens.stand_ins) + 1, dtype=torch.bool)
        return wanted.scatter_(1, columns, True)[:, 1:] & self._named[self._sentences.rows[states]]

    def _walk(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        reached, scores = self._set.walk(self._states.rows.index_select(0, states), tokens)
        if self._start_scores is not None:
            is_root = states < len(self.roots)
            scores += self._start_scores[states * is_root] * is_root
        return reached, scores

    def _notes(self, states: Tensor) -> Tensor:
        return self._set.notes[states[:, 1:]]

    def _rows(self, states: Tensor) -> list[Tensor]:
        """A step asks about one tensor of states several times, and should wait only once."""
        assert self._set.rows
        if not self._last_rows or self._last_rows[0] is not states:
            self._last_rows = states, self._set.rows.read(self._states.rows[states])
        return self._last_rows[1]


def _progress(notes: Tensor, earned: Tensor) -> Tensor:
    """From the (N, A, fields) `Notes` of each automaton."""
    _, distance, begun, owes_boundary, to_reward = notes.unbind(2)
    zeros = torch.zeros_like(distance)
    fields = ConstraintProgress(
        distance, distance, begun, owes_boundary, zeros, to_reward, zeros, zeros
    )
    stacked = joint_progress(torch.stack(fields, 2))
    ConstraintProgress.of(stacked).earned.copy_(earned)
    return stacked
