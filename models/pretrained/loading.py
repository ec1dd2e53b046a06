"""Loads a checkpoint with transformers, and turns its failures into one line."""

import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from transformers.models.auto import modeling_auto as auto
from transformers.utils import (
    cached_file,
    find_adapter_config_file,
    is_peft_available,
    logging,
    resolve_revision,
)

from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.models.pretrained.weights import MissingWeightsError, Weights

_REMEDY = "give a model's name on the Hugging Face Hub, or a folder from `save_pretrained`"


class _Repository(NamedTuple):
    """A folder, or one commit of a model on the Hub."""

    name: str
    revision: str | None


class Checkpoint:
    """Reads the config and the tokenizer at once, so mistakes show before the weights load."""

    def __init__(self, name: str, revision: str | None, trust_remote_code: bool) -> None:
        _check_folder(name)
        self.name = str(path_of(name)) if path_of(name).exists() else name
        self._trusts_code = trust_remote_code
        self.identity = self.name, revision, trust_remote_code
        self.lock = threading.Lock()  # A tokenizer changes its own settings while it runs.
        with self._loading("config"):
            # With the commit known, the Hub is not asked about each file that is cached.
            self._given = _Repository(self.name, resolve_revision(self.name, revision or None))
            # An adapter, such as LoRA, takes its config and perhaps its tokenizer from its base.
            self._adapter = find_adapter_config_file(self.name, revision=self._given.revision)
            self._base = self._base_of(Path(self._adapter)) if self._adapter else self._given
        with self._loading("config", self._base.name):
            self.config: Any = self._read(transformers.AutoConfig, self._base)
        self._class = self._model_class()
        with self._loading("tokenizer"):
            has_tokenizer = not self._adapter or _fetch_file(self._given, "tokenizer_config.json")
            repository = self._given if has_tokenizer else self._base
            self.tokenizer: Any = self._read(
                transformers.AutoTokenizer, repository, config=self.config
            )
        # Without its files, transformers makes a tokenizer of special tokens and little else.
        if len(self.tokenizer) <= len(self.tokenizer.added_tokens_decoder) + 1:
            raise WfstdecError(f"{name} has no tokenizer: save one there with `save_pretrained`")

    @property
    def has_plain_weights(self) -> bool:
        """Whether its tensors are all there is to it, with no need of transformers to read them."""
        config = self.config
        runs_code = self._trusts_code and hasattr(config, "auto_map")
        is_quantised = getattr(config, "quantization_config", None)
        names_its_file = getattr(config, "transformers_weights", None)
        return not (self._adapter or runs_code or is_quantised or names_its_file)

    @property
    def is_speech_model(self) -> bool:
        return self.config.model_type == "whisper"

    def feature_extractor(self) -> Any:
        with self._loading("feature extractor"):
            return self._read(transformers.AutoFeatureExtractor, self._base)

    @cached_property
    def generation_config(self) -> Any:
        name, revision = self._base
        with self._loading("generation config"):
            try:
                return transformers.GenerationConfig.from_pretrained(name, revision=revision)
            except OSError:
                # Old checkpoints keep it among the model's own settings.
                settings, _ = transformers.PreTrainedConfig.get_config_dict(name, revision=revision)
                return transformers.GenerationConfig.from_model_config(settings)

    @contextmanager
    def weights(self) -> Iterator[Weights]:
        """Yields the stored tensors. A damaged file may fail only when one of them is taken."""
        with self._loading("weights"):
            yield Weights(self.name, partial(_fetch_file, self._base))

    def model(self, dtype: torch.dtype, **arguments: Any) -> Any:
        """Loads the whole model, as transformers runs it."""
        with self._loading("weights"):
            model, report = self._read(
                self._class, self._given, dtype=dtype, output_loading_info=True, **arguments
            )
        # Old checkpoints leave out this bias, which is then zero.
        missing = set(report["missing_keys"]) - {"final_logits_bias"}
        if missing:
            raise MissingWeightsError(self.name, min(missing))
        return model.eval().requires_grad_(False)

    def _read(self, kind: Any, repository: _Repository, **arguments: Any) -> Any:
        name, revision = repository
        return kind.from_pretrained(
            name, revision=revision, trust_remote_code=self._trusts_code, **arguments
        )

    def _base_of(self, adapter_config: Path) -> _Repository:
        """Finds an adapter's base as transformers does: in its folder, or else by its config."""
        if not is_peft_available():
            raise WfstdecError(
                f"{self.name} holds an adapter, such as LoRA, and only peft can apply it: "
                "run `pip install peft`"
            )
        if (Path(self.name) / "config.json").is_file():
            return self._given
        base = json.loads(adapter_config.read_bytes()).get("base_model_name_or_path")
        if not base or (base[0] in "./~" and not Path(base).is_dir()):
            raise WfstdecError(
                f"{self.name} holds only an adapter, and its base model ({base or 'unnamed'}) "
                "is not there: correct base_model_name_or_path in its adapter_config.json"
            )
        return _Repository(base, resolve_revision(base))

    def _model_class(self) -> Any:
        """Returns transformers' class for the model, and raises if it cannot score tokens."""
        config = self.config
        kind = config.model_type
        is_decoder = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
        is_remote = hasattr(config, "auto_map")
        if self.is_speech_model:
            return None
        if getattr(config, "is_encoder_decoder", False):
            if kind in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES or is_remote:
                return transformers.AutoModelForSeq2SeqLM
            what = f"a {kind} model, which does not read text and write text"
        elif kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not is_decoder:
            what = "an encoder-only model, which cannot score the next token"
        elif kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or is_remote:
            return transformers.AutoModelForCausalLM
        else:
            what = f"a {kind} model, which cannot score the next token"
        raise WfstdecError(f"{self.name} is {what}: use a seq2seq or causal language model")

    @contextmanager
    def _loading(self, part: str, name: str | None = None) -> Iterator[None]:
        """Quietens transformers, and turns any error in the block into one about `part`."""
        verbosity = logging.get_verbosity()
        had_bars = logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        if not sys.stderr.isatty():
            logging.disable_progress_bar()
        try:
            yield
        except WfstdecError:
            raise
        except Exception as error:  # each file format's library raises errors of its own
            raise WfstdecError(_explain(name or self.name, part, error)) from error
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()


