"""The transducer that generates word forms from tags and lemmas (Tamchyna et al., 2017)."""

import math
from collections import Counter
from collections.abc import Iterator

import pynini

from wfstdec.fsts.build.arcs import EPSILON, WHITE_SPACE, add_arc, composed, one_byte_of, one_state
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
    words = pynini.union(_seen_forms(vocabulary), _copied_lemma(vocabulary, pieces))
    return words.closure().rmepsilon()


def _seen_forms(vocabulary: InflectedVocabulary) -> pynini.Fst:
    fst = one_state()
    children: dict[tuple[int, int, int], int] = {}
    for inflection in vocabulary.inflections:
        *steps, (last_token, _) = _steps(vocabulary, inflection)
        state = 0
        for step in steps:
            if (state, *step) not in children:
                children[state, *step] = fst.add_state()
                add_arc(fst, state, *step, children[state, *step])
            state = children[state, *step]
        best = vocabulary.commonest[inflection.tag, *inflection.lemma]
        cost = math.log(best.times / inflection.times)
        if inflection != best:
            # This breaks ties as the vocabulary does.
            cost += 0.01
        fst.add_arc(state, pynini.Arc(last_token + 1, 0, min(cost, COPY_COST), 0))
    return fst


def _copied_lemma(vocabulary: InflectedVocabulary, pieces: pynini.Fst) -> pynini.Fst:
    """Reads a tag and any lemma, and writes the lemma as it stands."""
    letters = one_byte_of(byte for byte in range(256) if byte not in WHITE_SPACE)
    lemma = composed(pieces, (one_byte_of(b" ") + letters.plus).optimize())
    tags = pynini.Fst()
    tags.add_states(2)
    tags.set_start(0).set_final(1)
    forms_per_tag = Counter(inflection.tag for inflection in vocabulary.inflections)
    for tag, _ in forms_per_tag.most_common(_OPEN_TAGS):
        tags.add_arc(0, pynini.Arc(tag + 1, 0, COPY_COST, 1))
    return tags + lemma


def _steps(vocabulary: InflectedVocabulary, inflection: Inflection) -> Iterator[tuple[int, int]]:
    """Yields the input token and the output byte of each arc for one form.

    Tokens are read as early as the form's bytes allow, so that a search pays for them then.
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
