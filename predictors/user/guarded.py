"""Wraps a user's predictor, so that a fault in it is reported with its name and a remedy."""

import math
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from wfstdec.core.protocol import UNLIMITED, Predictor, Scorer, Source
from wfstdec.core.results import PredictorScore
from wfstdec.errors import WfstdecError
from wfstdec.predictors.generation_rules import GenerationRules, RuledScorer
from wfstdec.text.vocabulary import Vocabulary

_ROUNDING = 1e-3
_CHECK = "wfstdec.testing.check_predictor tests a predictor on its own"


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turns any exception into one line, which gives the last place in the user's own code."""
    try:
        yield
    except WfstdecError as error:
        raise WfstdecError(f"{name}: {error}") from error
    # A `sys.exit(0)` in the user's code would otherwise end the job as a success.
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if _is_users(frame.filename)]
        place = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise WfstdecError(f"{name}: raised {reason}{place}: correct it; {_CHECK}") from error


def _is_users(filename: str) -> bool:
    libraries = (Path(__file__).parents[2], Path(traceback.__file__).parent)
    path = Path(filename)
    is_library = "site-packages" in path.parts or any(map(path.is_relative_to, libraries))
    return not is_library and not filename.startswith("<frozen")


class Guarded(Predictor):
    def __init__(self, predictor: Predictor, name: str) -> None:
        if not isinstance(getattr(predictor, "vocabulary", None), Vocabulary):
            raise WfstdecError(f"{name}: has no vocabulary: set it to a wfstdec.Vocabulary")
        self.predictor, self.name = predictor, name
        self.vocabulary, self.step_range = predictor.vocabulary, predictor.step_range
        self.costly, self.aligned_files = predictor.costly, predictor.aligned_files

    def start(self, sources: Sequence[Source]) -> Scorer:
        with blaming(self.name):
            scorer = _GuardedScorer(self, self.predictor.start(sources), len(sources))
            limits = [self.max_length(source) for source in sources]
        if min(limits) >= UNLIMITED:
            return scorer
        rules, rooms = GenerationRules(self.vocabulary.eos), [limit - 1 for limit in limits]
        return RuledScorer(scorer, rules, [[]] * len(sources), rooms)

    def source_length(self, source: Source) -> int | None:
        return self.predictor.source_length(source)

    def max_length(self, source: Source) -> int:
        return self.predictor.max_length(source)

    def encode(self, text: str) -> list[int] | None:
        with blaming(self.name):
            ids = self.predictor.encode(text)
            if wrong := [token for token in ids or () if not 0 <= token < len(self.vocabulary)]:
                raise WfstdecError(f"`encode` gave {wrong[0]}: give ids of its vocabulary")
            return ids


class _GuardedScorer(Scorer):
    def __init__(self, owner: Guarded, scorer: Scorer, sentences: int) -> None:
        self._owner, self._scorer = owner, scorer
        self.roots = _states(scorer.roots, sentences, "`roots`")

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        with blaming(self._owner.name):
            found = self._scorer.extend(self._own(states), self._own(tokens))
            return _states(found, len(states), "`extend`").to(states.device)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        size = len(self._owner.vocabulary) if candidates is None else candidates.shape[1]
        with blaming(self._owner.name):
            asked = None if candidates is None else self._own(candidates)
            found = self._scorer.score(self._own(states), asked)
            return self._scores(found, (len(states), size)).to(states.device)

    def score_above(self, states: Tensor, tokens: Tensor, floors: Tensor) -> Tensor:
        with blaming(self._owner.name):
            found = self._scorer.score_above(*map(self._own, (states, tokens, floors)))
            return self._scores(found, (len(states),)).to(states.device)

    def retain(self, states: Tensor) -> None:
        with blaming(self._owner.name):
            self._scorer.retain(self._own(states))

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]] | None:
        with blaming(self._owner.name):
            return self._scorer.inner_scores(self._own(states))

    def _own(self, values: Tensor) -> Tensor:
        return values.to(self.roots.device)

    def _scores(self, scores: object, shape: tuple[int, ...]) -> Tensor:
        scores = _shaped(scores, shape, "`score`").detach().to(torch.float32, copy=True)
        lowest, highest = self._owner.step_range
        if not (scores < math.inf).all():
            raise WfstdecError(
                "gave a score of NaN or plus infinity: give finite scores, "
                "and minus infinity for a forbidden token"
            )
        outside = (scores > highest + _ROUNDING) | (scores < lowest - _ROUNDING)
        if len(wrong := scores[outside & scores.isfinite()]):
            raise WfstdecError(
                f"gave the score {float(wrong[0]):.4g}, outside its step_range "
                f"({lowest}, {highest}): give log-probabilities, or widen the range"
            )
        return scores


def _states(states: object, count: int, origin: str) -> Tensor:
    if (states := _shaped(states, (count,), origin)).is_floating_point():
        raise WfstdecError(f"{origin} gave {states.dtype}: states are integers")
    return states.long()


def _shaped(values: object, shape: tuple[int, ...], origin: str) -> Tensor:
    if not isinstance(values, Tensor) or values.shape != shape:
        what = (
            f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
        )
        raise WfstdecError(f"{origin} gave {what}: give a tensor of shape {shape}")
    return values
