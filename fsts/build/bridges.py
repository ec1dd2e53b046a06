"""Transducers from an internal vocabulary (input side) to an external one (output side).

The end of sentence has no arc: it is the final state.
"""

from pathlib import Path

import pynini

from wfstdec.fsts.build.arcs import EPSILON, Trie, add_arc, composed, one_state
from wfstdec.fsts.build.spelling import reading, spelling
from wfstdec.text.inflection import InflectedVocabulary
from wfstdec.text.subwords import Subwords
from wfstdec.text.vocabulary import Vocabulary


def transducer(inner: Vocabulary, outer: Vocabulary) -> pynini.Fst:
    """Maps each sequence of `inner` tokens to every `outer` sequence that prints the same text."""
    if share_subwords(inner, outer):
        return _named(relabel_nonterminals(inner, outer), inner, outer)
    return _named(composed(spelling(inner).arcsort("olabel"), reading(outer)), inner, outer)


def words_to_subwords(words: Vocabulary, model: str | Path) -> pynini.Fst:
    """Maps each word to the one segmentation that a SentencePiece model gives it."""
    subwords, trie = Subwords.load(Path(model)), Trie()
    for token, word in enumerate(words.spellings):
        if pieces := subwords.encode(word.decode().strip()):
            trie.add(token, pieces)
    return _named(trie.fst, words, subwords.vocabulary)


def share_subwords(inner: Vocabulary, outer: Vocabulary) -> bool:
    if isinstance(inner, InflectedVocabulary) or isinstance(outer, InflectedVocabulary):
        return False
    mine, theirs = (sorted(filter(None, each.spellings)) for each in (inner, outer))
    return mine == theirs and inner.leading_space == outer.leading_space


def relabel_nonterminals(inner: Vocabulary, outer: Vocabulary) -> pynini.Fst:
    """For shared subwords: copies them, deletes inner non-terminals and inserts outer ones."""
    fst = one_state()
    for (_, reads), (_, writes) in zip(_subwords(inner), _subwords(outer), strict=True):
        add_arc(fst, 0, reads, writes, 0)
    if inner.unk is not None and outer.unk is not None:
        add_arc(fst, 0, inner.unk, outer.unk, 0)
    for token in sorted(inner.nonterminals):
        add_arc(fst, 0, token, EPSILON, 0)
    for token in sorted(outer.nonterminals):
        add_arc(fst, 0, EPSILON, token, 0)
    return fst


def _subwords(vocabulary: Vocabulary) -> list[tuple[bytes, int]]:
    return sorted((own, token) for token, own in enumerate(vocabulary.spellings) if own)


def _named(fst: pynini.Fst, inner: Vocabulary, outer: Vocabulary) -> pynini.Fst:
    return fst.set_input_symbols(_symbols(inner)).set_output_symbols(_symbols(outer))


def _symbols(vocabulary: Vocabulary) -> pynini.SymbolTable:
    table = pynini.SymbolTable()
    for label, name in enumerate(["<epsilon>", *vocabulary.tokens]):
        table.add_symbol(name, label)
    return table
