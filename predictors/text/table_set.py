"""The tables of one predictor's automata, side by side on the device, for one vocabulary.

Shapes: N rows, V tokens, S states, C suggested tokens.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.capture import at_least, power_of_two, upload
from wfstdec.core.guide import NO_TOKEN
from wfstdec.core.kernels.walking import Transitions, walk
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.scanning import BOUNDARY
from wfstdec.fsts.runtime.byte_table import ByteTable, StateInfo
from wfstdec.fsts.runtime.marks import AFTER_SPACE, IN_TEXT, SYMBOLS
from wfstdec.predictors.text.stand_ins import Tokens

# It pads the lines that have fewer automata than others, and accepts any text.
ANY_TEXT = ByteTable(
    classes=np.zeros(SYMBOLS, np.int16),
    targets=np.zeros((1, 1), np.int32),
    info=np.array([StateInfo(0.0)], np.float32),
    start=0,
    completions=(),
    may_refuse=False,
)
_MAX_SUGGESTIONS = 48
_MAX_ROW_BYTES = 2**27


class TableSet:
    """Numbers the states of all the tables in one range.

    With `may_glue`, a term is also suggested straight after punctuation. `rows` is set if any
    table is a grammar's, and otherwise `suggested` and `gains` are.
    """

    def __init__(self, tables: Sequence[ByteTable], tokens: Tokens, may_glue: bool) -> None:
        self.tokens = tokens
        device = tokens.device
        sizes = [len(table.targets) for table in tables]
        offsets = np.cumsum([0, *sizes]).tolist()
        self.starts = {
            table: offset + table.start for table, offset in zip(tables, offsets, strict=False)
        }
        self.is_weighted = any(table.scores is not None for table in tables)

        width = max(table.targets.shape[1] for table in tables)
        targets = np.zeros((offsets[-1], width), np.int32)
        scores = np.zeros((offsets[-1] if self.is_weighted else 0, width), np.float32)
        for table, offset, size in zip(tables, offsets, sizes, strict=False):
            block = slice(offset, offset + size), slice(table.targets.shape[1])
            np.add(table.targets, offset, out=targets[block])
            if table.scores is not None:
                scores[block] = table.scores
        table_of_state = np.repeat(np.arange(len(tables), dtype=np.int32), sizes)
        classes = np.stack([table.classes for table in tables])
        arrays = table_of_state, classes, targets, scores
        self._transitions = Transitions(*(_uploaded(array, device) for array in arrays))
        self.info = _uploaded(np.concatenate([table.info for table in tables]), device)

        self.rows = (
            GrammarRows(self) if any(table.completions is None for table in tables) else None
        )
        if not self.rows:
            suggested, gains = _suggestions(tables, offsets, tokens, may_glue)
            self.suggested = _uploaded(suggested, device)  # (S, C)
            self.gains = _uploaded(gains, device)

    def walk(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the states after one token each, and the tokens' scores."""
        return walk(self.tokens.spellings, self._transitions, states, tokens)


@lru_cache(maxsize=4)
def shared_table_set(tables: tuple[ByteTable, ...], tokens: Tokens, may_glue: bool) -> TableSet:
    """Caches the set of a table that all lines have, so that batches share a grammar's rows."""
    return TableSet(tables, tokens, may_glue)


class Rows(NamedTuple):
    by_token: Tensor  # (N, V): scores if the grammar has weights, and else true where it refuses
    suggested: Tensor  # (N, C): tokens that lead towards an end
    gains: Tensor  # (N, C): in bytes


