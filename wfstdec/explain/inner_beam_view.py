"""The inner beams of hypotheses, as the data that `beam.js` draws."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer, InnerItems
from wfstdec.explain.recording import Node, Recording
from wfstdec.text.vocabulary import Vocabulary

# Paths in one inner beam differ near their ends, and whole ones would grow as the length squared.
_TAIL = 24


class _Path(NamedTuple):
    score: float
    vocabulary: Vocabulary
    ids: list[int]


def inner_beam_views(
    search: Recording, nodes: Sequence[Node], most_paths: int
) -> list[list[dict[str, Any]]]:
    """Gives each node a view of each member's inner beam. A node with no state has none."""
    views: list[list[dict[str, Any]]] = [[] for _ in nodes]
    live_rows = [row for row, node in enumerate(nodes) if node.state is not None]
    if not live_rows:
        return views
    states = search.scorer.roots.new_tensor([nodes[row].state for row in live_rows])
    texts = [_without_spaces(search.vocabulary, ids) for ids in search.scorer.prefixes(states)]
    for member, items in enumerate(search.scorer.member_items(states)):
        if items is None:
            continue
        for row, text, paths in zip(live_rows, texts, _beams(items, len(states)), strict=True):
            shown = [_path_view(path, text) for path in paths[:most_paths]]
            views[row].append({"member": member, "paths": shown, "hidden": len(paths) - len(shown)})
    return views


def rounded(score: float) -> float | None:
    """JSON has no minus infinity, so None stands for it."""
    return round(score, 3) if math.isfinite(score) else None


def _beams(items: InnerItems, owners: int) -> list[list[_Path]]:
    """Returns each owner's paths, best first."""
    assert isinstance(items.scorer, EnsembleScorer)
    histories = _histories(items.scorer, items.history)
    beams: list[list[_Path]] = [[] for _ in range(owners)]
    for owner, score, (vocabulary, ids) in zip(
        items.owner.tolist(), items.score.tolist(), histories, strict=True
    ):
        beams[owner].append(_Path(score, vocabulary, ids))
    return [sorted(paths, key=lambda path: -path.score) for paths in beams]


def _histories(scorer: EnsembleScorer, states: Tensor) -> list[tuple[Vocabulary, list[int]]]:
    """Returns the tokens that lead to each state of an internal ensemble."""
    histories = [(scorer.ensemble.vocabulary, ids) for ids in scorer.prefixes(states)]
    # A syntax model with other subwords is behind a second bridge, which has no name. There each
    # state has a beam of trees, and the best of them stands for it.
    is_bridge = not scorer.ensemble.members[0].name
    deeper = scorer.member_items(states)[0] if is_bridge else None
    if deeper is not None:
        for index, paths in enumerate(_beams(deeper, len(states))):
            if paths:
                histories[index] = paths[0].vocabulary, paths[0].ids
    return histories


def _path_view(path: _Path, text: bytes) -> dict[str, Any]:
    """`pending` is the text of a token that the path is still inside, and has not paid for."""
    vocabulary = path.vocabulary
    tail = path.ids[-_TAIL:]
    spelled = _without_spaces(vocabulary, path.ids)
    pending = text[len(spelled) :] if text.lower().startswith(spelled.lower()) else b""
    return {
        "score": rounded(path.score),
        "skipped": len(path.ids) - len(tail),
        "tokens": [vocabulary.tokens[token] for token in tail],
        "nonterminals": "".join("1" if token in vocabulary.nonterminals else "0" for token in tail),
        "pending": pending.decode(errors="replace"),
    }


def _without_spaces(vocabulary: Vocabulary, ids: Sequence[int]) -> bytes:
    return b"".join(b"".join(vocabulary.spellings[token] for token in ids).split())
