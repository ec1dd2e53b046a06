"""The kinds of predictor that a SPEC can name, with the keys that each takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import torch
from pydantic import ConfigDict

from wfstdec.core.devices import resolve_device
from wfstdec.core.protocol import Predictor
from wfstdec.core.specs import Spec, describe_bad_spec, path_of
from wfstdec.errors import WfstdecError
from wfstdec.models.folder import CONFIG, TranslationModel
from wfstdec.models.inference.heap import trim_heap
from wfstdec.models.inference.linear import Placement
from wfstdec.options import Dtype, Options
from wfstdec.predictors.keys import Keys as Keys
from wfstdec.predictors.nmt import Nmt
from wfstdec.predictors.own_source import OwnSource
from wfstdec.predictors.text.kinds import TEXT_KINDS
from wfstdec.predictors.user import plugins
from wfstdec.predictors.user.guarded import Guarded, blaming
from wfstdec.predictors.wc import Counted, WordCount
from wfstdec.predictors.wellformed import WellFormed
from wfstdec.syntax.representation import Representation
from wfstdec.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Host:
    """A set of predictors with one vocabulary, which a guest may join."""

    vocabulary: Vocabulary
    syntax: Representation | None
    is_external: bool
    device: torch.device


# A predictor with no vocabulary of its own is made for each host that it has a use for.
Guest = Callable[[Host], Predictor | None]


class _ModelKeys(Keys):
    device: str | None = None
    dtype: Dtype | None = None
    source: Path | None = None

    def placement(self, options: Options) -> Placement:
        dtype = getattr(torch, self.dtype or options.dtype)
        return Placement(resolve_device(self.device or options.device), dtype)


class _NmtKeys(_ModelKeys):
    annotation: Path | None = None


class _HuggingFaceKeys(_ModelKeys):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    prefix: str | None = None
    prompt: str | None = None
    chat: bool | None = None
    stop: str | list[str] | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    generation_config: bool = True
    revision: str | None = None
    trust_remote_code: bool = False


class _WordCountKeys(Keys):
    count: Counted = "text"


def trained_model(argument: str) -> TranslationModel:
    """From its folder, or by the name of a bundled one."""
    folder = path_of(argument)
    demos = Path(str(resources.files("wfstdec.models"))) / "demo"
    bundled = {path.parent.name: path.parent for path in demos.glob(f"*/{CONFIG}")}
    if argument in bundled and not (folder / CONFIG).exists():
        folder = bundled[argument]
    elif not folder.exists():
        if "," in argument:
            raise WfstdecError(describe_bad_spec(argument.partition(",")[2], names()))
        raise WfstdecError(
            f"no model at {folder}: there is no such folder, "
            f"and the bundled models are {', '.join(sorted(bundled))}"
        )
    return TranslationModel.load(folder)


def _nmt(argument: str, keys: _NmtKeys, options: Options) -> Predictor:
    if keys.source and keys.annotation:
        raise WfstdecError("source and annotation exclude each other")
    model, path = trained_model(argument), keys.source or keys.annotation
    needs = model.config.syntax.decoding_needs
    own = OwnSource(path, keys.annotation is not None, needs) if path else None
    predictor = Nmt(model, keys.placement(options), own)
    model.release_network()
    trim_heap()
    return predictor


def _hf(argument: str, keys: _HuggingFaceKeys, options: Options) -> Predictor:
    if "," in argument and not Path(argument).exists():
        raise WfstdecError(describe_bad_spec(argument.partition(",")[2], names()))
    try:
        from wfstdec.models.pretrained.inputs import Wording
        from wfstdec.models.pretrained.loading import Checkpoint
        from wfstdec.predictors.hf import HuggingFace
    except ImportError as error:
        raise WfstdecError(
            f"needs the hf extra ({error}): run `pip install '.[hf]'` in a clone of wfstdec"
        ) from None
    # A shell makes it hard to type a line break.
    prefix, prompt = (text and text.replace("\\n", "\n") for text in (keys.prefix, keys.prompt))
    stops = [keys.stop] if isinstance(keys.stop, str) else keys.stop
    placement = keys.placement(options)
    predictor = HuggingFace(
        Checkpoint(argument, keys.revision, keys.trust_remote_code),
        Wording(prefix, prompt, keys.chat, keys.source_lang, keys.target_lang),
        placement,
        stop=stops and [text.replace("\\n", "\n") for text in stops],
        generation_config=keys.generation_config,
        source=OwnSource(keys.source) if keys.source else None,
    )
    trim_heap()
    return predictor


def _word_count(argument: str, keys: _WordCountKeys, options: Options) -> Guest:
    return lambda host: (
        WordCount(host.vocabulary, keys.count, host.device) if host.is_external else None
    )


def _wellformed(argument: str, keys: Keys, options: Options) -> Guest:
    def make(host: Host) -> Predictor | None:
        if host.syntax is None:
            return None
        return WellFormed(host.vocabulary, host.syntax.form, host.syntax.labels, host.device)

    return make


@dataclass(frozen=True)
class _Kind:
    make: Callable[[str, Any, Options], Predictor | Guest]
    keys: type[Keys] = Keys
    argument: str | None = None


KINDS = {
    "nmt": _Kind(_nmt, _NmtKeys, "DIR"),
    "hf": _Kind(_hf, _HuggingFaceKeys, "NAME_OR_DIR"),
    "wc": _Kind(_word_count, _WordCountKeys),
    "wellformed": _Kind(_wellformed),
}


def names() -> list[str]:
    return list(dict.fromkeys([*KINDS, *TEXT_KINDS, "py", *plugins.installed()]))


def load(
    spec: Spec, name: str, values: Mapping[str, Any], options: Options
) -> tuple[Predictor | Guest, Keys]:
    if spec.kind not in KINDS:
        return _load_plugin(spec, name, values)
    kind = KINDS[spec.kind]
    if kind.argument and not spec.argument:
        raise WfstdecError(f"{spec.kind} needs an argument: write {spec.kind}:{kind.argument}")
    if spec.argument and not kind.argument:
        raise WfstdecError(f"{spec.kind} takes no argument, and was given {spec.argument!r}")
    keys = kind.keys.checked(values, f"settings of {name}")
    try:
        return kind.make(spec.argument or "", keys, options), keys
    except WfstdecError as error:
        raise WfstdecError(f"{name}: {error}") from error


def _load_plugin(spec: Spec, name: str, values: Mapping[str, Any]) -> tuple[Predictor, Keys]:
    common = {key: value for key, value in values.items() if key in Keys.model_fields}
    keys = Keys.checked(common, f"settings of {name}")
    own = {key: value for key, value in values.items() if key not in common}
    with blaming(name):
        if spec.kind == "py":
            predictor = plugins.make(plugins.find(spec.argument or ""), [], own)
        else:
            arguments = [spec.argument] if spec.argument else []
            predictor = plugins.make(plugins.installed()[spec.kind].load(), arguments, own)
    return Guarded(predictor, name), keys
