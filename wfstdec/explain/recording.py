"""Runs the search that `decode` runs, and keeps what its beam held at each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import Hypothesis
from wfstdec.decoding.decoder import Decoder
from wfstdec.decoding.tasks import Input
from wfstdec.errors import WfstdecError
from wfstdec.search.beam import Visits
from wfstdec.search.endings import Finished
from wfstdec.search.forced import forced_steps

# A state and the token taken there, which together name a hypothesis.
Key = tuple[int, int]


class Node(NamedTuple):
    """A hypothesis, as one step made it. One that ends has a `score`, and no state of its own."""

    parent: int
    token: int
    total: float
    state: int | None = None
    score: float | None = None

    @property
    def key(self) -> Key:
        return self.parent, self.token


class Reading(NamedTuple):
    """An output or a reference, with the way to it through the external tokens."""

    hypothesis: Hypothesis
    path: list[Node]


@dataclass
class Recording:
    """`steps` have the live hypotheses in the beam's order, and then those that ended."""

    decoder: Decoder
    line: Input
    scorer: EnsembleScorer
    steps: list[list[Node]]
    finished: list[Finished]
    output: Hypothesis | None
    error: str | None
    retries: int

    def __post_init__(self) -> None:
        (self.source,) = self.scorer.sources
        self.root = int(self.scorer.roots[0])
        self.vocabulary = self.scorer.ensemble.vocabulary
        self.system, self.options = self.decoder._system, self.decoder._options
        self.width = self.decoder._solver.beam
        self._by_state = {n.state: n for step in self.steps for n in step if n.state is not None}

    @property
    def winner(self) -> Reading | None:
        return Reading(self.output, self.path_to(self.finished[0])) if self.output else None

    @property
    def member_names(self) -> list[str]:
        """A bridge has no name, and goes by those of the predictors behind it."""
        groups = iter(self.system.groups[1:])
        return [
            member.name or " + ".join(inner.name for inner in next(groups).ensemble.members)
            for member in self.scorer.ensemble.members
        ]

    def path_to(self, end: Finished) -> list[Node]:
        path = [Node(end.state, self.vocabulary.eos, end.total, score=end.score)]
        while path[-1].parent != self.root:
            path.append(self._by_state[path[-1].parent])
        return path[::-1]

    def hypothesis(self, path: Sequence[Node]) -> Hypothesis:
        """Of a path that ends."""
        end = path[-1]
        assert end.score is not None
        (scores,) = self.scorer.inner_scores(self.scorer.roots.new_tensor([end.parent]))
        return Hypothesis(self.vocabulary.text(n.token for n in path), end.score, False, scores)

    def walk(self, ids: Sequence[int]) -> list[Node]:
        """Scores any tokens as the search would have, up to the end or one that is forbidden."""
        path: list[Node] = []
        total = 0.0
        for step in forced_steps(self.scorer, self.scorer.roots, [[*ids, self.vocabulary.eos]]):
            state = int(step.states)
            if path:
                path[-1] = path[-1]._replace(state=state)
            total += float(self.scorer.score(step.states, step.tokens[:, None]))
            path.append(Node(state, int(step.tokens), total))
            if total == FORBIDDEN:
                return path
        length = sum(token not in self.vocabulary.nonterminals for token in ids) + 1
        path[-1] = path[-1]._replace(score=total / length**self.options.length_penalty)
        return path

    def member_scores(self, nodes: Sequence[Node]) -> list[list[float]]:
        """Each member's unweighted score for each node's token."""
        states, tokens = self.scorer.roots.new_tensor([node.key for node in nodes]).T.contiguous()
        return self.scorer.member_scores(states, tokens).tolist()


def record(decoder: Decoder, line: Input, number: int = 0) -> Recording:
    """Decodes input line `number` (0-based). Of a search that was tried again, the last stands."""
    seen: list[tuple[EnsembleScorer, list[Visits], list[Finished]]] = []
    decoder._solver.observer = lambda scorer, trail, ends: seen.append((scorer, trail, ends[0]))
    try:
        (result,) = decoder.stream([line], first_id=number)
    finally:
        decoder._solver.observer = None
    if not seen:
        raise WfstdecError(f"line {number + 1}: {result.error or 'a blank line is not searched'}")
    scorer, trail, finished = seen[-1]
    steps, depths = [], {int(scorer.roots[0]): 0}
    for depth, (_, states, totals) in enumerate(trail, 1):
        columns = (each.tolist() for each in (*scorer.last_steps(states), totals, states))
        steps.append([Node(*values) for values in zip(*columns, strict=True)])
        depths |= dict.fromkeys(states.tolist(), depth)
    for end in finished:
        ending = Node(end.state, scorer.ensemble.vocabulary.eos, end.total, score=end.score)
        steps[depths[end.state]].append(ending)
    output = next(iter(result.hypotheses), None)
    return Recording(decoder, line, scorer, steps, finished, output, result.error, len(seen) - 1)
