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
        return _with_symbols(relabel_nonterminals(inner, outer), inner, outer)
    through_text = composed(spelling(inner).arcsort("olabel"), reading(outer))
    return _with_symbols(through_text, inner, outer)


def words_to_subwords(words: Vocabulary, model: str | Path) -> pynini.Fst:
    """Maps each word to the one segmentation that a SentencePiece model gives it."""
    subwords = Subwords.load(Path(model))
    trie = Trie()
    for token, word in enumerate(words.spellings):
        if pieces := subwords.encode(word.decode().strip()):
            trie.add(token, pieces)
    return _with_symbols(trie.fst, words, subwords.vocabulary)


def share_subwords(inner: Vocabulary, outer: Vocabulary) -> bool:
    if isinstance(inner, InflectedVocabulary) or isinstance(outer, InflectedVocabulary):
        return False
    inner_spellings = sorted(filter(None, inner.spellings))
    outer_spellings = sorted(filter(None, outer.spellings))
    return inner_spellings == outer_spellings and inner.leading_space == outer.leading_space


def relabel_nonterminals(inner: Vocabulary, outer: Vocabulary) -> pynini.Fst:
    """Copies the subwords, which both share, deletes inner non-terminals and inserts outer ones."""
    fst = one_state()
    for (_, inner_token), (_, outer_token) in zip(_subwords(inner), _subwords(outer), strict=True):
        add_arc(fst, 0, inner_token, outer_token, 0)
    if inner.unk is not None and outer.unk is not None:
        add_arc(fst, 0, inner.unk, outer.unk, 0)
    for token in sorted(inner.nonterminals):
        add_arc(fst, 0, token, EPSILON, 0)
    for token in sorted(outer.nonterminals):
        add_arc(fst, 0, EPSILON, token, 0)
    return fst


def _subwords(vocabulary: Vocabulary) -> list[tuple[bytes, int]]:
    return sorted((text, token) for token, text in enumerate(vocabulary.spellings) if text)


def _with_symbols(fst: pynini.Fst, inner: Vocabulary, outer: Vocabulary) -> pynini.Fst:
    return fst.set_input_symbols(_symbols(inner)).set_output_symbols(_symbols(outer))


def _symbols(vocabulary: Vocabulary) -> pynini.SymbolTable:
    table = pynini.SymbolTable()
    for label, name in enumerate(["<epsilon>", *vocabulary.tokens]):
        table.add_symbol(name, label)
    return table
