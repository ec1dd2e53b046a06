"""The transducer from a vocabulary's tokens to the UTF-8 bytes of the printed text."""

from collections.abc import Iterable

import pynini

from wfstdec.fsts.build.arcs import EPSILON, Trie, add_arc, any_byte, any_of, composed
from wfstdec.fsts.build.generation import generation
from wfstdec.text.inflection import InflectedVocabulary
from wfstdec.text.vocabulary import Vocabulary

_SPACE = b" "
_CONTINUATIONS = range(0x80, 0xC0)
# The bytes that follow each first byte of a character.
_FOLLOWING = {
    byte: (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0)
    for byte in (*range(0x80), *range(0xC2, 0xF5))
    if not bytes([byte]).isspace()
}


def spelling(vocabulary: Vocabulary) -> pynini.Fst:
    """Non-terminals spell nothing, and the text has no space at either end.

    The unknown token spells any one character that has no token of its own, unless there are
    tokens for bytes. In a vocabulary of whole words, it spells any other word.
    """
    trie = _trie(vocabulary)
    known = set(vocabulary.spellings) - {b""}
    # Some tokenizers mark the end of a word, where most mark the start.
    trails = any(own.endswith(_SPACE) and own.strip() for own in known)
    if vocabulary.unk is not None and b"\x80" not in known:
        if all(own.startswith(_SPACE) for own in known):
            _add_other_words(trie, vocabulary.unk)
        else:
            # Where a mark is always a word, its token as a word is its own.
            words = (own.strip() for own in known if vocabulary.splits_punctuation)
            marks = {word for word in words if not word.decode(errors="ignore").isalnum()}
            _add_other_characters(trie, vocabulary.unk, known | marks, b"", b"")
            if _SPACE not in known:
                around = (b"", _SPACE) if trails else (_SPACE, b"")
                _add_other_characters(trie, vocabulary.unk, known, *around)

    with_space, without = any_of([(_SPACE, b"")]), any_of([(b"", b"")])
    either = with_space | without
    start = {True: with_space, False: without, None: either}[vocabulary.leading_space]
    trimming = (start + any_byte().closure() + (either if trails else without)).ques
    return composed(_inflected(vocabulary, trie), trimming.optimize())


def reading(vocabulary: Vocabulary) -> pynini.Fst:
    """Maps printed text to every sequence of tokens that prints as it, without the unknown."""
    blanks = [bytes([byte]) for byte in range(256) if bytes([byte]).isspace()]
    dropped = any_of((blank, b"") for blank in blanks).closure()
    gap = any_of((blank, _SPACE) for blank in blanks) + dropped
    word = any_of((bytes([b]),) * 2 for b in range(256) if bytes([b]) not in blanks).plus
    printing = dropped + (word + (gap + word).closure() + dropped).ques
    return composed(_inflected(vocabulary, _trie(vocabulary)), printing.optimize()).invert()


def _trie(vocabulary: Vocabulary) -> Trie:
    trie = Trie()
    silent = () if isinstance(vocabulary, InflectedVocabulary) else vocabulary.nonterminals
    for token, own in enumerate(vocabulary.spellings):
        if own or token in silent:
            trie.add(token, own)
    return trie


def _inflected(vocabulary: Vocabulary, trie: Trie) -> pynini.Fst:
    return (
        generation(vocabulary, trie.fst)
        if isinstance(vocabulary, InflectedVocabulary)
        else trie.fst
    )


def _add_other_characters(
    trie: Trie, token: int, known: Iterable[bytes], before: bytes, after: bytes
) -> None:
    """Lets `token` spell each character that is no token with `before` and `after` it."""
    fst = trie.fst
    # State k has k bytes of an unknown character to come.
    tails = [fst.add_state() for _ in range(4)]
    for count in range(1, 4):
        for byte in _CONTINUATIONS:
            add_arc(fst, tails[count], EPSILON, byte, tails[count - 1])
    end = fst.add_state() if after else tails[0]
    for byte in after:
        add_arc(fst, tails[0], EPSILON, byte, end)
    add_arc(fst, end, token, EPSILON, 0)

    framed = (own for own in known if own.startswith(before) and own.endswith(after))
    cores = (own[len(before) : len(own) - len(after)] for own in framed)
    characters = {core for core in cores if core and _FOLLOWING.get(core[0]) == len(core) - 1}
    starts = sorted({core[:size] for core in characters for size in range(1, len(core))})
    states = {b"": trie.reach(before)} | {start: fst.add_state() for start in starts}
    for start, state in states.items():
        for byte in _CONTINUATIONS if start else _FOLLOWING:
            if (longer := start + bytes([byte])) not in characters:
                target = states.get(longer, tails[_FOLLOWING[longer[0]] + 1 - len(longer)])
                add_arc(fst, state, EPSILON, byte, target)


def _add_other_words(trie: Trie, token: int) -> None:
    """Lets `token` spell every word that leaves the trie, or stops short in it."""
    fst, letters = trie.fst, {*_FOLLOWING, *_CONTINUATIONS}
    word_start, outside = trie.reach(_SPACE), fst.add_state()
    add_arc(fst, outside, token, EPSILON, 0)
    for letter in sorted(letters):
        add_arc(fst, outside, EPSILON, letter, outside)
    # Nodes with the same branches share one fan of arcs for all other letters.
    fans: dict[frozenset[int], int] = {}
    for state, children in list(trie.children.items())[1:]:
        if state not in trie.ends and state != word_start:
            add_arc(fst, state, token, EPSILON, 0)
        if (taken := frozenset(children)) not in fans:
            fans[taken] = fst.add_state()
            for letter in sorted(letters - taken):
                add_arc(fst, fans[taken], EPSILON, letter, outside)
        add_arc(fst, state, EPSILON, EPSILON, fans[taken])
