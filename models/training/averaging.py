"""Checkpoint averaging."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from wfstdec.errors import WfstdecError
from wfstdec.models.folder import TranslationModel
from wfstdec.models.training.run_folder import RunFolder, require_empty_folder

Weights = Mapping[str, Tensor]


def mean_weights(newest: Weights, others: Iterable[Weights]) -> dict[str, Tensor]:
    """Averages state dicts in float64. Integer buffers are those of `newest`."""
    # Sums are copies, so a weight that has two names is not added to twice.
    sums = {
        name: tensor.to(torch.float64, copy=True)
        for name, tensor in newest.items()
        if tensor.is_floating_point()
    }
    count = 1
    for weights in others:
        count += 1
        for name, total in sums.items():
            total += weights[name]
    means = {name: (total / count).to(newest[name].dtype) for name, total in sums.items()}
    return {**newest, **means}


def average_models(folders: Sequence[Path]) -> TranslationModel:
    """Averages models of one shape and vocabulary, which are read one at a time."""
    result = TranslationModel.load(folders[-1])

    def others() -> Iterator[Weights]:
        for folder in folders[:-1]:
            model = TranslationModel.load(folder)
            if _identity(model) != _identity(result):
                raise WfstdecError(
                    f"cannot average {folder} with {folders[-1]}: their configs or subwords differ"
                )
            yield model.network.state_dict()

    result.network.load_state_dict(mean_weights(result.network.state_dict(), others()))
    return result


def write_average(
    folders: Sequence[Path], out: Path, dtype: torch.dtype, last: int | None = None
) -> Sequence[Path]:
    """Saves the mean of `folders`, or of one run's `last` checkpoints. Returns those averaged."""
    require_empty_folder(out)
    if last is not None:
        if len(folders) != 1:
            raise WfstdecError(f"--last takes one run folder, not {len(folders)}")
        checkpoints = RunFolder(folders[0]).checkpoints()
        if len(checkpoints) < last:
            raise WfstdecError(f"--last {last}: {folders[0]} has {len(checkpoints)} checkpoint(s)")
        folders = checkpoints[-last:]
    average_models(folders).save(out, dtype)
    return folders


def _identity(model: TranslationModel) -> tuple[object, ...]:
    return model.config, model.source.vocabulary, model.target.vocabulary
