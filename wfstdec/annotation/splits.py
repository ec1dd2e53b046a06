"""Reads raw parallel text, and deals its pairs to the training, dev and test sets."""

import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from wfstdec.errors import WfstdecError
from wfstdec.text.files import count_and_checksum, is_valid_text, read_lines, require_equal_lengths

Files = tuple[Path, Path]

# No parser is given a line with more characters than this for each word that is allowed.
_CHARACTERS_A_WORD = 25


class Pair(NamedTuple):
    split: str
    files: Files
    line: int  # in those files, from 1
    sides: tuple[str, str]


class RawCorpus:
    """Parallel text before parsing.

    `files` has the training text, and may have dev and test text.

    A set that has no files takes `sizes[split]` pairs from the training text, at random.
    """

    def __init__(
        self, files: Mapping[str, Files], sizes: Mapping[str, int], max_words: int, seed: int
    ) -> None:
        self._files = files
        self._max_words = max_words
        self.checksums: dict[str, list[int]] = {}
        self.size = sum(self._check(split, sides) for split, sides in files.items())
        wanted = {split: size for split, size in sizes.items() if split not in files}
        self._held_out = self._hold_out(wanted, seed)

    def pairs(self) -> Iterator[Pair]:
        """Yields every pair, in the same order each time."""
        for split, files in self._files.items():
            for line, sides in enumerate(_read_sides(files), 1):
                held_out = self._held_out.get(line) if split == "train" else None
                yield Pair(held_out or split, files, line, sides)

    def fault(self, text: str) -> str | None:
        """Says why a line should not go to a parser, if there is a reason."""
        if not is_valid_text(text):
            return "not UTF-8"
        if not text:
            return "empty"
        too_many_characters = len(text) > self._max_words * _CHARACTERS_A_WORD
        return "too long" if too_many_characters or text.count(" ") >= self._max_words else None

    def short_name(self, path: Path) -> str:
        """Leaves out the input's folder, unless another input has the same name."""
        namesakes = {
            other for sides in self._files.values() for other in sides if other.name == path.name
        }
        return path.name if len(namesakes) == 1 else str(path)

    def _check(self, split: str, files: Files) -> int:
        """Reads both files, so that bad ones are refused before any work. Returns their length."""
        lengths = {}
        self.checksums[split] = []
        for path in files:
            if path.exists() and not path.is_file():
                raise WfstdecError(f"{path} is read more than once, so it must be a plain file")
            # A training pair may be dropped for its bytes, but no other.
            count, checksum = count_and_checksum(path, keep_invalid=split == "train")
            lengths[str(path)] = count
            self.checksums[split].append(checksum)
        require_equal_lengths(lengths)
        return count

    def _hold_out(self, sizes: Mapping[str, int], seed: int) -> dict[int, str]:
        """Chooses lines of the training text that have no fault, by reservoir sampling."""
        splits = [split for split, size in sizes.items() for _ in range(size)]
        generator = random.Random(seed)
        chosen: list[int] = []
        usable = 0
        for line, sides in enumerate(_read_sides(self._files["train"]), 1):
            if any(map(self.fault, sides)):
                continue
            usable += 1
            if len(chosen) < len(splits):
                chosen.append(line)
            elif (slot := generator.randrange(usable)) < len(splits):
                chosen[slot] = line
        source, target = self._files["train"]
        if not usable:
            raise WfstdecError(f"{source} and {target} have no usable pair")
        if usable < 2 * len(splits):
            raise WfstdecError(
                f"{source} and {target} have {usable} usable pairs, too few to spare "
                f"{len(splits)}: lower --dev-size and --test-size"
            )
        generator.shuffle(chosen)
        return dict(zip(chosen, splits, strict=True))


def _read_sides(files: Files) -> Iterator[tuple[str, str]]:
    source, target = (map(_tidied, read_lines(path, keep_invalid=True)) for path in files)
    return zip(source, target, strict=True)


def _tidied(line: str) -> str:
    # Files that were joined end to end keep their byte order marks.
    return " ".join(line.removeprefix("\ufeff").split())
