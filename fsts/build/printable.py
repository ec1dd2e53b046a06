"""Keeps the paths of an acceptor that are text as it is printed."""

from collections.abc import Mapping

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import without_symbols
from wfstdec.text.utf8 import CONTINUATION_BYTES, CONTINUATION_COUNTS

# These are the states of an acceptor of printed text. The last three are inside a character.
_STATES = range(6)
_START, _IN_WORD, _AFTER_SPACE, _ONE_BYTE_LEFT, _TWO_BYTES_LEFT, _THREE_BYTES_LEFT = _STATES
_BY_BYTES_LEFT = _IN_WORD, _ONE_BYTE_LEFT, _TWO_BYTES_LEFT, _THREE_BYTES_LEFT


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
    return len(spelling) == 1 and not spelling.isascii()


def _transitions(spelling: bytes) -> list[tuple[int, int]]:
    """The source and the target of each arc that may read this spelling."""
    if spelling.isspace():
        return [(_IN_WORD, _AFTER_SPACE)] if spelling == b" " else []
    if not spelling:
        return [(state, state) for state in _STATES]
    byte = spelling[0]
    if not _is_part_of_character(spelling):
        target = _IN_WORD
    elif byte in CONTINUATION_BYTES:
        return list(zip(_BY_BYTES_LEFT[1:], _BY_BYTES_LEFT[:-1], strict=True))
    elif byte in CONTINUATION_COUNTS:
        target = _BY_BYTES_LEFT[CONTINUATION_COUNTS[byte]]
    else:
        return []
    return [(source, target) for source in (_START, _IN_WORD, _AFTER_SPACE)]
