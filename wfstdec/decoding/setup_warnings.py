"""Warns of combinations of predictors that run, but probably not as their user means."""

import logging
import math
from collections.abc import Collection, Sequence

from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.fsts.build.bridges import share_subwords
from wfstdec.fsts.build.mappings import UserMapping
from wfstdec.fsts.build.styles import evident_styles
from wfstdec.text.vocabulary import Vocabulary

_log = logging.getLogger("wfstdec")


def warn_of_styles(groups: Sequence[Ensemble], declared: Collection[str]) -> None:
    """Warns if one side of a bridge seems to write, say, lower case, and the other does not.

    The first group is the external one. `declared` names the predictors whose style is set.
    """
    if len(groups) < 2:
        return
    vocabularies = {group.members[0].name: group.vocabulary for group in groups}
    evidence = {name: evident_styles(vocabulary) for name, vocabulary in vocabularies.items()}
    external, *internals = vocabularies
    warned = set(declared)
    for internal in internals:
        for name, other in ((external, internal), (internal, external)):
            styles = [
                style
                for style, is_evident in evidence[name].items()
                if is_evident and evidence[other].get(style) is False
            ]
            # A vocabulary that says it splits off punctuation gets that style with no key.
            is_automatic = vocabularies[name].splits_punctuation and styles == ["tokenised"]
            if styles and name not in warned and not is_automatic:
                warned.add(name)
                _log.warning(
                    f"warning: {name} seems to write {' and '.join(styles)} text, and {other} "
                    f"does not: add --set {name}.transducer={'+'.join(styles)}"
                )


def warn_of_language_models(models: Sequence[Member]) -> None:
    language_models = []
    translation_weight = 0.0
    for member in models:
        if getattr(member.predictor, "reads_source", True):
            translation_weight += member.weight
        else:
            language_models.append(member)
    for member in language_models:
        if member.weight > translation_weight / 2 > 0:
            _log.warning(
                f"warning: {member.name} is a language model, and at this weight it can overrule "
                f"the translation: give it about {translation_weight / 10:g} in --predictor-weights"
            )


def warn_of_negative_weights(internal: Sequence[Ensemble], external: Vocabulary) -> None:
    for group in internal:
        unbounded = [
            member.name
            for member in group.members
            if member.weight < 0 and member.step_range[1] == math.inf
        ]
        if unbounded and not share_subwords(group.vocabulary, external):
            _log.warning(
                f"warning: {unbounded[0]} has a negative weight and another tokenizer, so no "
                "token can be ruled out unscored, and the search will be very slow"
            )


def warn_of_negative_costs(mappings: Sequence[UserMapping]) -> None:
    for mapping in mappings:
        if mapping.gains:
            _log.warning(
                f"warning: {mapping.name} has negative costs, so no token can be ruled out "
                "unscored, and the search will be very slow"
            )
