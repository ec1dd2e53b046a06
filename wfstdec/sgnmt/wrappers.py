"""SGNMT's wrappers, such as `idxmap` in `idxmap_fst`.

A wrapper may change the source and the spelling that a model inside it sees. So it is given a
function that makes the inner factory, and calls it with the changed context.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pynini

from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.io.arrays import Array
from wfstdec.sgnmt import multiseg, transducers
from wfstdec.sgnmt.automata import NO_IDS
from wfstdec.sgnmt.factories import PredictorFactory, ScaledFactory, TransducedFactory
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import AlignedFile, IdSet, id_array, required_path
from wfstdec.sgnmt.masking import MaskedFactory
from wfstdec.sgnmt.models import ModelContext
from wfstdec.sgnmt.wordmaps import SourceLine, SourceReader, Spelling

_INNER_BEAM = 16

_MakeInner = Callable[[ModelContext], PredictorFactory]


def _altsrc(flags: Flags, context: ModelContext, make_inner: _MakeInner) -> PredictorFactory:
    lines = AlignedFile(required_path(flags, "altsrc_test", "altsrc"), SourceReader(flags).read)
    return make_inner(replace(context, source=lines.__getitem__))


def _weightnt(flags: Flags, context: ModelContext, make_inner: _MakeInner) -> PredictorFactory:
    factor = flags.syntax_nonterminal_factor
    inner = make_inner(replace(context, nonterminal_factor=context.nonterminal_factor * factor))
    return ScaledFactory(inner, IdSet.of_nonterminals(flags), factor)


def _idxmap(flags: Flags, context: ModelContext, make_inner: _MakeInner) -> PredictorFactory:
    """A side that is given no map keeps its ids."""
    if flags.src_idxmap:
        source_map = transducers.IndexMap(Path(flags.src_idxmap), flags.reserved, is_target=False)
        outer_source = context.source

        def inner_source(line: int) -> SourceLine:
            ids = tuple(map(source_map.inner_id, outer_source(line).ids))
            return SourceLine(ids, Spelling().text(ids))

        context = replace(context, source=inner_source)
    if not flags.trg_idxmap:
        return make_inner(context)
    target_map = transducers.IndexMap(Path(flags.trg_idxmap), flags.reserved, is_target=True)
    outer_ids, inner_ids = np.array(list(target_map.pairs.items())).T

    def transducer(size: int) -> pynini.Fst:
        pairs = ((target_map.inner_id(token), token) for token in range(size))
        return transducers.relabelling(pairs, flags.reserved.eos)

    return TransducedFactory(
        make_inner(replace(context, spelling=Spelling())),
        transducer,
        highest_id=int(max(outer_ids.max(), inner_ids.max())),
        propose=lambda ids: np.unique(outer_ids[np.isin(inner_ids, ids)]),
        inner_beam=1,
    )


def _maskvocab(flags: Flags, context: ModelContext, make_inner: _MakeInner) -> PredictorFactory:
    masked = IdSet.of_flag(flags, "maskvocab_vocab", "maskvocab")
    return MaskedFactory(make_inner(context), masked)


def _parse(flags: Flags, context: ModelContext, make_inner: _MakeInner) -> PredictorFactory:
    factory = _deleting(make_inner(context), IdSet.of_nonterminals(flags), flags)
    if "syntax_internal_beam" in flags.model_fields_set:
        return replace(factory, inner_beam=flags.syntax_internal_beam)
    if flags.inner_beam:
        return factory
    # SGNMT's default is greedy. A line that then has no path gets as wide a beam as elsewhere.
    return replace(factory, inner_beam=flags.syntax_internal_beam, retry_beam=_INNER_BEAM)


def _skipvocab(flags: Flags, context: ModelContext, make_inner: _MakeInner) -> PredictorFactory:
    """This is `parse`, except that the hidden tokens cost nothing."""
    hidden = IdSet.of_flag(flags, "skipvocab_vocab", "skipvocab")
    return _deleting(ScaledFactory(make_inner(context), hidden, 0.0), hidden, flags)


def _deleting(inner: PredictorFactory, hidden: IdSet, flags: Flags) -> TransducedFactory:
    """Wraps a predictor in a transducer that writes epsilon for each hidden id."""

    def transducer(size: int) -> pynini.Fst:
        deleted = hidden.members_below(size)
        pairs = ((token, EPSILON if token in deleted else token) for token in range(size))
        return transducers.relabelling(pairs, flags.reserved.eos)

    return TransducedFactory(
        inner,
        transducer,
        highest_id=max(hidden.listed, default=0),
        propose=lambda ids: ids[~hidden.contains(ids)],
        inner_beam=flags.inner_beam or _INNER_BEAM,
    )


def _fsttok(flags: Flags, context: ModelContext, make_inner: _MakeInner) -> PredictorFactory:
    path = required_path(flags, "fsttok_path", "fsttok")
    fst, inner_ids, outer_ids = transducers.read_retokeniser(path, flags)
    return TransducedFactory(
        make_inner(replace(context, spelling=Spelling())),
        transducer=lambda size: fst,
        highest_id=int(max(inner_ids.max(initial=0), outer_ids.max())),
        propose=lambda ids: outer_ids,
        inner_beam=flags.inner_beam or _INNER_BEAM,
    )


def _word2char(flags: Flags, context: ModelContext, make_inner: _MakeInner) -> PredictorFactory:
    path = required_path(flags, "word2char_map", "word2char")
    words = transducers.read_characters(path, flags.reserved.eos)
    return TransducedFactory(
        make_inner(replace(context, spelling=Spelling())),
        transducer=lambda size: transducers.words_to_characters(words, size, flags.reserved),
        highest_id=max(max(word, *characters) for characters, word in words.items()),
        propose=lambda ids: NO_IDS,
        # There is one path, but it forks at each step until the next character is known.
        inner_beam=_INNER_BEAM,
    )


def to_whole_words(
    inner: PredictorFactory, tokenisation: multiseg.Tokenisation, spelling: Spelling, flags: Flags
) -> PredictorFactory:
    """Wraps a predictor for `multisegbeam`, which searches the words of `spelling`."""
    reserved = flags.reserved
    fst = multiseg.tokens_to_words(tokenisation, spelling, reserved)
    all_words = id_array([reserved.eos, *multiseg.ordinary_words(spelling.words, reserved)])

    def propose(inner_ids: Array) -> Array:
        # EOS and UNK stand for themselves. Any other inner token may start any word.
        is_reserved = np.isin(inner_ids, [reserved.eos, reserved.unk])
        if is_reserved.all():
            return inner_ids
        return np.union1d(inner_ids[is_reserved], all_words)

    return TransducedFactory(
        inner,
        transducer=lambda size: fst,
        highest_id=max(*spelling.words, *tokenisation.ids.values()),
        propose=propose,
        inner_beam=flags.inner_beam or _INNER_BEAM,
    )


WRAPPERS = {
    "altsrc": _altsrc,
    "weightnt": _weightnt,
    "idxmap": _idxmap,
    "maskvocab": _maskvocab,
    "parse": _parse,
    "skipvocab": _skipvocab,
    "fsttok": _fsttok,
    "word2char": _word2char,
}
