"""Checks a predictor against the protocol."""

import logging
import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Predictor, Scorer, Source
from wfstdec.decoding.input_lines import source_of
from wfstdec.decoding.system import System
from wfstdec.errors import WfstdecError
from wfstdec.options import Options
from wfstdec.predictors.user.guarded import Guarded, blaming
from wfstdec.syntax.sentences import Sentence
from wfstdec.text.vocabulary import Vocabulary

__all__ = ["check_predictor"]

_SOURCES = ("a cat", "The small dog saw one bird .", "x")
# A costly predictor with a larger vocabulary is checked on a sample of this many tokens.
_SAMPLE = 64
_INNER_BEAM = 4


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
    named = _named_predictors(predictor)
    lines = [source_of(text, line, Source.max_nonterminals) for line, text in enumerate(sources)]
    for name, subject in named:
        _warn_of_words_without_spaces(name, subject)
        try:
            with torch.inference_mode():
                _Check(subject, name, tolerance, random.Random(seed)).run(lines, steps)
        except WfstdecError as error:
            raise AssertionError(str(error)) from error


def _warn_of_words_without_spaces(name: str, predictor: Predictor) -> None:
    """This breaks no rule, but such a predictor could write only one long word."""
    vocabulary = getattr(predictor, "vocabulary", None)
    spellings = vocabulary.spellings if isinstance(vocabulary, Vocabulary) else ()
    has_words = any(len(spelling) > 2 and spelling.isalpha() for spelling in spellings)
    if has_words and not any(b" " in spelling for spelling in spellings):
        logging.getLogger("wfstdec").warning(
            f"warning: no token of {name} spells a space: spell a word as b' cat', or use "
            "Vocabulary.of_words"
        )


def _named_predictors(predictor: Predictor | str) -> list[tuple[str, Predictor]]:
    """For SPECs, lists the internal predictors, and then the external ones and the bridges."""
    if not isinstance(predictor, str):
        return [(type(predictor).__name__, predictor)]
    system = System([predictor], None, {}, Options())
    internal = [member for group in system.groups[1:] for member in group.ensemble.members]
    members = [*internal, *system.ensemble(_INNER_BEAM).members]
    return [(member.name or "a bridge", member.predictor) for member in members]


class _Check:
    def __init__(
        self, predictor: Predictor, name: str, tolerance: float, generator: random.Random
    ) -> None:
        self._guarded = Guarded(predictor, name)
        self._predictor = predictor
        self._name = name
        self._tolerance = tolerance
        self._generator = generator
        vocabulary = predictor.vocabulary
        every_token = range(len(vocabulary))
        self._scores_all = not predictor.costly or len(vocabulary) <= _SAMPLE
        sample = every_token if self._scores_all else generator.sample(every_token, _SAMPLE)
        self._tokens = torch.tensor(sample)
        self._is_output = torch.tensor(
            [bool(vocabulary.spellings[t]) or t in vocabulary.nonterminals for t in sample]
        )

    def run(self, sources: Sequence[Source], steps: int) -> None:
        for source in sources:
            self._guarded.encode(source.text)
            with blaming(self._name):
                self._predictor.source_length(source)
                steps = min(steps, self._predictor.max_length(source) - 2)
        visits = []
        for source in [*sources, *sources]:
            visits += self._random_walk(source, steps)
        self._generator.shuffle(visits)

        # The guard checks shapes and ranges. Its copies would hide a shared buffer, so the
        # comparisons use the scorer itself.
        guarded = self._guarded.start(sources)
        self._scores(guarded, guarded.roots)
        scorer = self._predictor.start(sources)
        states = _replay(scorer, visits, steps)
        expected = torch.stack([visit.scores for visit in visits])
        self._check_whole_rows(scorer, states, expected, visits)
        self._check_candidates(scorer, guarded, states, expected, visits)
        scorer.retain(states[:1])
        self._compare(self._scores(scorer, states), expected, "change after `retain`", visits)

    def _check_whole_rows(
        self, scorer: Scorer, states: Tensor, expected: Tensor, visits: list[_Visit]
    ) -> None:
        states_copy = states.clone()
        scores = self._scores(scorer, states_copy)
        self._compare(scores, expected, "change with the other rows of a batch", visits)
        if not torch.equal(states_copy, states):
            raise WfstdecError(f"{self._name}: `score` changed the states that it was given")

        scores.fill_(torch.nan)
        scorer.score(scorer.roots[:1], states.new_zeros(1, 1)).fill_(torch.nan)
        scores = self._scores(scorer, states)
        self._compare(scores, expected, "change after the caller overwrites a result", visits)

    def _check_candidates(
        self,
        scorer: Scorer,
        guarded: Scorer,
        states: Tensor,
        whole_rows: Tensor,
        visits: list[_Visit],
    ) -> None:
        columns = torch.tensor(
            [self._generator.choices(range(len(self._tokens)), k=3) for _ in visits]
        )
        candidates = self._tokens[columns].to(states.device)
        expected = whole_rows.gather(1, columns)
        guarded.score(guarded.roots[:1], candidates[:1])
        scores = scorer.score(states, candidates)
        self._compare(scores, expected, "of candidates differ from those of all tokens", visits)

        floors = (expected[:, 0] - 0.1).to(states.device)
        scores = scorer.score_above(states, candidates[:, 0], floors)[:, None]
        self._compare(scores, expected[:, :1], "from `score_above` differ above the floor", visits)

    def _random_walk(self, source: Source, steps: int) -> list[_Visit]:
        """Follows random allowed tokens, one state at a time, and records each prefix's scores."""
        scorer = self._guarded.start([source])
        state = scorer.roots
        prefix: tuple[int, ...] = ()
        visits = []
        for _ in range(max(steps, 0) + 1):
            scores = self._scores(scorer, state)[0].cpu()
            visits.append(_Visit(source, prefix, scores))
            allowed = self._tokens[(scores > FORBIDDEN) & self._is_output].tolist()
            if not allowed:
                break
            prefix += (self._generator.choice(allowed),)
            state = scorer.extend(state, state.new_tensor(prefix[-1:]))
        return visits

    def _scores(self, scorer: Scorer, states: Tensor) -> Tensor:
        sample = self._tokens.to(states.device).expand(len(states), -1)
        return scorer.score(states, None if self._scores_all else sample)

    def _compare(self, scores: Tensor, expected: Tensor, fault: str, visits: list[_Visit]) -> None:
        is_close = torch.isclose(scores.float().cpu(), expected, rtol=1e-4, atol=self._tolerance)
        for visit, row in zip(visits, is_close, strict=True):
            if not row.all():
                names = [self._predictor.vocabulary.tokens[token] for token in visit.prefix]
                raise WfstdecError(
                    f"{self._name}: scores {fault}, for source {visit.source.text!r} after {names}"
                )


def _replay(scorer: Scorer, visits: list[_Visit], steps: int) -> Tensor:
    """Reaches the prefixes of all the visits in one batch, and returns their states."""
    states = scorer.roots[[visit.source.line for visit in visits]].long()
    for depth in range(steps):
        rows = [row for row, visit in enumerate(visits) if depth < len(visit.prefix)]
        if rows:
            tokens = states.new_tensor([visits[row].prefix[depth] for row in rows])
            states[rows] = scorer.extend(states[rows], tokens).long()
    return states
