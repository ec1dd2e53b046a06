"""Describes and draws an FST."""

import decimal
import html
from collections import Counter
from collections.abc import Callable
from functools import cache

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import ArcArrays, Array, is_cyclic
from wfstdec.fsts.io.files import standard
from wfstdec.fsts.io.labels import LabelKind, Labels
from wfstdec.limits import DRAWING_SIZE

_MOST_LISTED = 6


def info(fst: pynini.Fst) -> dict[str, int | float | bool | str | None]:
    """Sizes and properties. `paths` and `best cost` are infinite where there is no bound."""
    fst = standard(fst)
    arrays, useful = ArcArrays.of(fst), pynini.connect(fst)
    costs = ArcArrays.of(useful).costs_to_end()
    best = -np.inf if costs is None else float(costs[useful.start()]) if len(costs) else None

    def has(name: object) -> bool:
        return fst.properties(name, True) == name

    return {
        "states": fst.num_states(),
        "arcs": len(arrays.arcs),
        "final states": int(np.isfinite(arrays.finals).sum()),
        "states on a path": useful.num_states(),
        "input epsilons": int((arrays.arcs["ilabel"] == 0).sum()),
        "output epsilons": int((arrays.arcs["olabel"] == 0).sum()),
        "acceptor": has(pynini.ACCEPTOR),
        "weighted": has(pynini.WEIGHTED),
        "cyclic": has(pynini.CYCLIC),
        "deterministic": has(pynini.I_DETERMINISTIC) and has(pynini.NO_I_EPSILONS),
        "input labels": Labels.of(fst.input_symbols()).kind,
        "output labels": Labels.of(fst.output_symbols()).kind,
        "paths": _paths(useful),
        "best cost": best,
    }


def draw(fst: pynini.Fst, form: str = "svg", *, labels: LabelKind | None = None) -> str:
    """The drawing, as `svg` or `dot`. Arcs between the same two states share an edge."""
    if form not in ("svg", "dot"):
        raise WfstdecError(f"a drawing is svg or dot, not {form!r}")
    fst = standard(fst)
    arrays = ArcArrays.of(fst)
    within = _within_characters(fst, arrays, labels)
    count = _edge_count(arrays)
    # A class such as all letters takes hundreds of states, which are left out if they do not fit.
    hidden = within if count > DRAWING_SIZE.value else np.zeros_like(within)
    shown = arrays.take(~hidden[arrays.sources])
    if hidden.any():
        count = _edge_count(shown.take(~hidden[shown.arcs["target"]]), hidden.sum())
    DRAWING_SIZE.check(count, f"a drawing of {count:,} edges")

    def written(reads: int, writes: int, cost: float) -> str:
        sides = (
            _name(reads, fst.input_symbols(), labels),
            _name(writes, fst.output_symbols(), labels),
        )
        return ":".join(dict.fromkeys(sides)) + (f"/{cost:.4g}" if cost else "")

    ends = _ends_of_characters(arrays, hidden)
    edges: dict[tuple[int, int], list[str]] = {}
    wide = Counter[tuple[int, int]]()
    for source, (*arc, target) in zip(shown.sources.tolist(), shown.arcs.tolist(), strict=True):
        if hidden[target]:
            wide.update({(source, end): number for end, number in ends(target).items()})
        else:
            edges.setdefault((source, target), []).append(written(*arc))
    for pair, number in wide.items():
        edges.setdefault(pair, []).insert(0, f"{number:,} beyond ASCII")

    lines = ["digraph {", "  rankdir=LR;", "  node [shape=circle];"]
    for state in np.flatnonzero(~hidden).tolist():
        cost = arrays.finals.item(state)
        label = f"{state}/{cost:.4g}" if 0 != cost < np.inf else state
        looks = ", shape=doublecircle" * (cost < np.inf) + ", style=bold" * (state == arrays.start)
        lines.append(f'  {state} [label="{label}"{looks}];')
    for (source, target), arcs in edges.items():
        texts = [_escaped(arc) for arc in arcs[:_MOST_LISTED]]
        texts += [f"and {len(arcs) - _MOST_LISTED:,} more"] * (len(arcs) > _MOST_LISTED)
        label = r"\n".join(texts)
        lines.append(f'  {source} -> {target} [label="{label}"];')
    dot = "\n".join([*lines, "}", ""])
    if form == "dot":
        return dot
    import pygraphviz

    return pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot").decode()


def _edge_count(arrays: ArcArrays, hidden_states: int = 0) -> int:
    pairs = arrays.sources.astype(np.int64) * len(arrays.finals) + arrays.arcs["target"]
    return max(len(np.unique(pairs)), len(arrays.finals) - hidden_states - 1)


def _within_characters(fst: pynini.Fst, arrays: ArcArrays, labels: LabelKind | None) -> Array:
    """The states of an acceptor of bytes that only finish a character, at no cost."""
    if (labels or Labels.of(fst.input_symbols()).kind) != "bytes":
        return np.zeros(len(arrays.finals), bool)
    arcs = arrays.arcs
    finishes = (
        (arcs["ilabel"] // 0x40 == 2) & (arcs["olabel"] == arcs["ilabel"]) & (arcs["cost"] == 0)
    )
    within = np.zeros(len(arrays.finals), bool)
    # No character has more than three such bytes, which also keeps cycles out.
    for _ in range(3):
        is_last = ~np.isin(arcs["target"], arrays.sources[finishes]) | within[arcs["target"]]
        within[arrays.sources] = True
        within[arrays.sources[~(finishes & is_last)]] = False
    within[arrays.finals < np.inf] = False
    within[arrays.start : arrays.start + 1] = False
    return within


def _ends_of_characters(arrays: ArcArrays, hidden: Array) -> Callable[[int], Counter[int]]:
    """Tells how many ways lead from a hidden state to each state that is shown."""

    @cache
    def ends(state: int) -> Counter[int]:
        counts = Counter[int]()
        for target in arrays.arcs["target"][slice(*arrays.bounds[state : state + 2])].tolist():
            counts.update(ends(target) if hidden[target] else [target])
        return counts

    return ends


def _name(label: int, table: pynini.SymbolTable | None, kind: LabelKind | None) -> str:
    if not label:
        return "ε"
    if table and kind not in ("bytes", "utf8") and table.member(label):
        return table.find(label)
    if table is None or kind:
        if label < (0x110000 if kind == "utf8" else 0x80) and chr(label).isprintable():
            return chr(label).replace(" ", "␣")
        if label < 0x100:
            return f"0x{label:02X}"
    return f"#{label}"


def _escaped(text: str) -> str:
    """Graphviz reads backslashes and HTML entities in a label."""
    visible = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return visible.replace("\\", "\\\\").replace('"', '\\"').replace("&", html.escape("&"))


def _paths(fst: pynini.Fst) -> int | float:
    """Rounded to 28 digits: exact counts would take memory as the square of a lattice's length."""
    if is_cyclic(fst):
        return np.inf
    arrays = ArcArrays.of(fst.topsort())
    counts = np.isfinite(arrays.finals).astype(int).tolist()
    arcs = zip(arrays.sources[::-1].tolist(), arrays.arcs["target"][::-1].tolist(), strict=True)
    add = decimal.Context(prec=28, Emax=decimal.MAX_EMAX).add
    for source, target in arcs:
        counts[source] = add(counts[source], counts[target])
    return int(counts[0]) if counts else 0
