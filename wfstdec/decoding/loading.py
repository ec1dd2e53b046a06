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
from wfstdec.core.sharing import Shared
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
    name: str
    spec: Spec
    ready: Predictor | pynini.Fst | None  # if it was given as an object
    weight: float
    values: Mapping[str, Any]


class Loaded(NamedTuple):
    name: str
    made: Predictor | kinds.Guest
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
    listed: list[tuple[Spec, Any]] = []
    for given in predictors:
        if isinstance(given, str):
            listed += [(spec, None) for spec in parse_specs(given, kinds.names())]
        elif isinstance(given, pynini.Fst):
            listed.append((Spec(None, "fst"), given))
        elif isinstance(given, Predictor):
            listed.append((Spec(None, re.sub(r"\W", "", type(given).__name__).lower()), given))
        else:
            raise WfstdecError(
                f"a predictor is a SPEC, a Predictor or a pynini.Fst, not {type(given).__name__}"
            )
    if not listed:
        raise WfstdecError("no predictors: give at least one, such as --predictors nmt:demo-plain")
    names = assign_names([spec for spec, _ in listed])
    weights = [1.0] * len(names) if weights is None else weights
    if len(weights) != len(names):
        raise WfstdecError(
            f"{len(weights)} weight(s) for {len(names)} predictor(s): {', '.join(names)}"
        )
    if not all(map(math.isfinite, weights)):
        raise WfstdecError(f"weights must be finite numbers, not {list(weights)}")
    if max(map(abs, weights)) > LARGEST_SCORE:
        raise WfstdecError(f"weights must lie within ±{LARGEST_SCORE:g}, not {list(weights)}")
    if unknown := [name for name in settings if name not in names]:
        raise WfstdecError(f"no predictor is named {unknown[0]!r}; there are {', '.join(names)}")
    return [
        Entry(name, spec, ready, weight, settings.get(name, {}))
        for (spec, ready), name, weight in zip(listed, names, weights, strict=True)
    ]


def load(entry: Entry, options: Options, shared: Shared | None = None) -> Loaded:
    name, spec, ready, weight, values = entry
    if ready is None:
        made, keys = kinds.load(spec, name, values, options, shared)
    else:
        made = ready if isinstance(ready, Model) else Guarded(ready, name)
        keys = Keys.checked(values, f"settings of {name}")
    return Loaded(name, made, weight, keys)


def with_shared_tokenizers(loaded: Sequence[Loaded], shared: Shared) -> list[Loaded]:
    """Has models with one tokenizer score the very tokens of the first that reads the source.

    Their vocabularies differ only in where an output starts and stops, which needs no bridge.
    """
    models = {
        each.name: each.made
        for each in loaded
        if isinstance(each.made, Model) and each.keys.transducer is None
    }
    prompted = [model for model in models.values() if model.reads_source]
    following = {}
    for name, model in models.items():
        leaders = (each for each in prompted if _have_same_tokens(model, each))
        leader = next(leaders, model)
        if leader is not model and not (
            model.reads_source and model.vocabulary == leader.vocabulary
        ):
            following[name] = shared.get((model, leader), partial(_following, model, leader))
    return [each._replace(made=following.get(each.name, each.made)) for each in loaded]


def _have_same_tokens(model: Model, other: Model) -> bool:
    first, second = model.vocabulary, other.vocabulary
    is_pretrained = hasattr(model, "checkpoint")
    has_same_ids = first.tokens == second.tokens and first.eos == second.eos
    return model is other or (is_pretrained and has_same_ids)


def _following(model: Model, leader: Model) -> Model:
    follower = copy.copy(model)
    follower.vocabulary = leader.vocabulary
    follower.encode = leader.encode  # type: ignore[method-assign]
    return follower


def vocabulary_of(spec: str) -> Vocabulary:
    """The tokens of a model, of `spm:FILE` or `words:FILE`, or the bytes of `text`."""
    kind, _, argument = spec.partition(":")
    if spec.lower() in ("text", "bytes"):
        return BYTES
    if kind.lower() == "words":
        lines = read_sheet(path_of(argument), "cells")
        words = (word for line in lines for word in line.split()[:1])
        return Vocabulary.of_words([w for w in dict.fromkeys(words) if w not in ("<unk>", "</s>")])
    if kind.lower() == "spm":
        return Subwords.load(path_of(argument)).vocabulary
    first, *others = entries([spec], None, {})
    is_model = not others and first.spec.kind not in TEXT_KINDS
    if not is_model or not isinstance(made := load(first, Options(device="cpu")).made, Predictor):
        raise WfstdecError(f"{spec} has no tokens: name one model, spm:FILE, words:FILE or text")
    return made.vocabulary
