"""Scores whole texts, in each model's own split, with their constraints.

That serves `score`, and keeps a search under a list or a lattice fair to every text.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import Hypothesis, PredictorScore
from wfstdec.decoding.constraints import Constraints
from wfstdec.decoding.hypotheses import HypothesisMaker
from wfstdec.decoding.system import System
from wfstdec.decoding.targets import Target, TargetScorer
from wfstdec.decoding.tasks import Problem
from wfstdec.errors import WfstdecError
from wfstdec.options import Options


class Scored(NamedTuple):
    hypothesis: Hypothesis | None
    refuser: str = ""  # if there is none


class Listed(NamedTuple):
    hypotheses: list[Hypothesis]
    # If not, a search may find a split that is better, or that is within the length limits.
    is_final: bool


class Rescorer:
    def __init__(
        self, system: System, forced: TargetScorer, maker: HypothesisMaker, options: Options
    ) -> None:
        self._system = system
        self._forced = forced
        self._maker = maker
        self._options = options

    def score(
        self, targets: Sequence[tuple[Problem, Target]], constraints: Constraints, inner_beam: int
    ) -> list[Scored]:
        sources = [line.task.source for line, _ in targets]
        by_models = self._forced.score(sources, [target for _, target in targets], inner_beam)
        return [
            self._with_constraints(line, target.text, total, scores, constraints)
            for (line, target), (total, scores) in zip(targets, by_models, strict=True)
        ]

    def outright(self, lines: Sequence[Problem], constraints: Constraints) -> dict[int, Listed]:
        """By line number, for the lines whose texts are few enough to score one by one."""
        system = self._system
        # With no model, `wc` counts the tokens of a search, which are words.
        if system.members and not system.has_model:
            return {}
        read = [(line, self._read(line, text)) for line in lines for text in _texts(line)]
        targets = [(line, target) for line, target in read if target]
        unsure = {
            line.number
            for line, target in read
            if not target or target.groups[0].vocabulary != system.vocabulary
        }
        inner_beam = max(self._options.inner_beam, self._options.beam)
        scored = self._in_batches(targets, constraints, inner_beam)
        lists: dict[int, list[Hypothesis]] = {}
        for (line, _), (hypothesis, _) in zip(targets, scored, strict=True):
            if hypothesis and self._fits(line, hypothesis):
                lists.setdefault(line.number, []).append(hypothesis)
            else:
                unsure.add(line.number)
        return {n: Listed(self._best(found), n not in unsure) for n, found in lists.items()}

    def merged(self, found: Sequence[Hypothesis], scored: Sequence[Hypothesis]) -> list[Hypothesis]:
        """A split that a search has `found` stands only if the `scored` one is no better."""
        by_text = {(each.text, each.tree): each for each in found}
        for own in scored:
            other = by_text.get((own.text, own.tree))
            if not other or own.score > other.score or self.total(own) > self.total(other):
                by_text[own.text, own.tree] = own
        return self._best(list(by_text.values()))

    def rescores(self, line: Problem) -> bool:
        return self._system.has_model and any(each.is_rescored for each in line.every_automaton)

    def in_own_splits(
        self,
        lines: Sequence[Problem],
        lists: Sequence[Sequence[Hypothesis]],
        constraints: Constraints,
        inner_beam: int,
    ) -> list[list[Hypothesis]]:
        """Scores again the hypotheses that a search has split otherwise than the model would."""
        targets = []
        for line, found in zip(lines, lists, strict=True):
            for hypothesis in found if self.rescores(line) else ():
                target = self._read(line, hypothesis.text)
                if target and self._is_another_split(target, hypothesis):
                    targets.append((line, target))
        scored = self._in_batches(targets, constraints, inner_beam)
        by_line: dict[int, list[Hypothesis]] = {line.number: [] for line in lines}
        for (line, _), (own, _) in zip(targets, scored, strict=True):
            if own and self._fits(line, own):
                by_line[line.number].append(own)
        return list(map(self.merged, lists, by_line.values()))

    def _in_batches(
        self, targets: Sequence[tuple[Problem, Target]], constraints: Constraints, inner_beam: int
    ) -> list[Scored]:
        """No batch has more rows than a search would."""
        size = self._options.batch_size * self._options.beam
        batches = (targets[start : start + size] for start in range(0, len(targets), size))
        return [each for batch in batches for each in self.score(batch, constraints, inner_beam)]

    def _with_constraints(
        self,
        line: Problem,
        text: str,
        total: float,
        scores: dict[str, PredictorScore],
        constraints: Constraints,
    ) -> Scored:
        words = text.split(" ") if text else []
        for name, _, weight in constraints.members:
            score = sum((automaton.score(text) for automaton in line.automata[name]), 0.0)
            if score == FORBIDDEN:
                return Scored(None, name)
            scores[name] = PredictorScore(score, words)
            total += weight * score
        if total == FORBIDDEN:
            return Scored(None, "a predictor")
        score = total / (self._length(text, scores) + 1) ** self._options.length_penalty
        return Scored(self._maker.make(text, score, scores))

    def _read(self, line: Problem, text: str) -> Target | None:
        """None if the models cannot be led through the text, so that only a search can tell."""
        try:
            target = self._forced.read(text, "plain")
            self._forced.require_room(line.task.source, target)
        except WfstdecError:
            return None
        return target if target.text == text else None

    def _is_another_split(self, target: Target, hypothesis: Hypothesis) -> bool:
        vocabulary, ids = target.groups[0]
        if vocabulary != self._system.vocabulary or vocabulary.text(ids) != target.text:
            return False
        found = hypothesis.predictors[self._system.members[0].name].tokens
        return found != [vocabulary.tokens[token] for token in ids]

    def _length(self, text: str, scores: dict[str, PredictorScore]) -> int:
        """In tokens that spell text, which with no model are words."""
        if not self._system.has_model:
            return len(text.split(" ")) if text else 0
        vocabulary = self._system.vocabulary
        ids = map(vocabulary.ids.get, scores[self._system.members[0].name].tokens)
        return sum(token not in vocabulary.nonterminals for token in ids)

    def _fits(self, line: Problem, hypothesis: Hypothesis) -> bool:
        source = line.task.source
        length = self._length(hypothesis.text, hypothesis.predictors)
        return source.min_length <= length < source.max_length and not self._repeats(hypothesis)

    def _repeats(self, hypothesis: Hypothesis) -> bool:
        size = self._options.no_repeat_ngram
        if not size:
            return False
        tokens = hypothesis.text.split(" ")
        if self._system.has_model:
            vocabulary = self._system.vocabulary
            tokens = hypothesis.predictors[self._system.members[0].name].tokens
            tokens = [
                each for each in tokens if vocabulary.ids[each] not in vocabulary.nonterminals
            ]
        ngrams = [tuple(tokens[at : at + size]) for at in range(len(tokens) - size + 1)]
        return len(set(ngrams)) < len(ngrams)

    def total(self, hypothesis: Hypothesis) -> float:
        """Its score before the length penalty."""
        length = self._length(hypothesis.text, hypothesis.predictors) + 1
        return hypothesis.score * length**self._options.length_penalty

    def _best(self, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        return sorted(hypotheses, key=lambda each: -each.score)[: self._options.nbest]


def _texts(line: Problem) -> Collection[str]:
    """All that the line's automata accept together, if one of them can list its own."""
    every = line.every_automaton
    lists = sorted(filter(None, (automaton.texts() for automaton in every)), key=len)
    # Sorted texts keep common prefixes in one batch.
    texts = sorted(lists[0]) if lists else []
    return [text for text in texts if all(each.score(text) > FORBIDDEN for each in every)]
