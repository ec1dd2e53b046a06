"""Checks a predictor against the protocol."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Predictor, Scorer, Source
from wfstdec.decoding.system import System
from wfstdec.decoding.tasks import source_of
from wfstdec.errors import WfstdecError
from wfstdec.options import Options
from wfstdec.predictors.user.guarded import Guarded, blaming
from wfstdec.syntax.sentences import Sentence

__all__ = ["check_predictor"]

_SOURCES = ("a cat", "The small dog saw one bird .", "x")
# A costly predictor with a larger vocabulary is checked on a sample of this many tokens.
_SAMPLE = 64


class _Visit(NamedTuple):
    source: Source
    prefix: tuple[int, ...]
    scores: Tensor  # of the sampled tokens, with the source alone in its batch


def check_predictor(
    predictor: Predictor | str,
    sources: Sequence[str | Sentence] = _SOURCES,
    *,
    steps: int = 4,
    tolerance: float = 1e-3,
    seed: int = 0,
) -> None:
    """Raises `AssertionError`, with the rule that was broken.

    It follows two random outputs of up to `steps` tokens for each source, one state at a time,
    and then asks for the same scores in every other way that a search may. For SPECs, it checks
    each of their predictors, and their bridges.
    """
    if isinstance(predictor, str):
        system = System([predictor], None, {}, Options())
        members = [member for group in system.groups[1:] for member in group.ensemble.members]
        named = [(m.name, m.predictor) for m in (*members, *system.ensemble(4).members)]
    else:
        named = [(type(predictor).__name__, predictor)]
    lines = [source_of(each, line, Source.max_nonterminals) for line, each in enumerate(sources)]
    for name, each in named:
        try:
            with torch.inference_mode():
                _Check(each, name or "a bridge", tolerance, random.Random(seed)).run(lines, steps)
        except WfstdecError as error:
            raise AssertionError(str(error)) from error


class _Check:
    def __init__(
        self, predictor: Predictor, name: str, tolerance: float, generator: random.Random
    ) -> None:
        self._guarded, self._raw, self._name = Guarded(predictor, name), predictor, name
        self._tolerance, self._generator = tolerance, generator
        size = len(vocabulary := predictor.vocabulary)
        self._is_whole = not predictor.costly or size <= _SAMPLE
        sample = range(size) if self._is_whole else generator.sample(range(size), _SAMPLE)
        self._tokens = torch.tensor(sample)
        outputs = [bool(vocabulary.spellings[t]) or t in vocabulary.nonterminals for t in sample]
        self._is_output = torch.tensor(outputs)

    def run(self, sources: Sequence[Source], steps: int) -> None:
        for source in sources:
            self._guarded.encode(source.text)
            with blaming(self._name):
                self._raw.source_length(source)
                steps = min(steps, self._raw.max_length(source) - 2)
        visits = [visit for source in [*sources] * 2 for visit in self._walk(source, steps)]
        self._generator.shuffle(visits)
        # The guard has checked shapes and ranges. Its copies would hide a shared buffer.
        self._scores(guarded := self._guarded.start(sources), guarded.roots)
        scorer = self._raw.start(sources)
        states = scorer.roots[[visit.source.line for visit in visits]].long()
        for depth in range(steps):
            if rows := [row for row, visit in enumerate(visits) if depth < len(visit.prefix)]:
                tokens = states.new_tensor([visits[row].prefix[depth] for row in rows])
                states[rows] = scorer.extend(states[rows], tokens).long()

        expected = torch.stack([visit.scores for visit in visits])
        found = self._scores(scorer, given := states.clone())
        self._same(found, expected, "change with the other rows of a batch", visits)
        if not torch.equal(given, states):
            raise WfstdecError(f"{self._name}: `score` changed the states that it was given")
        found.fill_(torch.nan)
        scorer.score(scorer.roots[:1], states.new_zeros(1, 1)).fill_(torch.nan)
        again = self._scores(scorer, states)
        self._same(again, expected, "change after the caller overwrites a result", visits)
        columns = torch.tensor(
            [self._generator.choices(range(len(self._tokens)), k=3) for _ in visits]
        )
        candidates, wanted = self._tokens[columns].to(states.device), expected.gather(1, columns)
        guarded.score(guarded.roots[:1], candidates[:1])
        found = scorer.score(states, candidates)
        self._same(found, wanted, "of candidates differ from those of all tokens", visits)
        floors = (wanted[:, 0] - 0.1).to(states.device)
        found = scorer.score_above(states, candidates[:, 0], floors)[:, None]
        self._same(found, wanted[:, :1], "from `score_above` differ above the floor", visits)
        scorer.retain(states[:1])
        self._same(self._scores(scorer, states), expected, "change after `retain`", visits)

    def _walk(self, source: Source, steps: int) -> list[_Visit]:
        scorer = self._guarded.start([source])
        state, prefix = scorer.roots, tuple[int, ...]()
        visits = []
        for _ in range(max(steps, 0) + 1):
            scores = self._scores(scorer, state)[0].cpu()
            visits.append(_Visit(source, prefix, scores))
            if not (allowed := self._tokens[(scores > FORBIDDEN) & self._is_output].tolist()):
                break
            prefix += (self._generator.choice(allowed),)
            state = scorer.extend(state, state.new_tensor(prefix[-1:]))
        return visits

    def _scores(self, scorer: Scorer, states: Tensor) -> Tensor:
        sample = self._tokens.to(states.device).expand(len(states), -1)
        return scorer.score(states, None if self._is_whole else sample)

    def _same(self, found: Tensor, expected: Tensor, fault: str, visits: list[_Visit]) -> None:
        close = torch.isclose(found.float().cpu(), expected, rtol=1e-4, atol=self._tolerance)
        if wrong := [visit for visit, row in zip(visits, close, strict=True) if not row.all()]:
            names = [self._raw.vocabulary.tokens[token] for token in wrong[0].prefix]
            raise WfstdecError(
                f"{self._name}: scores {fault}, for source {wrong[0].source.text!r} after {names}"
            )
