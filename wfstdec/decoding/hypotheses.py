"""Turns what a search found into hypotheses: text, trees, and an n-best list."""

from collections.abc import Sequence
from dataclasses import replace

from wfstdec.core.capture import upload
from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.results import Hypothesis, PredictorScore
from wfstdec.decoding.system import System
from wfstdec.errors import WfstdecError
from wfstdec.search.endings import Finished
from wfstdec.syntax.output_trees import tree_of
from wfstdec.syntax.trees import TreeError


class HypothesisMaker:
    def __init__(self, system: System, with_trees: bool) -> None:
        self._system = system
        self._tree_group = next((g for g in system.groups if g.syntax and with_trees), None)
        if with_trees and not self._tree_group:
            raise WfstdecError("to print trees, add a model of trees, derivations or tagged words")

    def nbest(
        self, scorer: EnsembleScorer, finished: Sequence[Sequence[Finished]], size: int
    ) -> list[list[Hypothesis]]:
        """Lists each sentence's best hypotheses that print differently."""
        wanted = [ends[:1] if size == 1 else ends for ends in finished]
        flat = [(sentence, end) for sentence, ends in enumerate(wanted) for end in ends]
        states = upload([end.state for _, end in flat], scorer.ensemble.device)
        reports = scorer.reports(states, [end.total for _, end in flat])
        lists: list[dict[tuple[str, str | None], Hypothesis]] = [{} for _ in finished]
        for (sentence, end), (ids, scores) in zip(flat, reports, strict=True):
            if len(lists[sentence]) < size:
                hypothesis = self.make(scorer.ensemble.vocabulary.text(ids), end.score, scores)
                hypothesis = replace(hypothesis, truncated=end.truncated)
                lists[sentence].setdefault((hypothesis.text, hypothesis.tree), hypothesis)
        return [list(distinct.values()) for distinct in lists]

    def every(
        self, scorer: EnsembleScorer, finished: Sequence[Sequence[Finished]]
    ) -> list[list[Hypothesis]]:
        """Lists all of each sentence's hypotheses, in their order, repeats included."""
        distinct = list({end.state: end for ends in finished for end in ends}.values())
        lists = self.nbest(scorer, [[end] for end in distinct], 1)
        by_state = {end.state: only for end, (only,) in zip(distinct, lists, strict=True)}
        return [[by_state[end.state] for end in ends] for ends in finished]

    def make(self, text: str, score: float, scores: dict[str, PredictorScore]) -> Hypothesis:
        ordered = {name: scores[name] for name in self._system.names} | scores
        return Hypothesis(text, score, False, ordered, self._tree(text, scores))

    def blank(self, text_names: Sequence[str]) -> Hypothesis:
        names = [*self._system.names, *text_names]
        return self.make("", 0.0, {name: PredictorScore(0.0, []) for name in names})

    def _tree(self, text: str, scores: dict[str, PredictorScore]) -> str | None:
        if not self._tree_group or not self._tree_group.syntax:
            return None
        tokens = scores[self._tree_group.ensemble.members[0].name].tokens
        try:
            return str(tree_of(self._tree_group.syntax, tokens, text))
        except TreeError:
            return None
