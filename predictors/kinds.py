"""The kinds of predictor that a SPEC can name, with the keys that each takes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import torch
from pydantic import ConfigDict

from wfstdec.core.devices import resolve_device
from wfstdec.core.protocol import Predictor
from wfstdec.core.sharing import Shared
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


def _nmt(argument: str, keys: _NmtKeys, options: Options, shared: Shared) -> Predictor:
    if keys.source and keys.annotation:
        raise WfstdecError("source and annotation exclude each other")
    placement = keys.placement(options)

    def load() -> Predictor:
        model = trained_model(argument)
        path = keys.source or keys.annotation
        needs = model.config.syntax.decoding_needs
        own = OwnSource(path, keys.annotation is not None, needs) if path else None
        predictor = Nmt(model, placement, own)
        model.release_network()
        trim_heap()
        return predictor

    return shared.get(("nmt", argument, keys.source, keys.annotation, repr(placement)), load)


def _hf(argument: str, keys: _HuggingFaceKeys, options: Options, shared: Shared) -> Predictor:
    if "," in argument and not Path(argument).exists():
        raise WfstdecError(describe_bad_spec(argument.partition(",")[2], names()))
    placement = keys.placement(options)
    own_keys = {name: value for name, value in keys if name not in Keys.model_fields}
    load = partial(_load_hf, argument, keys, placement, shared)
    return shared.get(("hf", argument, own_keys, repr(placement)), load)


def _load_hf(name: str, keys: _HuggingFaceKeys, placement: Placement, shared: Shared) -> Predictor:
    with _needing_extra("hf"):
        from wfstdec.models.pretrained.inputs import Wording
        from wfstdec.models.pretrained.loading import Checkpoint
        from wfstdec.predictors.hf import HuggingFace
    # A shell makes it hard to type a line break.
    prefix, prompt = (text and text.replace("\\n", "\n") for text in (keys.prefix, keys.prompt))
    wording = Wording(prefix, prompt, keys.chat, keys.source_lang, keys.target_lang)
    stops = [keys.stop] if isinstance(keys.stop, str) else keys.stop
    source = OwnSource(keys.source) if keys.source else None
    identity = name, keys.revision, keys.trust_remote_code
    # A multilingual tokenizer is set to its languages, so each pair has its own.
    key = identity, keys.source_lang, keys.target_lang
    checkpoint = shared.get(key, lambda: Checkpoint(*identity))
    predictor: Predictor
    if checkpoint.hears_speech:
        with _needing_extra("speech"):
            from wfstdec.predictors.speech import SpeechModel
        predictor = SpeechModel(checkpoint, wording, placement, source, shared)
    else:
        predictor = HuggingFace(
            checkpoint,
            wording,
            placement,
            shared,
            stop=stops and [text.replace("\\n", "\n") for text in stops],
            generation_config=keys.generation_config,
            source=source,
        )
    return predictor


@contextmanager
def _needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise WfstdecError(
            f"needs the {extra} extra ({error}): "
            f"run `pip install '.[{extra}]'` in a clone of wfstdec"
        ) from None


def _word_count(argument: str, keys: _WordCountKeys, options: Options, shared: Shared) -> Guest:
    def make(host: Host) -> Predictor | None:
        count = partial(WordCount, host.vocabulary, keys.count, host.device)
        key = "wc", host.vocabulary, keys.count, str(host.device)
        return shared.get(key, count) if host.is_external else None

    return make


def _wellformed(argument: str, keys: Keys, options: Options, shared: Shared) -> Guest:
    def make(host: Host) -> Predictor | None:
        if host.syntax is None:
            return None
        return WellFormed(host.vocabulary, host.syntax.form, host.syntax.labels, host.device)

    return make


@dataclass(frozen=True)
class _Kind:
    make: Callable[[str, Any, Options, Shared], Predictor | Guest]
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
    spec: Spec, name: str, values: Mapping[str, Any], options: Options, shared: Shared | None = None
) -> tuple[Predictor | Guest, Keys]:
    shared = shared or Shared()
    if spec.kind not in KINDS:
        return _load_plugin(spec, name, values, shared)
    kind = KINDS[spec.kind]
    if kind.argument and not spec.argument:
        raise WfstdecError(f"{spec.kind} needs an argument: write {spec.kind}:{kind.argument}")
    if spec.argument and not kind.argument:
        raise WfstdecError(f"{spec.kind} takes no argument, and was given {spec.argument!r}")
    # The keys hold a user's transducer, which is read and compiled once.
    keys = shared.get(
        ("keys", name, values), lambda: kind.keys.checked(values, f"settings of {name}")
    )
    try:
        return kind.make(spec.argument or "", keys, options, shared), keys
    except WfstdecError as error:
        raise WfstdecError(f"{name}: {error}") from error


def _load_plugin(
    spec: Spec, name: str, values: Mapping[str, Any], shared: Shared
) -> tuple[Predictor, Keys]:
    common = {key: value for key, value in values.items() if key in Keys.model_fields}
    keys = shared.get(("keys", name, common), lambda: Keys.checked(common, f"settings of {name}"))
    own = {key: value for key, value in values.items() if key not in common}

    def make() -> Predictor:
        with blaming(name):
            if spec.kind == "py":
                return plugins.make(plugins.find(spec.argument or ""), [], own)
            arguments = [spec.argument] if spec.argument else []
            return plugins.make(plugins.installed()[spec.kind].load(), arguments, own)

    return Guarded(shared.get(("plug-in", name, own), make), name), keys
