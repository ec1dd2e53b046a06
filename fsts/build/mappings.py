"""A user's transducer from one predictor's output to the external one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.arcs import any_of, composed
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
        arrays = ArcArrays.of(self.fst)
        return bool((arrays.arcs["cost"] < 0).any() or (arrays.finals < 0).any())

    @cached_property
    def of_bytes(self) -> pynini.Fst:
        """With labels as in `fsts.build.arcs`."""
        arrays = ArcArrays.of(self.fst)
        try:
            Labels("bytes").spellings(np.union1d(arrays.arcs["ilabel"], arrays.arcs["olabel"]))
        except WfstdecError as error:
            raise WfstdecError(f"{self.name}: {str(error).partition('. ')[0]}") from None
        return shifted(self.fst, 1).rmepsilon()

    def of_tokens(self, inner: Vocabulary, outer: Vocabulary) -> pynini.Fst:
        arrays = ArcArrays.of(self.fst)
        reads = self._relabelled(arrays.arcs["ilabel"], self.fst.input_symbols(), inner, "its")
        writes = self._relabelled(
            arrays.arcs["olabel"], self.fst.output_symbols(), outer, "the external"
        )
        return arrays.changed(ilabel=reads, olabel=writes).fst()

    def _relabelled(
        self, labels: Array, table: pynini.SymbolTable, vocabulary: Vocabulary, whose: str
    ) -> Array:
        distinct, inverse = np.unique(labels, return_inverse=True)
        new = []
        for label in distinct.tolist():
            symbol = table.find(label) if table.member(label) else f"label {label}"
            token = vocabulary.ids.get(symbol, vocabulary.eos) if label else vocabulary.eos
            if (
                token == vocabulary.eos
                and label
                and symbol not in (*IGNORED, vocabulary.tokens[token])
            ):
                raise WfstdecError(
                    f"{self.name}: unknown symbol {symbol!r}, which is no token of {whose} "
                    "predictor. To map text and not tokens, leave out the symbol tables"
                )
            new.append(0 if token == vocabulary.eos else token + 1)
        return np.array(new, np.int32)[inverse]


def shifted(fst: pynini.Fst, offset: int) -> pynini.Fst:
    """Moves between pynini's labels for bytes and those of `fsts.build.arcs`."""
    arrays = ArcArrays.of(fst)
    sides = {side: arrays.arcs[side] for side in ("ilabel", "olabel")}
    return arrays.changed(None, **{s: own + offset * (own > 0) for s, own in sides.items()}).fst()


def mapped_text(lattice: pynini.Fst, labels: Labels, mapping: pynini.Fst) -> pynini.Fst:
    """The texts, in pynini's bytes, that `mapping` gives for a lattice's output side."""
    arrays = ArcArrays.of(pynini.project(lattice, "output"))
    speller = pynini.Fst()
    speller.set_start(speller.add_state()).set_final(0)
    for label, own in labels.spellings(np.unique(arrays.arcs["olabel"]).tolist()).items():
        states = [0, *(speller.add_state() for _ in own[1:]), 0]
        for at, byte in enumerate(own or [-1]) if label else ():
            speller.add_arc(states[at], pynini.Arc(label * (not at), byte + 1, 0, states[at + 1]))
    dropped = any_of([(b" ", b"")]).closure()
    word = any_of((bytes([byte]),) * 2 for byte in range(256) if byte != ord(" ")).plus
    tidying = dropped + (word + (any_of([(b" ", b" ")]) + dropped + word).star + dropped).ques
    text = composed(composed(arrays.fst(), speller), tidying.optimize()).project("output")
    return shifted(composed(text, mapping).project("output"), -1)
