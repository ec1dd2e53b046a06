"""An annotated corpus's folder: its manifest, and files that grow a chunk at a time."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import Field

from wfstdec.annotation.records import TagColumn
from wfstdec.errors import WfstdecError
from wfstdec.models.recipe import BleuTokenizer
from wfstdec.text.files import write_atomically
from wfstdec.text.languages import base_language, tag_of_code
from wfstdec.text.locks import LOCK_FILE, lock_folder
from wfstdec.text.settings import Settings, read_json

MANIFEST = "corpus.json"
_WRITTEN_WITHOUT_SPACES = ("ja", "th", "km", "lo", "my")


class Request(Settings):
    """Everything that decides the files' contents."""

    languages: tuple[str, str]
    parsers: tuple[str, str]
    tokenised: bool
    tags: TagColumn
    max_words: int
    sizes: dict[str, int]
    seed: int
    checksums: dict[str, list[int]]

    @property
    def bleu_tokenizer(self) -> BleuTokenizer:
        """Names the tokenizer of sacreBLEU that suits the target text."""
        language = base_language(tag_of_code(self.languages[1]) or "")
        if self.tokenised:
            return "none"
        if language == "zh":
            return "zh"
        return "char" if language in _WRITTEN_WITHOUT_SPACES else "13a"


class Manifest(Settings):
    format_version: Literal[1] = 1
    request: Request
    pairs_read: int = 0
    # The pairs in each split, and those that were dropped or left unparsed for each reason.
    counts: dict[str, int] = Field(default_factory=dict)
    # The bytes that each file had when `pairs_read` were done.
    file_sizes: dict[str, int] = Field(default_factory=dict)
    is_complete: bool = False


def read_manifest(folder: Path) -> Manifest | None:
    """Returns None for a folder that `annotate` did not write."""
    path = folder / MANIFEST
    return Manifest.checked(read_json(path), path) if path.is_file() else None


def require_usable(folder: Path, request: Request) -> None:
    """Refuses to write over anything but the work of this very request."""
    manifest = read_manifest(folder)
    if manifest is None:
        leftovers = {LOCK_FILE, f".{MANIFEST}.partial"}
        is_empty = folder.is_dir() and all(path.name in leftovers for path in folder.iterdir())
        if folder.exists() and not is_empty:
            raise WfstdecError(f"{folder} is not an empty folder: choose another --out")
        return
    for name, value in manifest.request:
        if value != getattr(request, name):
            difference = "other text" if name == "checksums" else f"{name} {value}"
            raise WfstdecError(f"{folder} was started with {difference}: choose another --out")


class CorpusFolder:
    """The manifest is written after the files, so it never counts a line that they lack."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path = path
        self.manifest = read_manifest(path) or Manifest(request=request)
        self._save()
        self._drop_unfinished_chunk()

    @classmethod
    @contextmanager
    def opened(cls, path: Path, request: Request) -> Iterator["CorpusFolder"]:
        """Keeps other jobs out while it is open."""
        with lock_folder(path, f"another job is writing {path}"):
            require_usable(path, request)
            yield cls(path, request)

    def append(self, lines: Mapping[str, Sequence[str]], pairs: int, counts: Counter[str]) -> None:
        """Adds a chunk's lines to the files that they are listed under."""
        sizes = dict(self.manifest.file_sizes)
        for name, chunk in lines.items():
            # A file that the manifest does not list holds only a chunk that was cut short.
            with (self.path / name).open("ab" if name in sizes else "wb") as stream:
                stream.write("".join(f"{line}\n" for line in chunk).encode(errors="replace"))
                stream.flush()
                os.fsync(stream.fileno())
                sizes[name] = stream.tell()
        self._save(
            pairs_read=self.manifest.pairs_read + pairs,
            counts=dict(sorted((counts + Counter(self.manifest.counts)).items())),
            file_sizes=dict(sorted(sizes.items())),
        )

    def finish(self) -> None:
        self._save(is_complete=True)

    def _save(self, **changes: object) -> None:
        self.manifest = self.manifest.model_copy(update=changes)
        text = f"{self.manifest.model_dump_json(indent=2)}\n"
        write_atomically(self.path / MANIFEST, text.encode())

    def _drop_unfinished_chunk(self) -> None:
        # What a user does to a finished corpus is theirs to keep.
        if self.manifest.is_complete:
            return
        for name, size in self.manifest.file_sizes.items():
            path = self.path / name
            if not path.is_file() or path.stat().st_size < size:
                raise WfstdecError(f"cannot go on: {path} has lost lines, so choose another --out")
            os.truncate(path, size)
