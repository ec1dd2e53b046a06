"""Reads a checkpoint's tensors one at a time, so that each can be packed and then let go."""

import json
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from wfstdec.errors import WfstdecError
from wfstdec.models.inference.heap import trim_heap

# In the order in which transformers looks for them.
_FILE_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# Memory that has been read through goes back to the system after this many bytes.
_RELEASE_BYTES = 2**25


class MissingWeightsError(WfstdecError):
    def __init__(self, checkpoint: str, tensor: str) -> None:
        super().__init__(
            f"{checkpoint} has no weights for {tensor}, so it cannot predict tokens: "
            "use a seq2seq or causal language model"
        )


class Weights:
    """The tensors of a checkpoint, by name.

    `find` gives the path of one of the checkpoint's files, or None if there is no such file.
    """

    def __init__(self, checkpoint: str, find: Callable[[str], Path | None]) -> None:
        self._checkpoint = checkpoint
        self._untrimmed_bytes = 0
        self._locations: dict[str, tuple[_Safetensors | _Pickle, str]] = {}
        for path, listed_names in _files(find).items():
            file = _Safetensors(path) if path.suffix == ".safetensors" else _Pickle(path)
            for stored_name in listed_names or file.names():
                # A model with an output layer puts one of these before its body's names.
                name = stored_name.removeprefix("model.").removeprefix("transformer.")
                self._locations[name] = file, stored_name

    def __contains__(self, name: str) -> bool:
        return name in self._locations

    def take(self, name: str, *shape: int) -> Tensor:
        """Returns a tensor in float32, and checks its shape. Each tensor can be taken once."""
        if name not in self._locations:
            raise MissingWeightsError(self._checkpoint, name)
        if self._untrimmed_bytes > _RELEASE_BYTES:
            trim_heap()
            self._untrimmed_bytes = 0
        file, stored_name = self._locations.pop(name)
        tensor = file.take(stored_name)
        self._untrimmed_bytes += tensor.nbytes
        if tensor.shape != shape:
            raise WfstdecError(
                f"the weights of {self._checkpoint} do not fit its config: "
                f"{name} has the shape {tuple(tensor.shape)}, and should have {shape}"
            )
        return tensor.detach().float()


def _files(find: Callable[[str], Path | None]) -> dict[Path, list[str]]:
    """Maps each file of weights to its tensors' names, which are empty if there is no index."""
    path = next(filter(None, map(find, _FILE_NAMES)), None)
    if path is None:
        raise FileNotFoundError("it has no model.safetensors or pytorch_model.bin")
    if path.suffix != ".json":
        return {path: []}
    names_by_shard: dict[str, list[str]] = {}
    for name, shard in json.loads(path.read_bytes())["weight_map"].items():
        names_by_shard.setdefault(shard, []).append(name)
    files = {}
    for shard, names in names_by_shard.items():
        stays_inside = not Path(shard).is_absolute() and ".." not in Path(shard).parts
        shard_path = find(shard) if stays_inside else None
        if shard_path is None:
            raise FileNotFoundError(f"its index lists {shard}, which is not among its files")
        files[shard_path] = names
    return files


class _Safetensors:
    def __init__(self, path: Path) -> None:
        # The pages of a mapped file would stay in memory beside the packed weights.
        self._file = safetensors.safe_open(path, "pt", backend="pread")

    def names(self) -> Collection[str]:
        return self._file.keys()

    def take(self, name: str) -> Tensor:
        return self._file.get_tensor(name)


class _Pickle:
    """A file from `torch.save`. One from before PyTorch 1.6 can only be read whole."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._can_map = zipfile.is_zipfile(path)
        self._tensors: dict[str, Tensor] | None = None
        self._mapped_bytes = 0

    def names(self) -> Collection[str]:
        return list(self._opened())

    def take(self, name: str) -> Tensor:
        tensor = self._opened().pop(name)
        if not self._can_map:
            return tensor
        self._mapped_bytes += tensor.nbytes
        if self._mapped_bytes > _RELEASE_BYTES:
            # Pages that have been read stay in memory until the file is unmapped.
            self._tensors = None
            self._mapped_bytes = 0
        return tensor.clone()

    def _opened(self) -> dict[str, Tensor]:
        if self._tensors is None:
            self._tensors = torch.load(self._path, "cpu", weights_only=True, mmap=self._can_map)
        return self._tensors
