"""Says why a line has no output: its constraints contradict each other, the model cannot spell
what they ask for, or the length limit is too short.

Each is decided by a best-first walk over the automata's bytes, which needs no model and gives up
after a bounded amount of work.
"""

import heapq
from collections.abc import Collection, Sequence
from itertools import combinations, count, product
from typing import Literal

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.decoding.system import System
from wfstdec.decoding.tasks import Problem
from wfstdec.fsts.runtime.automata.base import SPACE, Automaton, Node
from wfstdec.fsts.runtime.automata.phrases import Ban, Term
from wfstdec.predictors.text import stand_ins

_MOST_MOVES = 150_000
_EVERY_BYTE = frozenset(range(0xF5)) - frozenset(b"\t\n\v\f\r\xc0\xc1")

# The text that was found, or that there is none, or that the walk gave up.
_Outcome = bytes | Literal["none", "unknown"]


def contradictions(lines: Sequence[Problem]) -> dict[int, str]:
    """By line number: what is seen at once, and would otherwise take a search to its limit."""
    causes = {}
    for line in lines:
        named = [(name, each) for name, own in line.automata.items() for each in own]
        terms = [(name, each.phrases) for name, each in named if isinstance(each, Term)]
        bans = [(name, each) for name, each in named if isinstance(each, Ban)]
        for (term_name, phrases), (ban_name, ban) in product(terms, bans):
            if all(ban.score(phrase) == FORBIDDEN for phrase in phrases):
                causes[line.number] = (
                    f"the constraints ({term_name}, {ban_name}) contradict each other: "
                    f"{min(phrases)!r} is both required and banned"
                )
    return causes


def cause(line: Problem, system: System) -> str:
    """For a line whose search found nothing."""
    names = [name for name, own in line.automata.items() if own]
    listed = f" ({', '.join(names)})" if names else ""
    if not names:
        return "no output satisfies the predictors within the length limit"

    def walk(chosen: Sequence[str], alphabet: Collection[int] = _EVERY_BYTE) -> _Outcome:
        return _find_text([each for name in chosen for each in line.automata[name]], alphabet)

    text = walk(names)
    if not isinstance(text, bytes):
        # The fewest predictors that contradict each other are the most use to know.
        groups = [group for size in (1, 2) for group in combinations(names, size)]
        refuting = (group for group in groups if len(group) < len(names) and walk(group) == "none")
        culprits = next(refuting, names if text == "none" else None)
        if culprits:
            blamed = ", ".join(culprits)
            return f"the constraints ({blamed}) contradict each other: no text meets them"
        # A walk that gave up spent most of its moves on characters that no constraint names.
        named = "".join("".join(automaton.characters) for automaton in line.every_automaton)
        if walk(names, {*range(SPACE, 0x7F), *named.encode()}) == "none":
            return f"the constraints{listed} seem to contradict each other: no text was found"
        return (
            f"no text was found that meets the constraints{listed}: they may contradict each "
            "other, or need a higher --max-length"
        )

    example = text.decode(errors="replace")
    spelled = _spelled(line, system)
    lacked = [each for each in example if each.encode() not in spelled]
    if system.has_model and lacked and walk(names, set(spelled) & _EVERY_BYTE) == "none":
        return (
            f"{system.members[0].name} cannot spell {lacked[0]!r}, or any other character that "
            f"the constraints{listed} allow in its place"
        )
    return _blame_length(line, system, example, listed)


def _blame_length(line: Problem, system: System, example: str, listed: str) -> str:
    source = line.task.source
    tokens = system.members[0].predictor.encode(example) if system.has_model else None
    length = len(example.split()) if tokens is None else len(tokens)
    shown = repr(example) if len(example) <= 40 else f"{example[:40]!r}..."
    if length >= source.max_length:
        return (
            f"no output fits: the length limit of {source.max_length} tokens is too short for the "
            f"constraints{listed}, as {shown} takes {length + 1}; raise --max-length"
        )
    if length < source.min_length:
        return f"no output satisfies the constraints{listed} at --min-length {source.min_length}"
    return (
        f"no output satisfies the predictors{listed} within the length limit, though the "
        f"constraints allow {shown}: a model may forbid it, or a wider --beam may find it"
    )


def _spelled(line: Problem, system: System) -> bytes:
    """All that the line's tokens spell, joined."""
    lacking = stand_ins.alphabet(system.vocabulary).lacking(line.every_automaton)
    return b" ".join([*system.vocabulary.spellings, *lacking])


def _find_text(automata: Sequence[Automaton], alphabet: Collection[int]) -> _Outcome:
    """A short text that all the automata accept."""
    binding = [each for each in automata if not each.only_scores]
    roots = tuple(automaton.root() for automaton in binding)
    # Letters come first among equals, to make an example that can be read.
    order = sorted(alphabet, key=lambda byte: (byte < SPACE, not bytes([byte]).isalnum(), byte))
    ties = count()
    waiting = [(0.0, next(ties), b"", roots)]
    seen = {(roots, True)}
    moves = 0
    while waiting:
        _, _, text, nodes = heapq.heappop(waiting)
        if not text.endswith(b" ") and all(n.automaton.final(n.key) > FORBIDDEN for n in nodes):
            return text
        listed = [node.automaton.next_bytes(node.key) for node in nodes]
        for byte in order:
            is_unprinted = byte == SPACE and text[-1:] in (b"", b" ")
            if is_unprinted or any(each is not None and byte not in each for each in listed):
                continue
            moves += len(nodes)
            reached = _after(nodes, byte)
            if reached is not None and (reached, byte == SPACE) not in seen:
                seen.add((reached, byte == SPACE))
                distance = sum(node.automaton.distance(node.key) for node in reached)
                heapq.heappush(waiting, (distance, next(ties), text + bytes([byte]), reached))
        if moves > _MOST_MOVES:
            return "unknown"
    return "none"


def _after(nodes: tuple[Node, ...], byte: int) -> tuple[Node, ...] | None:
    reached = []
    for node in nodes:
        arc = node.step(byte)
        if arc is None:
            return None
        reached.append(arc[0])
    return tuple(reached)
