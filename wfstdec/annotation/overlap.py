"""Finds the dev and test lines that the training set also has."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

import regex

from wfstdec.text.files import read_lines


def letters(text: str) -> str:
    """Keeps what is left of a sentence if case, spaces and punctuation do not count."""
    # Many scripts write their vowels as marks.
    return regex.sub(r"[^\p{L}\p{M}\p{N}]", "", unicodedata.normalize("NFKC", text).casefold())


def seen_in_training(lines: Iterable[str], training: Path) -> dict[int, int]:
    """Maps the number of each such line to that of its first twin. Both count from 1."""
    waiting: dict[str, list[int]] = {}
    for number, line in enumerate(lines, 1):
        waiting.setdefault(letters(line), []).append(number)
    waiting.pop("", None)
    twins = {}
    for training_number, line in enumerate(read_lines(training), 1):
        for number in waiting.pop(letters(line), ()):
            twins[number] = training_number
    return dict(sorted(twins.items()))
