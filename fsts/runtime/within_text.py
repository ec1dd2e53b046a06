"""Applies a transducer wherever it matches whole words of a text, and copies the rest.

The text gets a mark at each word boundary, and pynini's rewrite rule applies between two marks.
The rule is compiled for each line from the spans that the line has, so it stays small.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import pynini

from wfstdec.fsts.build import character_sets as sets
from wfstdec.fsts.build.printed_text import any_pynini_byte, within_limit
from wfstdec.fsts.build.utf8 import any_character
from wfstdec.fsts.io.arrays import ArcArrays
from wfstdec.fsts.runtime.automata.scanning import word_characters

_MARK = 256


def applied_within(texts: pynini.Fst, apply: Callable[[pynini.Fst], pynini.Fst]) -> pynini.Fst:
    """Works from left to right. Wherever some span matches, one that does is rewritten.

    `apply` gives the transducer from some spans to their outputs.
    """
    mark, sigma_star, marker, unmarker = _parts()
    marked = pynini.compose(texts, marker)
    marked_spans = _spans(marked)
    unmarked_spans = pynini.compose(marked_spans, unmarker)
    matches = apply(pynini.project(unmarked_spans, "output"))
    if not matches.num_states():
        return texts
    rule = pynini.compose(unmarked_spans, matches).optimize()
    rewriting = pynini.cdrewrite(rule, mark, mark, sigma_star)
    return pynini.compose(within_limit(pynini.compose(marked, rewriting)), unmarker)


def _spans(marked: pynini.Fst) -> pynini.Fst:
    """An unweighted acceptor of all that lies between two marks."""
    arrays = ArcArrays.of(pynini.project(marked, "output"))
    is_mark = arrays.arcs["olabel"] == _MARK
    finals = np.full(len(arrays.finals), np.inf)
    finals[arrays.sources[is_mark]] = 0
    spans = arrays.changed(finals, cost=np.zeros(1)).fst()
    start = spans.add_state()
    for state in np.unique(arrays.arcs["target"][is_mark]).tolist():
        spans.add_arc(start, pynini.Arc(0, 0, 0, state))
    # A character stands between any two marks, so no span is empty.
    return spans.set_start(start).rmepsilon()


@cache
def _parts() -> tuple[pynini.Fst, pynini.Fst, pynini.Fst, pynini.Fst]:
    """Returns acceptors of a mark and of any string, and transducers that add and delete marks."""
    mark = pynini.accep(f"[{_MARK}]")
    letters = word_characters()
    insert = pynini.cross("", mark)
    word = any_character(letters).plus + insert
    gap = any_character(sets.complement(letters)) + insert
    marker = insert + word.ques + (gap + word.ques).star
    unmarker = (any_pynini_byte() | pynini.cross(mark, "")).star.optimize()
    sigma_star = (any_pynini_byte() | mark).star.optimize()
    return mark, sigma_star, marker.rmepsilon().arcsort("ilabel"), unmarker.arcsort("ilabel")
