"""A translation model, and the self-contained folder that stores it."""

import os
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch

from wfstdec.errors import WfstdecError
from wfstdec.linearise import Form, Labels
from wfstdec.models.recipe import Architecture, Preprocessing, RnnShape
from wfstdec.models.rnn import Rnn
from wfstdec.models.transformer import Transformer
from wfstdec.representation import Representation
from wfstdec.settings import Settings, read_json
from wfstdec.subwords import Subwords

FORMAT_VERSION = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
SOURCE_SUBWORDS = "source.model"
TARGET_SUBWORDS = "target.model"


class ModelConfig(Settings):
    format_version: Literal[1] = 1
    model: Architecture
    source: Preprocessing
    representation: Form
    tags: tuple[str, ...]
    phrases: tuple[str, ...]


class TranslationModel:
    """A network with its tokenizers. The weights are random until loaded or trained."""

    def __init__(self, config: ModelConfig, source: Subwords, target: Subwords) -> None:
        self.config = config
        self.source = source
        self.target = Representation(
            config.representation, target, Labels(config.tags, config.phrases)
        )
        shape, sizes = config.model, (len(source.vocabulary), len(self.target.vocabulary))
        self.network = (
            Rnn(shape, *sizes) if isinstance(shape, RnnShape) else Transformer(shape, *sizes)
        )

    def encode_source(self, text: str) -> list[int]:
        return [*self.source.encode(self.config.source.apply(text)), self.source.vocabulary.eos]

    def save(self, folder: Path, dtype: torch.dtype = torch.float32) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        weights = {
            name: tensor.to("cpu", dtype if tensor.is_floating_point() else tensor.dtype)
            for name, tensor in self.network.state_dict().items()
        }
        write_atomically(folder / WEIGHTS, safetensors.torch.save(weights))
        write_atomically(folder / SOURCE_SUBWORDS, self.source.serialised)
        write_atomically(folder / TARGET_SUBWORDS, self.target.subwords.serialised)
        # Last, because a folder counts as a model once it has a config.
        write_atomically(folder / CONFIG, f"{self.config.model_dump_json(indent=2)}\n".encode())

    @classmethod
    def load(cls, folder: Path) -> "TranslationModel":
        """Loads float32 weights on the CPU, with dropout off."""
        config = _read_config(folder)
        source = Subwords.load(folder / SOURCE_SUBWORDS)
        target = Subwords.load(folder / TARGET_SUBWORDS)
        with torch.random.fork_rng(devices=[]):
            model = cls(config, source, target)
        try:
            model.network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
        except (OSError, safetensors.SafetensorError) as error:
            raise WfstdecError(f"cannot read {folder / WEIGHTS}: {error}") from None
        except RuntimeError:
            raise WfstdecError(
                f"{folder / WEIGHTS} does not fit the config and tokenizers beside it"
            ) from None
        model.network.eval()
        return model


def write_atomically(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{path.name}.partial")
    with temporary.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    temporary.replace(path)


def _read_config(folder: Path) -> ModelConfig:
    path = folder / CONFIG
    if not path.is_file():
        reason = f"it has no {CONFIG}" if folder.is_dir() else "there is no such folder"
        raise WfstdecError(f"no model at {folder}: {reason}")
    values = read_json(path)
    if not isinstance(values, dict) or "format_version" not in values:
        raise WfstdecError(f"{folder} is not a model from `wfstdec train`")
    if values["format_version"] != FORMAT_VERSION:
        raise WfstdecError(
            f"{path} has format version {values['format_version']}, and this wfstdec reads "
            f"version {FORMAT_VERSION}: upgrade wfstdec"
        )
    return ModelConfig.checked(values, path)
