"""Word maps, which convert between ids and the text that they stand for."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from wfstdec.errors import WfstdecError
from wfstdec.sgnmt.flags import Flags, Postprocessing
from wfstdec.sgnmt.ids import located_lines, parse_ids
from wfstdec.text.vocabulary import WORD_START

UNKNOWN = "<UNK>"
END_OF_WORD = "</w>"


def read_word_map(path: str) -> dict[str, int]:
    words = {}
    for location, line in located_lines(Path(path)):
        # Other white space, such as a no-break space, may be a word.
        word, _, number = line.replace("\t", " ").strip(" ").rpartition(" ")
        if not (word and number.strip()):
            raise WfstdecError(f"{location}: expected a word and its id")
        words[word.rstrip(" ")] = parse_ids(number, location)[-1]
    if not words:
        raise WfstdecError(f"{path}: the word map is empty")
    return words


@dataclass(frozen=True)
class Spelling:
    """Turns ids into text. With no word map, each id spells its number."""

    words: Mapping[int, str] = field(default_factory=dict)
    style: Postprocessing = "word"

    @classmethod
    def of(cls, word_map: Mapping[str, int], style: Postprocessing = "word") -> "Spelling":
        return cls({token: word for word, token in word_map.items()}, style)

    @cached_property
    def has_word_starts(self) -> bool:
        """Tells whether the words are SentencePiece's pieces."""
        return any(word.startswith(WORD_START) for word in self.words.values())

    def piece(self, token: int) -> str:
        """Returns the text of one id, with the space that goes with it."""
        word = self.words.get(token, UNKNOWN) if self.words else str(token)
        if self.style == "char":
            return word.replace("_", " ")
        if self.style == "bpe":
            return word.replace(END_OF_WORD, " ")
        if self.style == "bpe@@":
            return word.removesuffix("@@") if word.endswith("@@") else f"{word} "
        return f" {word}"

    def text(self, tokens: Iterable[int]) -> str:
        return "".join(map(self.piece, tokens)).strip(" ")

    def plain(self, pieces: str) -> str:
        """Joins SentencePiece's pieces, which SGNMT prints apart, for a neural model to read."""
        if self.has_word_starts and self.style == "word":
            return pieces.replace(" ", "").replace(WORD_START, " ")
        return pieces


class SourceLine(NamedTuple):
    ids: tuple[int, ...]
    text: str  # what a neural model reads


class SourceReader:
    def __init__(self, flags: Flags) -> None:
        path = flags.src_wmap or flags.wmap
        if not path and flags.preprocessing != "id":
            raise WfstdecError(f"--preprocessing {flags.preprocessing} needs --src_wmap or --wmap")
        self._style = flags.preprocessing
        self._unk = flags.reserved.unk
        self._ids = read_word_map(path) if path else {}
        self._spelling = Spelling.of(self._ids)

    def read(self, line: str, location: str) -> SourceLine:
        if self._style == "id":
            ids = parse_ids(line, location, math.inf)
            return SourceLine(ids, self._spelling.plain(self._spelling.text(ids)).strip())
        line = line.strip()
        units = line.split() if self._style == "word" else line.replace(" ", "_")
        return SourceLine(tuple(self._ids.get(unit, self._unk) for unit in units), line)


def target_spelling(flags: Flags) -> Spelling:
    """Returns the target word map, which a neural model reads even where ids are printed."""
    if path := flags.trg_wmap or flags.wmap:
        style = "word" if flags.postprocessing == "id" else flags.postprocessing
        return Spelling.of(read_word_map(path), style)
    if flags.postprocessing != "id" and flags.decoder != "multisegbeam":
        raise WfstdecError(f"--postprocessing {flags.postprocessing} needs --trg_wmap or --wmap")
    return Spelling()
