"""Turns what a search found into hypotheses: text, trees, and an n-best list."""

import re
from collections.abc import Sequence
from dataclasses import replace

from wfstdec.core.capture import upload
from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.results import Hypothesis, PredictorScore
from wfstdec.decoding.system import System
from wfstdec.errors import WfstdecError
from wfstdec.search.endings import Finished
from wfstdec.syntax.delinearise import delinearise
from wfstdec.syntax.linearise import Symbol
from wfstdec.syntax.trees import ROOT, Tree, TreeError, escape

_UNKNOWN = "\N{REPLACEMENT CHARACTER}"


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
        syntax = self._tree_group.syntax
        tokens = scores[self._tree_group.ensemble.members[0].name].tokens
        ids = [syntax.vocabulary.ids[token] for token in tokens]
        symbols = syntax.decode(ids, unknown=_UNKNOWN)
        symbols = _respelt(symbols, syntax.spell(ids, unknown=_UNKNOWN), text)
        if syntax.form != "pos":
            try:
                return str(delinearise(symbols, syntax.form))
            except TreeError:
                return None
        if [symbol.is_word for symbol in symbols] != [False, True] * max(len(symbols) // 2, 1):
            return None
        pairs = zip(symbols[::2], symbols[1::2], strict=True)
        # A supertag may hold brackets.
        return str(Tree(ROOT, [Tree(escape(tag.text), word=word.text) for tag, word in pairs]))


def _respelt(symbols: list[Symbol], read: str, output: str) -> list[Symbol]:
    """Takes from the output the characters that the syntax model has `read` as `<unk>`."""
    if _UNKNOWN not in read or read.count(" ") != output.count(" "):
        return symbols
    missing: list[str] = []
    for read_word, output_word in zip(read.split(" "), output.split(" "), strict=True):
        missing += _unknown_parts(read_word, output_word)
    parts = iter(missing)
    return [
        Symbol(re.sub(_UNKNOWN, lambda _: next(parts), text) or _UNKNOWN, True)
        if is_word
        else Symbol(text)
        for text, is_word in symbols
    ]


def _unknown_parts(read: str, output: str) -> Sequence[str]:
    """Finds what each `<unk>` stands for: "?om?" and "Tomáš" give "T" and "áš"."""
    first, *later = map(re.escape, read.split(_UNKNOWN))
    if not later:
        return []
    # Atomic groups keep the match linear, however many parts are unknown.
    middle = "".join(f"(?>(.*?){known})" for known in later[:-1])
    match = re.fullmatch(f"{first}{middle}(.*){later[-1]}", output, re.IGNORECASE)
    return match.groups() if match else [_UNKNOWN] * len(later)
