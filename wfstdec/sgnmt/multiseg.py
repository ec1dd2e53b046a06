"""`multisegbeam`: a search over whole words, to which each predictor's tokens are transduced."""

import itertools
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.arcs import EPSILON, add_arc, one_state
from wfstdec.sgnmt.flags import Flags, Reserved, split_tokenisation
from wfstdec.sgnmt.wordmaps import END_OF_WORD, Spelling, read_word_map


class Tokenisation(NamedTuple):
    style: str  # word, eow or mixed
    ids: dict[str, int]

    @property
    def spelling(self) -> Spelling:
        if self.style == "word":
            return Spelling.of(self.ids)
        if self.style == "eow":
            return Spelling.of(self.ids, "bpe")
        pieces = {
            token: name[3:]
            if name[:3] in ("<b>", "<m>")
            else name.removeprefix("<e>") + END_OF_WORD
            for name, token in self.ids.items()
        }
        return Spelling(pieces, "bpe")


def read_tokenisations(flags: Flags) -> list[Tokenisation]:
    tokenisations = []
    for style, path, bound in map(split_tokenisation, flags.multiseg_tokenizations):
        ids = {name: token for name, token in read_word_map(path).items() if token < bound}
        tokenisations.append(Tokenisation(style, ids))
    return tokenisations


def searched_words(target: Spelling, tokenisations: list[Tokenisation], flags: Flags) -> Spelling:
    """The target word map, or the first plain one, with new ids for the other plain maps' words."""
    plain = [each.spelling.words for each in tokenisations if each.style == "word"]
    if not (words := dict(target.words or next(iter(plain), {}))):
        raise WfstdecError(
            "multisegbeam searches a list of words: give --trg_wmap, or use `wfstdec decode`"
        )
    known, unused = set(words.values()), itertools.count(max(*words, *flags.reserved) + 1)
    for other in plain:
        for word in ordinary(other, flags.reserved).values():
            if word not in known:
                known.add(word)
                words[next(unused)] = word
    return Spelling(words)


def ordinary(words: Mapping[int, str], reserved: Reserved) -> dict[int, str]:
    """Without the reserved ids, and the padding that lies among them."""
    return {token: word for token, word in words.items() if token > max(reserved)}


def tokens_to_words(tokenisation: Tokenisation, words: Spelling, reserved: Reserved) -> pynini.Fst:
    """A word is written with its first token, so a path never has to guess the word to come."""
    fst = one_state()
    add_arc(fst, 0, reserved.unk, reserved.unk, 0)
    ids = {name: token for name, token in tokenisation.ids.items() if token not in reserved}
    if tokenisation.style == "eow":
        ids = {name.replace(END_OF_WORD, " "): token for name, token in ids.items()}

    def first_pieces(text: str) -> list[tuple[int, int]]:
        """Each piece that can start a segmentation of the text, and the state for the rest."""
        cuts = [cut for cut in range(1, len(text) + 1) if text[:cut] in ids]
        return [(ids[text[:c]], rest) for c in cuts if (rest := spelling_out(text[c:])) is not None]

    @cache
    def spelling_out(text: str) -> int | None:
        if not text:
            return 0
        if not (arcs := first_pieces(text)):
            return None
        state = fst.add_state()
        for piece, rest in arcs:
            add_arc(fst, state, piece, EPSILON, rest)
        return state

    @cache
    def reading(tokens: tuple[int, ...]) -> int:
        if not tokens:
            return 0
        state = fst.add_state()
        add_arc(fst, state, tokens[0], EPSILON, reading(tokens[1:]))
        return state

    for outer, word in ordinary(words.words, reserved).items():
        if tokenisation.style == "eow":
            arcs = first_pieces(f"{word} ") or [(reserved.unk, 0)]
        elif tokenisation.style == "word" or word in ids:
            arcs = [(ids.get(word, reserved.unk), 0)]
        else:
            first, *others = _marked_characters(word, ids, reserved.unk)
            arcs = [(first, reading(tuple(others)))]
        for inner, target in arcs:
            add_arc(fst, 0, inner, outer, target)
    return fst


def _marked_characters(word: str, ids: Mapping[str, int], unk: int) -> list[int]:
    """`<b>` marks the first character if the map has it so, `<e>` the last, and `<m>` the rest."""
    marks = ["<m>"] * len(word)
    marks[-1] = "<e>"
    # As in SGNMT, a word of one letter counts as a beginning.
    if f"<b>{word[0]}" in ids:
        marks[0] = "<b>"
    return [ids.get(mark + character, unk) for mark, character in zip(marks, word, strict=True)]
