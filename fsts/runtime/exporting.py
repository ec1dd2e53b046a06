"""Writes out a line's constraints as one FST of pynini's bytes."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build import character_sets as sets
from wfstdec.fsts.build.patterns import pattern
from wfstdec.fsts.build.printed_text import within_limit
from wfstdec.fsts.build.utf8 import in_bytes
from wfstdec.fsts.runtime.automata.acceptor import Acceptor
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.automata.markup import Copy
from wfstdec.fsts.runtime.automata.phrases import RequiredPhrases
from wfstdec.fsts.runtime.automata.scanning import word_characters
from wfstdec.fsts.runtime.automata.words import Bag
from wfstdec.fsts.runtime.byte_table import DEAD, explore
from wfstdec.limits import FST_SIZE

# It takes about this many arcs to tell the word characters from the rest in UTF-8.
_ARCS_FOR_BOUNDARIES = 12_000
_ARCS_PER_STATE = 128
_SUBJECT = "the FST of these constraints"


def constraint_fst(weighted: Sequence[tuple[Automaton, float]]) -> pynini.Fst:
    """Accepts the printed texts that all the automata do, at the acceptors' weighted costs."""
    automata = [automaton for automaton, _ in weighted]
    if not any(automaton.is_finite_language for automaton in automata):
        FST_SIZE.check(_size_lower_bound(automata), _SUBJECT)
    acceptors = [
        automaton.as_text(weight)
        for automaton, weight in weighted
        if isinstance(automaton, Acceptor)
    ]
    acceptors.sort(key=lambda fst: fst.num_states())
    conditions = (automaton for automaton in automata if not isinstance(automaton, Acceptor))
    result = acceptors.pop(0) if acceptors else pattern("([^ ]+( [^ ]+)*)?")
    for part in chain(acceptors, map(_expanded, conditions)):
        result = _simplified(within_limit(pynini.compose(result, part.arcsort("ilabel"))))
    return within_limit(result)


def _size_lower_bound(automata: Sequence[Automaton]) -> int:
    """There is a copy of the rest for each set of terms or placeholders that may be written."""
    copies = 1
    arcs_per_copy = 1
    for automaton in automata:
        if isinstance(automaton, RequiredPhrases):
            copies *= automaton.count + 1
            arcs_per_copy = _ARCS_FOR_BOUNDARIES
        elif isinstance(automaton, Copy):
            copies *= 2 ** len(automaton.unpaired)
    return copies * arcs_per_copy


def _simplified(fst: pynini.Fst) -> pynini.Fst:
    """Determinising need not end, so only what is deterministic already is minimised."""
    wanted = pynini.I_DETERMINISTIC | pynini.NO_EPSILONS | pynini.UNWEIGHTED
    return fst.arcsort().minimize() if fst.properties(wanted, True) == wanted else fst


def _expanded(automaton: Automaton) -> pynini.Fst:
    """Builds all of a lazy automaton, by trying one character of each class at each state.

    To the automaton, the characters that it does not name differ only in word boundaries.
    """
    accepted = automaton.accepted if isinstance(automaton, RequiredPhrases) else ()
    named = sorted({" ", "<", "{", "}", *automaton.characters, *"".join(accepted)})
    singletons = [((code, code + 1),) for code in map(ord, named)]
    atoms, _ = sets.atoms([sets.ASCII, word_characters(), *singletons])
    examples = [chr(atom[0][0]).encode() for atom in atoms]
    arcs_per_state = _ARCS_PER_STATE
    if isinstance(automaton, Bag):
        arcs_per_state = len(atoms)
        FST_SIZE.check(2 ** len(set(automaton.words)) * arcs_per_state, _SUBJECT)
    max_states = FST_SIZE.value // arcs_per_state
    explored = explore(automaton, examples, max_states * len(atoms))
    if explored is None:
        raise WfstdecError(f"{_SUBJECT} is over {FST_SIZE}")

    fst = pynini.Fst()
    fst.add_states(len(explored.targets))
    for source, atom in np.argwhere(explored.targets != DEAD).tolist():
        fst.add_arc(source, pynini.Arc(atom + 1, atom + 1, 0, explored.targets.item(source, atom)))
    final_scores = explored.info[:, 0]
    for state in np.flatnonzero(final_scores == 0).tolist():
        fst.set_final(state)
    fst.set_start(DEAD + 1).connect().minimize()
    return in_bytes(fst, atoms, lambda arcs: FST_SIZE.check(arcs, _SUBJECT))
