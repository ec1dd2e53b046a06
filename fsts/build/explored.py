"""Turns what a search explored into lattices, and stores them."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.labels import PIECES_TABLE, piece_symbol
from wfstdec.text.files import byte_writer
from wfstdec.text.vocabulary import Vocabulary


class Step(NamedTuple):
    """A hypothesis: its parent's state in the search, its last token, its state and its score."""

    parent: int
    token: int
    state: int
    total: float


def explored_lattice(
    root: int, steps: Iterable[Step], ends: Mapping[int, float], vocabulary: Vocabulary
) -> pynini.Fst:
    """A tree of every hypothesis that was on the beam. `ends` has the totals of those that ended.

    A symbol is what its token spells. A non-terminal is on the input side alone.
    """
    fst = pynini.Fst()
    symbols = pynini.SymbolTable(PIECES_TABLE)
    symbols.add_symbol("<eps>")
    fst_states = {root: fst.add_state()}
    totals = {root: 0.0}
    for parent, token, state, total in steps:
        spelling = vocabulary.spellings[token]
        ilabel = symbols.add_symbol(piece_symbol(spelling or vocabulary.tokens[token].encode()))
        olabel = ilabel if spelling else 0
        target = fst.add_state()
        fst.add_arc(fst_states[parent], pynini.Arc(ilabel, olabel, totals[parent] - total, target))
        fst_states[state] = target
        totals[state] = total
    for state, total in ends.items():
        fst.set_final(fst_states[state], totals[state] - total)
    return fst.set_start(0).set_input_symbols(symbols).set_output_symbols(symbols)


@contextmanager
def lattice_writer(
    path: Path | None, inputs: Iterable[Path | None]
) -> Iterator[Callable[[int, pynini.Fst], None]]:
    """Gives a function that stores a 1-based line's lattice: in a FAR, or a file of its own."""
    if path and "%d" in str(path):
        input_paths = {file.resolve() for file in inputs if file}

        def write_one(line: int, fst: pynini.Fst) -> None:
            line_path = Path(str(path).replace("%d", str(line)))
            if line_path.resolve() in input_paths:
                raise WfstdecError(f"{line_path} is also an input: choose another output file")
            line_path.parent.mkdir(parents=True, exist_ok=True)
            with byte_writer(line_path) as stream:
                stream().write(fst.write_to_string())

        yield write_one
        return
    if path is None and sys.stdout.isatty():
        raise WfstdecError("lattices are binary: give -o FILE.far, or -o 'FOLDER/%d.fst'")
    with byte_writer(path, inputs) as stream, tempfile.NamedTemporaryFile() as partial:
        with pynini.Far(partial.name, "w") as archive:
            # An archive silently drops keys that are out of order as strings.
            yield lambda line, fst: archive.add(f"{line:09d}", fst)
        shutil.copyfileobj(partial, stream())
