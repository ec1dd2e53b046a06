"""The tables of one predictor's automata, side by side on the device, for one vocabulary.

Shapes: N rows, V tokens, S states, C suggested tokens.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.capture import at_least, power_of_two, upload
from wfstdec.core.guide import NO_TOKEN
from wfstdec.core.kernels.walking import Transitions, walk
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.scanning import BOUNDARY
from wfstdec.fsts.runtime.byte_table import ByteTable, Notes
from wfstdec.fsts.runtime.marks import AFTER_SPACE, IN_TEXT, SYMBOLS
from wfstdec.predictors.text.stand_ins import Tokens

# It pads the lines that have fewer automata than others, and accepts any text.
ANY_TEXT = ByteTable(
    classes=np.zeros(SYMBOLS, np.int16),
    targets=np.zeros((1, 1), np.int32),
    notes=np.array([Notes(0.0)], np.float32),
    start=0,
    ways=(),
    may_refuse=False,
)
_MAX_SUGGESTIONS = 48
_MAX_ROW_BYTES = 2**27


class TableSet:
    """With `may_glue`, a term is also suggested straight after punctuation."""

    def __init__(self, tables: Sequence[ByteTable], tokens: Tokens, may_glue: bool) -> None:
        self.tokens = tokens
        device = tokens.device
        sizes = [len(table.targets) for table in tables]
        offsets = np.cumsum([0, *sizes]).tolist()
        self.starts = {table: at + table.start for table, at in zip(tables, offsets, strict=False)}
        self.is_weighted = any(table.scores is not None for table in tables)

        width = max(table.targets.shape[1] for table in tables)
        targets = np.zeros((offsets[-1], width), np.int32)
        scores = np.zeros((offsets[-1] if self.is_weighted else 0, width), np.float32)
        for table, offset, size in zip(tables, offsets, sizes, strict=False):
            block = slice(offset, offset + size), slice(table.targets.shape[1])
            np.add(table.targets, offset, out=targets[block])
            if table.scores is not None:
                scores[block] = table.scores
        numbers = np.repeat(np.arange(len(tables), dtype=np.int32), sizes)
        arrays = numbers, np.stack([table.classes for table in tables]), targets, scores
        self._transitions = Transitions(*(_uploaded(array, device) for array in arrays))
        self.notes = _uploaded(np.concatenate([table.notes for table in tables]), device)

        self.rows = GrammarRows(self) if any(table.ways is None for table in tables) else None
        if not self.rows:
            suggested, gains = _suggestions(tables, offsets, tokens, may_glue)
            self.suggested = _uploaded(suggested, device)  # (S, C)
            self.gains = _uploaded(gains, device)

    def walk(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return walk(self.tokens.spellings, self._transitions, states, tokens)


@lru_cache(maxsize=4)
def shared_table_set(tables: tuple[ByteTable, ...], tokens: Tokens, may_glue: bool) -> TableSet:
    """For automata that all lines have. Batches then share a grammar's rows too."""
    return TableSet(tables, tokens, may_glue)


