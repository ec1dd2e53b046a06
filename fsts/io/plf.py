"""The Python Lattice Format of Moses and cdec, with one lattice on each line.

A lattice is a tuple of nodes, a node is a tuple of its edges, and an edge is a word, its scores,
and how many nodes on it leads: `((('haus',-1.0,1),('haustür',-4.0,2),),(('tür',-1.5,1),),)`.
Moses also reads what Python would not, such as a lone edge with no comma after it.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import pynini

from wfstdec.fsts.io.parsing import NumberedLines, line_error, logarithm, parse_score
from wfstdec.fsts.io.word_graph import Scales, WordGraph
from wfstdec.text.spreadsheets import title_hint

_EPSILON = "*EPS*"
_EDGE = re.compile(r"""\(\s*(?:'((?:\\.|[^'\\])*)'|"((?:\\.|[^"\\])*)")\s*,([^()]*)\)""")
_ESCAPE = re.compile(
    r"(?P<bytes>(?:\\x[0-9a-fA-F]{2})+)"
    r"|\\(?P<code_point>u[0-9a-fA-F]{4}|U00[0-9a-fA-F]{6})"
    r"|\\(?P<character>.)"
)
# Each edge is replaced by this mark before the brackets are parsed, since a word may hold any.
_EDGE_MARK = "\0"
_NODE = re.compile(r"\((?:\0,?)*\),?")
_LATTICE = re.compile(rf"\(((?:{_NODE.pattern})*)\)")


def entries(lines: list[str]) -> NumberedLines:
    """A blank line among several lattices is an empty one, so that the lines stay aligned."""
    rows = list(enumerate(lines, 1))
    filled = [row for row in rows if row[1].strip()]
    return rows if len(filled) > 1 else filled


def has_probabilities(lines: list[str]) -> bool:
    """Moses's scores are probabilities and cdec's are logarithms, and only their range tells."""
    has_positive_score = False
    for line in lines:
        for edge in _EDGE.finditer(line):
            try:
                scores = _read_edge(edge)[1]
            except ValueError:
                continue
            if not all(0 <= score <= 1 for score in scores):
                return False
            has_positive_score |= any(scores)
    return has_positive_score


def parse(path: Path, line: int, text: str, *, scales: Scales, are_logs: bool) -> pynini.Fst:
    outline = "".join(_EDGE.sub(_EDGE_MARK, text).split()) or "()"
    lattice = _LATTICE.fullmatch(outline)
    if not lattice or _EDGE_MARK in text:
        reason = "expected a lattice such as `((('word',-1.5,1),),)`" + title_hint(line)
        raise line_error(path, line, reason)
    nodes = _NODE.findall(lattice[1])
    graph = WordGraph(path, len(nodes) + 1)
    scale = 1.0 if scales.lm is None else scales.lm
    for source, edge in zip(_sources(nodes), _EDGE.finditer(text), strict=True):
        try:
            word, scores, distance = _read_edge(edge)
        except ValueError:
            reason = f"expected a word, its scores and a distance, not {edge[0][:40]!r}"
            raise line_error(path, line, reason) from None
        if not 0 < distance <= len(nodes) - source:
            raise line_error(path, line, f"{edge[0][:40]!r} leads to no later node")
        score = sum(scores if are_logs else map(logarithm, scores))
        word = "" if word == _EPSILON else word
        # A scale of 0 must also cancel a score of minus infinity.
        graph.add(source, source + distance, word, scale * score if scale else 0.0, line)
    return graph.ending_at(len(nodes))


def _sources(nodes: list[str]) -> Iterator[int]:
    """Yields the source state of each edge."""
    for state, node in enumerate(nodes):
        yield from [state] * node.count(_EDGE_MARK)


def _read_edge(edge: re.Match[str]) -> tuple[str, list[float], int]:
    """Returns the word, the scores and the distance, which a confusion network leaves out."""
    word = _ESCAPE.sub(_unescaped, edge[2] if edge[1] is None else edge[1])
    if "\0" in word:
        raise ValueError(word)
    fields = [field for field in edge[3].split(",") if field.strip()]
    distance = int(fields.pop()) if len(fields) > 1 else 1
    # A score may be named, as in `name=0.5` or `{'name': 0.5}`.
    scores = [parse_score(re.split("[=:]", field)[-1].strip(" }")) for field in fields]
    return word, scores, distance


def _unescaped(escape: re.Match[str]) -> str:
    r"""Python 2 writes `é` as its UTF-8 bytes, `\xc3\xa9`, and Python 3's `ascii` as `\xe9`."""
    if escape["character"]:
        return escape["character"]
    if escape["code_point"]:
        return chr(int(escape["code_point"][1:], 16))
    data = bytes.fromhex(escape["bytes"].replace("\\x", ""))
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")
