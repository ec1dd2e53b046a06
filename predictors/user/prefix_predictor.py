"""The simple way to write a predictor: score the next token, given the source and a prefix."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from wfstdec.core.protocol import Predictor, Scorer, Source
from wfstdec.core.row_cache import RowCache
from wfstdec.errors import WfstdecError

_MAX_CACHED_SCORES = 2**24


class PrefixPredictor(Predictor):
    """Set `vocabulary`, and write `log_probs` or, for many prefixes at once, `batch_log_probs`.

    Any vocabulary will do, such as `Vocabulary.of_words(...)`, since it is bridged to the others.
    The methods are never called from two threads at once, and must depend on their arguments alone.
    """

    step_range = (-math.inf, 0.0)

    def log_probs(self, source: str, prefix: list[int]) -> Any:
        """Returns a score for each token of the vocabulary, as a list, an array or a tensor."""
        raise NotImplementedError("write log_probs(source, prefix) or batch_log_probs")

    def batch_log_probs(self, sources: list[str], prefixes: list[list[int]]) -> Any:
        """Returns a row of scores for each source and prefix. Prefixes may differ in length."""
        return (self.log_probs(*pair) for pair in zip(sources, prefixes, strict=True))

    def start(self, sources: Sequence[Source]) -> Scorer:
        # A subclass need not call `__init__`.
        lock = vars(self).setdefault("_prefix_lock", _Lock())
        return _PrefixScorer(self, lock, sources)


class _Lock:
    """Lets its owner be copied or pickled, which a bare lock would not."""

    def __init__(self) -> None:
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Lock, ()


class _PrefixScorer(Scorer):
    def __init__(self, predictor: PrefixPredictor, lock: _Lock, sources: Sequence[Source]) -> None:
        self._predictor = predictor
        self._lock = lock.lock
        self._size = len(predictor.vocabulary)
        # A state is an index into this list of source texts and prefixes.
        self._prefixes: list[tuple[str, tuple[int, ...]]] = [(s.text, ()) for s in sources]
        self._cache = RowCache(_MAX_CACHED_SCORES // self._size)
        self.roots = torch.arange(len(sources))

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        first = len(self._prefixes)
        for state, token in zip(states.tolist(), tokens.tolist(), strict=True):
            text, prefix = self._prefixes[state]
            self._prefixes.append((text, (*prefix, token)))
        return torch.arange(first, len(self._prefixes), device=states.device)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        return self._cache.scores(states, candidates, self._whole_rows)

    def _whole_rows(self, states: Tensor) -> Tensor:
        asked = [self._prefixes[state] for state in states.tolist()]
        texts = [text for text, _ in asked]
        prefixes = [list(prefix) for _, prefix in asked]
        with self._lock, torch.no_grad():
            log_probs = self._predictor.batch_log_probs(texts, prefixes)
            # Each row is copied, since the predictor may use the same buffer again.
            rows = [torch.as_tensor(row).to("cpu", torch.float32, copy=True) for row in log_probs]
        shapes = {(len(rows), *row.shape) for row in rows}
        if shapes != {(len(asked), self._size)}:
            raise WfstdecError(
                f"gave scores of shape {next(iter(shapes), (0,))} for {len(asked)} prefix(es): "
                f"give {self._size} for each, one for each token of its vocabulary"
            )
        return torch.stack(rows).to(states.device)
