"""The kinds of token predictor that a SPEC can name, with the keys that each takes.

A SPEC is `[NAME=]KIND[:ARGUMENT]`, and `--set NAME.KEY=VALUE` gives it keys. To add a kind:

1. Write its `Predictor` in a file of this folder that is named as the kind.
2. If it has keys of its own, declare them as the fields of a subclass of `Keys`.
3. Write a loader, `(argument, keys, options, shared)`. If the predictor has a vocabulary of its
   own, return the predictor, as `_load_nmt` does. If it scores in the vocabulary of others, return
   a `PredictorFactory`, as `_load_word_count` does.
   Put slow work inside `shared.get`, under a key that holds all that the result depends on, so
   that decoders which differ only in their weights do it once.
4. List the loader and the keys in `KINDS`, and test the SPEC with `testing.check_predictor`.

The kinds that read text are in `text/kinds.py`. Any other kind is a user's plug-in.
"""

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
from wfstdec.core.sharing import LoadCache
from wfstdec.core.specs import Spec, describe_bad_spec, path_of
from wfstdec.errors import WfstdecError
from wfstdec.models.folder import CONFIG, TranslationModel
from wfstdec.models.inference.heap import trim_heap
from wfstdec.models.inference.linear import Placement
from wfstdec.options import Dtype, Options
from wfstdec.predictors.keys import Keys
from wfstdec.predictors.nmt import Nmt
from wfstdec.predictors.source_file import SourceFile
from wfstdec.predictors.text.kinds import TEXT_KINDS
from wfstdec.predictors.user import plugins
from wfstdec.predictors.user.guarded import Guarded, blaming
from wfstdec.predictors.wc import Counted, WordCount
from wfstdec.predictors.wellformed import WellFormed
from wfstdec.syntax.representation import Representation
from wfstdec.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class EnsembleContext:
    """Describes one of a decoder's ensembles: the predictors that share a vocabulary."""

    vocabulary: Vocabulary
    syntax: Representation | None
    is_external: bool
    device: torch.device


# Makes a predictor that has no vocabulary of its own. It is called once for each ensemble, and
# returns None if the predictor does not apply there.
PredictorFactory = Callable[[EnsembleContext], Predictor | None]


class _ModelKeys(Keys):
    """The keys that `nmt` and `hf` share."""

    device: str | None = None
    dtype: Dtype | None = None
    source: Path | None = None

    def placement(self, options: Options) -> Placement:
        dtype = getattr(torch, self.dtype or options.dtype)
        return Placement(resolve_device(self.device or options.device), dtype)


class _NmtKeys(_ModelKeys):
    annotation: Path | None = None
    sum_tags: bool | None = None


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
    """Loads a model from its folder, or a bundled model by its name."""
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


def _load_nmt(argument: str, keys: _NmtKeys, options: Options, shared: LoadCache) -> Predictor:
    if keys.source and keys.annotation:
        raise WfstdecError("source and annotation exclude each other")
    placement = keys.placement(options)

    def build() -> Predictor:
        model = trained_model(argument)
        path = keys.source or keys.annotation
        needs = model.config.syntax.decoding_needs
        source_file = SourceFile(path, keys.annotation is not None, needs) if path else None
        predictor = Nmt(model, placement, source_file, keys.sum_tags)
        model.release_network()
        trim_heap()
        return predictor

    identity = "nmt", argument, keys.source, keys.annotation, keys.sum_tags, repr(placement)
    return shared.get(identity, build)


def _load_hf(
    argument: str, keys: _HuggingFaceKeys, options: Options, shared: LoadCache
) -> Predictor:
    if "," in argument and not Path(argument).exists():
        raise WfstdecError(describe_bad_spec(argument.partition(",")[2], names()))
    placement = keys.placement(options)
    model_keys = {name: value for name, value in keys if name not in Keys.model_fields}
    build = partial(_build_hf, argument, keys, placement, shared)
    return shared.get(("hf", argument, model_keys, repr(placement)), build)


def _build_hf(
    name: str, keys: _HuggingFaceKeys, placement: Placement, shared: LoadCache
) -> Predictor:
    with _needing_extra("hf"):
        from wfstdec.models.pretrained.inputs import PromptSettings
        from wfstdec.models.pretrained.loading import Checkpoint
        from wfstdec.predictors.hf import HuggingFace
    prefix = None if keys.prefix is None else _with_line_breaks(keys.prefix)
    prompt = None if keys.prompt is None else _with_line_breaks(keys.prompt)
    wording = PromptSettings(prefix, prompt, keys.chat, keys.source_lang, keys.target_lang)
    source_file = SourceFile(keys.source) if keys.source else None
    identity = name, keys.revision, keys.trust_remote_code
    # A multilingual tokenizer is set to its languages, so each pair has its own.
    cache_key = identity, keys.source_lang, keys.target_lang
    checkpoint = shared.get(cache_key, lambda: Checkpoint(*identity))
    if checkpoint.is_speech_model:
        with _needing_extra("speech"):
            from wfstdec.predictors.speech import SpeechModel
        return SpeechModel(checkpoint, wording, placement, source_file, shared)

    stops = [keys.stop] if isinstance(keys.stop, str) else keys.stop
    return HuggingFace(
        checkpoint,
        wording,
        placement,
        shared,
        stop=None if stops is None else [_with_line_breaks(stop) for stop in stops],
        generation_config=keys.generation_config,
        source=source_file,
    )


