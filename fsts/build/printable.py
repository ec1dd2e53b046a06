"""Keeps the paths of an acceptor that are text as it is printed."""

from collections.abc import Mapping

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import without_symbols

# These are the states of an acceptor of printed text. The last three are inside a character.
_STATES = range(6)
_START, _IN_WORD, _AFTER_SPACE, _ONE_BYTE_LEFT, _TWO_BYTES_LEFT, _THREE_BYTES_LEFT = _STATES


def printable_part(fst: pynini.Fst, spellings: Mapping[int, bytes]) -> pynini.Fst:
    """Each label spells a byte or a character. Returns `fst` itself if no label needs a check."""
    if not any(text.isspace() or _is_part_of_character(text) for text in spellings.values()):
        return fst
    rules = pynini.Fst()
    rules.add_states(len(_STATES))
    rules.set_start(_START).set_final(_START).set_final(_IN_WORD)
    for label, spelling in spellings.items():
        if label:
            for source, target in _transitions(spelling):
                rules.add_arc(source, pynini.Arc(label, label, 0, target))
    part = pynini.compose(without_symbols(fst), rules.arcsort("ilabel"))
    if not part.num_states():
        raise WfstdecError(
            "none of its strings can be printed: output is UTF-8, with single spaces between "
            "words and none at the ends. If the labels are not bytes, set the key labels"
        )
    return part


def _is_part_of_character(spelling: bytes) -> bool:
    return len(spelling) == 1 and spelling[0] >= 0x80


def _transitions(spelling: bytes) -> list[tuple[int, int]]:
    """The source and the target of each arc that may read this spelling."""
    if spelling.isspace():
        return [(_IN_WORD, _AFTER_SPACE)] if spelling == b" " else []
    if not spelling:
        return [(state, state) for state in _STATES]
    byte = spelling[0]
    if not _is_part_of_character(spelling):
        target = _IN_WORD
    elif byte < 0xC0:
        return [
            (_ONE_BYTE_LEFT, _IN_WORD),
            (_TWO_BYTES_LEFT, _ONE_BYTE_LEFT),
            (_THREE_BYTES_LEFT, _TWO_BYTES_LEFT),
        ]
    elif 0xC2 <= byte < 0xE0:
        target = _ONE_BYTE_LEFT
    elif 0xE0 <= byte < 0xF0:
        target = _TWO_BYTES_LEFT
    elif 0xF0 <= byte < 0xF5:
        target = _THREE_BYTES_LEFT
    else:
        return []
    return [(source, target) for source in (_START, _IN_WORD, _AFTER_SPACE)]
