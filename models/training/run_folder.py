"""The files of a training run: recipe, log and checkpoints, beside the final model."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
from torch import Tensor

from wfstdec.errors import WfstdecError
from wfstdec.models.folder import CONFIG, TranslationModel
from wfstdec.models.recipe import Recipe
from wfstdec.text.files import read_lines, write_atomically
from wfstdec.text.locks import LOCK_FILE, lock_folder
from wfstdec.text.settings import Settings, read_json

_OPTIMISER = "optimiser.safetensors"
_PROGRESS = "progress.json"
_PROVISIONAL = "provisional"
# These do not alter the updates already made, so a resumed run may change them.
_ADJUSTABLE = {
    "updates",
    "passes",
    "patience",
    "min_gain",
    "dev_tokenize",
    "average_last",
    "checkpoint_every",
    "checkpoints_per_pass",
    "saved_dtype",
}


class Progress(Settings):
    format_version: Literal[1] = 1
    update: int = 0
    best_bleu: float = -1.0
    best_update: int = 0
    checkpoints_since_best: int = 0
    corpus_checksum: int | None = None

    def judged(self, bleu: float, min_gain: float = 0.0) -> "Progress":
        """Returns the progress once the checkpoint at `update` has scored `bleu`."""
        if not self.best_update or bleu > self.best_bleu + min_gain:
            best = {"best_bleu": bleu, "best_update": self.update, "checkpoints_since_best": 0}
            return self.model_copy(update=best)
        return self.model_copy(update={"checkpoints_since_best": self.checkpoints_since_best + 1})


def require_empty_folder(path: Path) -> None:
    """Refuses an output folder that holds anything. It need not exist."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise WfstdecError(f"{path} is not an empty folder: choose another --out")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._recipe = path / "recipe.json"
        self._log = path / "log.jsonl"
        self._checkpoints = path / "checkpoints"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs out. One that fails before it begins leaves no new folder."""
        is_new = not self.path.is_dir()
        if is_new:
            require_empty_folder(self.path)
        lock = lock_folder(self.path, f"another run is training in {self.path}")
        try:
            with lock:
                yield
        finally:
            (self.path / LOCK_FILE).unlink(missing_ok=True)
            if is_new and not any(self.path.iterdir()):
                self.path.rmdir()

    def check_usable(self, recipe: Recipe, resume: bool) -> None:
        """Refuses to write over anything but this recipe's own run."""
        if not self._recipe.exists():
            # A kill may have come while the recipe was being written.
            leftovers = {LOCK_FILE, f".{self._recipe.name}.partial"}
            if not self.path.is_dir() or any(p.name not in leftovers for p in self.path.glob("*")):
                require_empty_folder(self.path)
            return
        if not resume:
            raise WfstdecError(f"{self.path} holds a run: add --resume, or choose another --out")
        if not self.checkpoints():
            if (self.path / CONFIG).exists():
                raise WfstdecError(f"cannot resume {self.path}: it has a model but no checkpoint")
            return
        started = self._started_with()
        for section in ("source", "target", "model", "syntax", "training"):
            for key, value in getattr(started, section):
                if key not in _ADJUSTABLE and value != getattr(getattr(recipe, section), key, None):
                    setting = f"{section}.{key} = {json.dumps(value, ensure_ascii=False)}"
                    if key == "batches_per_update":
                        setting += ", over all processes"
                    raise WfstdecError(f"cannot resume {self.path}: it was started with {setting}")

    def begin(self, recipe: Recipe) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self._recipe, recipe.model_dump_json(indent=2).encode())
        self._checkpoints.mkdir(exist_ok=True)

    def log(self, event: str, **values: object) -> None:
        with self._log.open("a", encoding="utf-8") as stream:
            print(json.dumps({"event": event, **values}), file=stream)

    def events(self) -> list[dict[str, Any]]:
        """Reads the log, without what a later start superseded, or a last line that was cut off."""
        events: list[dict[str, Any]] = []
        for line in read_lines(self._log) if self._log.exists() else ():
            try:
                event = json.loads(line)
            except json.JSONDecodeError:
                continue
            if event["event"] == "start":
                events = [older for older in events if older["update"] <= event["update"]]
            events.append(event)
        return events

    def has_finished(self, recipe: Recipe) -> bool:
        """Says whether it holds the model of this very recipe, trained to its end."""
        events = self.events()
        if not events or events[-1]["event"] != "end" or self._started_with() != recipe:
            return False
        last, _ = recipe.training.schedule_in_updates(events[0]["batches_per_pass"])
        return bool(events[-1]["update"] >= last or events[-1]["stopped_early"])

    def _started_with(self) -> Recipe:
        return Recipe.checked(read_json(self._recipe), self._recipe)

    def checkpoints(self) -> list[Path]:
        """Lists them, oldest first. Each is a whole model folder."""
        found = self._numbered_folders()
        return [path for path in found[:-1] if not (path / _PROVISIONAL).exists()] + found[-1:]

    def _numbered_folders(self) -> list[Path]:
        found = [path for path in self._checkpoints.glob("*") if path.name.isdecimal()]
        return sorted(found, key=lambda path: int(path.name))

    def save_checkpoint(
        self,
        model: TranslationModel,
        optimiser: dict[str, Tensor],
        progress: Progress,
        *,
        keep: int,
        provisional: bool,
    ) -> None:
        """Saves, then deletes all but the last `keep`. A provisional one lasts until the next."""
        partial = self._checkpoints / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        model.save(partial)
        write_atomically(partial / _OPTIMISER, safetensors.torch.save(optimiser))
        write_atomically(partial / _PROGRESS, progress.model_dump_json().encode())
        if provisional:
            (partial / _PROVISIONAL).touch()
        partial.rename(self._checkpoints / f"{progress.update:07d}")
        kept = self.checkpoints()[-keep:]
        for older in self._numbered_folders()[:-1]:
            if older in kept:
                (older / _OPTIMISER).unlink(missing_ok=True)
            else:
                # Renamed first, so that an interruption leaves no half of a checkpoint.
                shutil.rmtree(older.rename(partial))

    def last_state(self) -> tuple[dict[str, Tensor], Progress]:
        last = self.checkpoints()[-1]
        try:
            optimiser = safetensors.torch.load_file(last / _OPTIMISER)
        except (OSError, safetensors.SafetensorError) as error:
            raise WfstdecError(f"cannot read {last / _OPTIMISER}: {error}") from None
        return optimiser, Progress.checked(read_json(last / _PROGRESS), last / _PROGRESS)
