"""Says why a line has no output.

Its constraints may contradict each other, the model may be unable to spell what they ask for, or
the length limit may be too short. Each is decided by a best-first search over the automata's
bytes, which needs no model and gives up after a bounded amount of work.
"""

import heapq
from collections.abc import Collection, Sequence
from itertools import combinations, count, product
from typing import Literal

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.decoding.input_lines import BatchLine
from wfstdec.decoding.system import System
from wfstdec.fsts.runtime.automata.base import SPACE, Automaton, Node
from wfstdec.fsts.runtime.automata.phrases import Ban, Term
from wfstdec.predictors.text import stand_ins

# This stands in for a line's error until all retries have failed, and `cause` replaces it.
NO_OUTPUT = "no output"

_MAX_ARCS_FOLLOWED = 150_000
# These are the bytes of UTF-8, without the white space that is printed as a space.
_EVERY_BYTE = frozenset(range(0xF5)) - frozenset(b"\t\n\v\f\r\xc0\xc1")

# It is the text that was found, or "none" if there is none, or "unknown" if the search gave up.
_Outcome = bytes | Literal["none", "unknown"]


def banned_terms(lines: Sequence[BatchLine]) -> dict[int, str]:
    """Returns an error, by line number, for each line that bans a term which it requires.

    That is quick to see, and would otherwise take a search to its length limit.
    """
    errors = {}
    for line in lines:
        terms = []
        bans = []
        for name, automata in line.automata.items():
            terms += [(name, term) for term in automata if isinstance(term, Term)]
            bans += [(name, ban) for ban in automata if isinstance(ban, Ban)]
        for (term_name, term), (ban_name, ban) in product(terms, bans):
            if all(ban.score(phrase) == FORBIDDEN for phrase in term.phrases):
                errors[line.number] = (
                    f"the constraints ({term_name}, {ban_name}) contradict each other: "
                    f"{min(term.phrases)!r} is both required and banned"
                )
    return errors


def cause(line: BatchLine, system: System) -> str:
    """Returns the error for a line whose search found nothing."""
    names = [name for name, automata in line.automata.items() if automata]
    if not names:
        return "no output satisfies the predictors within the length limit"
    outcome = _find_text(line.every_automaton)
    if not isinstance(outcome, bytes):
        return _blame_constraints(line, names, is_certain=outcome == "none")

    example = outcome.decode(errors="replace")
    spellings = _all_spellings(line, system)
    unspellable = [character for character in example if character.encode() not in spellings]
    if system.has_model and unspellable:
        alphabet = set(spellings) & _EVERY_BYTE
        if _find_text(line.every_automaton, alphabet) == "none":
            return (
                f"{system.members[0].name} cannot spell {unspellable[0]!r}, or any other "
                f"character that the constraints {_listed(names)} allow in its place"
            )
    return _blame_length(line, system, example, names)


def _listed(names: Sequence[str]) -> str:
    return f"({', '.join(names)})"


def _blame_constraints(line: BatchLine, names: Sequence[str], is_certain: bool) -> str:
    """Explains why no text met all the constraints. Unless `is_certain`, the search gave up."""
    culprits = _contradictory_subset(line, names)
    if culprits or is_certain:
        listed = _listed(culprits or names)
        return f"the constraints {listed} contradict each other: no text meets them"
    # A search that gave up spent most of its work on characters that no constraint names.
    listed = _listed(names)
    alphabet = set(range(SPACE, 0x7F))
    for automaton in line.every_automaton:
        alphabet.update("".join(automaton.characters).encode())
    if _find_text(line.every_automaton, alphabet) == "none":
        return f"the constraints {listed} seem to contradict each other: no text was found"
    return (
        f"no text was found that meets the constraints {listed}: they may contradict each "
        "other, or need a higher --max-length"
    )


def _contradictory_subset(line: BatchLine, names: Sequence[str]) -> Sequence[str] | None:
    """Looks for one or two of the predictors that allow no text, since few are of most use."""
    for size in range(1, min(3, len(names))):
        for subset in combinations(names, size):
            automata = [automaton for name in subset for automaton in line.automata[name]]
            if _find_text(automata) == "none":
                return subset
    return None


def _blame_length(line: BatchLine, system: System, example: str, names: Sequence[str]) -> str:
    source = line.source
    tokens = system.members[0].predictor.encode(example) if system.has_model else None
    length = len(example.split()) if tokens is None else len(tokens)
    shown = repr(example) if len(example) <= 40 else f"{example[:40]!r}..."
    listed = _listed(names)
    if length >= source.max_length:
        return (
            f"no output fits: the length limit of {source.max_length} tokens is too short for the "
            f"constraints {listed}, as {shown} takes {length + 1}; raise --max-length"
        )
    if length < source.min_length:
        return f"no output satisfies the constraints {listed} at --min-length {source.min_length}"
    return (
        f"no output satisfies the predictors {listed} within the length limit, though the "
        f"constraints allow {shown}: a model may forbid it, or a wider --beam may find it"
    )


def _all_spellings(line: BatchLine, system: System) -> bytes:
    """Joins the spellings of all the tokens that the line may use, with its stand-ins."""
    lacking = stand_ins.alphabet(system.vocabulary).lacking(line.every_automaton)
    return b" ".join([*system.vocabulary.spellings, *lacking])


def _find_text(automata: Sequence[Automaton], alphabet: Collection[int] = _EVERY_BYTE) -> _Outcome:
    """Looks for a short text in the intersection of the automata, nearest to an end first."""
    roots = tuple(automaton.root() for automaton in automata if not automaton.only_scores)
    # Letters come first among equals, to make an example that can be read.
    order = sorted(alphabet, key=lambda byte: (byte < SPACE, not bytes([byte]).isalnum(), byte))
    tie_breaker = count()
    queue = [(0.0, next(tie_breaker), b"", roots)]
    # Printed text has no space at its start or after a space, so that is part of the state.
    seen = {(roots, True)}
    arcs_followed = 0
    while queue:
        _, _, text, nodes = heapq.heappop(queue)
        if not text.endswith(b" ") and all(map(_is_final, nodes)):
            return text
        next_byte_sets = [node.automaton.next_bytes(node.key) for node in nodes]
        for byte in order:
            if byte == SPACE and text[-1:] in (b"", b" "):
                continue
            if any(allowed is not None and byte not in allowed for allowed in next_byte_sets):
                continue
            arcs_followed += len(nodes)
            reached = _step_all(nodes, byte)
            if reached is not None and (reached, byte == SPACE) not in seen:
                seen.add((reached, byte == SPACE))
                distance = sum(node.automaton.distance(node.key) for node in reached)
                heapq.heappush(queue, (distance, next(tie_breaker), text + bytes([byte]), reached))
        if arcs_followed > _MAX_ARCS_FOLLOWED:
            return "unknown"
    return "none"


def _is_final(node: Node) -> bool:
    return node.automaton.final(node.key) > FORBIDDEN


def _step_all(nodes: tuple[Node, ...], byte: int) -> tuple[Node, ...] | None:
    reached = []
    for node in nodes:
        arc = node.step(byte)
        if arc is None:
            return None
        reached.append(arc[0])
    return tuple(reached)