class GrammarRows:
    """Walks all tokens from a grammar's state when a search first meets it, and keeps the result.

    A row's key is its state, and whether a space has just been printed.
    """

    def __init__(self, tables: TableSet) -> None:
        # The set holds this object, so keeping the set itself would make a cycle.
        self._spellings = tables.tokens.spellings
        self._transitions = tables._transitions
        self._info = tables.info
        self._first_stand_in = tables.tokens.first_stand_in
        self._is_weighted = tables.is_weighted
        self._every_token = torch.arange(len(tables.tokens.vocabulary), device=tables.tokens.device)
        bytes_per_token = 4 if self._is_weighted else 1
        self._max_rows = _MAX_ROW_BYTES // len(self._every_token) // bytes_per_token
        self._row_of_key: dict[int, int] = {}
        self._stores: list[Tensor] = []
        self._lock = threading.Lock()

    def read(self, states: Tensor) -> Rows:
        """Takes (N, 2) contexts and states. It waits for the device once."""
        keys = (2 * states[:, 1] + (states[:, 0] == AFTER_SPACE)).tolist()
        with self._lock:
            if len(self._row_of_key) > self._max_rows:
                self._row_of_key.clear()
            for key in set(keys) - self._row_of_key.keys():
                self._add(key)
            rows = upload([self._row_of_key[key] for key in keys], states.device)
            return Rows(*(store.index_select(0, rows) for store in self._stores))

    def _add(self, key: int) -> None:
        state, is_after_space = divmod(key, 2)
        start = upload([[AFTER_SPACE if is_after_space else IN_TEXT, state]], self._info.device)
        starts = start.expand(len(self._every_token), -1)
        reached, scores = walk(self._spellings, self._transitions, starts, self._every_token)
        _, distances, _, _, to_reward = self._info.unbind(1)
        bytes_to_goal = distances + to_reward
        gains = bytes_to_goal[state] - bytes_to_goal.take(reached[:, 1])
        is_refused = gains == FORBIDDEN
        row = scores.masked_fill_(is_refused, FORBIDDEN) if self._is_weighted else is_refused
        parts = row, *self._suggested(gains)

        number = len(self._row_of_key)
        self._row_of_key[key] = number
        stores = self._stores or [part.new_empty(0, len(part)) for part in parts]
        self._stores = [at_least(store, power_of_two(number + 1)) for store in stores]
        for store, part in zip(self._stores, parts, strict=True):
            store[number] = part

    def _suggested(self, gains: Tensor) -> tuple[Tensor, Tensor]:
        """Picks the tokens that gain most, the commonest that gain at all, and some stand-ins."""
        model_gains, stand_in_gains = gains.tensor_split([self._first_stand_in])
        size = len(model_gains)
        count = min(_MAX_SUGGESTIONS // 2, size)
        # Common tokens have low ids. This fraction is under 1, so that it only breaks ties.
        rarity = self._every_token[:size] / size
        by_gain = (model_gains - rarity * BOUNDARY).topk(count).indices
        by_id = ((model_gains > 0).float() - rarity).topk(count).indices
        tokens = torch.cat([by_gain, by_id, self._every_token[size:]])
        # Where most text may follow, a stand-in is wanted only if it leads towards an end.
        is_narrow = 2 * (model_gains > FORBIDDEN).sum() < size
        wants_stand_in = (stand_in_gains > 0) | ((stand_in_gains > FORBIDDEN) & is_narrow)
        is_wanted = torch.cat([gains[tokens[: 2 * count]] > 0, wants_stand_in])
        return tokens.where(is_wanted, NO_TOKEN), gains[tokens].clamp_(min=0)


def _suggestions(
    tables: Sequence[ByteTable], offsets: Sequence[int], tokens: Tokens, may_glue: bool
) -> tuple[Array, Array]:
    """Returns for each state the tokens that start to finish a phrase, and what each gains."""
    by_state: dict[int, list[tuple[float, int]]] = {}
    for table, offset in zip(tables, offsets, strict=False):
        for completion in table.completions or ():
            if completion.is_glued and not may_glue:
                continue
            pairs = by_state.setdefault(offset + completion.state, [])
            for token, size in tokens.prefix_tokens(completion.text):
                gain = completion.gain * size
                # A bare space has no size, and gains a word boundary.
                pairs.append((gain or BOUNDARY, token))
    rows: list[int] = []
    columns: list[int] = []
    entries = []
    for state, pairs in by_state.items():
        if len(pairs) > _MAX_SUGGESTIONS:
            pairs = sorted(set(pairs), reverse=True)[:_MAX_SUGGESTIONS]
        rows += [state] * len(pairs)
        columns += range(len(pairs))
        entries += pairs
    suggested = np.full((offsets[-1], max(columns, default=0) + 1), NO_TOKEN)
    gains = np.zeros(suggested.shape, np.float32)
    if entries:
        gains[rows, columns], suggested[rows, columns] = zip(*entries, strict=True)
    return suggested, gains


def _uploaded(array: Array, device: torch.device) -> Tensor:
    return upload(torch.from_numpy(array), device)
