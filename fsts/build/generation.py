"""The transducer that generates word forms from tags and lemmas (Tamchyna et al., 2017)."""

import math
from collections import Counter
from collections.abc import Iterator

import pynini

from wfstdec.fsts.build.arcs import EPSILON, add_arc, any_of, composed, one_state
from wfstdec.text.inflection import InflectedVocabulary, Inflection

# What it costs, in nats, to print a lemma as it stands. No form that was seen costs more.
COPY_COST = 8.0
# A search tries each of these before every word, so only the tags with most forms may copy.
_OPEN_TAGS = 12
_BYTES_BEFORE_TAG = 2


def generation(vocabulary: InflectedVocabulary, pieces: pynini.Fst) -> pynini.Fst:
    """Maps tags and lemmas to their forms, each after a space. `pieces` spells any lemmas.

    A form costs the log of how much rarer it is than the pair's commonest.
    """
    fst = one_state()
    children: dict[tuple[int, int, int], int] = {}
    for inflection in vocabulary.inflections:
        state, (*steps, (last, _)) = 0, _steps(vocabulary, inflection)
        for step in steps:
            if (state, *step) not in children:
                children[state, *step] = fst.add_state()
                add_arc(fst, state, *step, children[state, *step])
            state = children[state, *step]
        best = vocabulary.commonest[inflection.tag, *inflection.lemma]
        # The small extra cost breaks ties as the vocabulary does.
        cost = math.log(best.times / inflection.times) + 0.01 * (inflection != best)
        fst.add_arc(state, pynini.Arc(last + 1, 0, min(cost, COPY_COST), 0))

    letters = any_of((bytes([byte]),) * 2 for byte in range(256) if not bytes([byte]).isspace())
    lemma = composed(pieces, (any_of([(b" ", b" ")]) + letters.plus).optimize())
    tags = pynini.Fst()
    tags.add_states(2)
    tags.set_start(0).set_final(1)
    for tag, _ in Counter(each.tag for each in vocabulary.inflections).most_common(_OPEN_TAGS):
        tags.add_arc(0, pynini.Arc(tag + 1, 0, COPY_COST, 1))
    return pynini.union(fst, tags + lemma).closure().rmepsilon()


def _steps(vocabulary: InflectedVocabulary, inflection: Inflection) -> Iterator[tuple[int, int]]:
    """Tokens are read as early as the form's bytes allow, so that a search pays for them then.

    The tag waits for the word's first letter, so that a search need not try every tag. So does
    that of a one-letter word, or it would be pruned against words that have yet to pay for theirs.
    """
    rest = f" {inflection.form}".encode()
    for number, token in enumerate(inflection.lemma, 1):
        piece = vocabulary.spellings[token]
        written = piece if number < len(inflection.lemma) and rest.startswith(piece) else rest
        steps = [(EPSILON, byte) for byte in written]
        if number == 1:
            steps.insert(min(_BYTES_BEFORE_TAG, len(steps)), (inflection.tag, EPSILON))
        yield from steps
        yield token, EPSILON
        rest = rest[len(written) :]
