"""Runs a text through a user's transducer."""

from collections.abc import Iterator
from typing import NamedTuple

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.printed_text import starts_word
from wfstdec.fsts.io.arrays import ArcArrays
from wfstdec.fsts.io.files import standard
from wfstdec.fsts.io.labels import LabelKind, Labels

# Paths that print alike are told apart only afterwards, so up to this many more are looked at.
_MAX_PATHS_PER_OUTPUT = 256


class Output(NamedTuple):
    text: str
    cost: float


class Rewriter:
    """Composes texts with a transducer. `labels` are those of its input side."""

    def __init__(self, fst: pynini.Fst, labels: Labels) -> None:
        self._fst = fst.copy().set_input_symbols(None).connect().arcsort("ilabel")
        if not self._fst.num_states():
            raise WfstdecError("the FST is empty: no path leads from its start to a final state")
        arrays = ArcArrays.of(self._fst)
        arrays.require_no_negative_epsilon_cycle()
        self._kind = labels.kind
        self._labels_by_spelling: dict[bytes, list[int]] = {}
        for label, spelling in labels.spellings(arrays.distinct_labels("ilabel")).items():
            if label:
                self._labels_by_spelling.setdefault(spelling, []).append(label)
        self._longest = max(map(len, self._labels_by_spelling), default=0)
        self._words_start_with_space = any(map(starts_word, self._labels_by_spelling))

    def outputs(self, text: str) -> pynini.Fst:
        """The lattice of all that `text` maps to. If there is none, the error says where."""
        spelled = text.encode(errors="replace")
        if self._kind in ("words", "pieces"):
            spelled = b" ".join(spelled.split())
            if self._words_start_with_space and text.strip():
                spelled = b" " + spelled
        lattice = pynini.compose(self._segmentations(spelled), self._fst)
        if not lattice.num_states():
            raise WfstdecError(self._refusal(spelled))
        return lattice

    def _segmentations(self, spelled: bytes) -> pynini.Fst:
        """Writes every sequence of labels that spells these bytes. State n has read n of them.

        An arc's input label is its target, so that a failed composition shows how far it got.
        """
        fst = pynini.Fst()
        fst.add_states(len(spelled) + 1)
        for start in range(len(spelled) + 1):
            for end in range(start, min(start + self._longest, len(spelled)) + 1):
                if self._kind == "words" and spelled[end : end + 1] not in (b"", b" "):
                    continue
                for label in self._labels_by_spelling.get(spelled[start:end], ()):
                    fst.add_arc(start, pynini.Arc(end, label, 0, end))
        return fst.set_start(0).set_final(len(spelled))

    def _refusal(self, spelled: bytes) -> str:
        tried = pynini.compose(self._segmentations(spelled), self._fst, connect=False)
        bytes_read = int(ArcArrays.of(tried).arcs["ilabel"].max(initial=0))
        before = spelled[:bytes_read].decode(errors="ignore")
        rest = spelled.decode()[len(before) :]
        if not rest:
            return "the transducer reads all of the text, and cannot end there"
        symbol = rest.split()[0] if self._kind == "words" else rest[0]
        position = f"after {before[-30:].lstrip()!r}" if before else "at the start"
        return f"the transducer cannot read {symbol!r} {position}"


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
    spellings = labels.spellings(arrays.distinct_labels("olabel"))
    acceptor = arrays.fst()
    # Removing epsilons takes the square of a run of deletions, and only `unique` needs it.
    if count > 1:
        acceptor.rmepsilon()
    costs: dict[str, float] = {}
    for factor in (1, 16, _MAX_PATHS_PER_OUTPUT):
        best_paths = pynini.shortestpath(acceptor, nshortest=count * factor, unique=count > 1)
        outputs = []
        for olabels, cost in output_paths(best_paths):
            spelled = b"".join(spellings[label] for label in olabels)
            if labels.are_symbols:
                spelled = b" ".join(spelled.split())
            outputs.append((cost, spelled.decode(errors="replace")))
        for cost, text in sorted(outputs):
            costs.setdefault(text, cost)
        if len(costs) >= count or len(outputs) < count * factor:
            break
    return [Output(text, cost) for text, cost in costs.items()][:count]


def output_paths(fst: pynini.Fst) -> Iterator[tuple[list[int], float]]:
    """Yields the output labels, with any epsilons, and the cost of each path of an acyclic FST."""
    paths = fst.paths()
    while not paths.done():
        yield paths.olabels(), float(paths.weight())
        paths.next()