def _with_line_breaks(text: str) -> str:
    r"""Reads `\n` as a line break, which is hard to type in a shell."""
    return text.replace("\\n", "\n")


@contextmanager
def _needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise WfstdecError(
            f"needs the {extra} extra ({error}): "
            f"run `pip install '.[{extra}]'` in a clone of wfstdec"
        ) from None


def _load_word_count(
    argument: str, keys: _WordCountKeys, options: Options, shared: LoadCache
) -> PredictorFactory:
    def factory(context: EnsembleContext) -> Predictor | None:
        if not context.is_external:
            return None
        build = partial(WordCount, context.vocabulary, keys.count, context.device)
        return shared.get(("wc", context.vocabulary, keys.count, str(context.device)), build)

    return factory


def _load_wellformed(
    argument: str, keys: Keys, options: Options, shared: LoadCache
) -> PredictorFactory:
    def factory(context: EnsembleContext) -> Predictor | None:
        syntax = context.syntax
        if syntax is None:
            return None
        return WellFormed(context.vocabulary, syntax.form, syntax.labels, context.device)

    return factory


@dataclass(frozen=True)
class _Kind:
    loader: Callable[[str, Any, Options, LoadCache], Predictor | PredictorFactory]
    keys: type[Keys] = Keys
    argument: str | None = None  # what an error message calls it, or None if the kind takes none


KINDS = {
    "nmt": _Kind(_load_nmt, _NmtKeys, "DIR"),
    "hf": _Kind(_load_hf, _HuggingFaceKeys, "NAME_OR_DIR"),
    "wc": _Kind(_load_word_count, _WordCountKeys),
    "wellformed": _Kind(_load_wellformed),
}


def names() -> list[str]:
    """Lists every kind that a SPEC can name, with the text kinds and the installed plug-ins."""
    return list(dict.fromkeys([*KINDS, *TEXT_KINDS, "py", *plugins.installed()]))


def load(
    spec: Spec,
    name: str,
    values: Mapping[str, Any],
    options: Options,
    shared: LoadCache | None = None,
) -> tuple[Predictor | PredictorFactory, Keys]:
    """Checks `values` against the keys of the SPEC's kind, and loads the predictor."""
    shared = shared or LoadCache()
    if spec.kind not in KINDS:
        return _load_plugin(spec, name, values, shared)
    kind = KINDS[spec.kind]
    if kind.argument and not spec.argument:
        raise WfstdecError(f"{spec.kind} needs an argument: write {spec.kind}:{kind.argument}")
    if spec.argument and not kind.argument:
        raise WfstdecError(f"{spec.kind} takes no argument, and was given {spec.argument!r}")
    keys = _checked_keys(kind.keys, name, values, shared)
    try:
        return kind.loader(spec.argument or "", keys, options, shared), keys
    except WfstdecError as error:
        raise WfstdecError(f"{name}: {error}") from error


def _load_plugin(
    spec: Spec, name: str, values: Mapping[str, Any], shared: LoadCache
) -> tuple[Predictor, Keys]:
    """Loads a user's predictor. Any key that is not one of `Keys` goes to its constructor."""
    common = {key: value for key, value in values.items() if key in Keys.model_fields}
    keys = _checked_keys(Keys, name, common, shared)
    keywords = {key: value for key, value in values.items() if key not in common}

    def build() -> Predictor:
        with blaming(name):
            if spec.kind == "py":
                return plugins.instantiate(plugins.find(spec.argument or ""), [], keywords)
            arguments = [spec.argument] if spec.argument else []
            return plugins.instantiate(plugins.installed()[spec.kind].load(), arguments, keywords)

    return Guarded(shared.get(("plug-in", name, keywords), build), name), keys


def _checked_keys(
    schema: type[Keys], name: str, values: Mapping[str, Any], shared: LoadCache
) -> Keys:
    # The keys hold a user's transducer, so sharing them has it read and compiled only once.
    return shared.get(("keys", name, values), lambda: schema.checked(values, f"settings of {name}"))
