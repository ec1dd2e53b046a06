r"""Removes the anchors, such as `^` and `\b`, from a pattern's acceptor.

The same composition splits the pattern's sets of characters into *atoms*, which are the classes
that no set tells apart. The atoms of `[a-c]` and `[b-d]` are `a`, `[bc]`, `d` and all the rest.
"""

import re
from typing import NamedTuple

import pynini

from wfstdec.fsts.build import character_sets as sets
from wfstdec.fsts.build.character_sets import Ranges

# To an anchor, each character is like one of these. The empty one is an end of the text.
_NEIGHBOURS = "", "a", "é", " "


class _Member(NamedTuple):
    """An atom of one set."""

    set_label: int
    atom_label: int
    neighbour: str


class _State(NamedTuple):
    last: str  # the neighbour that the last character was like
    allowed: tuple[str, ...]  # the neighbours that the anchors since then allow next


def over_atoms(fst: pynini.Fst, labels: dict[Ranges | str, int]) -> tuple[pynini.Fst, list[Ranges]]:
    """Returns the same language with no anchors, in which label n stands for atom n - 1.

    `labels` has the label in `fst` of each set, and of each anchor, which is given as a pattern.
    """
    anchors = {label: key for key, label in labels.items() if isinstance(key, str)}
    ranges_by_label = {label: key for key, label in labels.items() if not isinstance(key, str)}
    has_word_boundary = any("b" in anchor.lower() for anchor in anchors.values())
    all_sets = [*ranges_by_label.values(), sets.ASCII]
    if has_word_boundary:
        all_sets.append(sets.category(r"\w", False))
    atoms, atoms_by_set = sets.atoms(all_sets)

    # Characters that no anchor tells apart get one neighbour, which keeps the states few.
    if has_word_boundary:
        neighbours = [_neighbour(atom) for atom in atoms]
    else:
        neighbours = [" " if anchors else ""] * len(atoms)
    members = []
    for label, indices in zip(ranges_by_label, atoms_by_set, strict=False):
        members += [_Member(label, index + 1, neighbours[index]) for index in indices]
    transducer = _sets_to_atoms(members, anchors).arcsort("ilabel")
    return pynini.compose(fst, transducer).project("output"), atoms


def _neighbour(atom: Ranges) -> str:
    character = chr(atom[0][0])
    if not re.match(r"\w", character):
        return " "
    return "a" if character.isascii() else "é"


def _sets_to_atoms(members: list[_Member], anchors: dict[int, str]) -> pynini.Fst:
    """Maps each set to its atoms, and deletes the anchors where they hold."""
    fst = pynini.Fst()
    states = [_State("", _NEIGHBOURS)]
    state_ids = {states[0]: fst.add_state()}

    def add_arc(source: int, ilabel: int, olabel: int, target: _State) -> None:
        if target not in state_ids:
            state_ids[target] = fst.add_state()
            states.append(target)
        fst.add_arc(source, pynini.Arc(ilabel, olabel, 0, state_ids[target]))

    for source, (last, allowed) in enumerate(states):
        for set_label, atom_label, neighbour in members:
            if neighbour in allowed:
                add_arc(source, set_label, atom_label, _State(neighbour, _NEIGHBOURS))
        for label, anchor in anchors.items():
            holds = re.compile(anchor).match
            still_allowed = tuple(after for after in allowed if holds(last + after, len(last)))
            if still_allowed:
                add_arc(source, label, 0, _State(last, still_allowed))
        if "" in allowed:
            fst.set_final(source)
    return fst.set_start(0)
