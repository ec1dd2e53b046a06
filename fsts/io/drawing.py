"""Draws an FST with Graphviz."""

import html
from collections import Counter
from functools import cache

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import ArcArrays, Array
from wfstdec.fsts.io.files import standard
from wfstdec.fsts.io.labels import LabelKind, Labels
from wfstdec.limits import DRAWING_SIZE

_MAX_CAPTIONS_PER_EDGE = 6
_Edge = tuple[int, int]  # the source and the target


def draw(fst: pynini.Fst, form: str = "svg", *, labels: LabelKind | None = None) -> str:
    """The drawing, as `svg` or `dot`. Arcs between the same two states share an edge."""
    if form not in ("svg", "dot"):
        raise WfstdecError(f"a drawing is svg or dot, not {form!r}")
    fst = standard(fst)
    arrays = ArcArrays.of(fst)
    hidden = _hidden_states(fst, arrays, labels)

    lines = ["digraph {", "  rankdir=LR;", "  node [shape=circle];"]
    lines += [_node_statement(arrays, state) for state in np.flatnonzero(~hidden).tolist()]
    for edge, captions in _edge_captions(fst, arrays, hidden, labels).items():
        lines.append(_edge_statement(edge, captions))
    dot = "\n".join([*lines, "}", ""])
    if form == "dot":
        return dot
    import pygraphviz

    return pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot").decode()


def _hidden_states(fst: pynini.Fst, arrays: ArcArrays, labels: LabelKind | None) -> Array:
    """Marks the states to leave out, and refuses a drawing that is too large even so."""
    is_inside = _states_inside_characters(fst, arrays, labels)
    count = _edge_count(arrays)
    # A class such as all letters takes hundreds of states, which are left out if they do not fit.
    hidden = is_inside if count > DRAWING_SIZE.value else np.zeros_like(is_inside)
    if hidden.any():
        shown = arrays.take(~hidden[arrays.sources] & ~hidden[arrays.arcs["target"]])
        count = _edge_count(shown, hidden.sum())
    DRAWING_SIZE.check(count, f"a drawing of {count:,} edges")
    return hidden


def _edge_captions(
    fst: pynini.Fst, arrays: ArcArrays, hidden: Array, labels: LabelKind | None
) -> dict[_Edge, list[str]]:
    """Gives each arc a caption. The paths through hidden states are only counted."""

    @cache
    def paths_to_shown_states(state: int) -> Counter[int]:
        counts = Counter[int]()
        for target in arrays.arcs["target"][arrays.span(state)].tolist():
            counts.update(paths_to_shown_states(target) if hidden[target] else [target])
        return counts

    captions: dict[_Edge, list[str]] = {}
    hidden_paths = Counter[_Edge]()
    shown = arrays.take(~hidden[arrays.sources])
    for source, arc in zip(shown.sources.tolist(), shown.arcs.tolist(), strict=True):
        ilabel, olabel, cost, target = arc
        if hidden[target]:
            for end, count in paths_to_shown_states(target).items():
                hidden_paths[source, end] += count
            continue
        input_name = _label_name(ilabel, fst.input_symbols(), labels)
        output_name = _label_name(olabel, fst.output_symbols(), labels)
        caption = input_name if input_name == output_name else f"{input_name}:{output_name}"
        if cost:
            caption += f"/{cost:.4g}"
        captions.setdefault((source, target), []).append(caption)
    for edge, count in hidden_paths.items():
        captions.setdefault(edge, []).insert(0, f"{count:,} beyond ASCII")
    return captions


def _node_statement(arrays: ArcArrays, state: int) -> str:
    cost = arrays.finals.item(state)
    is_final = cost < np.inf
    label = f"{state}/{cost:.4g}" if is_final and cost else state
    attributes = [f'label="{label}"']
    if is_final:
        attributes.append("shape=doublecircle")
    if state == arrays.start:
        attributes.append("style=bold")
    return f"  {state} [{', '.join(attributes)}];"


def _edge_statement(edge: _Edge, captions: list[str]) -> str:
    lines = [_escaped(caption) for caption in captions[:_MAX_CAPTIONS_PER_EDGE]]
    if len(captions) > len(lines):
        lines.append(f"and {len(captions) - len(lines):,} more")
    label = r"\n".join(lines)
    source, target = edge
    return f'  {source} -> {target} [label="{label}"];'


def _edge_count(arrays: ArcArrays, hidden_states: int = 0) -> int:
    pairs = arrays.sources.astype(np.int64) * len(arrays.finals) + arrays.arcs["target"]
    return max(len(np.unique(pairs)), len(arrays.finals) - hidden_states - 1)


def _states_inside_characters(
    fst: pynini.Fst, arrays: ArcArrays, labels: LabelKind | None
) -> Array:
    """Marks the states whose arcs only copy the continuation bytes of UTF-8, at no cost."""
    if (labels or Labels.of(fst.input_symbols()).kind) != "bytes":
        return np.zeros(len(arrays.finals), bool)
    arcs = arrays.arcs
    is_continuation = (arcs["ilabel"] >= 0x80) & (arcs["ilabel"] < 0xC0)
    is_continuation &= (arcs["olabel"] == arcs["ilabel"]) & (arcs["cost"] == 0)
    ends_character = ~np.isin(arcs["target"], arrays.sources[is_continuation])
    is_inside = np.zeros(len(arrays.finals), bool)
    # No character has more than three such bytes, which also keeps cycles out.
    for _ in range(3):
        leads_to_end = is_continuation & (ends_character | is_inside[arcs["target"]])
        is_inside[arrays.sources] = True
        is_inside[arrays.sources[~leads_to_end]] = False
    is_inside[arrays.finals < np.inf] = False
    if arrays.start != pynini.NO_STATE_ID:
        is_inside[arrays.start] = False
    return is_inside


def _label_name(label: int, table: pynini.SymbolTable | None, kind: LabelKind | None) -> str:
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
