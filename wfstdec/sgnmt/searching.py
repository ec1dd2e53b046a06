"""Runs the search that `--decoder` stands for, and breaks down the scores of what it finds."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from wfstdec.core.protocol import FORBIDDEN, UNLIMITED, Source
from wfstdec.fsts.io.arrays import Array
from wfstdec.search.beam import BeamSearch
from wfstdec.search.best_first import BestFirstSearch
from wfstdec.search.endings import Finished
from wfstdec.search.forced import forced_steps
from wfstdec.search.policy import BeamSettings
from wfstdec.search.slot_keeping import SlotKeepingPolicy
from wfstdec.search.token_rules import TokenRules
from wfstdec.sgnmt.combination import Combination, CombinedScorer, EnsembleKey
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.prefix_tree import PrefixTree

EXACT_DECODERS = ("dfs", "simpledfs", "astar")
_MAX_NODES = 100_000  # unless --max_node_expansions is given
_MAX_SCORES = 2**24  # the most that one step of a batch may compute
# A line that no path of the inner beams completes is tried again, with beams this much wider.
_BEAM_FACTORS = (1, 4, 16)
# A lower bound is a printed score, which the same path may miss by rounding.
_BOUND_SLACK = 1e-4


class Task(NamedTuple):
    line: int
    source_length: int
    ensemble_key: EnsembleKey
    lower_bound: float = FORBIDDEN


class Translation(NamedTuple):
    tokens: list[int]  # with EOS, unless the length limit came first
    steps: Array  # (tokens, predictors): unweighted scores
    score: float


class Outcome(NamedTuple):
    """The message is a warning if there are translations, and else the reason for failing."""

    translations: list[Translation]  # best first
    message: str | None = None


class Searcher:
    def __init__(self, combination: Combination, flags: Flags) -> None:
        self._combination = combination
        self._flags = flags
        self._length_penalty = float(flags.combination_scheme == "length_norm")
        # An exact decoder may be given a beam of 0, and still needs one to fall back on.
        self._beam = flags.beam or Flags().beam
        if flags.decoder == "greedy":
            self._beam = 1

    def run(self, tasks: Sequence[Task]) -> dict[int, Outcome]:
        """Returns the outcomes by line."""
        outcomes: dict[int, Outcome] = {}
        beam_factors = _BEAM_FACTORS if self._combination.is_nested else (1,)
        for beam_factor in beam_factors:
            for batch in self._batches(tasks, beam_factor):
                lines = [task.line for task in batch]
                outcomes.update(zip(lines, self._decode(batch, beam_factor), strict=True))
            tasks = [task for task in tasks if not outcomes[task.line].translations]
        return outcomes

    def _batches(self, tasks: Sequence[Task], beam_factor: int) -> Iterator[list[Task]]:
        key_of = attrgetter("ensemble_key")
        for key, group in itertools.groupby(sorted(tasks, key=key_of), key_of):
            if self._flags.decoder in EXACT_DECODERS:
                size = 1
            else:
                size = max(1, _MAX_SCORES // (key.vocabulary_size * self._beam * beam_factor))
            while batch := list(itertools.islice(group, size)):
                yield batch

    def _decode(self, tasks: list[Task], beam_factor: int) -> list[Outcome]:
        ensemble, rules = self._combination.ensemble(tasks[0].ensemble_key, beam_factor)
        sources = [Source("", task.line, max_length=self._max_length(task)) for task in tasks]
        scorer = CombinedScorer(ensemble, sources)
        if self._flags.decoder in EXACT_DECODERS:
            return [self._exact_search(scorer, rules, sources[0], tasks[0])]
        outcomes = []
        for root, finished in enumerate(self._beam_search(scorer, rules, sources)):
            outcome = self._outcome(scorer, root, finished, "the search found no path")
            if outcome.translations and finished[0].truncated:
                limit = sources[root].max_length
                message = f"nothing ended within {limit} tokens: raise --max_len_factor"
                outcome = outcome._replace(message=message)
            outcomes.append(outcome)
        return outcomes

    def _max_length(self, task: Task) -> int:
        return min(self._flags.max_len_factor * task.source_length + 1, UNLIMITED)

    def _beam_search(
        self, scorer: CombinedScorer, rules: TokenRules, sources: Sequence[Source]
    ) -> list[list[Finished]]:
        policy = SlotKeepingPolicy(
            scorer,
            BeamSettings(rules, self._beam, self._length_penalty),
            early_stopping=self._flags.early_stopping,
            children=self._flags.sub_beam or None,
            signature=scorer.predictor_states if self._flags.hypo_recombination else None,
        )
        return BeamSearch(policy, sources).run()

    def _exact_search(
        self, scorer: CombinedScorer, rules: TokenRules, source: Source, task: Task
    ) -> Outcome:
        lookahead = scorer.lookahead()
        highest_step = lookahead.highest_step if lookahead else scorer.ensemble.step_range[1]
        # Where a longer output can score better, only a length limit bounds the search.
        favours_length = highest_step > 0 or self._length_penalty > 0
        is_limited = self._flags.decoder == "dfs" or favours_length
        max_length = source.max_length if is_limited else UNLIMITED
        tree = PrefixTree(scorer, lookahead)
        search = self._best_first_search(scorer, rules, tree, task)
        (result,) = search.run(tree, [replace(source, max_length=max_length)])
        finished = [
            end._replace(state=tree.parent(end.state), truncated=False) for end in result.finished
        ]
        if result.is_proven:
            failure = "there is no path"
            if max_length < UNLIMITED:
                failure += f" of up to {max_length} tokens"
            if search.lower_bound > FORBIDDEN:
                failure += f" that reaches the lower bound of {task.lower_bound}"
            return self._outcome(scorer, 0, finished, failure)
        # Best-first search may have finished nothing by now, where a beam would have.
        (from_beam,) = self._beam_search(scorer, rules, [source])
        by_state = {end.state: end for end in (*finished, *from_beam) if not end.truncated}
        message = f"the search stopped at {search.max_nodes} nodes (--max_node_expansions)"
        outcome = self._outcome(scorer, 0, list(by_state.values()), f"{message}, and found no path")
        if outcome.translations:
            return Outcome(outcome.translations[: search.nbest], f"{message}, so is not exact")
        return outcome

    def _best_first_search(
        self, scorer: CombinedScorer, rules: TokenRules, tree: PrefixTree, task: Task
    ) -> BestFirstSearch:
        flags = self._flags
        if flags.max_node_expansions < 0:
            max_nodes = -flags.max_node_expansions * task.source_length
        else:
            max_nodes = flags.max_node_expansions or _MAX_NODES
        enumerates = flags.decoder == "dfs" and not flags.early_stopping
        default_nbest = None if enumerates else 1
        return BestFirstSearch(
            scorer.ensemble.vocabulary,
            rules,
            max_nodes=max_nodes,
            nbest=flags.nbest or default_nbest,
            length_penalty=self._length_penalty,
            heuristic=tree,
            lower_bound=FORBIDDEN if enumerates else task.lower_bound - _BOUND_SLACK,
            tolerance=0.0,
        )

    def _outcome(
        self, scorer: CombinedScorer, root: int, finished: Sequence[Finished], failure: str
    ) -> Outcome:
        """Scores the best hypotheses again, by predictor. With none, the message is `failure`."""
        if not finished:
            return Outcome([], failure)
        best = sorted(finished, key=lambda end: -end.score)
        if self._flags.nbest:
            best = best[: self._flags.nbest]
        paths = scorer.prefixes(scorer.roots.new_tensor([end.state for end in best]))
        for path, end in zip(paths, best, strict=True):
            if not end.truncated:
                path.append(self._flags.reserved.eos)
        translations = []
        for path, steps in zip(paths, _step_scores(scorer, root, paths), strict=True):
            total = float(steps.sum(0) @ self._combination.weights)
            score = total / len(path) ** self._length_penalty
            if score >= self._flags.min_score:
                translations.append(Translation(path, steps, score))
        if not translations:
            return Outcome([], f"nothing scores --min_score {self._flags.min_score} or more")
        return Outcome(sorted(translations, key=lambda translation: -translation.score))


def _step_scores(scorer: CombinedScorer, root: int, paths: list[list[int]]) -> list[Array]:
    """Returns each path's (tokens, predictors) unweighted scores."""
    scores: list[list[Array]] = [[] for _ in paths]
    for step in forced_steps(scorer, scorer.roots[root].repeat(len(paths)), paths):
        step_scores = scorer.predictor_scores(step.states, step.tokens).numpy()
        for row, by_predictor in zip(step.rows, step_scores, strict=True):
            scores[row].append(by_predictor)
    return [np.array(rows, float) for rows in scores]
