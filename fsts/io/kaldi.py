"""Kaldi's text archives of lattices, compact or not.

An entry is a key on a line of its own, OpenFst's rows, and a blank line. A weight is the graph's
cost and the acoustic cost, and in a compact lattice then the transition ids: `1.5,20.25,3_3_4`.
"""

import codecs
import math
import re
from pathlib import Path

import pynini

from wfstdec.fsts.io.parsing import NumberedLines, line_error
from wfstdec.fsts.io.text_format import EPSILONS, fst_of_rows, split_fields
from wfstdec.fsts.io.word_graph import Scales
from wfstdec.text.files import is_valid_text

# Digits match in only one way, or backtracking would take the cube of a damaged weight's length.
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|Infinity|inf"
_WEIGHT = re.compile(rf"({_NUMBER})(?:,({_NUMBER})(?:,[\d_]*)?)?")
_LIKE_A_WEIGHT = re.compile(rf"(?:{_NUMBER}|[-+]?(?:nan|inf|infinity)),", re.IGNORECASE)
# This matches the weights that can only be Kaldi's, such as `1.5,20` and `1,20,3_4`. It leaves out
# `1,000,000`, which may be a word, and `1,20`, which may be one cost with a decimal comma.
_UNAMBIGUOUS_WEIGHT = (
    r"(?!\d{1,3}(?:,\d{3})+(?:\.\d+)?\s*$)(?!-?\d+,\d+(?:[eE][-+]?\d+)?\s*$)"
    rf"(?:{_NUMBER}),(?:{_NUMBER})(?:,[\d_]*)?\s*$"
)
# This matches a key that is no number, on a line of its own, and the start of an arc below it.
_KEY = re.compile(rb"\s*(?![\d,;\"]+[\s,;])[^\s,;]+[ \t]*\r?\n\s*\d+[ \t]+\d+[ \t]")


def is_evident(data: bytes, acceptor: bool | None) -> bool:
    """Whether a key line or a weight shows that the file is Kaldi's.

    With `acceptor=False`, a fourth column is a label and shows nothing.
    """
    if _KEY.match(data.removeprefix(codecs.BOM_UTF8)):
        return True
    arc = r"\d+[ \t]+\S+[ \t]+(?:\S+[ \t]+)" + ("" if acceptor is False else "?")
    row = rf"^[ \t]*\d+[ \t]+(?:{arc})?{_UNAMBIGUOUS_WEIGHT}"
    return b"," in data and bool(re.search(row.encode(), data, re.MULTILINE))


def entries(lines: list[str]) -> list[tuple[str, NumberedLines]]:
    """Pairs each key with its rows. NumberedLines that come before any key get an empty one."""
    rows: NumberedLines = []
    lattices = [("", 0, rows)]
    for number, line in enumerate(lines, 1):
        if _is_key(lines, number - 1):
            rows = []
            lattices.append((line.strip(), number, rows))
        elif line.strip():
            rows.append((number, line))
    # A lattice with no rows gets a blank one, so that its error can name the key's line.
    return [(key, rows or [(key_line, "")]) for key, key_line, rows in lattices if key or rows]


def _is_key(lines: list[str], index: int) -> bool:
    fields = lines[index].split()
    if len(fields) != 1:
        return False
    follows_blank = not index or not lines[index - 1].strip()
    next_fields = lines[index + 1].split() if index + 1 < len(lines) else []
    precedes_arc = len(next_fields) > 2
    if not fields[0].isdecimal():
        # With no blank line before it and no arc after it, it is a damaged final state.
        return follows_blank or precedes_arc
    # A number alone is a final state, unless a blank line is before it, and then an arc or the
    # space that Kaldi writes after a key.
    return follows_blank and (precedes_arc or lines[index].endswith(" "))


def parse(
    path: Path, rows: NumberedLines, symbols: pynini.SymbolTable | None, scales: Scales
) -> pynini.Fst:
    """An acceptor of the words. A lattice that is not compact has them on its output side."""
    fields_by_row = [split_fields(line) for _, line in rows]
    if not fields_by_row[0]:
        raise line_error(path, rows[0][0], "this lattice is empty")
    is_compact = _is_compact(fields_by_row)
    acceptor_rows = []
    for (number, line), fields in zip(rows, fields_by_row, strict=True):
        if not is_valid_text(line):
            raise line_error(path, number, "not valid UTF-8")
        is_arc = len(fields) > 2
        if is_arc and not is_compact:
            if len(fields) == 3 or (len(fields) == 4 and re.match(_UNAMBIGUOUS_WEIGHT, fields[3])):
                raise line_error(path, number, "expected `from to input word [graph,acoustic]`")
            del fields[2]
        weight_column = 3 if is_arc else 1
        if len(fields) > weight_column:
            fields[weight_column] = str(_cost(fields[weight_column], scales, path, number))
        acceptor_rows.append((number, fields))
    fst = fst_of_rows(acceptor_rows, path, symbols, acceptor=True)
    words = {fields[2] for _, fields in acceptor_rows if len(fields) > 2} - {"0", *EPSILONS}
    if words and fst.output_symbols() is None:
        raise line_error(path, rows[0][0], "its words are numbers: set symbols to its words.txt")
    return fst


def _is_compact(rows: list[list[str]]) -> bool:
    """A compact lattice's arcs have one label and not two, before their optional weight."""
    widths = {len(fields) for fields in rows}
    if 5 in widths:
        return False
    return 3 in widths or any(_is_like_a_weight(fields[3]) for fields in rows if len(fields) == 4)


def _is_like_a_weight(field: str) -> bool:
    return bool(_LIKE_A_WEIGHT.match(field) or (_WEIGHT.fullmatch(field) and not field.isdecimal()))


def _cost(field: str, scales: Scales, path: Path, line: int) -> float:
    weight = _WEIGHT.fullmatch(field)
    if not weight:
        raise line_error(path, line, f"expected the costs `graph,acoustic`, not {field[:30]!r}")
    graph = float(weight[1])
    acoustic = float(weight[2] or 0)
    if math.inf in (graph, acoustic):
        return math.inf
    lm_scale = 1.0 if scales.lm is None else scales.lm
    acoustic_scale = 1.0 if scales.acoustic is None else scales.acoustic
    return lm_scale * graph + acoustic_scale * acoustic
