"""Writes out a line's constraints as one FST of pynini's bytes."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build import character_sets as sets
from wfstdec.fsts.build.encoding import in_bytes
from wfstdec.fsts.build.patterns import pattern
from wfstdec.fsts.build.texts import within_limit
from wfstdec.fsts.runtime.automata.acceptor import Acceptor
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.automata.markup import Copy
from wfstdec.fsts.runtime.automata.phrases import RequiredPhrases
from wfstdec.fsts.runtime.automata.scanning import word_characters
from wfstdec.fsts.runtime.automata.words import Bag
from wfstdec.fsts.runtime.byte_table import DEAD, explore
from wfstdec.limits import FST_SIZE

# About what it takes to tell the word characters from the rest in UTF-8, and to leave one state.
_ARCS_FOR_BOUNDARIES = 12_000
_ARCS_PER_STATE = 128


def constraint_fst(weighted: Sequence[tuple[Automaton, float]]) -> pynini.Fst:
    """Accepts the printed texts that all the automata do, at the acceptors' weighted costs."""
    automata = [automaton for automaton, _ in weighted]
    if not any(automaton.is_finite_language for automaton in automata):
        FST_SIZE.check(_least_size(automata), "the FST of these constraints")
    parts = [each.as_text(weight) for each, weight in weighted if isinstance(each, Acceptor)]
    parts.sort(key=lambda fst: fst.num_states())
    conditions = (_explored(each) for each in automata if not isinstance(each, Acceptor))
    result = parts.pop(0) if parts else pattern("([^ ]+( [^ ]+)*)?")
    for part in chain(parts, conditions):
        result = _simplified(within_limit(pynini.compose(result, part.arcsort("ilabel"))))
    return within_limit(result)


def _least_size(automata: Sequence[Automaton]) -> int:
    """There is a copy of the rest for each set of terms or placeholders that may be written."""
    counts = [each.count for each in automata if isinstance(each, RequiredPhrases)]
    counts += [1 for each in automata if isinstance(each, Copy) for _ in each.unpaired]
    size = (
        _ARCS_FOR_BOUNDARIES if any(isinstance(each, RequiredPhrases) for each in automata) else 1
    )
    for count in counts:
        size *= count + 1
    return size


def _simplified(fst: pynini.Fst) -> pynini.Fst:
    """Determinising need not end, so only what is deterministic already is minimised."""
    wanted = pynini.I_DETERMINISTIC | pynini.NO_EPSILONS | pynini.UNWEIGHTED
    return fst.arcsort().minimize() if fst.properties(wanted, True) == wanted else fst


def _explored(automaton: Automaton) -> pynini.Fst:
    """To such an automaton, the characters that it does not name differ only in word boundaries."""
    accepted = automaton.accepted if isinstance(automaton, RequiredPhrases) else ()
    named = sorted({" ", "<", "{", "}", *automaton.characters, *"".join(accepted)})
    singles = [((ord(each), ord(each) + 1),) for each in named]
    atoms, _ = sets.atoms([sets.ASCII, word_characters(), *singles])
    examples = [chr(atom[0][0]).encode() for atom in atoms]
    most_states = FST_SIZE.value // (len(atoms) if isinstance(automaton, Bag) else _ARCS_PER_STATE)
    if isinstance(automaton, Bag):
        FST_SIZE.check(2 ** len(set(automaton.words)) * len(atoms), "the FST of these constraints")
    explored = explore(automaton, examples, most_states * len(atoms))
    if explored is None:
        raise WfstdecError(f"the FST of these constraints is over {FST_SIZE}")

    fst = pynini.Fst()
    fst.add_states(len(explored.targets))
    for source, atom in np.argwhere(explored.targets != DEAD).tolist():
        fst.add_arc(source, pynini.Arc(atom + 1, atom + 1, 0, explored.targets.item(source, atom)))
    for state in np.flatnonzero(explored.notes[:, 0] == 0).tolist():
        fst.set_final(state)
    fst.set_start(DEAD + 1).connect().minimize()
    return in_bytes(fst, atoms, lambda arcs: FST_SIZE.check(arcs, "the FST of these constraints"))
