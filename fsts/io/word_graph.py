"""What the readers of lattices share: scales, scores, and building an acceptor of words."""

import math
from pathlib import Path
from typing import NamedTuple

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.limits import LARGEST_SCORE
from wfstdec.text.files import is_valid_text

Rows = list[tuple[int, str]]  # lines with their numbers


class Scales(NamedTuple):
    """None leaves a scale as the file gives it, or at 1."""

    acoustic: float | None = None
    lm: float | None = None


def line_error(path: Path, line: int, reason: str) -> WfstdecError:
    return WfstdecError(f"{path}, line {line}: {reason}")


def number(field: str) -> float:
    """Raises `ValueError` unless it is finite, or minus infinity."""
    value = float(field)
    if not value < LARGEST_SCORE:
        raise ValueError(field)
    return value


def logarithm(probability: float) -> float:
    return math.log(probability) if probability else -math.inf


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
