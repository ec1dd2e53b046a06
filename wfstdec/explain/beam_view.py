"""The outer beam, as the data that `lattice.js` and `beam.js` draw."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from wfstdec.explain.constraints import Progress, requirements
from wfstdec.explain.inner_beam_view import inner_beam_views, rounded
from wfstdec.explain.pruning import Fall
from wfstdec.explain.recording import Key, Node, Recording
from wfstdec.explain.reference import Reference, steps_on_way_to


class Detail(NamedTuple):
    """The most hypotheses to show at a step, and the most paths of an inner beam.

    The output, the reference, and the ancestors of all that is shown are shown as well.
    """

    hypotheses: int
    paths: int

    @property
    def finished(self) -> int:
        return max(self.hypotheses, 1)


class _Marker:
    """Knows the part that each hypothesis plays. The marks are the page's CSS classes too."""

    def __init__(self, search: Recording, reference: Reference | None, fall: Fall | None) -> None:
        self._nonterminals = search.vocabulary.nonterminals
        self.output = {node.key for node in search.winner.path} if search.winner else set()
        path = reference.path if reference else []
        if fall:
            path = path[: fall.step]
        self.reference = {node.key for node in path}
        self._on_way = steps_on_way_to(search, reference.text) if reference else {}
        # The beam never held the reference's last node, which is drawn where it would have been.
        self.lost = path[-1] if fall and fall.cause != "stopped" else None

    def marks(self, node: Node) -> list[str]:
        holds = {
            "output": node.key in self.output,
            "reference": node.key in self.reference,
            "words": node.key in self._on_way and node.key not in self.reference,
            "lost": node is self.lost,
            "ended": node.score is not None and node is not self.lost,
            "nonterminal": node.token in self._nonterminals,
        }
        return [mark for mark in holds if holds[mark]]


def beam_view(
    search: Recording, reference: Reference | None, fall: Fall | None, detail: Detail
) -> dict[str, Any]:
    """A node's `parent` is an index into the step before, and its `parts` are weighted scores.

    Its `met` has indices into `required`. One that ended has its row among the `finished`, from 1.
    """
    marker = _Marker(search, reference, fall)
    steps = [list(step) for step in search.steps]
    if fall and marker.lost:
        steps[fall.step - 1].append(marker.lost)
    finished_ranks = {
        (end.state, search.vocabulary.eos): rank
        for rank, end in enumerate(search.finished[: detail.finished], 1)
    }
    wanted = marker.output | marker.reference | finished_ranks.keys()
    required = requirements(search)
    progress = Progress(search, required)

    step_views = []
    row_of_state: dict[int | None, int] = {}
    for step, nodes in zip(steps, _shown(steps, wanted, detail.hypotheses), strict=True):
        if not nodes:
            break
        ranks = {node.key: rank for rank, node in enumerate(step, 1)}
        weighted = _weighted_scores(search, nodes)
        inner_beams = inner_beam_views(search, nodes, detail.paths)
        views = []
        for node, parts, inner in zip(nodes, weighted, inner_beams, strict=True):
            marks = marker.marks(node)
            view = {
                "token": search.vocabulary.tokens[node.token],
                "parent": row_of_state.get(node.parent),
                "total": rounded(node.total),
                "parts": list(map(rounded, parts)),
                "marks": marks,
                "met": progress.met(node),
                "inner": inner,
            }
            if "ended" in marks:
                view |= {"score": node.score, "finished": finished_ranks.get(node.key)}
            elif "lost" not in marks:
                view["rank"] = ranks[node.key]
            views.append(view)
        step_views.append({"nodes": views, "hidden": len(step) - len(nodes)})
        row_of_state = {node.state: row for row, node in enumerate(nodes)}
        # Scoring the nodes again refills the models' caches, which need only their ancestors.
        search.scorer.retain(search.scorer.roots.new_tensor([node.parent for node in nodes]))
    labels = [requirement.label for requirement in required]
    return {"members": search.member_names, "required": labels, "steps": step_views}


def _shown(steps: list[list[Node]], wanted: set[Key], count: int) -> list[list[Node]]:
    """Takes from each step its first live and ended nodes, the wanted, and all their ancestors."""
    shown = []
    parents: set[int | None] = set()
    for step in reversed(steps):
        live = [node for node in step if node.state is not None]
        ended = [node for node in step if node.state is None]
        keys = wanted | {node.key for node in live[:count] + ended[:count]}
        shown.append([node for node in step if node.key in keys or node.state in parents])
        parents = {node.parent for node in shown[-1]}
    return shown[::-1]


def _weighted_scores(search: Recording, nodes: Sequence[Node]) -> list[list[float]]:
    scores = search.member_scores(nodes)
    tokens = search.scorer.roots.new_tensor([node.token for node in nodes])
    for column, weighting in enumerate(search.scorer.ensemble.weightings):
        scores[:, column] = weighting.apply(scores[:, column], tokens)
    return scores.tolist()
