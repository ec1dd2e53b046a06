"""Runs a text through a user's transducer."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import ArcArrays
from wfstdec.fsts.io.files import standard
from wfstdec.fsts.io.labels import LabelKind, Labels

# Paths that print alike are told apart only afterwards, so up to this many more are looked at.
_MOST_PATHS_PER_OUTPUT = 256


class Output(NamedTuple):
    text: str
    cost: float


class Rewriter:
    """`labels` are those of the input side."""

    def __init__(self, fst: pynini.Fst, labels: Labels) -> None:
        self._fst = fst.copy().set_input_symbols(None).connect().arcsort("ilabel")
        if not self._fst.num_states():
            raise WfstdecError("the FST is empty: no path leads from its start to a final state")
        arrays = ArcArrays.of(self._fst)
        arrays.require_no_negative_epsilon_cycle()
        self._kind, self._labels = labels.kind, defaultdict[bytes, list[int]](list)
        for label, own in labels.spellings(np.unique(arrays.arcs["ilabel"]).tolist()).items():
            self._labels[own] += [label] * bool(label)
        self._longest = max(map(len, self._labels))
        self._opens_with_space = any(own[:1] == b" " and len(own) > 1 for own in self._labels)

    def outputs(self, text: str) -> pynini.Fst:
        """The lattice of all that `text` maps to. If there is none, the error says where."""
        spelled = text.encode(errors="replace")
        if self._kind in ("words", "pieces"):
            spelled = b" " * (self._opens_with_space and bool(text.strip())) + b" ".join(
                spelled.split()
            )
        lattice = pynini.compose(self._reading(spelled), self._fst)
        if not lattice.num_states():
            raise WfstdecError(self._refusal(spelled))
        return lattice

    def _reading(self, spelled: bytes) -> pynini.Fst:
        """Every sequence of labels that spells these bytes. State n has read n of them."""
        fst = pynini.Fst()
        fst.add_states(len(spelled) + 1)
        for start in range(len(spelled) + 1):
            for end in range(start, min(start + self._longest, len(spelled)) + 1):
                is_whole = self._kind != "words" or spelled[end : end + 1] in (b"", b" ")
                for label in self._labels.get(spelled[start:end], ()) if is_whole else ():
                    fst.add_arc(start, pynini.Arc(end, label, 0, end))
        return fst.set_start(0).set_final(len(spelled))

    def _refusal(self, spelled: bytes) -> str:
        tried = pynini.compose(self._reading(spelled), self._fst, connect=False)
        read = int(ArcArrays.of(tried).arcs["ilabel"].max(initial=0))
        before = spelled[:read].decode(errors="ignore")
        rest = spelled.decode()[len(before) :]
        if not rest:
            return "the transducer reads all of the text, and cannot end there"
        symbol = rest.split()[0] if self._kind == "words" else rest[0]
        place = f"after {before[-30:].lstrip()!r}" if before else "at the start"
        return f"the transducer cannot read {symbol!r} {place}"


def apply(
    fst: pynini.Fst, text: str, nbest: int = 1, *, labels: LabelKind | None = None
) -> list[Output]:
    """The cheapest different outputs for `text`, each with its cost. An acceptor copies it."""
    fst = standard(fst)
    rewriter = Rewriter(fst, Labels.of(fst.input_symbols(), labels))
    return best_outputs(rewriter.outputs(text), Labels.of(fst.output_symbols(), labels), nbest)


def best_outputs(lattice: pynini.Fst, labels: Labels, count: int) -> list[Output]:
    arrays = ArcArrays.of(pynini.project(lattice, "output"))
    if arrays.costs_to_end() is None:
        raise WfstdecError("a cycle has a negative cost, so no output is the best")
    spellings = labels.spellings(np.unique(arrays.arcs["olabel"]).tolist())
    acceptor, found = arrays.fst(), dict[str, float]()
    if count > 1:  # it takes the square of a run of deletions
        acceptor.rmepsilon()
    for factor in (1, 16, _MOST_PATHS_PER_OUTPUT):
        paths = pynini.shortestpath(acceptor, nshortest=count * factor, unique=count > 1).paths()
        listed = []
        while not paths.done():
            spelled = b"".join(spellings[label] for label in paths.olabels())
            spelled = b" ".join(spelled.split()) if labels.are_symbols else spelled
            listed.append((float(paths.weight()), spelled.decode(errors="replace")))
            paths.next()
        for cost, text in sorted(listed):
            found.setdefault(text, cost)
        if len(found) >= count or len(listed) < count * factor:
            break
    return [Output(*pair) for pair in found.items()][:count]
