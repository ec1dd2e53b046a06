"""Finds the step at which a path fell off the beam, and says why."""

from typing import Literal, NamedTuple

import torch

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.explain.recording import Node, Recording
from wfstdec.fsts.runtime.automata.phrases import Ban
from wfstdec.search.token_rules import TokenRules

# A path is `barred` by the search's own rules, such as a length limit, and `forbidden` by a
# predictor. Either would leave a beam of any width.
Cause = Literal["pruned", "stopped", "barred", "forbidden"]


class Fall(NamedTuple):
    """`step` counts from 1. `margin` is how far the total was below the last one that was kept."""

    step: int
    cause: Cause
    why: str
    margin: float | None = None


def find_fall(search: Recording, path: list[Node]) -> Fall | None:
    """Returns None if the path was in the beam to its end."""
    for step, node in enumerate(path, 1):
        if step > len(search.steps):
            return _stopped(search, step)
        if all(kept.key != node.key for kept in search.steps[step - 1]):
            barred = first_barred(search, path[:step])
            if barred:
                return barred
            if node.total == FORBIDDEN:
                return _forbidden(search, path[:step])
            return _pruned(search, node, step)
    return None


def first_barred(search: Recording, path: list[Node]) -> Fall | None:
    """Finds the first token that the search's own rules do not allow."""
    source = search.source
    vocabulary = search.vocabulary
    rules = TokenRules(vocabulary, torch.device("cpu"))
    phase = length = nonterminal_run = 0
    for step, node in enumerate(path, 1):
        phase = int(rules.next_phase[phase, node.token])
        if node.token in vocabulary.nonterminals:
            nonterminal_run += 1
        else:
            nonterminal_run = 0
            length += 1
        ends = node.token == vocabulary.eos
        if phase < 0 and node.token == vocabulary.unk:
            why = "as the external model cannot spell its text"
        elif phase < 0:
            why = "which no output may have there"
        elif ends and length <= source.min_length:
            why = f"short of --min-length {source.min_length}"
        elif not ends and length >= source.max_length:
            why = f"past the length limit of {source.max_length}, which --max-length sets"
        elif nonterminal_run > source.max_nonterminals:
            why = f"past --max-nonterminals {source.max_nonterminals}"
        else:
            continue
        return Fall(step, "barred", f"At step {step} it needs {_quoted(search, node)}, {why}.")
    return None


def other_rankings(search: Recording) -> str:
    """Says what the beam is ranked by besides the totals, or returns "" if by nothing."""
    criteria = []
    if search.vocabulary.nonterminals:
        criteria.append("the text that they have written")
    if any(search.automata.values()):
        criteria.append("how far they have got with the constraints")
    return " and ".join(criteria)


def _stopped(search: Recording, step: int) -> Fall:
    why = f"It was still in the beam when the search stopped, after step {step - 1}."
    if search.options.stop != "safe" and search.options.search != "greedy":
        why += " --stop safe searches on."
    return Fall(step, "stopped", why)


def _pruned(search: Recording, node: Node, step: int) -> Fall:
    # An ending competes with all candidates, and any other token only with those that go on.
    ends = node.token == search.vocabulary.eos
    rivals = [rival.total for rival in search.steps[step - 1] if ends or rival.state is not None]
    where = f"It fell off the beam at step {step}, at {_quoted(search, node)}"
    if len(rivals) < search.width:
        why = "where the constraints merged it with another hypothesis or set it aside"
        return Fall(step, "pruned", f"{where}, {why}.")
    if ends and not search.retries:
        rivals = sorted(rivals, reverse=True)[: search.width]
    margin = min(rivals) - node.total
    side = "below" if margin >= 0 else "above"
    why = f"its total of {node.total:.2f} was {abs(margin):.2f} {side} the lowest that was kept"
    if margin < 0 and other_rankings(search):
        why += f", but hypotheses are also ranked by {other_rankings(search)}"
    return Fall(step, "pruned", f"{where}: {why}.", margin)


def _forbidden(search: Recording, path: list[Node]) -> Fall:
    """Names the predictor that forbids the path's last token."""
    step = len(path)
    token = _quoted(search, path[-1])
    member = search.member_scores(path[-1:])[0].tolist().index(FORBIDDEN)
    name = search.member_names[member]
    bans = [automaton for automaton in search.automata.get(name, ()) if isinstance(automaton, Ban)]
    if any(ban.score(search.text(path)) == FORBIDDEN for ban in bans):
        # The token is often the innocent one after the phrase: "book" might have become "books".
        why = f"At step {step} a banned phrase is known to have ended, and {name} refuses it."
    elif search.scorer.ensemble.members[member].name:
        why = f"At step {step}, {name} forbids {token}."
    else:
        why = f"At step {step}, no path in the inner beam of {name} reads {token}."
    return Fall(step, "forbidden", why)


def _quoted(search: Recording, node: Node) -> str:
    if node.token == search.vocabulary.eos:
        return "the end of sentence"
    return f"“{search.vocabulary.tokens[node.token]}”"