def _explain(name: str, part: str, error: Exception) -> str:
    reason = " ".join(str(error).split())
    if "trust_remote_code" in reason:
        return (
            f"{name} needs to run code of its own: read that code and, "
            "if you trust it, set the key trust_remote_code=true"
        )
    if isinstance(error.__cause__ or error, RepositoryNotFoundError | HFValidationError):
        return f"no model named {name}: {_REMEDY}"
    remedy = f"; {_REMEDY}" if part == "config" else ""
    return f"cannot load the {part} of {name}: {reason[:300].rstrip('.')}{remedy}"


def _check_folder(name: str) -> None:
    folder = path_of(name)
    is_path = folder.exists() or name[0] in "./~"
    has_config = any((folder / file).is_file() for file in ("config.json", "adapter_config.json"))
    if is_path and not has_config:
        reason = "it has no config.json" if folder.is_dir() else "there is no such folder"
        raise WfstdecError(f"no model at {name}: {reason}; {_REMEDY}")
    if (folder / "target.model").exists() and (folder / "source.model").exists():
        raise WfstdecError(f"{name} is a model from `wfstdec train`: write nmt:{name}")


def _fetch_file(repository: _Repository, name: str) -> Path | None:
    """Returns the file's path, after any download, or None if the repository has no such file."""
    path = cached_file(
        repository.name,
        name,
        revision=repository.revision,
        _raise_exceptions_for_missing_entries=False,
    )
    return None if path is None else Path(path)
