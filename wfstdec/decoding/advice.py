"""Warns of combinations that run, but probably not as their user hopes."""

import logging
import math
from collections.abc import Callable, Collection, Sequence
from functools import partial

from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.results import Result
from wfstdec.fsts.build.bridges import share_subwords
from wfstdec.fsts.build.mappings import UserMapping
from wfstdec.fsts.build.styles import evident_styles
from wfstdec.predictors.text.source import TextMember
from wfstdec.text.vocabulary import Vocabulary

_log = logging.getLogger("wfstdec")
_MOST_UNKNOWN = 0.25


def warn_of_styles(groups: Sequence[Ensemble], declared: Collection[str]) -> None:
    """The first group is the external one. `declared` names predictors whose style is set."""
    if len(groups) < 2:
        return
    external, *internal = ((g.members[0].name, evident_styles(g.vocabulary)) for g in groups)
    warned = set(declared)
    for inner in internal:
        for (name, own), (other, others) in ((external, inner), (inner, external)):
            styles = [style for style in own if own[style] and others.get(style) is False]
            if styles and name not in warned and not _is_automatic(groups, name, styles):
                warned.add(name)
                _log.warning(
                    f"warning: {name} seems to write {' and '.join(styles)} text, and {other} "
                    f"does not: add --set {name}.transducer={'+'.join(styles)}"
                )


def warn_of_language_models(models: Sequence[Member]) -> None:
    is_translator = {m.name: getattr(m.predictor, "reads_source", True) for m in models}
    translation = sum(member.weight for member in models if is_translator[member.name])
    for member in models:
        if not is_translator[member.name] and member.weight > translation / 2 > 0:
            _log.warning(
                f"warning: {member.name} is a language model, and at this weight it can overrule "
                f"the translation: give it about {translation / 10:g} in --predictor-weights"
            )


def warn_of_negative_weights(internal: Sequence[Ensemble], external: Vocabulary) -> None:
    for group in internal:
        unbounded = [m.name for m in group.members if m.weight < 0 and m.step_range[1] == math.inf]
        if unbounded and not share_subwords(group.vocabulary, external):
            _log.warning(
                f"warning: {unbounded[0]} has a negative weight and another tokenizer, so no "
                "token can be ruled out unscored, and the search will be very slow"
            )


def warn_of_gains(mappings: Sequence[UserMapping]) -> None:
    for mapping in mappings:
        if mapping.gains:
            _log.warning(
                f"warning: {mapping.name} has negative costs, so no token can be ruled out "
                "unscored, and the search will be very slow"
            )


class Coverage:
    """Warns, once for each, of predictors to which much of the output is unknown."""

    def __init__(self, internal: Sequence[Ensemble], texts: Sequence[TextMember]) -> None:
        self._counters: dict[str, Callable[[list[str]], tuple[int, int]]] = {
            group.members[0].name: partial(_share, group.vocabulary.tokens[group.vocabulary.unk])
            for group in internal
            if group.vocabulary.unk is not None
        }
        self._counters |= {name: own.unknown_share for name, own, _ in texts if own.unknown_share}

    def check(self, results: Sequence[Result]) -> None:
        best = [result.hypotheses[0].predictors for result in results if result.hypotheses]
        for name, counter in list(self._counters.items()):
            count, read = counter([token for scores in best for token in scores[name].tokens])
            if count > max(2, _MOST_UNKNOWN * read):
                self._counters.pop(name, None)
                _log.warning(
                    f"warning: {count} of the {read} tokens that {name} read were <unk>: "
                    "check its vocabulary, and whether it needs the key transducer"
                )


def _share(unknown: str, tokens: list[str]) -> tuple[int, int]:
    return tokens.count(unknown), len(tokens)


def _is_automatic(groups: Sequence[Ensemble], name: str, styles: list[str]) -> bool:
    (own,) = (group.vocabulary for group in groups if group.members[0].name == name)
    return own.splits_punctuation and styles == ["tokenised"]
