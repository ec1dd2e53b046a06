"""Keeps a job's finished lines beside its output, until the output is whole.

The folder has `job.json`, and a section for each 1,024 lines. In a section, each process appends
its batches to a file of its own, as JSON lines. The output is only ever a copy of these.
"""

import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from wfstdec.commands.jobs.identity import Identity, digest, first_difference
from wfstdec.commands.jobs.outputs import Entry
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.disk_cache import cache_folder
from wfstdec.text.files import write_atomically
from wfstdec.text.locks import lock_folder
from wfstdec.text.settings import read_json

FORMAT_VERSION = 1
_SECTION_LINES = 1024


class Journal:
    def __init__(self, output: Path) -> None:
        self._name = output  # as messages show it
        self._output = output.resolve()
        self.folder = Path(f"{self._output}.unfinished".replace("%d", "N"))
        self._job_file = self.folder / "job.json"

    def has_work(self) -> bool:
        return self._job_file.exists() and any(self.folder.glob("*/*.jsonl"))

    def require_no_work(self) -> None:
        if self.has_work():
            raise WfstdecError(
                f"{self._name} is unfinished: add --resume, or delete {self.folder} to start again"
            )

    def refusal(self, changed: str) -> WfstdecError:
        remedy = f"delete {self.folder}" if self.has_work() else "leave out --resume"
        return WfstdecError(
            f"cannot resume {self._name}: {changed} changed since it was started; "
            f"undo that, or {remedy} to start again"
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs out. A job that fails before any line is done leaves no folder."""
        has_other_files = any(path.suffix != ".lines" for path in self.folder.glob("[!.]*"))
        if has_other_files and not self._job_file.exists():
            raise WfstdecError(f"{self.folder} is in the way: choose another output file")
        lock = lock_folder(self.folder, f"another job is writing {self._name}")
        try:
            with lock:
                yield
        finally:
            if not self.has_work():
                shutil.rmtree(self.folder, ignore_errors=True)

    def begin(self, identity: Identity, resume: bool, checksum: Callable[[], int]) -> int | None:
        """Starts or resumes the job. If it has already finished, returns its number of failures.

        `checksum` uses up the input, to compare one that was or is a pipe.
        """
        if not resume:
            self.require_no_work()
        if self.has_work():
            self._require_same(self._started_identity(), identity)
            return None
        receipt = self._receipt() if resume and not self._job_file.exists() else None
        if receipt:
            self._require_same(receipt["identity"], identity)
            is_piped = None in (receipt["identity"]["the input"], identity["the input"])
            if is_piped and checksum() != receipt.get("lines"):
                raise self.refusal("the input")
            return int(receipt["failures"])
        self._discard_sections()
        stored = {"format_version": FORMAT_VERSION, "identity": identity}
        write_atomically(self._job_file, json.dumps(stored, indent=2).encode())
        return None

    def add(self, entries: Sequence[Entry], rank: int) -> None:
        """Appends entries to the files of the process `rank`."""
        by_section = itertools.groupby(sorted(entries), lambda entry: entry.id // _SECTION_LINES)
        for section, section_entries in by_section:
            folder = self.folder / f"{section}.lines"
            folder.mkdir(exist_ok=True)
            # The first line break ends any record that a kill cut short.
            text = "".join(f"\n{json.dumps(entry)}" for entry in section_entries)
            with (folder / f"{rank}.jsonl").open("ab") as stream:
                stream.write(text.encode())

    def entries(self, first: int, last: int) -> dict[int, Entry]:
        """Returns, by id, all entries of the sections that hold the ids `first` to `last`."""
        entries: dict[int, Entry] = {}
        for section in range(first // _SECTION_LINES, last // _SECTION_LINES + 1):
            entries |= self._read_section(section)
        return entries

    def in_order(self, first: int) -> Iterator[Entry]:
        """Yields the entries from id `first` on, until one is missing."""
        entries: dict[int, Entry] = {}
        for line in itertools.count(first):
            if line not in entries:
                entries = self._read_section(line // _SECTION_LINES)
            if line not in entries:
                return
            yield entries[line]

    def has_lines_from(self, first: int) -> bool:
        sections = [int(folder.stem) for folder in self.folder.glob("[0-9]*.lines")]
        for section in range(first // _SECTION_LINES, max(sections, default=0) + 1):
            if any(line >= first for line in self._read_section(section)):
                return True
        return False

    def finish(self, identity: Identity, failures: int, checksum: int) -> None:
        """Discards the journal. A receipt in the cache tells `--resume` that the job is done."""
        if self._output.is_file():
            with self._output.open("ab") as stream:
                os.fsync(stream.fileno())
            receipt = {
                "identity": identity,
                "output": digest(self._output),
                "failures": failures,
                "lines": checksum,
            }
            with suppress(OSError, RuntimeError):
                path = self._receipt_path()
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, json.dumps(receipt).encode())
        self._discard_sections()

    def _started_identity(self) -> Identity:
        try:
            started = read_json(self._job_file)
        except WfstdecError as error:
            raise WfstdecError(f"{error}; delete {self.folder} to start again") from None
        if started.get("format_version") != FORMAT_VERSION:
            raise WfstdecError(f"{self._job_file} is of another version: upgrade wfstdec")
        return started["identity"]

    def _require_same(self, started: Identity, present: Identity) -> None:
        if changed := first_difference(started, present):
            raise self.refusal(changed)

    def _read_section(self, section: int) -> dict[int, Entry]:
        entries = {}
        for path in (self.folder / f"{section}.lines").glob("*.jsonl"):
            for record in path.read_bytes().split(b"\n"):
                # A record may be empty, or cut short by a kill.
                with suppress(ValueError, TypeError):
                    entry = Entry(*json.loads(record))
                    entries[entry.id] = entry
        return entries

    def _discard_sections(self) -> None:
        self._job_file.unlink(missing_ok=True)
        for section in self.folder.glob("[0-9]*.lines"):
            shutil.rmtree(section)

    def _receipt(self) -> Any:
        """Returns the receipt of a finished job, unless its output has changed since."""
        with suppress(OSError, RuntimeError, WfstdecError, KeyError, TypeError):
            receipt = read_json(self._receipt_path())
            return receipt if receipt["output"] == digest(self._output) else None
        return None

    def _receipt_path(self) -> Path:
        name = hashlib.sha256(os.fsencode(self._output)).hexdigest()[:32]
        return cache_folder() / "finished" / f"{name}.json"
