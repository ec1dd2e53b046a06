"""What the readers of lattices share: the user's scales, and a builder of word acceptors."""

from pathlib import Path
from typing import NamedTuple

import pynini

from wfstdec.fsts.io.parsing import line_error
from wfstdec.limits import LARGEST_SCORE
from wfstdec.text.files import is_valid_text


class Scales(NamedTuple):
    """None leaves a scale as the file gives it, or at 1."""

    acoustic: float | None = None
    lm: float | None = None


class WordGraph:
    """Builds an acceptor of words from their scores. State 0 is its start."""

    def __init__(self, path: Path, states: int) -> None:
        self._path = path
        self._fst = pynini.Fst()
        self._fst.add_states(states)
        self._fst.set_start(0)
        self._symbols = pynini.SymbolTable()
        self._symbols.add_symbol("<eps>")

    def add(self, source: int, target: int, word: str, score: float, line: int) -> None:
        """An empty word is epsilon. An arc with no probability is left out."""
        if not is_valid_text(word):
            raise line_error(self._path, line, "not valid UTF-8")
        if not score < LARGEST_SCORE:
            raise line_error(self._path, line, "its scaled score is too large, or no number")
        if score > -LARGEST_SCORE:
            label = self._symbols.add_symbol(word) if word else 0
            self._fst.add_arc(source, pynini.Arc(label, label, -score, target))

    def ending_at(self, state: int) -> pynini.Fst:
        self._fst.set_final(state)
        return self._fst.set_input_symbols(self._symbols).set_output_symbols(self._symbols)
