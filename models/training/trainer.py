"""The training loop."""

import itertools
import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import sacrebleu
import torch
from tqdm import tqdm

from wfstdec.core.processes import SINGLE_PROCESS, Team
from wfstdec.errors import WfstdecError
from wfstdec.models.folder import TranslationModel
from wfstdec.models.recipe import Recipe
from wfstdec.models.training.averaging import average_models
from wfstdec.models.training.batches import Batches
from wfstdec.models.training.corpus import check_alignment, encode_corpus
from wfstdec.models.training.new_model import model_parts
from wfstdec.models.training.optimiser import Optimiser, learning_rate
from wfstdec.models.training.run_folder import Progress, RunFolder
from wfstdec.models.training.sequences import Corpus
from wfstdec.models.training.sides import ParallelFiles
from wfstdec.syntax.sentences import Sentence

# The search lies above this package, so the caller supplies it.
Translate = Callable[[TranslationModel, Sequence[str | Sentence]], list[str]]

_LOG_EVERY = 50


@dataclass
class _Interval:
    """The updates since the last line of the log."""

    losses: list[float] = field(default_factory=list)
    tokens: int = 0
    start: float = field(default_factory=time.monotonic)
    cpu_start: float = field(default_factory=time.process_time)


class Trainer:
    """Prepares a run, new or resumed. `train` carries it out.

    Each process of a `team` takes `batches_per_update` batches, so the run is that of one process
    with them all. Only the leader writes.
    """

    def __init__(
        self,
        recipe: Recipe,
        data: Path,
        out: Path,
        translate: Translate,
        device: torch.device,
        resume: bool = False,
        team: Team = SINGLE_PROCESS,
    ) -> None:
        delay = {"batches_per_update": recipe.training.batches_per_update * team.size}
        self._settings = recipe.training.model_copy(update=delay)
        self._team = team
        recipe = recipe.model_copy(update={"training": self._settings})
        self._translate = translate
        self._device = device
        self._run = RunFolder(out)
        team.on_leader(lambda: self._run.check_usable(recipe, resume))
        team.on_leader(lambda: check_alignment(recipe, data))

        self._load_or_create(recipe, data)
        train = encode_corpus(self._model, recipe, data, "train")
        dev = encode_corpus(self._model, recipe, data, "dev")
        self._checksum = train.checksum()
        if self._progress.corpus_checksum not in (None, self._checksum):
            raise WfstdecError(
                f"cannot resume {out}: {data / recipe.source.train} and "
                f"{data / recipe.target.train} are not the pairs that it was started with"
            )
        self._train = self._batches(train)
        self._dev = self._batches(dev)
        self._updates, self._checkpoint_every = self._settings.schedule_in_updates(len(self._train))
        self._dev_text = _text_pairs(ParallelFiles(recipe, data, "dev"))

        # No process may still be reading a checkpoint when the leader replaces it.
        team.barrier()
        team.on_leader(lambda: self._begin(recipe, train, dev))

    def _load_or_create(self, recipe: Recipe, data: Path) -> None:
        """Sets the model, the optimiser and the progress, from the last checkpoint if any."""
        team = self._team
        torch.manual_seed(self._settings.seed)
        checkpoints = team.on_leader(self._run.checkpoints)
        if checkpoints:
            self._model = TranslationModel.load(checkpoints[-1])
        else:
            self._model = TranslationModel(*team.on_leader(lambda: model_parts(recipe, data)))
        network = self._model.network.to(self._device)
        self._optimiser = Optimiser(network, self._settings, self._device)
        self._optimiser.share_with(team)
        self._progress = Progress()
        if checkpoints:
            state, self._progress = self._run.last_state()
            self._optimiser.restore(state)

    def _batches(self, corpus: Corpus) -> Batches:
        settings = self._settings
        start_token = self._model.target.vocabulary.eos
        return Batches(
            corpus, settings.batch_tokens, start_token, self._device, settings.batch_sentences
        )

    def _begin(self, recipe: Recipe, train: Corpus, dev: Corpus) -> None:
        parameters = sum(p.numel() for p in self._model.network.parameters())
        device = self._device
        self._run.begin(recipe)
        self._run.log(
            "start",
            update=self._progress.update,
            pairs=len(train.sources),
            skipped=train.skipped,
            mean_target_length=float(train.targets.lengths().mean()) - 1,
            dev_pairs=len(dev.sources),
            dev_skipped=dev.skipped,
            source_vocabulary=len(self._model.source.vocabulary),
            target_vocabulary=len(self._model.target.vocabulary),
            batches_per_pass=len(self._train),
            parameters=parameters,
            device=str(device),
            processes=self._team.size,
            precision=str(self._optimiser.dtype).removeprefix("torch."),
        )
        _say(f"{len(train.sources)} training pairs; {train.describe_skipped()}")
        _say(f"{len(dev.sources)} dev pairs; {dev.describe_skipped()}")
        _say(f"{parameters:,} parameters on {device}; {len(self._train)} batches a pass")
        if self._progress.update:
            _say(f"resuming after update {self._progress.update}")

    def train(self, max_updates: int | None = None) -> None:
        """Trains up to `max_updates` in all, then writes the averaged model."""
        settings, team = self._settings, self._team
        done = self._progress.update
        last = max(done, max_updates or self._updates)
        batches = self._train.endless(settings.seed, done * settings.batches_per_update)
        interval = _Interval()
        is_hidden = None if team.is_leader else True
        with tqdm(total=last, initial=done, unit="update", disable=is_hidden) as bar:
            for update in range(done + 1, last + 1):
                if self._out_of_patience():
                    break
                rate = learning_rate(settings, update, max(last, self._updates))
                delayed = list(itertools.islice(batches, settings.batches_per_update))
                count = sum(map(self._train.tokens, delayed))
                loss = self._update(update, delayed, rate, count)
                interval.losses.append(loss)
                interval.tokens += count
                bar.set_postfix(loss=f"{loss * team.size:.3f}", refresh=False)
                bar.update()
                at_checkpoint = update % self._checkpoint_every == 0 or update == last
                if at_checkpoint or update % _LOG_EVERY == 0:
                    self._log_updates(update, rate, interval)
                    if at_checkpoint:
                        self._progress = team.on_leader(partial(self._checkpoint, update))
                    interval = _Interval()
        team.on_leader(partial(self._finish, last))

    def _log_updates(self, update: int, rate: float, interval: _Interval) -> None:
        team = self._team
        values = {
            "passes": round(update * self._settings.batches_per_update / len(self._train), 3),
            "loss": team.sum(sum(interval.losses)) / len(interval.losses),
            "learning_rate": rate,
            "tokens_per_second": round(interval.tokens / (time.monotonic() - interval.start)),
            "cpu_seconds": round(team.sum(time.process_time() - interval.cpu_start), 2),
        }
        team.on_leader(partial(self._run.log, "update", update=update, **values))

    def _update(
        self, update: int, delayed: Sequence[np.ndarray], rate: float, tokens: int
    ) -> float:
        team = self._team
        if team.size > 1:
            # Each process has its own dropout, which a resumed run can draw again.
            seeds = np.random.SeedSequence([self._settings.seed, update, team.rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
        batches = [self._train.batch(rows) for rows in delayed[team.rank :: team.size]]
        return _finite(self._optimiser.update(batches, rate, tokens), update)

    def _out_of_patience(self) -> bool:
        return 0 < self._settings.patience <= self._progress.checkpoints_since_best

    def _dev_bleu(self, model: TranslationModel) -> float:
        model.network.eval()
        sources, references = zip(*self._dev_text, strict=True)
        metric = sacrebleu.BLEU(tokenize=self._settings.dev_tokenize, force=True)
        # How often the model is judged must not change its dropout.
        with torch.random.fork_rng(devices=[]):
            translations = self._translate(model, sources)
        return metric.corpus_score(translations, [references]).score

    def _checkpoint(self, update: int) -> Progress:
        # Checked before saving, so that diverged weights never displace a good checkpoint.
        loss = _finite(self._optimiser.cross_entropy(self._dev.one_pass()), update)
        bleu = self._dev_bleu(self._model)
        reached = self._progress.model_copy(
            update={"update": update, "corpus_checksum": self._checksum}
        )
        # A run that does not stop here has no such checkpoint, so it must leave no trace in the
        # patience or the average of a run that is resumed.
        provisional = update % self._checkpoint_every != 0
        self._progress = reached if provisional else reached.judged(bleu, self._settings.min_gain)
        # With patience, enough are kept that the best one is still there at the stop.
        keep = max(self._settings.average_last, self._settings.patience + 1)
        self._run.save_checkpoint(
            self._model, self._optimiser.state(), self._progress, keep=keep, provisional=provisional
        )
        self._run.log("checkpoint", update=update, dev_loss=loss, dev_bleu=bleu)
        _say(f"update {update}: dev loss {loss:.3f}, dev BLEU {bleu:.1f}")
        return self._progress

    def _finish(self, last: int) -> None:
        if self._progress.update < last:
            _say(
                f"stopping early: no better dev BLEU in {self._settings.patience} checkpoint(s); "
                f"the best was at update {self._progress.best_update}"
            )
        checkpoints = self._run.checkpoints()[-self._settings.average_last :]
        average_models(checkpoints).save(self._run.path, getattr(torch, self._settings.saved_dtype))
        # Read back, so that the score is that of the weights as they were rounded.
        model = TranslationModel.load(self._run.path)
        model.network.to(self._device)
        bleu = self._dev_bleu(model)
        averaged = [int(path.name) for path in checkpoints]
        self._run.log(
            "end",
            update=self._progress.update,
            stopped_early=self._out_of_patience(),
            best_update=self._progress.best_update or None,
            averaged=averaged,
            dev_bleu=bleu,
        )
        mean = f"the mean of {len(averaged)} checkpoint(s)"
        _say(f"wrote {self._run.path}, {mean}: dev BLEU {bleu:.1f}")


def _text_pairs(files: ParallelFiles) -> list[tuple[str | Sentence, str]]:
    return [
        (source, target.text())
        for source, target in zip(files.sources(), files.targets(), strict=True)
        if source is not None and target and target.words
    ]


def _finite(loss: float, update: int) -> float:
    if not math.isfinite(loss):
        raise WfstdecError(f"the loss is {loss} at update {update}: lower training.learning_rate")
    return loss


def _say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
