"""The outer beam, and the inner beams of its hypotheses, as the data that the page draws."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer, InnerItems
from wfstdec.explain.recording import Key, Node, Recording
from wfstdec.explain.reference import Reference, with_its_words
from wfstdec.explain.verdict import Fall
from wfstdec.text.vocabulary import Vocabulary

# Paths in one inner beam differ near their ends, and whole ones would grow as the length squared.
_TAIL = 24


class Detail(NamedTuple):
    """The most hypotheses to show at a step, and the most paths of an inner beam.

    The output, the reference, and the ancestors of all that is shown are shown as well.
    """

    places: int
    paths: int


class _Path(NamedTuple):
    score: float
    vocabulary: Vocabulary
    ids: list[int]


def beam_view(
    search: Recording, reference: Reference | None, fall: Fall | None, detail: Detail
) -> dict[str, Any]:
    """A node's `parent` is an index into the step before. Its `parts` are weighted."""
    output = {node.key for node in search.winner.path} if search.winner else set()
    followed = reference.path[: fall.step if fall else None] if reference else []
    own = {node.key for node in followed}
    words = with_its_words(search, reference.text) if reference else {}
    steps = [list(step) for step in search.steps]
    lost = followed[-1] if fall and fall.cause != "stopped" else None
    if lost:
        steps[len(followed) - 1].append(lost)

    scorer, vocabulary = search.scorer, search.vocabulary
    shown, rows = [], dict[int | None, int]()
    for step, nodes in zip(steps, _chosen(steps, output | own, detail.places), strict=True):
        if not nodes:
            break
        ranks = {node.key: rank for rank, node in enumerate(step, 1)}
        views = []
        for node, parts, inner in zip(
            nodes, _parts(search, nodes), _inner_beams(search, nodes, detail.paths), strict=True
        ):
            marks = {
                "output": node.key in output,
                "reference": node.key in own,
                "words": node.key in words and node.key not in own,
                "lost": node is lost,
                "ended": node.score is not None and node is not lost,
                "nonterminal": node.token in vocabulary.nonterminals,
            }
            view = {
                "token": vocabulary.tokens[node.token],
                "parent": rows.get(node.parent),
                "total": _rounded(node.total),
                "parts": list(map(_rounded, parts)),
                "marks": [mark for mark, holds in marks.items() if holds],
                "inner": inner,
            }
            if marks["ended"]:
                view["score"] = node.score
            elif node is not lost:
                view["rank"] = ranks[node.key]
            views.append(view)
        shown.append({"nodes": views, "hidden": len(step) - len(nodes)})
        rows = {node.state: row for row, node in enumerate(nodes)}
        scorer.retain(scorer.roots.new_tensor([node.parent for node in nodes]))
    return {"members": search.member_names, "steps": shown}


def _chosen(steps: list[list[Node]], wanted: set[Key], places: int) -> list[list[Node]]:
    chosen, parents = [], set[int | None]()
    for step in reversed(steps):
        live = [node for node in step if node.state is not None]
        ended = [node for node in step if node.state is None]
        keys = {node.key for node in live[:places] + ended[:places]}
        chosen.append([n for n in step if n.key in keys or n.key in wanted or n.state in parents])
        parents = {node.parent for node in chosen[-1]}
    return chosen[::-1]


def _parts(search: Recording, nodes: Sequence[Node]) -> list[list[float]]:
    states, tokens = search.scorer.roots.new_tensor([node.key for node in nodes]).T.contiguous()
    scores = search.scorer.member_scores(states, tokens)
    for column, weighting in enumerate(search.scorer.ensemble.weightings):
        scores[:, column] = weighting.apply(scores[:, column], tokens)
    return scores.tolist()


def _inner_beams(search: Recording, nodes: Sequence[Node], most: int) -> list[list[dict[str, Any]]]:
    """For each node, a view of each member's inner beam. A node that has ended has none."""
    found: list[list[dict[str, Any]]] = [[] for _ in nodes]
    live = [row for row, node in enumerate(nodes) if node.state is not None]
    if not live or not most:
        return found
    states = search.scorer.roots.new_tensor([nodes[row].state for row in live])
    texts = [_bare(search.vocabulary, ids) for ids in search.scorer.prefixes(states)]
    for member, items in enumerate(search.scorer.member_items(states)):
        beams = _beams(items, len(live)) if items else []
        for row, text, paths in zip(live, texts, beams, strict=False):
            views = [_path_view(path, text) for path in paths[:most]]
            found[row].append({"member": member, "paths": views, "hidden": len(paths) - len(views)})
    return found


def _beams(items: InnerItems, count: int) -> list[list[_Path]]:
    """Each owner's paths, best first."""
    beams: list[list[_Path]] = [[] for _ in range(count)]
    assert isinstance(items.scorer, EnsembleScorer)
    histories = _histories(items.scorer, items.history)
    for owner, score, own in zip(
        items.owner.tolist(), items.score.tolist(), histories, strict=True
    ):
        beams[owner].append(_Path(score, *own))
    return [sorted(paths, key=lambda path: -path.score) for paths in beams]


def _histories(scorer: EnsembleScorer, states: Tensor) -> list[tuple[Vocabulary, list[int]]]:
    """A syntax model with other subwords is behind two bridges: its best tree stands for each."""
    own = [(scorer.ensemble.vocabulary, ids) for ids in scorer.prefixes(states)]
    if scorer.ensemble.members[0].name or not (deeper := scorer.member_items(states)[0]):
        return own
    return [
        (paths[0].vocabulary, paths[0].ids) if paths else outer
        for paths, outer in zip(_beams(deeper, len(states)), own, strict=True)
    ]


def _path_view(path: _Path, text: bytes) -> dict[str, Any]:
    """`pending` is the text of a token that the path is still inside, and has not paid for."""
    vocabulary, tail, spelled = path.vocabulary, path.ids[-_TAIL:], _bare(path.vocabulary, path.ids)
    pending = text[len(spelled) :] if text.lower().startswith(spelled.lower()) else b""
    return {
        "score": _rounded(path.score),
        "skipped": len(path.ids) - len(tail),
        "tokens": [vocabulary.tokens[token] for token in tail],
        "nonterminals": "".join("01"[token in vocabulary.nonterminals] for token in tail),
        "pending": pending.decode(errors="replace"),
    }


def _bare(vocabulary: Vocabulary, ids: Sequence[int]) -> bytes:
    return b"".join(b"".join(vocabulary.spellings[token] for token in ids).split())


def _rounded(score: float) -> float | None:
    """JSON has no minus infinity."""
    return round(score, 3) if math.isfinite(score) else None
