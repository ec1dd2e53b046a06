"""An experiment's folder. Each piece of work is done once, whichever process asks for it."""

import json
import sys
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from wfstdec.annotation.overlap import seen_in_training
from wfstdec.core.devices import resolve_device
from wfstdec.decoding.decoder import Decoder, translate_greedily
from wfstdec.errors import WfstdecError
from wfstdec.experiments.corpus import Bundled, Corpus
from wfstdec.models.folder import WEIGHTS
from wfstdec.models.recipe import Recipe
from wfstdec.models.training.run_folder import RunFolder
from wfstdec.models.training.trainer import Trainer
from wfstdec.syntax.sentence_files import read_sentences
from wfstdec.syntax.sentences import Sentence
from wfstdec.text.files import read_lines, write_atomically
from wfstdec.text.settings import read_json

FORMAT_VERSION = 1
_SUBFOLDERS = "models", "locks", "cache", "translations"


@dataclass(frozen=True)
class Setup:
    """What the command line says."""

    study: str
    data: Path
    out: Path
    languages: Sequence[str] | None
    size: str
    assignments: Sequence[str]
    only: Sequence[str]
    no_train: bool
    tokenize: str | None
    device: str
    threads: int | None
    seeds: int = 1


@dataclass(frozen=True)
class System:
    """Runs that decode together, the external one first. Each predictor has its run's name."""

    runs: tuple[str, ...]
    wellformed: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)  # of `Decoder`
    suffix: str = ""  # tells it from the same runs with other options

    @property
    def name(self) -> str:
        parts = [*self.runs, "wellformed" if self.wellformed else "", self.suffix]
        return "+".join(filter(None, parts))


@dataclass(frozen=True)
class Translation:
    texts: list[str]
    scores: list[float | None]  # None where a line failed
    proven: list[bool | None]
    cpu_seconds: float


class Cost(NamedTuple):
    """What it took to train a run."""

    parameters: int
    pairs: int  # in one pass
    passes: float
    updates: int
    tokens: float
    cpu_seconds: float


