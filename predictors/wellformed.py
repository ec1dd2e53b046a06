"""`wellformed`: forbids tokens after which no valid output fits the limits.

Shapes: N rows, C kinds of token, V tokens.
"""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Predictor, Scorer, Source
from wfstdec.core.tensors import Table
from wfstdec.syntax.grammar import (
    NEVER,
    Configuration,
    Kind,
    Needs,
    needs,
    nonterminal_kinds,
    successor,
)
from wfstdec.syntax.linearise import Form, Labels
from wfstdec.text.vocabulary import Vocabulary

# A state's columns: its configuration, the tokens of text that it may still write and those that it
# must, the non-terminals since its last text, and the most of those that may come in a row.
_CONFIGURATION, _ROOM, _SHORTFALL, _RUN, _MAX_RUN = range(5)
_IMPOSSIBLE = Needs(NEVER, NEVER, NEVER)


class WellFormed(Predictor):
    step_range = (0.0, 0.0)

    def __init__(
        self, vocabulary: Vocabulary, form: Form, labels: Labels, device: torch.device
    ) -> None:
        self.vocabulary = vocabulary
        self._form = form
        self._attaches_words = labels.attaches_words
        kinds = [_text_kind(spelling) for spelling in vocabulary.spellings]
        kinds[vocabulary.eos] = Kind.END
        if vocabulary.unk is not None:
            # It is never output, but stands for unknown characters in text that is scored.
            has_pieces = Kind.WORD_REST in kinds
            kinds[vocabulary.unk] = Kind.WORD_REST if has_pieces else Kind.WORD_START
        for name, kind in nonterminal_kinds(form, labels).items():
            kinds[vocabulary.ids[name]] = kind
        self._kinds = torch.tensor(kinds, device=device)

    def start(self, sources: Sequence[Source]) -> Scorer:
        return _WellFormedScorer(self._form, self._attaches_words, self._kinds, sources)


def _text_kind(spelling: bytes) -> Kind:
    if not spelling.strip():
        return Kind.BARE_WORD_START if spelling else Kind.OTHER
    return Kind.WORD_START if spelling.startswith(b" ") else Kind.WORD_REST


@lru_cache(maxsize=2**14)
def _moves(
    form: Form, attaches_words: bool, now: Configuration | None, max_run: int
) -> tuple[list[Configuration | None], list[int]]:
    """Returns the successor for each kind of token, and all their needs in one flat list."""
    successors = [now and successor(form, now, kind, attaches_words) for kind in Kind]
    all_needs = [needs(form, after, max_run) if after else _IMPOSSIBLE for after in successors]
    return successors, list(itertools.chain.from_iterable(all_needs))


class _WellFormedScorer(Scorer):
    """A state is a configuration of the grammar, and counters of what the limits have left."""

    def __init__(
        self, form: Form, attaches_words: bool, kinds: Tensor, sources: Sequence[Source]
    ) -> None:
        self._form = form
        self._attaches_words = attaches_words
        self._kinds = kinds
        self._max_run = min(source.max_nonterminals for source in sources)
        self._numbers: dict[Configuration | None, int] = {}
        self._successors: list[list[Configuration | None]] = []
        self._needs = Table(kinds.new_empty(0, len(Kind), len(Needs._fields)))
        every_kind = torch.arange(len(Kind), device=kinds.device)
        self._bits = 1 << every_kind
        self._is_text = (every_kind <= Kind.WORD_REST).long()
        self._is_nonterminal = ((every_kind >= Kind.TAG) & (every_kind <= Kind.CLOSE)).long()
        (first,) = self._number([Configuration()])
        roots = [[first, s.max_length - 1, s.min_length, 0, s.max_nonterminals] for s in sources]
        self._states = Table(kinds.new_tensor(roots))
        self._allowed = Table(self._allowed_kinds(self._states.rows))
        self.roots = torch.arange(len(sources), device=kinds.device)

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        rows = self._states.rows.index_select(0, states)
        kinds = self._kinds[tokens]
        moves = zip(rows[:, _CONFIGURATION].tolist(), kinds.tolist(), strict=True)
        after = self._number([self._successors[number][kind] for number, kind in moves])
        rows[:, _CONFIGURATION] = rows.new_tensor(after)
        rows[:, _ROOM : _SHORTFALL + 1] -= self._is_text[kinds, None]
        rows[:, _RUN] = (rows[:, _RUN] + 1) * self._is_nonterminal[kinds]
        self._allowed.append(self._allowed_kinds(rows))
        return self._states.append(rows)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        allowed = self._allowed.rows[states]
        if candidates is not None:
            return _mask(allowed[:, None], self._kinds[candidates])
        patterns, inverse = allowed.unique(return_inverse=True)
        return _mask(patterns[:, None], self._kinds).index_select(0, inverse)

    def _number(self, configurations: list[Configuration | None]) -> list[int]:
        """Numbers the configurations, new ones included. None is that of an invalid prefix."""
        new_needs = []
        for new in dict.fromkeys(c for c in configurations if c not in self._numbers):
            self._numbers[new] = len(self._numbers)
            successors, numbers = _moves(self._form, self._attaches_words, new, self._max_run)
            self._successors.append(successors)
            new_needs.append(numbers)
        if new_needs:
            self._needs.append(
                self._kinds.new_tensor(new_needs).view(len(new_needs), len(Kind), -1)
            )
        return [self._numbers[configuration] for configuration in configurations]

    def _allowed_kinds(self, rows: Tensor) -> Tensor:
        """Sets a bit for each kind of token that leaves a way to finish."""
        to_end, to_text, text = self._needs.rows[rows[:, _CONFIGURATION]].unbind(2)  # (N, C)
        room = rows[:, _ROOM, None] - self._is_text
        run_left = rows[:, _MAX_RUN, None] - (rows[:, _RUN, None] + 1) * self._is_nonterminal
        can_end = (to_end <= run_left) & (rows[:, _SHORTFALL, None] <= self._is_text) & (room >= 0)
        can_go_on = (to_text <= run_left) & (text <= room)
        return ((can_end | can_go_on) * self._bits).sum(1)


def _mask(allowed: Tensor, kinds: Tensor) -> Tensor:
    return torch.where((allowed >> kinds) & 1 == 1, 0.0, FORBIDDEN)
