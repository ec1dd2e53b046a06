"""What beam search, sampling and exact search all need, and the space that they search."""

from collections.abc import Sequence

from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.graphs import GraphCache
from wfstdec.decoding import guiding
from wfstdec.decoding.constraints import Constraints
from wfstdec.decoding.guiding import Constrained, Kind
from wfstdec.decoding.hypotheses import HypothesisMaker
from wfstdec.decoding.input_lines import BatchLine
from wfstdec.decoding.rescoring import Rescorer
from wfstdec.decoding.system import System
from wfstdec.decoding.targets import TargetScorer
from wfstdec.options import Options
from wfstdec.predictors.no_repeat import NoRepeat
from wfstdec.search.token_rules import token_rules


class SearchSetup:
    """A decoder has one, which all its batches and threads share."""

    def __init__(self, system: System, target_scorer: TargetScorer, options: Options) -> None:
        self.system = system
        self.options = options
        self.beam = 1 if options.search == "greedy" else options.beam
        self.hypothesis_maker = HypothesisMaker(system, options.tree)
        self.rescorer = Rescorer(system, target_scorer, self.hypothesis_maker, options)
        self.graphs = GraphCache.for_device(system.device)
        self._rules = token_rules(system.vocabulary, system.device)

    def space(
        self, lines: Sequence[BatchLine], constraints: Constraints, inner_beam: int, kind: Kind
    ) -> Constrained:
        """Returns the ensemble and the token rules for these lines, with their constraints."""
        models = self.system.ensemble(inner_beam)
        if constraints.members:
            space = guiding.join(self.system, models, constraints.members, lines, kind)
        else:
            space = Constrained(models, self._rules, None)
        if self.options.no_repeat_ngram:
            ensemble = _with_repeats_blocked(space.ensemble, self.options.no_repeat_ngram)
            space = space._replace(ensemble=ensemble)
        return space


def _with_repeats_blocked(ensemble: Ensemble, order: int) -> Ensemble:
    blocker = Member("no-repeat-ngram", NoRepeat(ensemble.vocabulary, order, ensemble.device))
    return Ensemble([*ensemble.members, blocker], ensemble.device)