class GrammarRows:
    """What a grammar makes of all tokens, worked out for each state when a search first meets it.

    A row's key is its state, and whether a space has just been printed.
    """

    def __init__(self, tables: TableSet) -> None:
        # The set holds this, and its own few tensors are all that a row needs.
        self._spellings = tables.tokens.spellings
        self._transitions = tables._transitions
        self._notes = tables.notes
        self._first_stand_in = tables.tokens.first_stand_in
        self._is_weighted = tables.is_weighted
        self._every_token = torch.arange(len(tables.tokens.vocabulary), device=tables.tokens.device)
        self._max_rows = _MAX_ROW_BYTES // len(self._every_token) // (4 if self._is_weighted else 1)
        self._row_of_key: dict[int, int] = {}
        self._stores: list[Tensor] = []
        self._lock = threading.Lock()

    def read(self, states: Tensor) -> list[Tensor]:
        """For (N, 2) states: their (N, V) rows, and their (N, C) suggestions and gains.

        A row has scores if the grammar has weights, and is otherwise true where it refuses.
        This waits for the device once.
        """
        keys = (2 * states[:, 1] + (states[:, 0] == AFTER_SPACE)).tolist()
        with self._lock:
            if len(self._row_of_key) > self._max_rows:
                self._row_of_key.clear()
            for key in set(keys) - self._row_of_key.keys():
                self._add(key)
            rows = upload([self._row_of_key[key] for key in keys], states.device)
            return [store.index_select(0, rows) for store in self._stores]

    def _add(self, key: int) -> None:
        state, is_after_space = divmod(key, 2)
        start = upload([[AFTER_SPACE if is_after_space else IN_TEXT, state]], self._notes.device)
        starts = start.expand(len(self._every_token), -1)
        reached, scores = walk(self._spellings, self._transitions, starts, self._every_token)
        _, distances, _, _, to_reward = self._notes.unbind(1)
        ways_ahead = distances + to_reward
        gains = ways_ahead[state] - ways_ahead.take(reached[:, 1])
        is_refused = gains == FORBIDDEN
        row = scores.masked_fill_(is_refused, FORBIDDEN) if self._is_weighted else is_refused
        parts = row, *self._suggested(gains)

        number = self._row_of_key[key] = len(self._row_of_key)
        stores = self._stores or [part.new_empty(0, len(part)) for part in parts]
        self._stores = [at_least(store, power_of_two(number + 1)) for store in stores]
        for store, part in zip(self._stores, parts, strict=True):
            store[number] = part

    def _suggested(self, gains: Tensor) -> tuple[Tensor, Tensor]:
        """Those that gain most, the commonest, which have the lowest ids, and some stand-ins."""
        own, stand_ins = gains.tensor_split([self._first_stand_in])
        count = min(_MAX_SUGGESTIONS // 2, len(own))
        order = self._every_token[: len(own)] / len(own)
        by_gain = (own - order * BOUNDARY).topk(count).indices
        by_id = ((own > 0).float() - order).topk(count).indices
        tokens = torch.cat([by_gain, by_id, self._every_token[len(own) :]])
        # Where most text may follow, a stand-in is wanted only if it leads towards an end.
        is_narrow = 2 * (own > FORBIDDEN).sum() < len(own)
        is_wanted = (stand_ins > 0) | (stand_ins > FORBIDDEN) & is_narrow
        is_wanted = torch.cat([gains[tokens[: 2 * count]] > 0, is_wanted])
        return tokens.where(is_wanted, NO_TOKEN), gains[tokens].clamp_(min=0)


def _suggestions(
    tables: Sequence[ByteTable], offsets: Sequence[int], tokens: Tokens, may_glue: bool
) -> tuple[Array, Array]:
    """For each state, the tokens that start one of its ways, and what each gains."""
    by_state: dict[int, list[tuple[float, int]]] = {}
    for table, offset in zip(tables, offsets, strict=False):
        for way in table.ways or ():
            if may_glue or not way.is_glued:
                starting = tokens.starting(way.text)
                found = [(way.gain * size or BOUNDARY, token) for token, size in starting]
                by_state.setdefault(offset + way.state, []).extend(found)
    rows: list[int] = []
    columns: list[int] = []
    entries = []
    for state, found in by_state.items():
        if len(found) > _MAX_SUGGESTIONS:
            found = sorted(set(found), reverse=True)[:_MAX_SUGGESTIONS]
        rows += [state] * len(found)
        columns += range(len(found))
        entries += found
    suggested = np.full((offsets[-1], max(columns, default=0) + 1), NO_TOKEN)
    gains = np.zeros(suggested.shape, np.float32)
    if entries:
        gains[rows, columns], suggested[rows, columns] = zip(*entries, strict=True)
    return suggested, gains


def _uploaded(array: Array, device: torch.device) -> Tensor:
    return upload(torch.from_numpy(array), device)
