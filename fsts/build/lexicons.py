"""FSTs of bytes from lists of strings. Each is literal, whatever pynini would parse in it."""

from collections.abc import Iterable, Sequence
from typing import Any

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.patterns import pattern


def literal(text: str, cost: float = 0.0) -> pynini.Fst:
    """Accepts `text` and nothing else."""
    if "\0" in text:
        raise WfstdecError("an FST of bytes cannot hold NUL, which is its epsilon")
    return pynini.accep(pynini.escape(text), weight=cost, token_type="byte")


def word_list(entries: Iterable[str], *, sequences: bool = False) -> pynini.Fst:
    """Accepts any one entry or, with `sequences`, any number joined by spaces."""
    one = table((entry, entry) for entry in entries)
    return (one + (literal(" ") + one).star).optimize() if sequences else one


def table(rows: Iterable[Sequence[Any]], *, within_text: bool = False) -> pynini.Fst:
    """Maps each row's first string to its second, at the cost in its third column, if it has one.

    With `within_text`, it copies any text, and may map whole words of it on the way.
    """
    rows = list(rows)
    if not rows:
        raise WfstdecError("there are no entries")
    if any("\0" in text for row in rows for text in row[:2]):
        raise WfstdecError("an FST of bytes cannot hold NUL, which is its epsilon")
    escaped = [(*map(pynini.escape, row[:2]), *map(str, row[2:3])) for row in rows]
    one = pynini.string_map(escaped, input_token_type="byte", output_token_type="byte")
    return anywhere(one) if within_text else one.optimize()


def anywhere(one: pynini.Fst) -> pynini.Fst:
    """Copies any text, and may map whole words of it on the way."""
    word, gap = pattern(r"\w+").optimize() | one.optimize(), pattern(r"\W+").optimize()
    return (gap.ques + (word + gap).star + word.ques).rmepsilon()


def sentences(entries: Iterable[tuple[str, float]]) -> pynini.Fst:
    """Accepts each text at its cost. Labels are words, in a symbol table."""
    fst, symbols = pynini.Fst(), pynini.SymbolTable()
    symbols.add_symbol("\0")  # no word, so that a text may hold `<eps>`
    fst.set_start(fst.add_state())
    children: dict[tuple[int, bytes], int] = {}
    for text, cost in entries:
        state = 0
        for word in text.encode(errors="replace").split():
            if (state, word) not in children:
                label, children[state, word] = symbols.add_symbol(word.decode()), fst.add_state()
                fst.add_arc(state, pynini.Arc(label, label, 0, children[state, word]))
            state = children[state, word]
        fst.set_final(state, min(cost, float(fst.final(state))))
    return fst.set_input_symbols(symbols).set_output_symbols(symbols)
