"""Kaldi's text archives of lattices, compact or not.

An entry is a key on a line of its own, OpenFst's rows, and a blank line. A weight is the graph's
cost and the acoustic cost, and in a compact lattice then the transition ids: `1.5,20.25,3_3_4`.
"""

import codecs
import math
import re
from pathlib import Path

import pynini

from wfstdec.fsts.io.text_format import EPSILONS, fst_of_rows, split_fields
from wfstdec.fsts.io.word_graph import Rows, Scales, line_error
from wfstdec.text.files import is_valid_text

# Digits match in only one way, or backtracking would take the cube of a damaged weight's length.
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|Infinity|inf"
_WEIGHT = re.compile(rf"({_NUMBER})(?:,({_NUMBER})(?:,[\d_]*)?)?")
_LIKE_A_WEIGHT = re.compile(rf"(?:{_NUMBER}|[-+]?(?:nan|inf|infinity)),", re.IGNORECASE)
# Only a weight of Kaldi's has three parts, or two of which one is more than a whole number. A word
# may be a number with its thousands marked.
_TELLING_WEIGHT = (
    r"(?!\d{1,3}(?:,\d{3})+(?:\.\d+)?\s*$)(?!-?\d+,\d+(?:[eE][-+]?\d+)?\s*$)"
    rf"(?:{_NUMBER}),(?:{_NUMBER})(?:,[\d_]*)?\s*$"
)
_KEY = re.compile(rb"\s*(?![\d,;\"]+[\s,;])[^\s,;]+[ \t]*\r?\n\s*\d+[ \t]+\d+[ \t]")


def is_evident(data: bytes, acceptor: bool | None) -> bool:
    """Whether a key line or a weight shows it. `acceptor=False` makes a fourth column a label."""
    if _KEY.match(data.removeprefix(codecs.BOM_UTF8)):
        return True
    arc = r"\d+[ \t]+\S+[ \t]+(?:\S+[ \t]+)" + ("" if acceptor is False else "?")
    row = rf"^[ \t]*\d+[ \t]+(?:{arc})?{_TELLING_WEIGHT}"
    return b"," in data and bool(re.search(row.encode(), data, re.MULTILINE))


def entries(lines: list[str]) -> list[tuple[str, Rows]]:
    """Each key, which is empty if the file has none, with its rows."""
    found: list[tuple[str, Rows]] = [("", [])]
    for number, line in enumerate(lines, 1):
        if _is_key(lines, number - 1):
            found.append((line.strip(), [(number, "")]))
        elif line.strip():
            found[-1][1].append((number, line))
    # A key's own line is kept only to name an entry that has no other.
    return [(key, rows[1:] or rows if key else rows) for key, rows in found if rows]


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


def parse(path: Path, rows: Rows, symbols: pynini.SymbolTable | None, scales: Scales) -> pynini.Fst:
    """An acceptor of the words. A lattice that is not compact has them on its output side."""
    split = [(number, split_fields(line)) for number, line in rows]
    if not split[0][1]:
        raise line_error(path, split[0][0], "this lattice is empty")
    widths = {len(fields) for _, fields in split}
    fourth = (fields[3] for _, fields in split if len(fields) == 4)
    is_compact = 5 not in widths and (3 in widths or any(map(_is_like_a_weight, fourth)))
    plain = []
    for (number, fields), (_, line) in zip(split, rows, strict=True):
        if not is_valid_text(line):
            raise line_error(path, number, "not valid UTF-8")
        is_arc = len(fields) > 2
        if is_arc and not is_compact:
            if len(fields) == 3 or (len(fields) == 4 and _is_telling(fields[3])):
                raise line_error(path, number, "expected `from to input word [graph,acoustic]`")
            del fields[2]
        size = 3 if is_arc else 1
        if len(fields) > size:
            fields[size] = str(_cost(fields[size], scales, path, number))
        plain.append((number, fields))
    fst = fst_of_rows(plain, path, symbols, acceptor=True)
    words = {fields[2] for _, fields in plain if len(fields) > 2} - {"0", *EPSILONS}
    if words and fst.output_symbols() is None:
        raise line_error(path, rows[0][0], "its words are numbers: set symbols to its words.txt")
    return fst


def _is_like_a_weight(field: str) -> bool:
    return bool(_LIKE_A_WEIGHT.match(field) or (_WEIGHT.fullmatch(field) and not field.isdecimal()))


def _is_telling(field: str) -> bool:
    return bool(re.match(_TELLING_WEIGHT, field))


def _cost(field: str, scales: Scales, path: Path, line: int) -> float:
    weight = _WEIGHT.fullmatch(field)
    if not weight:
        raise line_error(path, line, f"expected the costs `graph,acoustic`, not {field[:30]!r}")
    graph, acoustic = float(weight[1]), float(weight[2] or 0)
    if math.inf in (graph, acoustic):
        return math.inf
    lm_scale = 1.0 if scales.lm is None else scales.lm
    acoustic_scale = 1.0 if scales.acoustic is None else scales.acoustic
    return lm_scale * graph + acoustic_scale * acoustic
