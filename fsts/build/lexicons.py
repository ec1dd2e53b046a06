"""FSTs of bytes from lists of strings. Each is literal, whatever pynini would parse in it."""

from collections.abc import Iterable, Sequence
from typing import Any

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.patterns import pattern


def literal(text: str, cost: float = 0.0) -> pynini.Fst:
    """Accepts `text` and nothing else."""
    _require_no_nul(text)
    return pynini.accep(pynini.escape(text), weight=cost, token_type="byte")


def word_list(entries: Iterable[str], *, sequences: bool = False) -> pynini.Fst:
    """Accepts any one entry or, with `sequences`, any number joined by spaces."""
    one_entry = table((entry, entry) for entry in entries)
    if not sequences:
        return one_entry
    return (one_entry + (literal(" ") + one_entry).star).optimize()


def table(rows: Iterable[Sequence[Any]], *, within_text: bool = False) -> pynini.Fst:
    """Maps each row's first string to its second, at the cost in its third column, if it has one.

    With `within_text`, it copies any text, and may map whole words of it on the way.
    """
    rows = list(rows)
    if not rows:
        raise WfstdecError("there are no entries")
    escaped = []
    for row in rows:
        strings = row[:2]
        _require_no_nul("".join(strings))
        escaped.append((*map(pynini.escape, strings), *map(str, row[2:3])))
    mapping = pynini.string_map(escaped, input_token_type="byte", output_token_type="byte")
    return anywhere(mapping) if within_text else mapping.optimize()


def anywhere(mapping: pynini.Fst) -> pynini.Fst:
    """Copies any text, and may map whole words of it on the way."""
    word = pattern(r"\w+").optimize() | mapping.optimize()
    gap = pattern(r"\W+").optimize()
    return (gap.ques + (word + gap).star + word.ques).rmepsilon()


def sentences(entries: Iterable[tuple[str, float]]) -> pynini.Fst:
    """Accepts each text at its cost. Labels are words, in a symbol table."""
    fst = pynini.Fst()
    symbols = pynini.SymbolTable()
    # Epsilon gets a symbol that is no word, so that a text may hold `<eps>`.
    symbols.add_symbol("\0")
    fst.set_start(fst.add_state())
    children: dict[tuple[int, bytes], int] = {}
    for text, cost in entries:
        state = 0
        for word in text.encode(errors="replace").split():
            if (state, word) not in children:
                label = symbols.add_symbol(word.decode())
                children[state, word] = fst.add_state()
                fst.add_arc(state, pynini.Arc(label, label, 0, children[state, word]))
            state = children[state, word]
        fst.set_final(state, min(cost, float(fst.final(state))))
    return fst.set_input_symbols(symbols).set_output_symbols(symbols)


def _require_no_nul(text: str) -> None:
    if "\0" in text:
        raise WfstdecError("an FST of bytes cannot hold NUL, which is its epsilon")
