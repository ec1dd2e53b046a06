"""The table of finished hypotheses, in which those with the same text can be told apart."""

from difflib import SequenceMatcher
from typing import NamedTuple

from wfstdec.core.results import Hypothesis
from wfstdec.explain.recording import Recording
from wfstdec.explain.trees import TreeView, tree_views


class Token(NamedTuple):
    name: str
    differs: bool  # from the tokens of the best hypothesis with the same text


class FinishedRow(NamedTuple):
    hypothesis: Hypothesis
    steps: int
    tokens: dict[str, list[Token]]  # by the first predictor of each representation
    trees: list[TreeView]
    # If a better row has the same text, this says so, and how they differ.
    note: str


def finished_rows(search: Recording, count: int) -> list[FinishedRow]:
    rows = []
    first_with_text: dict[str, tuple[int, FinishedRow]] = {}
    ensembles = [group.ensemble for group in search.system.groups]
    names = [ensemble.members[0].name for ensemble in ensembles if ensemble.members]
    for rank, end in enumerate(search.finished[:count], 1):
        path = search.path_to(end)
        hypothesis = search.hypothesis(path)
        trees = tree_views(search.system, hypothesis)
        note = ""
        twin = hypothesis
        if hypothesis.text in first_with_text:
            twin_rank, twin_row = first_with_text[hypothesis.text]
            twin = twin_row.hypothesis
            other = "other tokens" if trees == twin_row.trees else "another tree"
            note = f"the text of #{twin_rank}, with {other}"
        tokens = {
            name: _compared(hypothesis.predictors[name].tokens, twin.predictors[name].tokens)
            for name in names
        }
        rows.append(FinishedRow(hypothesis, len(path), tokens, trees, note))
        first_with_text.setdefault(hypothesis.text, (rank, rows[-1]))
    return rows


def _compared(tokens: list[str], others: list[str]) -> list[Token]:
    """Marks the tokens that `others` lack, and the token after any that only `others` have."""
    differing: set[int] = set()
    for kind, start, end, *_ in SequenceMatcher(None, tokens, others, autojunk=False).get_opcodes():
        if kind != "equal":
            differing.update(range(start, max(end, start + 1)))
    return [Token(name, index in differing) for index, name in enumerate(tokens)]
