"""Scores whole texts with their constraints, as each model's tokenizer would split them.

That serves `Decoder.score`. It also keeps a search under a list or a lattice fair, since the
search may reach a text only through tokens that the model finds unlikely.
"""

from collections.abc import Sequence
from typing import NamedTuple

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import Hypothesis, PredictorScore
from wfstdec.decoding.constraints import Constraints
from wfstdec.decoding.hypotheses import HypothesisMaker
from wfstdec.decoding.input_lines import BatchLine
from wfstdec.decoding.scheduling import chunks
from wfstdec.decoding.system import System
from wfstdec.decoding.targets import Target, TargetScorer
from wfstdec.errors import WfstdecError
from wfstdec.options import Options


class Scored(NamedTuple):
    """A text's hypothesis, or else the name of the predictor that forbids the text."""

    hypothesis: Hypothesis | None
    forbidden_by: str = ""


class Enumeration(NamedTuple):
    """The best of all the texts that a line's constraints allow."""

    hypotheses: list[Hypothesis]
    # If this is false, a search may find a split that is better, or that fits the length limits.
    is_final: bool


class Rescorer:
    def __init__(
        self,
        system: System,
        target_scorer: TargetScorer,
        hypothesis_maker: HypothesisMaker,
        options: Options,
    ) -> None:
        self._system = system
        self._target_scorer = target_scorer
        self._hypothesis_maker = hypothesis_maker
        self._options = options

    def score(
        self, targets: Sequence[tuple[BatchLine, Target]], constraints: Constraints, inner_beam: int
    ) -> list[Scored]:
        sources = [line.source for line, _ in targets]
        texts = [target for _, target in targets]
        by_models = self._target_scorer.score(sources, texts, inner_beam)
        return [
            self._with_constraints(line, target.text, total, scores, constraints)
            for (line, target), (total, scores) in zip(targets, by_models, strict=True)
        ]

    def score_allowed_texts(
        self, lines: Sequence[BatchLine], constraints: Constraints
    ) -> dict[int, Enumeration]:
        """Scores all the texts of each line that has few enough. The keys are line numbers."""
        system = self._system
        # With no model, `wc` counts the tokens of a search, which are words.
        if system.members and not system.has_model:
            return {}
        targets = []
        needs_search = set()
        for line in lines:
            for text in _allowed_texts(line):
                target = self._target(line, text)
                if target:
                    targets.append((line, target))
                if not target or target.groups[0].vocabulary != system.vocabulary:
                    needs_search.add(line.number)

        inner_beam = max(self._options.inner_beam, self._options.beam)
        scored = self._score_in_batches(targets, constraints, inner_beam)
        by_line: dict[int, list[Hypothesis]] = {}
        for (line, _), (hypothesis, _) in zip(targets, scored, strict=True):
            if hypothesis and self._obeys_limits(line, hypothesis):
                by_line.setdefault(line.number, []).append(hypothesis)
            else:
                needs_search.add(line.number)
        return {
            number: Enumeration(self._nbest(hypotheses), is_final=number not in needs_search)
            for number, hypotheses in by_line.items()
        }

    def needs_rescoring(self, line: BatchLine) -> bool:
        has_lattice = any(automaton.is_rescored for automaton in line.every_automaton)
        return self._system.has_model and has_lattice

    def rescore(
        self,
        lines: Sequence[BatchLine],
        nbest_lists: Sequence[Sequence[Hypothesis]],
        constraints: Constraints,
        inner_beam: int,
    ) -> list[list[Hypothesis]]:
        """Scores again the hypotheses that a search has split otherwise than the model would."""
        targets = []
        for line, hypotheses in zip(lines, nbest_lists, strict=True):
            if not self.needs_rescoring(line):
                continue
            for hypothesis in hypotheses:
                target = self._target(line, hypothesis.text)
                if target and self._is_another_split(target, hypothesis):
                    targets.append((line, target))
        scored = self._score_in_batches(targets, constraints, inner_beam)
        by_line: dict[int, list[Hypothesis]] = {line.number: [] for line in lines}
        for (line, _), (rescored, _) in zip(targets, scored, strict=True):
            if rescored and self._obeys_limits(line, rescored):
                by_line[line.number].append(rescored)
        return list(map(self.merged, nbest_lists, by_line.values()))

    def merged(
        self, searched: Sequence[Hypothesis], scored: Sequence[Hypothesis]
    ) -> list[Hypothesis]:
        """Returns the n best of both lists.

        If both have a text, the tokenizer's split is kept when it is better either with the
        length penalty or without it.
        """
        by_output = {(hypothesis.text, hypothesis.tree): hypothesis for hypothesis in searched}
        for hypothesis in scored:
            rival = by_output.get((hypothesis.text, hypothesis.tree))
            if (
                rival is None
                or hypothesis.score > rival.score
                or self.total(hypothesis) > self.total(rival)
            ):
                by_output[hypothesis.text, hypothesis.tree] = hypothesis
        return self._nbest(list(by_output.values()))

    def total(self, hypothesis: Hypothesis) -> float:
        """Returns the score before the length penalty."""
        return hypothesis.score * self._length_divisor(hypothesis.text, hypothesis.predictors)

    def _score_in_batches(
        self, targets: Sequence[tuple[BatchLine, Target]], constraints: Constraints, inner_beam: int
    ) -> list[Scored]:
        """No batch has more rows than a search would."""
        scored = []
        for batch in chunks(targets, self._options.batch_size * self._options.beam):
            scored += self.score(batch, constraints, inner_beam)
        return scored

    def _with_constraints(
        self,
        line: BatchLine,
        text: str,
        total: float,
        scores: dict[str, PredictorScore],
        constraints: Constraints,
    ) -> Scored:
        """Adds the text predictors' scores to the models' `total` and `scores`."""
        words = _words(text)
        for name, _, weight in constraints.members:
            score = sum((automaton.score(text) for automaton in line.automata[name]), 0.0)
            if score == FORBIDDEN:
                return Scored(None, name)
            scores[name] = PredictorScore(score, words)
            total += weight * score
        if total == FORBIDDEN:
            return Scored(None, "a predictor")
        score = total / self._length_divisor(text, scores)
        return Scored(self._hypothesis_maker.make(text, score, scores))

    def _target(self, line: BatchLine, text: str) -> Target | None:
        """Returns None if the models cannot be forced through the text, so it needs a search."""
        try:
            target = self._target_scorer.read(text, "plain")
            self._target_scorer.require_room(line.source, target)
        except WfstdecError:
            return None
        return target if target.text == text else None

    def _is_another_split(self, target: Target, hypothesis: Hypothesis) -> bool:
        vocabulary, ids = target.groups[0]
        if vocabulary != self._system.vocabulary or vocabulary.text(ids) != target.text:
            return False
        searched_tokens = hypothesis.predictors[self._system.members[0].name].tokens
        return searched_tokens != [vocabulary.tokens[token] for token in ids]

    def _terminals(self, text: str, scores: dict[str, PredictorScore]) -> list[str]:
        """Returns the external tokens that spell text. With no model, those are the words."""
        if not self._system.has_model:
            return _words(text)
        vocabulary = self._system.vocabulary
        tokens = scores[self._system.members[0].name].tokens
        return [
            token for token in tokens if vocabulary.ids.get(token) not in vocabulary.nonterminals
        ]

    def _length_divisor(self, text: str, scores: dict[str, PredictorScore]) -> float:
        length_with_end = len(self._terminals(text, scores)) + 1
        return length_with_end**self._options.length_penalty

    def _obeys_limits(self, line: BatchLine, hypothesis: Hypothesis) -> bool:
        """A search enforces the length limits and `--no-repeat-ngram`, and scoring does not."""
        tokens = self._terminals(hypothesis.text, hypothesis.predictors)
        if not line.source.min_length <= len(tokens) < line.source.max_length:
            return False
        order = self._options.no_repeat_ngram
        return not (order and _repeats_ngram(tokens, order))

    def _nbest(self, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)[: self._options.nbest]


def _words(text: str) -> list[str]:
    return text.split(" ") if text else []


def _repeats_ngram(tokens: Sequence[str], order: int) -> bool:
    ngrams = [tuple(tokens[start : start + order]) for start in range(len(tokens) - order + 1)]
    return len(set(ngrams)) < len(ngrams)


def _allowed_texts(line: BatchLine) -> list[str]:
    """Returns the texts that all the line's automata accept, if one of them can list its texts."""
    automata = line.every_automaton
    lists = filter(None, (automaton.texts() for automaton in automata))
    shortest = min(lists, key=len, default=())
    # Sorted texts keep common prefixes in one batch.
    return [
        text
        for text in sorted(shortest)
        if all(automaton.score(text) > FORBIDDEN for automaton in automata)
    ]
