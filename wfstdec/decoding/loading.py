"""Names the predictors that a user lists, and loads those that have tokens."""

import copy
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import pynini

from wfstdec.core.ensemble import Member
from wfstdec.core.protocol import Predictor
from wfstdec.core.sharing import LoadCache
from wfstdec.core.specs import Spec, assign_names, parse_specs, path_of
from wfstdec.errors import WfstdecError
from wfstdec.limits import LARGEST_SCORE
from wfstdec.options import Options
from wfstdec.predictors import kinds
from wfstdec.predictors.keys import Keys
from wfstdec.predictors.neural import Model
from wfstdec.predictors.text.kinds import TEXT_KINDS
from wfstdec.predictors.user.guarded import Guarded
from wfstdec.text.spreadsheets import read_sheet
from wfstdec.text.subwords import Subwords
from wfstdec.text.vocabulary import BYTES, Vocabulary

Given: TypeAlias = str | Predictor | pynini.Fst


class Entry(NamedTuple):
    """A predictor as the user listed it, before it is loaded."""

    name: str
    spec: Spec
    instance: Predictor | pynini.Fst | None  # It is None unless it was given as an object.
    weight: float
    values: Mapping[str, Any]  # These are its keys, not yet validated.


class Loaded(NamedTuple):
    name: str
    # It is a predictor or, for a kind with no vocabulary such as `wc`, a factory of predictors.
    predictor: Predictor | kinds.PredictorFactory
    weight: float
    keys: Keys

    def member(self, predictor: Predictor) -> Member:
        return Member(self.name, predictor, self.weight, self.keys.nonterminal_factor)


def entries(
    predictors: Sequence[Given],
    weights: Sequence[float] | None,
    settings: Mapping[str, Mapping[str, Any]],
) -> list[Entry]:
    """Checks names and weights, which is best done before any model is loaded."""
    listed = [pair for given in predictors for pair in _specs_and_instances(given)]
    if not listed:
        raise WfstdecError("no predictors: give at least one, such as --predictors nmt:demo-plain")
    names = assign_names([spec for spec, _ in listed])
    if weights is None:
        weights = [1.0] * len(names)
    _check_weights(weights, names)
    for name in settings:
        if name not in names:
            raise WfstdecError(f"no predictor is named {name!r}; there are {', '.join(names)}")
    return [
        Entry(name, spec, instance, weight, settings.get(name, {}))
        for (spec, instance), name, weight in zip(listed, names, weights, strict=True)
    ]


def _specs_and_instances(given: Given) -> list[tuple[Spec, Predictor | pynini.Fst | None]]:
    """A string may hold several SPECs. An object gets a SPEC only so that it can be named."""
    if isinstance(given, str):
        return [(spec, None) for spec in parse_specs(given, kinds.names())]
    if isinstance(given, pynini.Fst):
        return [(Spec(None, "fst"), given)]
    if isinstance(given, Predictor):
        kind = re.sub(r"\W", "", type(given).__name__).lower()
        return [(Spec(None, kind), given)]
    raise WfstdecError(
        f"a predictor is a SPEC, a Predictor or a pynini.Fst, not {type(given).__name__}"
    )


def _check_weights(weights: Sequence[float], names: Sequence[str]) -> None:
    if len(weights) != len(names):
        raise WfstdecError(
            f"{len(weights)} weight(s) for {len(names)} predictor(s): {', '.join(names)}"
        )
    if not all(map(math.isfinite, weights)):
        raise WfstdecError(f"weights must be finite numbers, not {list(weights)}")
    if max(map(abs, weights)) > LARGEST_SCORE:
        raise WfstdecError(f"weights must lie within ±{LARGEST_SCORE:g}, not {list(weights)}")


def load(entry: Entry, options: Options, shared: LoadCache | None = None) -> Loaded:
    name, spec, instance, weight, values = entry
    if instance is None:
        predictor, keys = kinds.load(spec, name, values, options, shared)
    else:
        predictor = instance if isinstance(instance, Model) else Guarded(instance, name)
        keys = Keys.checked(values, f"settings of {name}")
    return Loaded(name, predictor, weight, keys)


def with_shared_tokenizers(loaded: Sequence[Loaded], shared: LoadCache) -> list[Loaded]:
    """Gives all the models of one tokenizer the vocabulary of the first that reads the source.

    Their vocabularies differ only in where an output starts and stops, which needs no bridge.
    """
    models = {
        item.name: item.predictor
        for item in loaded
        if isinstance(item.predictor, Model) and item.keys.transducer is None
    }
    source_readers = [model for model in models.values() if model.reads_source]
    followers = {}
    for name, model in models.items():
        leaders = (other for other in source_readers if _have_same_tokens(model, other))
        leader = next(leaders, model)
        if leader is model or (model.reads_source and model.vocabulary == leader.vocabulary):
            continue
        followers[name] = shared.get((model, leader), partial(_with_tokenizer_of, leader, model))
    return [item._replace(predictor=followers.get(item.name, item.predictor)) for item in loaded]


def _have_same_tokens(model: Model, other: Model) -> bool:
    first, second = model.vocabulary, other.vocabulary
    is_pretrained = hasattr(model, "checkpoint")
    has_same_ids = first.tokens == second.tokens and first.eos == second.eos
    return model is other or (is_pretrained and has_same_ids)


def _with_tokenizer_of(leader: Model, model: Model) -> Model:
    follower = copy.copy(model)
    follower.vocabulary = leader.vocabulary
    follower.encode = leader.encode  # type: ignore[method-assign]
    return follower


def vocabulary_of(spec: str) -> Vocabulary:
    """Returns the tokens of a model, of `spm:FILE` or `words:FILE`, or the bytes of `text`."""
    kind, _, argument = spec.partition(":")
    if spec.lower() in ("text", "bytes"):
        return BYTES
    if kind.lower() == "words":
        lines = read_sheet(path_of(argument), "cells")
        words = dict.fromkeys(line.split()[0] for line in lines if line.strip())
        return Vocabulary.of_words([word for word in words if word not in ("<unk>", "</s>")])
    if kind.lower() == "spm":
        return Subwords.load(path_of(argument)).vocabulary
    first, *others = entries([spec], None, {})
    if not others and first.spec.kind not in TEXT_KINDS:
        predictor = load(first, Options(device="cpu")).predictor
        if isinstance(predictor, Predictor):
            return predictor.vocabulary
    raise WfstdecError(f"{spec} has no tokens: name one model, spm:FILE, words:FILE or text")
