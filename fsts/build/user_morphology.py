"""A user's own morphology: a transducer from each dictionary form to its other forms."""

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.lexicons import literal
from wfstdec.fsts.build.mappings import UserMapping, shifted
from wfstdec.fsts.build.rewriting import output_paths
from wfstdec.text.morphology import Morphology
from wfstdec.text.spellings import lowered

# A transducer with a cycle may give a word endless forms, of which the cheapest count.
_MAX_FORMS = 256


class UserMorphology(Morphology):
    def __init__(self, mapping: UserMapping) -> None:
        if mapping.maps_tokens:
            raise WfstdecError(f"{mapping.name} must map text here: leave out its symbol tables")
        self._inflecting = shifted(mapping.of_bytes, -1).arcsort("ilabel")
        self._lemmatising = pynini.invert(self._inflecting).arcsort("ilabel")

    def lemmas(self, word: str) -> set[str]:
        return _outputs(word, self._lemmatising) | _outputs(lowered(word), self._lemmatising)

    def forms(self, word: str) -> set[str]:
        return _outputs(word, self._inflecting)


def _outputs(word: str, transducer: pynini.Fst) -> set[str]:
    lattice = pynini.compose(literal(word), transducer).project("output").rmepsilon()
    if not lattice.num_states():
        return set()
    paths = output_paths(pynini.shortestpath(lattice, nshortest=_MAX_FORMS))
    outputs = {bytes(filter(None, labels)).decode(errors="replace") for labels, _ in paths}
    return outputs - {""}
