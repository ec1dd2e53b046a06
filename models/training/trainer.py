"""The training loop."""

import itertools
import math
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import sacrebleu
import torch
from tqdm import tqdm

from wfstdec.core.processes import ALONE, Team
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
        team: Team = ALONE,
    ) -> None:
        delay = {"batches_per_update": recipe.training.batches_per_update * team.size}
        self._settings, self._team = recipe.training.model_copy(update=delay), team
        recipe = recipe.model_copy(update={"training": self._settings})
        self._translate = translate
        self._device = device
        self._run = RunFolder(out)
        team.led(lambda: self._run.check_usable(recipe, resume))
        team.led(lambda: check_alignment(recipe, data))

        torch.manual_seed(self._settings.seed)
        if saved := team.led(self._run.checkpoints):
            self._model = TranslationModel.load(saved[-1])
        else:
            self._model = TranslationModel(*team.led(lambda: model_parts(recipe, data)))
        self._optimiser = Optimiser(self._model.network.to(device), self._settings, device)
        self._optimiser.share_with(team)
        self._progress = Progress()
        if saved:
            state, self._progress = self._run.last_state()
            self._optimiser.restore(state)

        train = encode_corpus(self._model, recipe, data, "train")
        dev = encode_corpus(self._model, recipe, data, "dev")
        self._checksum = train.checksum()
        if self._progress.corpus_checksum not in (None, self._checksum):
            raise WfstdecError(
                f"cannot resume {out}: {data / recipe.source.train} and "
                f"{data / recipe.target.train} are not the pairs that it was started with"
            )
        settings, start_token = self._settings, self._model.target.vocabulary.eos
        batching = settings.batch_tokens, start_token, device, settings.batch_sentences
        self._train, self._dev = Batches(train, *batching), Batches(dev, *batching)
        self._updates, self._checkpoint_every = settings.schedule_in_updates(len(self._train))
        files = ParallelFiles(recipe, data, "dev")
        self._dev_text = [
            (source, target.text())
            for source, target in zip(files.sources(), files.targets(), strict=True)
            if source is not None and target and target.words
        ]

        # No process may still be reading a checkpoint when the leader replaces it.
        team.sum(0)
        team.led(lambda: self._begin(recipe, train, dev))

    def _begin(self, recipe: Recipe, train: Corpus, dev: Corpus) -> None:
        parameters, device = sum(p.numel() for p in self._model.network.parameters()), self._device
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
        losses: list[float] = []
        tokens, since, cpu_since = 0, time.monotonic(), time.process_time()
        is_hidden = None if team.leads else True
        with tqdm(total=last, initial=done, unit="update", disable=is_hidden) as bar:
            for update in range(done + 1, last + 1):
                if self._out_of_patience():
                    break
                rate = learning_rate(settings, update, max(last, self._updates))
                delayed = list(itertools.islice(batches, settings.batches_per_update))
                count = sum(map(self._train.tokens, delayed))
                losses.append(self._update(update, delayed, rate, count))
                tokens += count
                bar.set_postfix(loss=f"{losses[-1] * team.size:.3f}", refresh=False)
                bar.update()
                at_checkpoint = update % self._checkpoint_every == 0 or update == last
                if at_checkpoint or update % _LOG_EVERY == 0:
                    values = {
                        "passes": round(update * settings.batches_per_update / len(self._train), 3),
                        "loss": team.sum(sum(losses)) / len(losses),
                        "learning_rate": rate,
                        "tokens_per_second": round(tokens / (time.monotonic() - since)),
                        "cpu_seconds": round(team.sum(time.process_time() - cpu_since), 2),
                    }
                    team.led(partial(self._run.log, "update", update=update, **values))
                    if at_checkpoint:
                        self._progress = team.led(partial(self._checkpoint, update))
                    losses, tokens = [], 0
                    since, cpu_since = time.monotonic(), time.process_time()
        team.led(partial(self._finish, last))

    def _update(
        self, update: int, delayed: Sequence[np.ndarray], rate: float, tokens: int
    ) -> float:
        team = self._team
        if team.size > 1:
            # Each process has its own dropout, which a resumed run can draw again.
            seeds = np.random.SeedSequence([self._settings.seed, update, team.rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
        own = [self._train.batch(rows) for rows in delayed[team.rank :: team.size]]
        return _finite(self._optimiser.update(own, rate, tokens), update)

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


def _finite(loss: float, update: int) -> float:
    if not math.isfinite(loss):
        raise WfstdecError(f"the loss is {loss} at update {update}: lower training.learning_rate")
    return loss


def _say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
