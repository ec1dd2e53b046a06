"""Keeps the paths of an acceptor that are text as it is printed."""

from collections.abc import Mapping

import pynini

from wfstdec.errors import WfstdecError

_START, _IN_WORD, _AFTER_SPACE, _OWES_1, _OWES_2, _OWES_3 = range(6)


def printable_part(fst: pynini.Fst, spellings: Mapping[int, bytes]) -> pynini.Fst:
    """Its labels spell a byte or a character each. Gives `fst` itself if it has no doubtful one."""
    if not any(own.isspace() or (len(own) == 1 and own[0] >= 0x80) for own in spellings.values()):
        return fst
    rules = pynini.Fst()
    rules.add_states(6)
    rules.set_start(_START).set_final(_START).set_final(_IN_WORD)
    for label, own in spellings.items():
        for source, target in _moves(own) if label else ():
            rules.add_arc(source, pynini.Arc(label, label, 0, target))
    bare = fst.copy().set_input_symbols(None).set_output_symbols(None)
    part = pynini.compose(bare, rules.arcsort("ilabel"))
    if not part.num_states():
        raise WfstdecError(
            "none of its strings can be printed: output is UTF-8, with single spaces between "
            "words and none at the ends. If the labels are not bytes, set the key labels"
        )
    return part


def _moves(spelling: bytes) -> list[tuple[int, int]]:
    if spelling.isspace():
        return [(_IN_WORD, _AFTER_SPACE)] if spelling == b" " else []
    if not spelling:
        return [(state, state) for state in range(6)]
    byte, target = spelling[0], _IN_WORD
    if len(spelling) == 1 and byte >= 0x80:
        if byte < 0xC0:
            return [(_OWES_1, _IN_WORD), (_OWES_2, _OWES_1), (_OWES_3, _OWES_2)]
        if not 0xC2 <= byte < 0xF5:
            return []
        target = _OWES_1 + (byte >= 0xE0) + (byte >= 0xF0)
    return [(source, target) for source in (_START, _IN_WORD, _AFTER_SPACE)]
