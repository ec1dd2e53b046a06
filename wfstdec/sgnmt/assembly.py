"""Makes the parts that `--predictors` names: `a_b_p` is the predictor p, inside b, inside a."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pynini

from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.io.arrays import Array
from wfstdec.sgnmt import features, lattices, multiseg, references, transducers
from wfstdec.sgnmt.automata import NO_IDS, Loader
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import AlignedFile, IdSet, id_array, required_path
from wfstdec.sgnmt.masking import Masked
from wfstdec.sgnmt.models import ModelPart, Surroundings
from wfstdec.sgnmt.parts import Leaf, Part, Scaled, Wrapped
from wfstdec.sgnmt.wordmaps import SourceLine, SourceReader, Spelling

_INNER_BEAM = 16

# Makes what a wrapper wraps, in the surroundings that the wrapper gives it.
_Inside = Callable[[Surroundings], Part]

_LOADERS: dict[str, Callable[[Flags, str], Loader]] = {
    "fst": lattices.lattices,
    "nfst": lattices.lattices,
    "forced": references.forced,
    "forcedlst": references.nbest_lists,
    "bow": references.bags,
    "wc": features.word_count,
    "ngramc": features.ngram_rewards,
    "kenlm": features.language_model,
    "bracket": features.brackets,
}


def assemble(
    flags: Flags, surroundings: Surroundings, tokenisations: list[multiseg.Tokenisation]
) -> list[Part]:
    """There is a tokenisation for each predictor, or none."""
    parts: list[Part] = []
    uses: Counter[str] = Counter()
    for number, entry in enumerate(flags.predictors):
        # Uses of a numbered flag are counted from the inside outwards.
        layers = [(name, flags.for_next_use(name, uses)) for name in reversed(entry.split("_"))]
        if tokenisations:
            own = tokenisations[number]
            inner = _part(layers, replace(surroundings, spelling=own.spelling))
            parts.append(_as_words(inner, own, surroundings.spelling, flags))
        else:
            parts.append(_part(layers, surroundings))
    return parts


def _part(layers: list[tuple[str, Flags]], around: Surroundings) -> Part:
    *inside, (name, flags) = layers
    if inside:
        return _WRAPPERS[name](flags, around, lambda changed: _part(inside, changed))
    if name in _LOADERS:
        return Leaf(_LOADERS[name](flags, name), costly=name == "kenlm")
    return ModelPart(flags, name, around)


def _altsrc(flags: Flags, around: Surroundings, inside: _Inside) -> Part:
    lines = AlignedFile(required_path(flags, "altsrc_test", "altsrc"), SourceReader(flags).read)
    return inside(replace(around, source=lines.__getitem__))


def _weightnt(flags: Flags, around: Surroundings, inside: _Inside) -> Part:
    factor = flags.syntax_nonterminal_factor
    inner = inside(replace(around, nonterminal_factor=around.nonterminal_factor * factor))
    return Scaled(inner, IdSet.of_nonterminals(flags), factor)


def _idxmap(flags: Flags, around: Surroundings, inside: _Inside) -> Part:
    """A side that is given no map keeps its ids."""
    if flags.src_idxmap:
        source_map = transducers.IndexMap(Path(flags.src_idxmap), flags.reserved, is_target=False)
        outer_source = around.source

        def inner_source(line: int) -> SourceLine:
            ids = tuple(map(source_map.inner_id, outer_source(line).ids))
            return SourceLine(ids, Spelling().text(ids))

        around = replace(around, source=inner_source)
    if not flags.trg_idxmap:
        return inside(around)
    target_map = transducers.IndexMap(Path(flags.trg_idxmap), flags.reserved, is_target=True)
    outer_ids, inner_ids = np.array(list(target_map.pairs.items())).T

    def transducer(size: int) -> pynini.Fst:
        pairs = ((target_map.inner_id(token), token) for token in range(size))
        return transducers.relabelling(pairs, flags.reserved.eos)

    return Wrapped(
        inside(replace(around, spelling=Spelling())),
        transducer,
        highest_id=int(max(outer_ids.max(), inner_ids.max())),
        propose=lambda ids: np.unique(outer_ids[np.isin(inner_ids, ids)]),
        inner_beam=1,
    )


def _maskvocab(flags: Flags, around: Surroundings, inside: _Inside) -> Part:
    masked = IdSet.of_flag(flags, "maskvocab_vocab", "maskvocab")
    return Masked(inside(around), masked)


def _parse(flags: Flags, around: Surroundings, inside: _Inside) -> Part:
    nonterminals = IdSet.of_nonterminals(flags)
    if "syntax_internal_beam" in flags.model_fields_set:
        return _hiding(inside(around), nonterminals, flags, flags.syntax_internal_beam)
    if flags.inner_beam:
        return _hiding(inside(around), nonterminals, flags, flags.inner_beam)
    # SGNMT's default is greedy. A line that then has no path gets as wide a beam as elsewhere.
    greedy = _hiding(inside(around), nonterminals, flags, flags.syntax_internal_beam)
    return replace(greedy, retry_beam=_INNER_BEAM)


def _skipvocab(flags: Flags, around: Surroundings, inside: _Inside) -> Part:
    hidden = IdSet.of_flag(flags, "skipvocab_vocab", "skipvocab")
    return _hiding(Scaled(inside(around), hidden, 0.0), hidden, flags, flags.inner_beam)


def _hiding(inner: Part, hidden: IdSet, flags: Flags, width: int | None) -> Wrapped:
    def transducer(size: int) -> pynini.Fst:
        deleted = hidden.within(size)
        pairs = ((token, EPSILON if token in deleted else token) for token in range(size))
        return transducers.relabelling(pairs, flags.reserved.eos)

    highest = max(hidden.listed, default=0)
    return Wrapped(
        inner, transducer, highest, lambda ids: ids[~hidden.holds(ids)], width or _INNER_BEAM
    )


def _fsttok(flags: Flags, around: Surroundings, inside: _Inside) -> Part:
    path = required_path(flags, "fsttok_path", "fsttok")
    fst, inner_ids, outer_ids = transducers.read_retokeniser(path, flags)
    inner = inside(replace(around, spelling=Spelling()))
    highest = int(max(inner_ids.max(initial=0), outer_ids.max()))
    width = flags.inner_beam or _INNER_BEAM
    return Wrapped(inner, lambda size: fst, highest, lambda ids: outer_ids, width)


def _word2char(flags: Flags, around: Surroundings, inside: _Inside) -> Part:
    path = required_path(flags, "word2char_map", "word2char")
    words = transducers.read_characters(path, flags.reserved.eos)
    return Wrapped(
        inside(replace(around, spelling=Spelling())),
        lambda size: transducers.words_to_characters(words, size, flags.reserved),
        max(max(word, *characters) for characters, word in words.items()),
        lambda ids: NO_IDS,
        # There is one path, but it forks at each step until the next character is known.
        _INNER_BEAM,
    )


def _as_words(inner: Part, own: multiseg.Tokenisation, words: Spelling, flags: Flags) -> Part:
    fst = multiseg.tokens_to_words(own, words, flags.reserved)
    all_words = id_array([flags.reserved.eos, *multiseg.ordinary(words.words, flags.reserved)])

    def propose(ids: Array) -> Array:
        reserved = ids[np.isin(ids, flags.reserved[1:])]
        return np.union1d(reserved, all_words) if len(reserved) < len(ids) else reserved

    highest = max(*words.words, *own.ids.values())
    return Wrapped(inner, lambda size: fst, highest, propose, flags.inner_beam or _INNER_BEAM)


_WRAPPERS = {
    "altsrc": _altsrc,
    "weightnt": _weightnt,
    "idxmap": _idxmap,
    "maskvocab": _maskvocab,
    "parse": _parse,
    "skipvocab": _skipvocab,
    "fsttok": _fsttok,
    "word2char": _word2char,
}
