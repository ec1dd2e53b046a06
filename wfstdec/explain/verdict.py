"""Says whether the search or the models kept a reference from being the output."""

from collections import defaultdict
from typing import Literal, NamedTuple

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import Hypothesis
from wfstdec.explain.constraints import quoted_list
from wfstdec.explain.pruning import Fall, find_fall, first_barred
from wfstdec.explain.recording import ROUNDING, Recording
from wfstdec.explain.reference import Reference, steps_on_way_to
from wfstdec.text.offsets import UNKNOWN, character_spans
from wfstdec.text.vocabulary import Vocabulary

Kind = Literal["match", "search", "model", "tie", "unreachable", "unscored"]

_TITLES: dict[Kind, str] = {
    "match": "The output is the reference",
    "search": "Search error",
    "model": "Model error",
    "tie": "A tie",
    "unreachable": "Out of the search's reach",
    "unscored": "The reference has no score",
}
_TREE_MAY_IMPROVE = (
    "Its tree is the best that the inner beam finds for its text, "
    "so a larger --inner-beam may raise its score."
)


class Verdict(NamedTuple):
    kind: Kind
    summary: str
    details: list[str]
    fall: Fall | None

    @property
    def title(self) -> str:
        return _TITLES[self.kind]


def judge(search: Recording, reference: Reference) -> Verdict:
    fall = find_fall(search, reference.path)
    details = [fall.why] if fall else []
    scored = reference.hypothesis
    if scored is None:
        return Verdict("unscored", f"The reason: {reference.error}.", details, fall)

    output = search.output
    gain = scored.score - (output.score if output else FORBIDDEN)
    if output and _is_same(scored, output, reference.is_text_only):
        if gain > ROUNDING:
            summary = f"Another way to write the same text would have scored {gain:.3f} higher."
            return Verdict("match", summary, details, fall)
        return Verdict("match", "The search found it, and nothing better.", [], None)

    if fall:
        details += _about_other_paths(search, reference, fall)
    elif reference.path:
        details.append(_about_its_ending(search, reference))
    hints = _about_unknown_text(search, scored) + _about_spelling(scored, output)
    comparison = _comparison(scored, output)

    # The score of text that the external model cannot write says nothing about the models.
    needs_unk = any(node.token == search.vocabulary.unk for node in reference.path)
    barred = first_barred(search, reference.path)
    if barred and (needs_unk or gain > ROUNDING):
        if not fall or fall.step != barred.step:
            details.append(barred.why)
        return Verdict("unreachable", " ".join([*hints, comparison]), details, fall)
    if gain < -ROUNDING:
        if reference.is_text_only and any(group.syntax for group in search.system.groups):
            details.append(_TREE_MAY_IMPROVE)
        return Verdict("model", comparison, hints + details, fall)
    return Verdict("search" if gain > ROUNDING else "tie", comparison, hints + details, fall)


def _is_same(reference: Hypothesis, output: Hypothesis, by_text_only: bool) -> bool:
    if reference.text != output.text:
        return False
    reports = reference.predictors.items()
    return by_text_only or all(
        report.tokens == output.predictors[name].tokens for name, report in reports
    )


def _comparison(reference: Hypothesis, output: Hypothesis | None) -> str:
    if output is None:
        return f"The search found nothing, and the reference scores {reference.score:.3f}."
    gain = reference.score - output.score
    scores = f"{reference.score:.3f} against {output.score:.3f}"
    if abs(gain) <= ROUNDING:
        return f"The reference and the output score alike: {scores}."
    more_or_less = "more" if gain > 0 else "less"
    return f"The reference scores {abs(gain):.3f} {more_or_less} than the output, {scores}."


def _about_unknown_text(search: Recording, reference: Hypothesis) -> list[str]:
    """Names the text that each representation reads as its unknown token."""
    models_by_unknown = defaultdict(list)
    for group in search.system.groups:
        vocabulary = group.ensemble.vocabulary
        if vocabulary.unk is None:
            continue
        name = group.ensemble.members[0].name
        tokens = reference.predictors[name].tokens
        if vocabulary.tokens[vocabulary.unk] in tokens:
            unknown = quoted_list(_unknown_text(vocabulary, tokens, reference.text))
            models_by_unknown[unknown or "some of it"].append(name)
    hints = [
        f"For {' and '.join(names)}, the reference has <unk> in place of {unknown}."
        for unknown, names in models_by_unknown.items()
    ]
    if hints and _is_known_in_lower_case(search, reference.text):
        hints.append("In lower case it would have none.")
    return hints


def _unknown_text(vocabulary: Vocabulary, tokens: list[str], text: str) -> list[str]:
    ids = [vocabulary.ids.get(token, vocabulary.eos) for token in tokens]
    spellings = [UNKNOWN if id_ == vocabulary.unk else vocabulary.spellings[id_] for id_ in ids]
    spans = zip(spellings, character_spans(spellings, text), strict=True)
    return [text[slice(*span)] for spelling, span in spans if span and spelling == UNKNOWN]


def _is_known_in_lower_case(search: Recording, text: str) -> bool:
    if text == text.lower():
        return False
    target = search.decoder._target_scorer.read(text.lower(), "plain")
    return all(forced.vocabulary.unk not in forced.ids for forced in target.groups)


def _about_spelling(reference: Hypothesis, output: Hypothesis | None) -> list[str]:
    if output is None or reference.text == output.text:
        return []
    if reference.text.casefold().replace(" ", "") != output.text.casefold().replace(" ", ""):
        return []
    return ["It differs from the output only in case or spacing."]


def _about_other_paths(search: Recording, reference: Reference, fall: Fall) -> list[str]:
    last_step = max(steps_on_way_to(search, reference.text).values(), default=0)
    if last_step < fall.step or fall.cause == "stopped":
        return []
    other = "another tree" if search.vocabulary.nonterminals else "other subwords"
    return [f"With {other}, its text was still possible up to step {last_step}."]


def _about_its_ending(search: Recording, reference: Reference) -> str:
    assert reference.hypothesis
    index = [end.state for end in search.finished].index(reference.path[-1].parent)
    score = search.finished[index].score
    told = f"It stayed in the beam, and finished in place {index + 1} of {len(search.finished)}."
    if reference.hypothesis.score > score + ROUNDING:
        told += (
            f" There it scored only {score:.3f}, because the inner beam lost its best path: "
            "raise --inner-beam."
        )
    return told
