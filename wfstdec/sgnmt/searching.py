"""Runs the search that `--decoder` stands for, and breaks down the scores of what it finds."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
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
from wfstdec.sgnmt.combination import Combination, CombinedScorer, Shape
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.prefix_tree import PrefixTree

EXACT_DECODERS = ("dfs", "simpledfs", "astar")
_MAX_NODES = 100_000  # without --max_node_expansions
_MAX_SCORES = 2**24  # of one step of a batch
# A line that no path of the inner beams completes is tried again, with beams this much wider.
_WIDENINGS = (1, 4, 16)
# A lower bound is a printed score, which the same path may miss by rounding.
_BOUND_SLACK = 1e-4


class Task(NamedTuple):
    line: int
    source_length: int
    shape: Shape
    lower_bound: float = FORBIDDEN


class Translation(NamedTuple):
    tokens: list[int]  # with EOS, unless the length limit came first
    steps: Array  # (tokens, predictors): unweighted scores
    score: float


class Outcome(NamedTuple):
    """No translations means that the line failed, and the remark is then the reason."""

    translations: list[Translation]  # best first
    remark: str | None = None


class Searcher:
    def __init__(self, combination: Combination, flags: Flags) -> None:
        self._combination = combination
        self._flags = flags
        self._length_penalty = float(flags.combination_scheme == "length_norm")
        self._beam = 1 if flags.decoder == "greedy" else flags.beam or Flags().beam

    def run(self, tasks: Sequence[Task]) -> dict[int, Outcome]:
        """The outcomes by line."""
        outcomes: dict[int, Outcome] = {}
        for widening in _WIDENINGS if self._combination.is_nested else (1,):
            ordered = sorted(tasks, key=lambda task: task.shape)
            for shape, group in itertools.groupby(ordered, lambda task: task.shape):
                size = max(1, _MAX_SCORES // (shape.size * self._beam * widening))
                if self._flags.decoder in EXACT_DECODERS:
                    size = 1
                while batch := list(itertools.islice(group, size)):
                    lines = [task.line for task in batch]
                    outcomes |= zip(lines, self._batch(batch, widening), strict=True)
            tasks = [task for task in tasks if not outcomes[task.line].translations]
        return outcomes

    def _batch(self, tasks: list[Task], widening: int) -> list[Outcome]:
        flags = self._flags
        ensemble, rules = self._combination.ensemble(tasks[0].shape, widening)
        limits = [min(flags.max_len_factor * task.source_length + 1, UNLIMITED) for task in tasks]
        sources = [Source("", t.line, max_length=n) for t, n in zip(tasks, limits, strict=True)]
        scorer = CombinedScorer(ensemble, sources)
        if flags.decoder in EXACT_DECODERS:
            return [self._exact(scorer, rules, sources[0], tasks[0])]
        outcomes = []
        for root, ends in enumerate(self._beam_search(scorer, rules, sources)):
            outcome = self._outcome(scorer, root, ends, "the search found no path")
            if outcome.translations and ends[0].truncated:
                remark = f"nothing ended within {limits[root]} tokens: raise --max_len_factor"
                outcome = outcome._replace(remark=remark)
            outcomes.append(outcome)
        return outcomes

    def _beam_search(
        self, scorer: CombinedScorer, rules: TokenRules, sources: Sequence[Source]
    ) -> list[list[Finished]]:
        policy = SlotKeepingPolicy(
            scorer,
            BeamSettings(rules, self._beam, self._length_penalty),
            early_stopping=self._flags.early_stopping,
            children=self._flags.sub_beam or None,
            signature=scorer.part_states if self._flags.hypo_recombination else None,
        )
        return BeamSearch(policy, sources).run()

    def _exact(
        self, scorer: CombinedScorer, rules: TokenRules, source: Source, task: Task
    ) -> Outcome:
        flags = self._flags
        limited = source
        lookahead = scorer.lookahead()
        highest_step = lookahead.highest_step if lookahead else scorer.ensemble.step_range[1]
        # Where a longer output can score better, only a length limit bounds the search.
        favours_length = highest_step > 0 or self._length_penalty
        if flags.decoder != "dfs" and not favours_length:
            source = replace(source, max_length=UNLIMITED)
        tree = PrefixTree(scorer, lookahead)
        enumerates = flags.decoder == "dfs" and not flags.early_stopping
        # A negative budget is a multiple of the source's length.
        budget = max(flags.max_node_expansions, -flags.max_node_expansions * task.source_length)
        search = BestFirstSearch(
            scorer.ensemble.vocabulary,
            rules,
            max_nodes=budget if flags.max_node_expansions else _MAX_NODES,
            nbest=flags.nbest or (None if enumerates else 1),
            length_penalty=self._length_penalty,
            heuristic=tree,
            lower_bound=FORBIDDEN if enumerates else task.lower_bound - _BOUND_SLACK,
            tolerance=0.0,
        )
        (found,) = search.run(tree, [source])
        ends = [
            end._replace(state=tree.parent(end.state), truncated=False) for end in found.finished
        ]
        if found.is_proven:
            reason = "there is no path"
            if source.max_length < UNLIMITED:
                reason += f" of up to {source.max_length} tokens"
            if search.lower_bound > FORBIDDEN:
                reason += f" that reaches the lower bound of {task.lower_bound}"
            return self._outcome(scorer, 0, ends, reason)
        # Best-first search may have finished nothing by now, where a beam would have.
        (more,) = self._beam_search(scorer, rules, [limited])
        ends = list({end.state: end for end in (*ends, *more) if not end.truncated}.values())
        remark = f"the search stopped at {search.max_nodes} nodes (--max_node_expansions)"
        outcome = self._outcome(scorer, 0, ends, f"{remark}, and found no path")
        if outcome.translations:
            return Outcome(outcome.translations[: search.nbest], f"{remark}, so is not exact")
        return outcome

    def _outcome(
        self, scorer: CombinedScorer, root: int, ends: Sequence[Finished], failure: str
    ) -> Outcome:
        if not ends:
            return Outcome([], failure)
        ends = sorted(ends, key=lambda end: -end.score)[: self._flags.nbest or None]
        paths = scorer.prefixes(scorer.roots.new_tensor([end.state for end in ends]))
        for path, end in zip(paths, ends, strict=True):
            if not end.truncated:
                path.append(self._flags.reserved.eos)
        translations = []
        for path, steps in zip(paths, _step_scores(scorer, root, paths), strict=True):
            total = float(steps.sum(0) @ self._combination.weights)
            translations.append(Translation(path, steps, total / len(path) ** self._length_penalty))
        translations.sort(key=lambda each: -each.score)
        kept = [each for each in translations if each.score >= self._flags.min_score]
        if kept:
            return Outcome(kept)
        return Outcome([], f"nothing scores --min_score {self._flags.min_score} or more")


def _step_scores(scorer: CombinedScorer, root: int, paths: list[list[int]]) -> list[Array]:
    """Each path's (tokens, predictors) unweighted scores."""
    scores: list[list[Array]] = [[] for _ in paths]
    for step in forced_steps(scorer, scorer.roots[root].repeat(len(paths)), paths):
        found = scorer.part_scores(step.states, step.tokens).numpy()
        for row, by_predictor in zip(step.rows, found, strict=True):
            scores[row].append(by_predictor)
    return [np.array(rows, float) for rows in scores]
