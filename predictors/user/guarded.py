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

# A score may lie this far outside its declared range.
_ROUNDING = 1e-3
_HINT = "wfstdec.testing.check_predictor tests a predictor on its own"


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turns any exception into one line, with the innermost frame of the user's own code."""
    try:
        yield
    except WfstdecError as error:
        raise WfstdecError(f"{name}: {error}") from error
    # A `sys.exit(0)` in the user's code would otherwise end the job as a success.
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if _is_user_code(frame.filename)]
        location = ""
        if user_frames:
            location = f" at {user_frames[-1].filename}, line {user_frames[-1].lineno}"
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise WfstdecError(f"{name}: raised {reason}{location}: correct it; {_HINT}") from error


def _is_user_code(filename: str) -> bool:
    # These are the folders of wfstdec and of the standard library.
    libraries = (Path(__file__).parents[2], Path(traceback.__file__).parent)
    path = Path(filename)
    is_library = "site-packages" in path.parts or any(map(path.is_relative_to, libraries))
    return not is_library and not filename.startswith("<frozen")


class Guarded(Predictor):
    def __init__(self, predictor: Predictor, name: str) -> None:
        if not isinstance(getattr(predictor, "vocabulary", None), Vocabulary):
            raise WfstdecError(f"{name}: has no vocabulary: set it to a wfstdec.Vocabulary")
        self.predictor = predictor
        self.name = name
        self.vocabulary = predictor.vocabulary
        self.step_range = predictor.step_range
        self.costly = predictor.costly
        self.aligned_files = predictor.aligned_files

    def start(self, sources: Sequence[Source]) -> Scorer:
        with blaming(self.name):
            scorer = _GuardedScorer(self, self.predictor.start(sources), len(sources))
            limits = [self.max_length(source) for source in sources]
        if min(limits) >= UNLIMITED:
            return scorer
        # The rules end an output before the predictor would be asked past its limit.
        rules = GenerationRules(self.vocabulary.eos)
        max_tokens = [limit - 1 for limit in limits]
        return RuledScorer(scorer, rules, [[]] * len(sources), max_tokens)

    def source_length(self, source: Source) -> int | None:
        return self.predictor.source_length(source)

    def max_length(self, source: Source) -> int:
        return self.predictor.max_length(source)

    def encode(self, text: str) -> list[int] | None:
        with blaming(self.name):
            ids = self.predictor.encode(text)
            for token in ids or ():
                if not 0 <= token < len(self.vocabulary):
                    raise WfstdecError(f"`encode` gave {token}: give ids of its vocabulary")
            return ids


class _GuardedScorer(Scorer):
    def __init__(self, guarded: Guarded, scorer: Scorer, sentences: int) -> None:
        self._guarded = guarded
        self._scorer = scorer
        self.roots = _checked_states(scorer.roots, sentences, "`roots`")

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        with blaming(self._guarded.name):
            children = self._scorer.extend(self._to_device(states), self._to_device(tokens))
            return _checked_states(children, len(states), "`extend`").to(states.device)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        size = len(self._guarded.vocabulary) if candidates is None else candidates.shape[1]
        with blaming(self._guarded.name):
            asked = None if candidates is None else self._to_device(candidates)
            scores = self._scorer.score(self._to_device(states), asked)
            return self._checked_scores(scores, (len(states), size)).to(states.device)

    def score_above(self, states: Tensor, tokens: Tensor, floors: Tensor) -> Tensor:
        with blaming(self._guarded.name):
            scores = self._scorer.score_above(*map(self._to_device, (states, tokens, floors)))
            return self._checked_scores(scores, (len(states),)).to(states.device)

    def retain(self, states: Tensor) -> None:
        with blaming(self._guarded.name):
            self._scorer.retain(self._to_device(states))

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]] | None:
        with blaming(self._guarded.name):
            return self._scorer.inner_scores(self._to_device(states))

    def _to_device(self, values: Tensor) -> Tensor:
        """Moves a tensor to the device of the user's scorer."""
        return values.to(self.roots.device)

    def _checked_scores(self, scores: object, shape: tuple[int, ...]) -> Tensor:
        scores = _checked_shape(scores, shape, "`score`").detach().to(torch.float32, copy=True)
        lowest, highest = self._guarded.step_range
        if not (scores < math.inf).all():
            raise WfstdecError(
                "gave a score of NaN or plus infinity: give finite scores, "
                "and minus infinity for a forbidden token"
            )
        outside = (scores > highest + _ROUNDING) | (scores < lowest - _ROUNDING)
        wrong = scores[outside & scores.isfinite()]
        if len(wrong):
            raise WfstdecError(
                f"gave the score {float(wrong[0]):.4g}, outside its step_range "
                f"({lowest}, {highest}): give log-probabilities, or widen the range"
            )
        return scores


def _checked_states(states: object, count: int, origin: str) -> Tensor:
    states = _checked_shape(states, (count,), origin)
    if states.is_floating_point():
        raise WfstdecError(f"{origin} gave {states.dtype}: states are integers")
    return states.long()


def _checked_shape(values: object, shape: tuple[int, ...], origin: str) -> Tensor:
    if not isinstance(values, Tensor):
        given = type(values).__name__
    elif values.shape != shape:
        given = f"shape {tuple(values.shape)}"
    else:
        return values
    raise WfstdecError(f"{origin} gave {given}: give a tensor of shape {shape}")
