"""A user's transducer from one predictor's output to the external one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.arcs import EPSILON, collapsing_spaces, composed, one_state
from wfstdec.fsts.io.arrays import ArcArrays, Array
from wfstdec.fsts.io.labels import IGNORED, Labels, names_symbols
from wfstdec.text.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class UserMapping:
    """With symbol tables it maps tokens by name, and without them the bytes of the text."""

    name: str
    fst: pynini.Fst

    def __post_init__(self) -> None:
        if not self.fst.connect().num_states():
            raise WfstdecError(f"{self.name}: the FST is empty")
        if self.maps_tokens != names_symbols(self.fst.output_symbols()):
            raise WfstdecError(f"{self.name}: it needs a symbol table on both sides, or on neither")
        if ArcArrays.of(self.fst).has_negative_cycle():
            raise WfstdecError(f"{self.name}: a cycle has a negative cost, so no path is the best")

    @property
    def maps_tokens(self) -> bool:
        return names_symbols(self.fst.input_symbols())

    @property
    def gains(self) -> bool:
        """Whether it has a negative cost."""
        arrays = ArcArrays.of(self.fst)
        return bool((arrays.arcs["cost"] < 0).any() or (arrays.finals < 0).any())

    @cached_property
    def of_bytes(self) -> pynini.Fst:
        """The transducer of bytes, with its labels numbered as in `fsts.build.arcs`."""
        arrays = ArcArrays.of(self.fst)
        try:
            Labels("bytes").spellings(np.union1d(arrays.arcs["ilabel"], arrays.arcs["olabel"]))
        except WfstdecError as error:
            raise WfstdecError(f"{self.name}: {str(error).partition('. ')[0]}") from None
        return shifted(self.fst, 1).rmepsilon()

    def of_tokens(self, inner: Vocabulary, outer: Vocabulary) -> pynini.Fst:
        """The transducer with each symbol's label replaced by that of its token."""
        arrays = ArcArrays.of(self.fst)
        ilabels = self._relabelled(arrays.arcs["ilabel"], self.fst.input_symbols(), inner, "its")
        olabels = self._relabelled(
            arrays.arcs["olabel"], self.fst.output_symbols(), outer, "the external"
        )
        return arrays.changed(ilabel=ilabels, olabel=olabels).fst()

    def _relabelled(
        self, labels: Array, table: pynini.SymbolTable, vocabulary: Vocabulary, whose: str
    ) -> Array:
        distinct, inverse = np.unique(labels, return_inverse=True)
        token_labels = []
        epsilons = (*IGNORED, vocabulary.tokens[vocabulary.eos])
        for label in distinct.tolist():
            symbol = table.find(label) if table.member(label) else f"label {label}"
            token = vocabulary.ids.get(symbol, vocabulary.eos)
            if label and token != vocabulary.eos:
                token_labels.append(token + 1)
            elif not label or symbol in epsilons:
                token_labels.append(0)
            else:
                raise WfstdecError(
                    f"{self.name}: unknown symbol {symbol!r}, which is no token of {whose} "
                    "predictor. To map text and not tokens, leave out the symbol tables"
                )
        return np.array(token_labels, np.int32)[inverse]


def shifted(fst: pynini.Fst, offset: int) -> pynini.Fst:
    """Moves between pynini's labels for bytes and those of `fsts.build.arcs`."""
    arrays = ArcArrays.of(fst)

    def shift(labels: Array) -> Array:
        return np.where(labels > 0, labels + offset, labels)

    ilabels = shift(arrays.arcs["ilabel"])
    olabels = shift(arrays.arcs["olabel"])
    return arrays.changed(ilabel=ilabels, olabel=olabels).fst()


def mapped_text(lattice: pynini.Fst, labels: Labels, mapping: pynini.Fst) -> pynini.Fst:
    """The texts, in pynini's bytes, that `mapping` gives for a lattice's output side."""
    arrays = ArcArrays.of(pynini.project(lattice, "output"))
    speller = _speller(labels.spellings(arrays.distinct_labels("olabel")))
    spelled = composed(arrays.fst(), speller)
    text = composed(spelled, collapsing_spaces(b" ")).project("output")
    return shifted(composed(text, mapping).project("output"), -1)


def _speller(spellings: dict[int, bytes]) -> pynini.Fst:
    """Has a loop for each label, which reads it on the first arc and writes its spelling."""
    fst = one_state()
    for label, spelling in spellings.items():
        if not label:
            continue
        states = [0, *(fst.add_state() for _ in spelling[1:]), 0]
        for offset, byte in enumerate(spelling or [EPSILON]):
            ilabel = 0 if offset else label
            fst.add_arc(states[offset], pynini.Arc(ilabel, byte + 1, 0, states[offset + 1]))
    return fst
