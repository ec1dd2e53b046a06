"""Says whether the search or the models kept a reference from being the output, and where."""

from typing import Literal, NamedTuple

import torch

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.explain.recording import Node, Recording
from wfstdec.explain.reference import ROUNDING, Reference, with_its_words
from wfstdec.search.token_rules import TokenRules

Kind = Literal["match", "search", "model", "tie", "unreachable", "unscored"]
# Why a path left the beam. One that is `barred` or `forbidden` would leave a beam of any width.
Cause = Literal["pruned", "stopped", "barred", "forbidden"]

_TITLES: dict[Kind, str] = {
    "match": "The output is the reference",
    "search": "Search error",
    "model": "Model error",
    "tie": "A tie",
    "unreachable": "Out of the search's reach",
    "unscored": "The reference has no score",
}


class Fall(NamedTuple):
    """`step` counts from 1. `margin` is how far the total was below the last one that was kept."""

    step: int
    cause: Cause
    why: str
    margin: float | None = None


class Verdict(NamedTuple):
    kind: Kind
    summary: str
    details: list[str]
    fall: Fall | None

    @property
    def title(self) -> str:
        return _TITLES[self.kind]


def judge(search: Recording, reference: Reference) -> Verdict:
    fall, own, output = _fall(search, reference.path), reference.hypothesis, search.output
    details = [fall.why] if fall else []
    if own is None:
        return Verdict("unscored", f"The reason: {reference.error}.", details, fall)
    gain = own.score - (output.score if output else FORBIDDEN)
    if output and _is_same(search, reference):
        if gain > ROUNDING:
            summary = f"Another way to write the same text would have scored {gain:.3f} higher."
            return Verdict("match", summary, details, fall)
        return Verdict("match", "The search found it, and nothing better.", [], None)

    if fall:
        details += _about_its_words(search, reference, fall)
    elif reference.path:
        details.append(_about_its_ending(search, reference))
    scores = f"{own.score:.3f} against {output.score:.3f}" if output else ""
    if gain < -ROUNDING:
        summary = f"The models prefer the output: the reference scores {-gain:.3f} less, {scores}."
        if reference.is_text_only and any(group.syntax for group in search.system.groups):
            details.append(
                "Its tree is the best that the inner beam finds for its text, "
                "so a larger --inner-beam may raise its score."
            )
        return Verdict("model", summary, details, fall)
    if gain <= ROUNDING:
        return Verdict("tie", f"The reference and the output score alike: {scores}.", details, fall)
    summary = f"The reference scores {gain:.3f} more than the output, {scores}."
    if not output:
        summary = f"The search found nothing, and the reference scores {own.score:.3f}."
    if barred := _barred(search, reference.path):
        if not fall or fall.step != barred.step:
            details.append(barred.why)
        return Verdict("unreachable", summary, details, fall)
    return Verdict("search", summary, details, fall)


def _is_same(search: Recording, reference: Reference) -> bool:
    own, output = reference.hypothesis, search.output
    assert own and output
    return own.text == output.text and (
        reference.is_text_only
        or all(part.tokens == output.predictors[n].tokens for n, part in own.predictors.items())
    )


def _fall(search: Recording, path: list[Node]) -> Fall | None:
    """None if the path was in the beam to its end."""
    for step, node in enumerate(path, 1):
        if step > len(search.steps):
            advice = " --stop safe searches on." * (search.options.stop != "safe")
            if search.options.search == "greedy":
                advice = ""
            why = f"It was still in the beam when the search stopped, after step {step - 1}."
            return Fall(step, "stopped", why + advice)
        if all(kept.key != node.key for kept in search.steps[step - 1]):
            barred = _barred(search, path[:step])
            return barred or _refused(search, node, step) or _pruned(search, node, step)
    return None


def _pruned(search: Recording, node: Node, step: int) -> Fall:
    """An ending must be among the best of all candidates, and any other among those that go on."""
    ends = node.token == search.vocabulary.eos
    rivals = [each.total for each in search.steps[step - 1] if ends or each.state is not None]
    where = f"It fell off the beam at step {step}, at {_quoted(search, node)}"
    if len(rivals) < search.width:
        why = "where the constraints merged it with another hypothesis or set it aside"
        return Fall(step, "pruned", f"{where}, {why}.")
    if ends and not search.retries:
        rivals = sorted(rivals, reverse=True)[: search.width]
    margin = min(rivals) - node.total
    why = f"{where}: its total of {node.total:.2f} was {abs(margin):.2f} "
    if margin >= 0:
        return Fall(step, "pruned", f"{why}below the lowest that was kept.", margin)
    reasons = ["the text that they have written"] * bool(search.vocabulary.nonterminals)
    reasons += ["what they owe the constraints"] * bool(search.system.texts)
    why += "above the lowest that was kept"
    if reasons:
        why += f", but hypotheses are also ranked by {' and '.join(reasons)}"
    return Fall(step, "pruned", f"{why}.", margin)


def _refused(search: Recording, node: Node, step: int) -> Fall | None:
    if node.total > FORBIDDEN:
        return None
    (scores,) = search.member_scores([node])
    at = scores.index(FORBIDDEN)
    name, is_bridge = search.member_names[at], not search.scorer.ensemble.members[at].name
    what = f"no path in the inner beam of {name} reads" if is_bridge else f"{name} forbids"
    return Fall(step, "forbidden", f"At step {step}, {what} {_quoted(search, node)}.")


def _barred(search: Recording, path: list[Node]) -> Fall | None:
    """The first token that the search's own rules do not allow."""
    source, vocabulary = search.source, search.vocabulary
    rules = TokenRules(vocabulary, torch.device("cpu"))
    phase = length = run = 0
    for step, node in enumerate(path, 1):
        ends, is_nonterminal = node.token == vocabulary.eos, node.token in vocabulary.nonterminals
        phase = int(rules.next_phase[phase, node.token])
        length, run = length + (not is_nonterminal), (run + 1) * is_nonterminal
        if phase < 0:
            why = "which no output may have there"
            if node.token == vocabulary.unk:
                why = "as the external model cannot spell its text"
        elif ends and length <= source.min_length:
            why = f"short of --min-length {source.min_length}"
        elif not ends and length >= source.max_length:
            why = f"past the length limit of {source.max_length}, which --max-length sets"
        elif run > source.max_nonterminals:
            why = f"past --max-nonterminals {source.max_nonterminals}"
        else:
            continue
        return Fall(step, "barred", f"At step {step} it needs {_quoted(search, node)}, {why}.")
    return None


def _about_its_words(search: Recording, reference: Reference, fall: Fall) -> list[str]:
    last = max(with_its_words(search, reference.text).values(), default=0)
    if last < fall.step or fall.cause == "stopped":
        return []
    other = "another tree" if search.vocabulary.nonterminals else "other subwords"
    return [f"With {other}, its text was still possible up to step {last}."]


def _about_its_ending(search: Recording, reference: Reference) -> str:
    assert reference.hypothesis
    end = reference.path[-1]
    rank, found = next((n, e) for n, e in enumerate(search.finished, 1) if e.state == end.parent)
    told = f"It stayed in the beam, and finished in place {rank} of {len(search.finished)}."
    if reference.hypothesis.score > found.score + ROUNDING:
        told += (
            f" There it scored only {found.score:.3f}, because the inner beam lost its best path: "
            "raise --inner-beam."
        )
    return told


def _quoted(search: Recording, node: Node) -> str:
    is_end = node.token == search.vocabulary.eos
    return "the end of sentence" if is_end else f"“{search.vocabulary.tokens[node.token]}”"
