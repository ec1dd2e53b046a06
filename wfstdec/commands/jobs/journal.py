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

from filelock import FileLock, Timeout

from wfstdec.commands.jobs.identity import Identity, difference, digest
from wfstdec.commands.jobs.outputs import Entry
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.disk_cache import cache_folder
from wfstdec.text.files import write_atomically
from wfstdec.text.settings import read_json

FORMAT_VERSION = 1
_SECTION = 1024


class Journal:
    def __init__(self, output: Path) -> None:
        self._name, self._output = output, output.resolve()
        self.folder = Path(f"{self._output}.unfinished".replace("%d", "N"))
        self._job = self.folder / "job.json"

    def has_work(self) -> bool:
        return self._job.exists() and any(self.folder.glob("*/*.jsonl"))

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
    def held(self) -> Iterator[None]:
        """Keeps other jobs out. A job that fails before any line is done leaves no folder."""
        if not self._job.exists() and any(p.suffix != ".lines" for p in self.folder.glob("[!.]*")):
            raise WfstdecError(f"{self.folder} is in the way: choose another output file")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise WfstdecError(f"another job is writing {self._name}") from None
        try:
            with lock:
                yield
        finally:
            if not self.has_work():
                shutil.rmtree(self.folder, ignore_errors=True)

    def begin(self, identity: Identity, resume: bool, checksum: Callable[[], int]) -> int | None:
        """If the job has already finished, returns the number of lines that failed.

        `checksum` uses up the input, to compare one that was or is a pipe.
        """
        if not resume:
            self.require_no_work()
        if self.has_work():
            try:
                started = read_json(self._job)
            except WfstdecError as error:
                raise WfstdecError(f"{error}; delete {self.folder} to start again") from None
            if started.get("format_version") != FORMAT_VERSION:
                raise WfstdecError(f"{self._job} is of another version: upgrade wfstdec")
            if changed := difference(started["identity"], identity):
                raise self.refusal(changed)
            return None
        if resume and not self._job.exists() and (finished := self._receipt()):
            if changed := difference(finished["identity"], identity):
                raise self.refusal(changed)
            is_piped = None in (finished["identity"]["the input"], identity["the input"])
            if is_piped and checksum() != finished.get("lines"):
                raise self.refusal("the input")
            return int(finished["failures"])
        self._discard_sections()
        stored = {"format_version": FORMAT_VERSION, "identity": identity}
        write_atomically(self._job, json.dumps(stored, indent=2).encode())
        return None

    def add(self, entries: Sequence[Entry], rank: int) -> None:
        for section, own in itertools.groupby(sorted(entries), lambda each: each.id // _SECTION):
            (folder := self.folder / f"{section}.lines").mkdir(exist_ok=True)
            # The first line break ends any record that a kill cut short.
            text = "".join(f"\n{json.dumps(entry)}" for entry in own)
            with (folder / f"{rank}.jsonl").open("ab") as stream:
                stream.write(text.encode())

    def entries(self, first: int, last: int) -> dict[int, Entry]:
        """Those from id `first` to `last`, and the others of their sections."""
        found = {}
        for section in range(first // _SECTION, last // _SECTION + 1):
            for path in (self.folder / f"{section}.lines").glob("*.jsonl"):
                for record in path.read_bytes().split(b"\n"):
                    with suppress(ValueError, TypeError):
                        entry = Entry(*json.loads(record))
                        found[entry.id] = entry
        return found

    def in_order(self, first: int) -> Iterator[Entry]:
        """From id `first` to the first that is missing."""
        while first in (found := self.entries(first, first)):
            while first in found:
                yield found[first]
                first += 1

    def reaches(self, first: int) -> bool:
        """Whether it has any line from id `first` on."""
        last = max((int(each.stem) for each in self.folder.glob("[0-9]*.lines")), default=0)
        starts = range(first // _SECTION * _SECTION, (last + 1) * _SECTION, _SECTION)
        return any(line >= first for start in starts for line in self.entries(start, start))

    def finish(self, identity: Identity, failures: int, checksum: int) -> None:
        """A receipt in the cache lets `--resume` tell that the output is whole."""
        if self._output.is_file():
            with self._output.open("ab") as stream:
                os.fsync(stream.fileno())
            receipt = {"identity": identity, "output": digest(self._output), "failures": failures}
            receipt["lines"] = checksum
            with suppress(OSError, RuntimeError):
                (path := self._receipt_path()).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, json.dumps(receipt).encode())
        self._discard_sections()

    def _discard_sections(self) -> None:
        self._job.unlink(missing_ok=True)
        for section in self.folder.glob("[0-9]*.lines"):
            shutil.rmtree(section)

    def _receipt(self) -> Any:
        with suppress(OSError, RuntimeError, WfstdecError, KeyError, TypeError):
            receipt = read_json(self._receipt_path())
            return receipt if receipt["output"] == digest(self._output) else None
        return None

    def _receipt_path(self) -> Path:
        name = hashlib.sha256(os.fsencode(self._output)).hexdigest()[:32]
        return cache_folder() / "finished" / f"{name}.json"
