"""`multisegbeam`: a search over whole words, to which each predictor's tokens are transduced."""

import itertools
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.arcs import EPSILON, add_arc, one_state
from wfstdec.sgnmt.flags import Flags, ReservedIds, split_tokenisation
from wfstdec.sgnmt.wordmaps import END_OF_WORD, Spelling, read_word_map


class Tokenisation(NamedTuple):
    """One predictor's word map, in one of three styles.

    `word` has whole words. `eow` has pieces, and `</w>` ends a word. `mixed` has whole words, and
    spells any other in characters, as in `<b>c <m>a <e>t`.
    """

    style: str
    ids: dict[str, int]

    @property
    def spelling(self) -> Spelling:
        if self.style == "word":
            return Spelling.of(self.ids)
        if self.style == "eow":
            return Spelling.of(self.ids, "bpe")
        return Spelling({token: _as_eow_piece(name) for name, token in self.ids.items()}, "bpe")


def _as_eow_piece(mixed_name: str) -> str:
    if mixed_name.startswith(("<b>", "<m>")):
        return mixed_name[len("<b>") :]
    return mixed_name.removeprefix("<e>") + END_OF_WORD


def read_tokenisations(flags: Flags) -> list[Tokenisation]:
    tokenisations = []
    for style, path, bound in map(split_tokenisation, flags.multiseg_tokenizations):
        ids = {name: token for name, token in read_word_map(path).items() if token < bound}
        tokenisations.append(Tokenisation(style, ids))
    return tokenisations


def searched_words(target: Spelling, tokenisations: list[Tokenisation], flags: Flags) -> Spelling:
    """Returns the vocabulary of the search.

    It is the target word map, or else the first map of whole words. Words that only the other
    such maps have are given new ids.
    """
    word_maps = [
        tokenisation.spelling.words
        for tokenisation in tokenisations
        if tokenisation.style == "word"
    ]
    words = dict(target.words)
    if not words and word_maps:
        words = dict(word_maps[0])
    if not words:
        raise WfstdecError(
            "multisegbeam searches a list of words: give --trg_wmap, or use `wfstdec decode`"
        )
    known = set(words.values())
    unused_ids = itertools.count(max(*words, *flags.reserved) + 1)
    for word_map in word_maps:
        for word in ordinary_words(word_map, flags.reserved).values():
            if word not in known:
                known.add(word)
                words[next(unused_ids)] = word
    return Spelling(words)


def ordinary_words(words: Mapping[int, str], reserved: ReservedIds) -> dict[int, str]:
    """Leaves out the reserved ids, and the padding id that lies among them."""
    return {token: word for token, word in words.items() if token > max(reserved)}


def tokens_to_words(
    tokenisation: Tokenisation, spelling: Spelling, reserved: ReservedIds
) -> pynini.Fst:
    """Returns a transducer from a predictor's tokens to the words of `spelling`.

    A word is written with its first token, so a path never has to guess the word to come. The
    other tokens write epsilon, and lead back to state 0.
    """
    fst = one_state()
    add_arc(fst, 0, reserved.unk, reserved.unk, 0)
    ids = {name: token for name, token in tokenisation.ids.items() if token not in reserved}
    if tokenisation.style == "eow":
        ids = {name.replace(END_OF_WORD, " "): token for name, token in ids.items()}

    def first_pieces(text: str) -> list[tuple[int, int]]:
        """Returns each piece that starts a segmentation of the text, with the state after it."""
        arcs = []
        for cut in range(1, len(text) + 1):
            if text[:cut] in ids:
                target = state_for_text(text[cut:])
                if target is not None:
                    arcs.append((ids[text[:cut]], target))
        return arcs

    @cache
    def state_for_text(text: str) -> int | None:
        """Returns a state that reads any segmentation of the text, or None if it has none."""
        if not text:
            return 0
        arcs = first_pieces(text)
        if not arcs:
            return None
        state = fst.add_state()
        for piece, target in arcs:
            add_arc(fst, state, piece, EPSILON, target)
        return state

    @cache
    def state_for_tokens(tokens: tuple[int, ...]) -> int:
        """Returns a state that reads just these tokens."""
        if not tokens:
            return 0
        state = fst.add_state()
        add_arc(fst, state, tokens[0], EPSILON, state_for_tokens(tokens[1:]))
        return state

    for word_id, word in ordinary_words(spelling.words, reserved).items():
        if tokenisation.style == "eow":
            arcs = first_pieces(f"{word} ") or [(reserved.unk, 0)]
        elif tokenisation.style == "word" or word in ids:
            arcs = [(ids.get(word, reserved.unk), 0)]
        else:
            first, *others = _marked_characters(word, ids, reserved.unk)
            arcs = [(first, state_for_tokens(tuple(others)))]
        for token, target in arcs:
            add_arc(fst, 0, token, word_id, target)
    return fst


def _marked_characters(word: str, ids: Mapping[str, int], unk: int) -> list[int]:
    """`<b>` marks the first character if the map has it so, `<e>` the last, and `<m>` the rest."""
    marks = ["<m>"] * len(word)
    marks[-1] = "<e>"
    # As in SGNMT, a word of one letter counts as a beginning.
    if f"<b>{word[0]}" in ids:
        marks[0] = "<b>"
    return [ids.get(mark + character, unk) for mark, character in zip(marks, word, strict=True)]
