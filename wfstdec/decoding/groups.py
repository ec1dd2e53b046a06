"""Sums the predictors that share a representation, and picks the external representation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.protocol import Predictor
from wfstdec.decoding.loading import Loaded
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.mappings import UserMapping
from wfstdec.options import Options
from wfstdec.predictors import kinds
from wfstdec.predictors.keys import Keys
from wfstdec.predictors.mixture import Mixture, no_mixture
from wfstdec.predictors.nmt import Nmt
from wfstdec.syntax.representation import Representation
from wfstdec.text.inflection import InflectedVocabulary
from wfstdec.text.vocabulary import BYTES, Vocabulary

LEMMAS_ARE_NOT_TEXT = (
    "a model of lemmas can be external only on its own, since its tokens do not spell the text: "
    "let a model that writes words be external"
)


@dataclass(frozen=True)
class Group:
    """The predictors of one representation. They agree on every token, and so on one tree."""

    ensemble: Ensemble
    syntax: Representation | None
    styles: frozenset[str]
    mapping: UserMapping | None
    # This is what is searched: `ensemble` itself, unless its models' probabilities are mixed.
    combined: Ensemble

    def writes_like(self, external: "Group") -> bool:
        return self.styles == external.styles and self.mapping is None


class _GroupKey(NamedTuple):
    """Predictors that agree in all of these can be summed with no transducer between them."""

    vocabulary: Vocabulary
    styles: frozenset[str]
    mapping: UserMapping | None


def group_predictors(
    loaded: Sequence[Loaded], has_text_predictors: bool, options: Options, device: torch.device
) -> list[Group]:
    """Returns the groups, with the external one first."""
    keys: dict[str, _GroupKey] = {}
    members_by_key: dict[_GroupKey, list[Member]] = {}
    factories = []
    for item in loaded:
        if isinstance(item.predictor, Predictor):
            keys[item.name] = _group_key(item.predictor, item.keys)
            members_by_key.setdefault(keys[item.name], []).append(item.member(item.predictor))
        else:
            factories.append((item, item.predictor))
    external = _external_key(keys, options.external, has_text_predictors)
    external_members = members_by_key.pop(external, [])
    members_by_key = {external: external_members, **members_by_key}

    groups = []
    for key, members in members_by_key.items():
        is_external = key == external
        syntax = _syntax(members)
        # A predictor with no vocabulary, such as `wellformed`, joins each group that it suits.
        context = kinds.EnsembleContext(key.vocabulary, syntax, is_external, device)
        for item, factory in factories:
            predictor = factory(context)
            if predictor:
                members.append(item.member(predictor))
        if isinstance(key.vocabulary, InflectedVocabulary):
            syntax = None  # Tags and lemmas are no tree over the text.
        ensemble = Ensemble(members, device, key.vocabulary)
        combined = ensemble
        if options.combine == "probability":
            combined = _with_models_mixed(ensemble, keys.keys(), is_external, device)
        groups.append(Group(ensemble, syntax, key.styles, key.mapping, combined))
    _require_all_grouped(loaded, groups)
    return groups


def _group_key(predictor: Predictor, keys: Keys) -> _GroupKey:
    styles = frozenset(keys.styles)
    if predictor.vocabulary.splits_punctuation:
        styles |= {"tokenised"}
    return _GroupKey(predictor.vocabulary, styles, keys.mapping)


def _external_key(
    keys: Mapping[str, _GroupKey], requested: str | None, has_text_predictors: bool
) -> _GroupKey:
    """Returns the key of the `requested` predictor, or else of the first that can be external."""
    if not keys and not requested:
        return _GroupKey(BYTES, frozenset(), None)
    # A user's transducer maps its predictor to the external one, so that must be another.
    candidates = [name for name, key in keys.items() if key.mapping is None]
    if not candidates:
        raise WfstdecError("no predictor can be external: add a model that has no transducer")
    if len(set(keys.values())) > 1 or has_text_predictors:
        lemma_models = [
            name for name in candidates if isinstance(keys[name].vocabulary, InflectedVocabulary)
        ]
        candidates = [name for name in candidates if name not in lemma_models]
        if not candidates or requested in lemma_models:
            raise WfstdecError(LEMMAS_ARE_NOT_TEXT)
    name = requested or candidates[0]
    if name not in candidates:
        raise WfstdecError(
            f"the external predictor must be one of {', '.join(candidates)}, not {name!r}"
        )
    return keys[name]


def _syntax(members: Sequence[Member]) -> Representation | None:
    """Returns the representation of the first model that writes trees or tags, if any."""
    for member in members:
        if isinstance(member.predictor, Nmt) and member.predictor.model.target.form != "plain":
            return member.predictor.model.target
    return None


def _with_models_mixed(
    ensemble: Ensemble, model_names: Collection[str], is_external: bool, device: torch.device
) -> Ensemble:
    models = [member for member in ensemble.members if member.name in model_names]
    if not models:
        raise WfstdecError("--combine probability needs models to mix")
    if not is_external:
        raise no_mixture(models[0].name, "has other tokens, or a transducer")
    others = [member for member in ensemble.members if member.name not in model_names]
    return Ensemble([Member("mixture", Mixture(models, device)), *others], device)


def _require_all_grouped(loaded: Sequence[Loaded], groups: Sequence[Group]) -> None:
    grouped = {member.name for group in groups for member in group.ensemble.members}
    for item in loaded:
        if item.name not in grouped:
            raise WfstdecError(f"{item.name} needs a model of trees, derivations or POS tags")
