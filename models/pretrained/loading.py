"""Loads a checkpoint with transformers, and turns its failures into one line."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from transformers.models.auto import modeling_auto as auto
from transformers.utils import cached_file, logging

from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.models.pretrained.weights import MissingWeightsError, Weights


class Checkpoint:
    """Reads the config and the tokenizer at once, so mistakes show before the weights load."""

    def __init__(self, name: str, revision: str | None, trust_remote_code: bool) -> None:
        folder = path_of(name)
        self.name = str(folder) if folder.exists() else name
        if (folder.exists() or name[0] in "./~") and not (folder / "config.json").is_file():
            reason = "it has no config.json" if folder.is_dir() else "there is no such folder"
            raise WfstdecError(f"no model at {name}: {reason}; {_REMEDY}")
        if (folder / "target.model").exists() and (folder / "source.model").exists():
            raise WfstdecError(f"{name} is a model from `wfstdec train`: write nmt:{name}")
        self._keys: dict[str, Any] = {"trust_remote_code": trust_remote_code}
        self._keys |= {"revision": revision} if revision else {}
        with self._loading("config"):
            self.config: Any = transformers.AutoConfig.from_pretrained(self.name, **self._keys)
        self._class = self._model_class()
        with self._loading("tokenizer"):
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
                self.name, **self._keys
            )
        # Without its files, transformers makes a tokenizer of special tokens and little else.
        if len(self.tokenizer) <= len(self.tokenizer.added_tokens_decoder) + 1:
            raise WfstdecError(f"{name} has no tokenizer: save one there with `save_pretrained`")

    @property
    def has_plain_weights(self) -> bool:
        """Whether its tensors are all there is to it, with no need of transformers to read them."""
        config = self.config
        runs_code = self._keys["trust_remote_code"] and hasattr(config, "auto_map")
        is_quantised = getattr(config, "quantization_config", None)
        names_its_file = getattr(config, "transformers_weights", None)
        return not (runs_code or is_quantised or names_its_file)

    def generation_config(self) -> Any:
        """Old checkpoints keep it among the model's own settings."""
        with self._loading("generation config"):
            if self._file("generation_config.json"):
                return transformers.GenerationConfig.from_pretrained(self.name, **self._keys)
            settings, _ = transformers.PreTrainedConfig.get_config_dict(self.name, **self._keys)
            return transformers.GenerationConfig.from_model_config(settings)

    @contextmanager
    def weights(self) -> Iterator[Weights]:
        """The stored tensors. A file that is damaged may fail only when one of them is taken."""
        with self._loading("weights"):
            yield Weights(self.name, self._file)

    def model(self, dtype: torch.dtype, **keys: Any) -> Any:
        """The whole model, as transformers runs it."""
        with self._loading("weights"):
            model, report = self._class.from_pretrained(
                self.name, dtype=dtype, output_loading_info=True, **self._keys, **keys
            )
        # Old checkpoints leave out this bias, which is then zero.
        if missing := sorted(set(report["missing_keys"]) - {"final_logits_bias"}):
            raise MissingWeightsError(self.name, missing[0])
        return model.eval().requires_grad_(False)

    def _file(self, name: str) -> Path | None:
        """Downloads it if need be. None if the checkpoint has no such file."""
        path = cached_file(
            self.name,
            name,
            revision=self._keys.get("revision"),
            _raise_exceptions_for_missing_entries=False,
        )
        return None if path is None else Path(path)

    def _model_class(self) -> Any:
        config, kind = self.config, self.config.model_type
        is_remote = hasattr(config, "auto_map")
        if getattr(config, "is_encoder_decoder", False):
            if kind in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES or is_remote:
                return transformers.AutoModelForSeq2SeqLM
            what = f"a {kind} model, which does not read text and write text"
        elif kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not (
            getattr(config, "is_decoder", False) or getattr(config, "causal", False)
        ):
            what = "an encoder-only model, which cannot score the next token"
        elif kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or is_remote:
            return transformers.AutoModelForCausalLM
        else:
            what = f"a {kind} model, which cannot score the next token"
        raise WfstdecError(f"{self.name} is {what}: use a seq2seq or causal language model")

    @contextmanager
    def _loading(self, part: str) -> Iterator[None]:
        verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        if not sys.stderr.isatty():
            logging.disable_progress_bar()
        try:
            yield
        except WfstdecError:
            raise
        except Exception as error:  # each file format's library raises errors of its own
            raise WfstdecError(self._explain(part, error)) from error
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()

    def _explain(self, part: str, error: Exception) -> str:
        reason = " ".join(str(error).split())
        if "trust_remote_code" in reason:
            return (
                f"{self.name} needs to run code of its own: read that code and, "
                "if you trust it, set the key trust_remote_code=true"
            )
        if isinstance(error.__cause__ or error, RepositoryNotFoundError | HFValidationError):
            return f"no model named {self.name}: {_REMEDY}"
        remedy = f"; {_REMEDY}" if part == "config" else ""
        return f"cannot load the {part} of {self.name}: {reason[:300].rstrip('.')}{remedy}"


_REMEDY = "give a model's name on the Hugging Face Hub, or a folder from `save_pretrained`"
