"""Runs the search that `decode` runs, and keeps what its beam held at each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import Hypothesis
from wfstdec.decoding.constraints import Constraints
from wfstdec.decoding.decoder import Decoder
from wfstdec.decoding.input_lines import Input
from wfstdec.errors import WfstdecError
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.search.beam import LiveHypotheses
from wfstdec.search.endings import Finished
from wfstdec.search.forced import forced_steps
from wfstdec.text.sentences import split_sentences

# Totals that were summed in another order, or in another batch, differ by about this much.
ROUNDING = 1e-4

# A state and the token taken there, which together name a hypothesis.
Key = tuple[int, int]


class Node(NamedTuple):
    """A hypothesis in the beam. One that goes on has a `state`, and one that ends has a `score`."""

    parent: int
    token: int
    total: float
    state: int | None = None
    score: float | None = None

    @property
    def key(self) -> Key:
        return self.parent, self.token


class Translation(NamedTuple):
    """An output or a reference, with its path through the external tokens."""

    hypothesis: Hypothesis
    path: list[Node]


def is_complete(path: Sequence[Node]) -> bool:
    """Whether the path reaches the end of sentence, with no token forbidden."""
    return bool(path) and path[-1].score is not None


@dataclass
class Recording:
    """A step lists its live hypotheses in the beam's order, and then those that ended there."""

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
        self.system = self.decoder._system
        self.options = self.decoder._options
        self.width = self.decoder._searcher.beam
        nodes = (node for step in self.steps for node in step)
        self._by_state = {node.state: node for node in nodes if node.state is not None}

    @cached_property
    def automata(self) -> dict[str, list[Automaton]]:
        """The line's automata, by the name of their text predictor."""
        return Constraints(self.system, {}, 0).automata(self.source)

    @property
    def output_is_beams_best(self) -> bool:
        """The texts of a list or lattice are also scored outside the search, and one may win."""
        if not self.output or not self.finished:
            return False
        best = self.finished[0]
        has_its_text = self.text(self.path_to(best)) == self.output.text
        # With no model, there is no other split of the text that could have won.
        if has_its_text and not self.system.has_model:
            return True
        return abs(best.score - self.output.score) <= ROUNDING

    @cached_property
    def winner(self) -> Translation | None:
        """The output with its path, which the beam may not have held."""
        if self.output is None:
            return None
        if self.output_is_beams_best:
            return Translation(self.output, self.path_to(self.finished[0]))
        if not self.system.has_model:
            paths = map(self.path_to, self.finished)
            path = next((path for path in paths if self.text(path) == self.output.text), [])
            return Translation(self.output, path)
        tokens = self.output.predictors[self.system.members[0].name].tokens
        return Translation(self.output, self.walk([self.vocabulary.ids[name] for name in tokens]))

    @property
    def member_names(self) -> list[str]:
        """A bridge has no name, and goes by those of the predictors behind it."""
        internal_groups = iter(self.system.groups[1:])
        names = []
        for member in self.scorer.ensemble.members:
            named = [member] if member.name else next(internal_groups).ensemble.members
            names.append(" + ".join(predictor.name for predictor in named))
        return names

    def path_to(self, end: Finished) -> list[Node]:
        path = [Node(end.state, self.vocabulary.eos, end.total, score=end.score)]
        while path[-1].parent != self.root:
            path.append(self._by_state[path[-1].parent])
        return path[::-1]

    def text(self, path: Sequence[Node]) -> str:
        return self.vocabulary.text(node.token for node in path)

    def hypothesis(self, path: Sequence[Node]) -> Hypothesis:
        """Reports a complete path's text, and each predictor's score and tokens."""
        end = path[-1]
        assert end.score is not None
        (scores,) = self.scorer.inner_scores(self.scorer.roots.new_tensor([end.parent]))
        return Hypothesis(self.text(path), end.score, False, scores)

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

    def member_scores(self, nodes: Sequence[Node]) -> Tensor:
        """Returns the (nodes, members) unweighted scores of the nodes' tokens."""
        states, tokens = self.scorer.roots.new_tensor([node.key for node in nodes]).T.contiguous()
        return self.scorer.member_scores(states, tokens)


def record(decoder: Decoder, line: Input, number: int = 0) -> Recording:
    """Decodes input line `number` (0-based). If the search is tried again, the last try stands."""
    _require_one_search(decoder, line, number)
    tries: list[tuple[EnsembleScorer, list[LiveHypotheses], list[Finished]]] = []
    decoder._searcher.observer = lambda scorer, trail, ends: tries.append((scorer, trail, ends[0]))
    try:
        (result,) = decoder.stream([line], first_id=number)
    finally:
        decoder._searcher.observer = None
    if not tries:
        raise WfstdecError(f"line {number + 1}: {result.error or 'a blank line is not searched'}")
    scorer, trail, finished = tries[-1]
    steps = _steps(scorer, trail, finished)
    output = next(iter(result.hypotheses), None)
    return Recording(decoder, line, scorer, steps, finished, output, result.error, len(tries) - 1)


def _require_one_search(decoder: Decoder, line: Input, number: int) -> None:
    language = decoder._options.split_sentences
    if not language or not isinstance(line, str):
        return
    sentences = split_sentences(line.strip(), language).sentences
    if len(sentences) > 1:
        raise WfstdecError(
            f"line {number + 1}: split_sentences makes {len(sentences)} searches of it, and a page "
            f"shows one: give one of its sentences, such as {sentences[0][:60]!r}, as SENTENCE"
        )


def _steps(
    scorer: EnsembleScorer, trail: list[LiveHypotheses], finished: list[Finished]
) -> list[list[Node]]:
    steps = []
    depth_of_state = {int(scorer.roots[0]): 0}
    for depth, (_, states, totals) in enumerate(trail, 1):
        parents, tokens = scorer.last_steps(states)
        steps.append(
            list(map(Node, parents.tolist(), tokens.tolist(), totals.tolist(), states.tolist()))
        )
        depth_of_state |= dict.fromkeys(states.tolist(), depth)
    for end in finished:
        ending = Node(end.state, scorer.ensemble.vocabulary.eos, end.total, score=end.score)
        steps[depth_of_state[end.state]].append(ending)
    return steps
