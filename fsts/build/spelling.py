"""The transducer from a vocabulary's tokens to the UTF-8 bytes of the printed text."""

from collections.abc import Iterable

import pynini

from wfstdec.fsts.build.arcs import (
    EPSILON,
    WHITE_SPACE,
    Trie,
    add_arc,
    any_byte,
    any_of,
    collapsing_spaces,
    composed,
)
from wfstdec.fsts.build.generation import generation
from wfstdec.text import utf8
from wfstdec.text.inflection import InflectedVocabulary
from wfstdec.text.vocabulary import Vocabulary

_SPACE = b" "
# This has the number of continuation bytes after each byte that may start a character in a word.
_CONTINUATION_COUNTS = {
    byte: count for byte, count in utf8.CONTINUATION_COUNTS.items() if byte not in WHITE_SPACE
}


def spelling(vocabulary: Vocabulary) -> pynini.Fst:
    """Non-terminals spell nothing, and the text has no space at either end.

    The unknown token spells any one character that has no token of its own, unless there are
    tokens for bytes. In a vocabulary of whole words, it spells any other word.
    """
    trie = _trie(vocabulary)
    known = set(vocabulary.spellings) - {b""}
    # Some tokenizers mark the end of a word, where most mark the start.
    marks_word_ends = any(text.endswith(_SPACE) and text.strip() for text in known)
    has_byte_tokens = b"\x80" in known
    if vocabulary.unk is not None and not has_byte_tokens:
        if all(text.startswith(_SPACE) for text in known):
            _add_other_words(trie, vocabulary.unk)
        else:
            marks = _punctuation(known) if vocabulary.splits_punctuation else set()
            _add_other_characters(trie, vocabulary.unk, known | marks, b"", b"")
            if _SPACE not in known:
                around = (b"", _SPACE) if marks_word_ends else (_SPACE, b"")
                _add_other_characters(trie, vocabulary.unk, known, *around)
    trimming = _trimming(vocabulary.leading_space, marks_word_ends)
    return composed(_inflected(vocabulary, trie), trimming)


def reading(vocabulary: Vocabulary) -> pynini.Fst:
    """Maps printed text to every sequence of tokens that prints as it, without the unknown."""
    tokens_to_bytes = _inflected(vocabulary, _trie(vocabulary))
    return composed(tokens_to_bytes, collapsing_spaces(WHITE_SPACE)).invert()


def _trie(vocabulary: Vocabulary) -> Trie:
    trie = Trie()
    # The tags of an inflected vocabulary are read by its generator instead.
    deleted = () if isinstance(vocabulary, InflectedVocabulary) else vocabulary.nonterminals
    for token, text in enumerate(vocabulary.spellings):
        if text or token in deleted:
            trie.add(token, text)
    return trie


def _inflected(vocabulary: Vocabulary, trie: Trie) -> pynini.Fst:
    if isinstance(vocabulary, InflectedVocabulary):
        return generation(vocabulary, trie.fst)
    return trie.fst


def _punctuation(spellings: Iterable[bytes]) -> set[bytes]:
    """Where punctuation is always split off, ` ,` is the comma's token, so `,` is not unknown."""
    words = (text.strip() for text in spellings)
    return {word for word in words if not word.decode(errors="ignore").isalnum()}


def _trimming(leading_space: bool | None, marks_word_ends: bool) -> pynini.Fst:
    """Deletes the spaces that a tokenizer puts at the ends of a text. None means that it may."""
    delete_space = any_of([(_SPACE, b"")])
    nothing = any_of([(b"", b"")])
    either = delete_space | nothing
    start = {True: delete_space, False: nothing, None: either}[leading_space]
    end = either if marks_word_ends else nothing
    return (start + any_byte().closure() + end).ques.optimize()


def _add_other_characters(
    trie: Trie, token: int, known: Iterable[bytes], before: bytes, after: bytes
) -> None:
    """Lets `token` spell each character that is no token with `before` and `after` it."""
    fst = trie.fst
    # State k has k bytes of an unknown character to come.
    tails = [fst.add_state() for _ in range(4)]
    for count in range(1, 4):
        for byte in utf8.CONTINUATION_BYTES:
            add_arc(fst, tails[count], EPSILON, byte, tails[count - 1])
    end = fst.add_state() if after else tails[0]
    for byte in after:
        add_arc(fst, tails[0], EPSILON, byte, end)
    add_arc(fst, end, token, EPSILON, 0)

    framed = (text for text in known if text.startswith(before) and text.endswith(after))
    cores = (text[len(before) : len(text) - len(after)] for text in framed)
    characters = {core for core in cores if _is_one_character(core)}
    # The known characters form a trie, and each byte that leaves it starts an unknown one's tail.
    prefixes: set[bytes] = set()
    for character in characters:
        prefixes.update(character[:size] for size in range(1, len(character)))
    states = {b"": trie.reach(before)} | {prefix: fst.add_state() for prefix in sorted(prefixes)}
    for prefix, state in states.items():
        for byte in utf8.CONTINUATION_BYTES if prefix else _CONTINUATION_COUNTS:
            longer = prefix + bytes([byte])
            if longer not in characters:
                bytes_left = _CONTINUATION_COUNTS[longer[0]] + 1 - len(longer)
                add_arc(fst, state, EPSILON, byte, states.get(longer, tails[bytes_left]))


def _is_one_character(text: bytes) -> bool:
    return bool(text) and _CONTINUATION_COUNTS.get(text[0]) == len(text) - 1


def _add_other_words(trie: Trie, token: int) -> None:
    """Lets `token` spell every word that leaves the trie, or stops short in it."""
    fst = trie.fst
    letters = {*_CONTINUATION_COUNTS, *utf8.CONTINUATION_BYTES}
    word_start = trie.reach(_SPACE)
    outside = fst.add_state()
    add_arc(fst, outside, token, EPSILON, 0)
    for letter in sorted(letters):
        add_arc(fst, outside, EPSILON, letter, outside)
    states = list(trie.children)[1:]
    for state in states:
        if state not in trie.ends and state != word_start:
            add_arc(fst, state, token, EPSILON, 0)
    trie.add_exits(states, letters, outside)
