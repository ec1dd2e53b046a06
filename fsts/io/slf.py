"""HTK's Standard Lattice Format, with words on its links or on its nodes.

As in HTK, a link scores `acscale * a + lmscale * l + prscale * r`, and `wdpenalty` for a word.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pynini

from wfstdec.fsts.io.parsing import NumberedLines, line_error, logarithm, parse_score
from wfstdec.fsts.io.word_graph import Scales, WordGraph
from wfstdec.text.spreadsheets import title_hint

# A word may start with an apostrophe, so a quote counts only if it is closed at the field's end.
_FIELD = re.compile(
    r"""[ \t]*(\w+)=(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\\t ])*)'|((?:\\.|[^ \t])*))(?![^ \t])"""
)
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_SHORT_NAMES = {
    "NODES": "N",
    "LINKS": "L",
    "START": "S",
    "END": "E",
    "WORD": "W",
    "acoustic": "a",
    "language": "l",
}
_HEADER_START = re.compile(
    r"(VERSION|V|UTTERANCE|U|NODES|N|base|lmname|lmscale|acscale|prscale|wdpenalty|start|end)="
)
_NULL = "!NULL"


class _Row(NamedTuple):
    line: int
    fields: dict[str, str]


def entries(lines: list[str]) -> Iterator[NumberedLines]:
    """A header that follows nodes or links starts another lattice."""
    rows: NumberedLines = []
    has_body = False
    for line_number, line in enumerate(lines, 1):
        line = line.strip()
        if not line or line.startswith("#") or line == ".":
            continue
        if has_body and _HEADER_START.match(line):
            yield rows
            rows = []
            has_body = False
        has_body |= line.startswith(("I=", "J="))
        rows.append((line_number, line))
    if rows:
        yield rows


def parse(path: Path, rows: NumberedLines, scales: Scales) -> pynini.Fst:
    return _Lattice(path, rows).fst(scales)


class _Lattice:
    def __init__(self, path: Path, rows: NumberedLines) -> None:
        self._path = path
        self._first_line = rows[0][0]
        self._header: dict[str, _Row] = {}
        self._nodes: dict[str, _Row] = {}
        self._links: list[_Row] = []
        for line, text in rows:
            row = _Row(line, self._fields(text, line))
            if "J" in row.fields:
                self._links.append(row)
            elif "SUBLAT" in row.fields or {"I", "L"} <= row.fields.keys():
                raise line_error(path, line, "sub-lattices are not supported: expand them first")
            elif "I" not in row.fields:
                self._header |= dict.fromkeys(row.fields, row)
            elif row.fields["I"] in self._nodes:
                raise line_error(path, line, "this node is listed twice")
            else:
                self._nodes[row.fields["I"]] = row
        self._require_count("N", len(self._nodes), "nodes")
        self._require_count("L", len(self._links), "links")
        self._base = self._setting("base", math.e)
        if self._base < 0 or self._base == 1:
            raise line_error(path, self._header["base"].line, "no logarithm has this base")

    def fst(self, scales: Scales) -> pynini.Fst:
        factors = {
            "a": self._setting("acscale", 1) if scales.acoustic is None else scales.acoustic,
            "l": self._setting("lmscale", 1) if scales.lm is None else scales.lm,
            "r": self._setting("prscale", 1),
        }
        penalty = 0.0
        if "wdpenalty" in self._header:
            penalty = self._score(self._header["wdpenalty"], "wdpenalty")
        # State 0 comes before the first node, which may have a word too.
        states = {node: state for state, node in enumerate(self._nodes, 1)}
        graph = WordGraph(self._path, len(states) + 1)
        for link in self._links:
            source = self._node(link, "S")
            target = self._node(link, "E")
            word = link.fields.get("W", self._nodes[target].fields.get("W", _NULL))
            score = sum(
                factor * self._score(link, name)
                for name, factor in factors.items()
                if factor and name in link.fields
            )
            if word != _NULL:
                score += penalty
            graph.add(states[source], states[target], word, score, link.line)
        start = self._terminal_node("start", "E")
        first = self._nodes[start]
        graph.add(0, states[start], first.fields.get("W", ""), 0.0, first.line)
        return graph.ending_at(states[self._terminal_node("end", "S")])

    def _fields(self, text: str, line: int) -> dict[str, str]:
        fields = {}
        offset = 0
        while field := _FIELD.match(text, offset):
            name = _SHORT_NAMES.get(field[1], field[1])
            # The value is in whichever group has its kind of quotes.
            fields[name] = _unescaped(field[field.lastindex or 0])
            offset = field.end()
        rest = text[offset:].strip()
        if rest and not rest.startswith("#"):
            reason = f"expected NAME=VALUE, not {rest[:30]!r}{title_hint(line)}"
            raise line_error(self._path, line, reason)
        return fields

    def _require_count(self, name: str, count: int, what: str) -> None:
        row = self._header.get(name)
        if row and row.fields[name] != str(count):
            raise line_error(
                self._path, row.line, f"it says {name}={row.fields[name]}, and has {count} {what}"
            )

    def _setting(self, name: str, default: float) -> float:
        return self._number(self._header[name], name) if name in self._header else default

    def _number(self, row: _Row, name: str) -> float:
        try:
            return parse_score(row.fields[name])
        except ValueError:
            raise line_error(self._path, row.line, f"{name}= needs a number") from None

    def _score(self, row: _Row, name: str) -> float:
        """Returns a natural logarithm. A base of 0 means that the file has probabilities."""
        value = self._number(row, name)
        if self._base:
            return value * math.log(self._base)
        if value < 0:
            raise line_error(self._path, row.line, f"with base=0, {name}= must be a probability")
        return logarithm(value)

    def _node(self, row: _Row, name: str) -> str:
        node = row.fields.get(name, "")
        if node not in self._nodes:
            raise line_error(self._path, row.line, f"{name}= must name a node that is listed")
        return node

    def _terminal_node(self, name: str, link_end: str) -> str:
        """The node that the header names, or else the one that no link has at this end."""
        if name in self._header:
            return self._node(self._header[name], name)
        nodes = self._nodes.keys() - {link.fields[link_end] for link in self._links}
        if len(nodes) != 1:
            reason = (
                f"{len(nodes)} nodes could be this lattice's {name}: "
                f"name one in its header with {name}="
            )
            raise line_error(self._path, self._first_line, reason)
        return nodes.pop()


def _unescaped(value: str) -> str:
    """HTK writes the bytes beyond ASCII in octal."""
    if "\\" not in value:
        return value
    data = value.encode(errors="surrogateescape")
    data = _ESCAPE.sub(lambda m: bytes([int(m[1], 8)]) if len(m[1]) > 1 else m[1], data)
    return data.decode(errors="surrogateescape")
