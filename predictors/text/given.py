"""Outputs that are given in full, as `forced` and `nbest` give them."""

from collections.abc import Iterable

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.lexicons import sentences
from wfstdec.fsts.build.mappings import mapped_text
from wfstdec.fsts.io.labels import Labels
from wfstdec.fsts.runtime.automata.acceptor import MAX_LISTED_TEXTS, Acceptor
from wfstdec.limits import GIVEN_LENGTH
from wfstdec.predictors.text.source import Automata


def one_of(entries: Iterable[tuple[str, float]], mapping: pynini.Fst | None) -> Automata:
    """Accepts only these texts, each with its score."""
    costs = [(text, -score) for text, score in entries]
    if not costs:
        raise WfstdecError("the list is empty")
    GIVEN_LENGTH.check(max(len(text) for text, _ in costs), "the text")
    fst = sentences(costs)
    labels = Labels("words", fst.output_symbols(), ignored=())
    if mapping is not None:
        fst = mapped_text(fst, labels, mapping)
        labels = Labels("bytes", tidy=True)
    return [Acceptor(fst, labels, max(MAX_LISTED_TEXTS, len(costs)))]