class Workspace:
    _last_decoder: tuple[tuple[str, ...], Decoder] | None = None

    def __init__(
        self, setup: Setup, bundled: Mapping[str, Bundled], writes_raw_text: bool = True
    ) -> None:
        self.setup = setup
        self.corpus = Corpus(setup.data, setup.languages, writes_raw_text)
        self.tokenize = setup.tokenize or self.corpus.bleu_tokenizer
        self._unseen: dict[Path, list[int]] = {}
        self.recipes = self.corpus.recipes(bundled, setup.assignments)
        for run in setup.only:
            if run not in bundled:
                raise WfstdecError(f"--only {run}: the runs are {', '.join(bundled)}")
        self._device = resolve_device(setup.device)
        self._as_bundled = {run: Recipe.load(Path(name)) for run, (name, _) in bundled.items()}
        for run in self.recipes:
            for split in ("dev", "test"):
                self.source_path(run, split)
                self._reference_path(run, split)
            self.run(run).check_usable(self.recipes[run], resume=True)
        self._claim_folder()

    def _claim_folder(self) -> None:
        out = self.setup.out
        wanted = {"format_version": FORMAT_VERSION, "checksums": self.corpus.checksums()}
        manifest = out / "experiment.json"
        if not manifest.exists():
            if any(path.name not in _SUBFOLDERS for path in out.glob("[!.]*")):
                raise WfstdecError(f"{out} holds something else: choose another --out")
            self.corpus.check_annotation()
        for name in _SUBFOLDERS:
            (out / name).mkdir(parents=True, exist_ok=True)
        with self.lock("manifest"):
            if not manifest.exists():
                write_atomically(manifest, json.dumps(wanted, indent=2).encode())
        if read_json(manifest) != wanted:
            raise WfstdecError(f"{out} was started with other data: choose another --out")

    def lock(self, name: str) -> FileLock:
        return FileLock(self.setup.out / "locks" / name)

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.setup.out / "models" / name)

    def has_finished(self, *runs: str) -> bool:
        return all(self.run(run).has_finished(self.recipes[run]) for run in runs)

    def train(self, run: str, wait: bool) -> bool:
        """Returns False if another process is training it, and `wait` is off."""
        try:
            with self.lock(run).acquire(blocking=wait):
                if not self.has_finished(run):
                    say(f"training {run}")
                    folders = self.setup.data, self.run(run).path
                    recipe, device = self.recipes[run], self._device
                    Trainer(recipe, *folders, translate_greedily, device, resume=True).train()
        except Timeout:
            return False
        return True

    def cost(self, run: str) -> Cost:
        """Reads a finished run's log."""
        start, *events = self.run(run).events()
        updates = [event for event in events if event["event"] == "update"]
        passes = updates[-1]["passes"]
        tokens = passes * start["pairs"] * (start["mean_target_length"] + 1)
        seconds = max(sum(event["cpu_seconds"] for event in updates), 0.01)
        last_update = updates[-1]["update"]
        return Cost(start["parameters"], start["pairs"], passes, last_update, tokens, seconds)

    def source_path(self, run: str, split: str) -> Path:
        return self.corpus.path(self._as_bundled[run].source.dev.replace("dev", split))

    def _reference_path(self, run: str, split: str) -> Path:
        language = self._as_bundled[run].target.dev.split(".")[1]
        return self.corpus.reference_path(f"{split}.{language}")

    def references(self, run: str, split: str) -> list[str]:
        return list(read_lines(self._reference_path(run, split)))

    def unseen_lines(self, run: str) -> list[int]:
        """Lists the 0-based test lines whose references do not occur in the training text."""
        training = self._reference_path(run, "train")
        if training not in self._unseen:
            references = self.references(run, "test")
            seen = seen_in_training(references, training)
            self._unseen[training] = [n for n in range(len(references)) if n + 1 not in seen]
        return self._unseen[training]

    def sources(self, system: System, split: str) -> list[str | Sentence]:
        """They are annotated if any of the system's runs reads annotation."""
        run = max(system.runs, key=lambda run: self.recipes[run].source.format != "text")
        return list(read_sentences(self.source_path(run, split)))

    def specs(self, system: System) -> list[str]:
        specs = [f"{predictor_name(run)}=nmt:{self.run(run).path}" for run in system.runs]
        return [*specs, "wellformed"] if system.wellformed else specs

    def translate(self, system: System, split: str, lines: int | None = None) -> Translation | None:
        """Returns None until the system's runs have finished."""
        if not self.has_finished(*system.runs):
            return None
        name = f"{system.name}.{split}{lines or ''}"

        def decode() -> dict[str, Any]:
            say(f"decoding {name}")
            decoder = self._decoder(tuple(self.specs(system))).replace(**system.options)
            start = time.process_time()
            results = decoder.decode(self.sources(system, split)[:lines])
            for result in results:
                if result.error:
                    say(f"warning: {name}: line {result.id + 1} counts as empty: {result.error}")
            best = [result.hypotheses[0] if result.hypotheses else None for result in results]
            text = "".join(f"{result.text}\n" for result in results)
            write_atomically(self.setup.out / "translations" / f"{name}.txt", text.encode())
            return {
                "texts": [result.text for result in results],
                "scores": [hypothesis and hypothesis.score for hypothesis in best],
                "proven": [hypothesis and hypothesis.proven for hypothesis in best],
                "cpu_seconds": time.process_time() - start,
            }

        return Translation(**self.once(name, system, decode))

    def _decoder(self, specs: tuple[str, ...]) -> Decoder:
        """The systems of a table often differ only in their options, so the last is kept."""
        if self._last_decoder is None or self._last_decoder[0] != specs:
            decoder = Decoder(specs, device=self.setup.device, threads=self.setup.threads)
            self._last_decoder = specs, decoder
        return self._last_decoder[1]

    def once(self, name: str, system: System, work: Callable[[], Any]) -> Any:
        """Caches the work's JSON answer, until the system's weights or options change."""
        weights = [zlib.crc32((self.run(r).path / WEIGHTS).read_bytes()) for r in system.runs]
        key = json.dumps([FORMAT_VERSION, weights, system.options], sort_keys=True)
        path = self.setup.out / "cache" / f"{name}.json"
        with self.lock(name):
            try:
                return read_json(path)[key]
            except (WfstdecError, KeyError):
                answer = work()
            write_atomically(path, json.dumps({key: answer}).encode())
        return answer


def predictor_name(run: str) -> str:
    return run.replace("-", "_")


def say(message: str) -> None:
    print(message, file=sys.stderr)
