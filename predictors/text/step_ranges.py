"""Bounds on the score of one token, from the automata's bounds on the score of one byte."""

from collections.abc import Iterable, Sequence

from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.predictors.text.stand_ins import Tokens


def step_range(lines: Iterable[Sequence[Automaton]], tokens: Tokens) -> tuple[float, float]:
    """Returns the lowest and the highest score that any line's automata give one token."""
    lowest = highest = 0.0
    for automata in lines:
        line_lowest = line_highest = 0.0
        for automaton in automata:
            low, high = range_within_token(automaton, tokens)
            low_space, high_space = automaton.space_range
            # A token may get back what the one before it paid ahead.
            line_lowest += low + low_space - high_space + min(automaton.start_score, 0)
            line_highest += high + high_space + max(automaton.start_score, 0)
        lowest = min(lowest, line_lowest)
        highest = max(highest, line_highest)
    return lowest, highest


def range_within_token(automaton: Automaton, tokens: Tokens) -> tuple[float, float]:
    """Bounds the score of a token without that of any space before it."""
    low_byte, high_byte = automaton.byte_range
    low = low_byte * tokens.most_bytes
    high = high_byte * tokens.most_bytes
    # The range may be infinite, and zero times that would be NaN.
    if tokens.most_word_ends:
        low_space, high_space = automaton.space_range
        low += low_space * tokens.most_word_ends
        high += high_space * tokens.most_word_ends
    return low, high
