"""Puts a line's text constraints into words: what they ask for, and why they refuse a text."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.explain.recording import Node, Recording
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.automata.base import Node as State
from wfstdec.fsts.runtime.automata.markup import Copy
from wfstdec.fsts.runtime.automata.phrases import Ban, Prefix, RequiredPhrases
from wfstdec.text.spellings import folded

_MOST_ALTERNATIVES = 3
_MOST_QUOTED = 5
_MOST_CONTEXT = 30  # characters before the one that an automaton refuses


class Requirement(NamedTuple):
    """Text that the output must hold, such as a term. The search ranks hypotheses by these too."""

    predictor: str
    label: str
    automaton: Automaton


def requirements(search: Recording) -> list[Requirement]:
    return [
        Requirement(name, _label(name, automaton), automaton)
        for name, automaton in _named_automata(search)
        if automaton.requires_text and _label(name, automaton)
    ]


def banned_phrases(search: Recording) -> list[str]:
    """Lists each banned phrase once, though a ban holds it in several cases and spellings."""
    phrases: set[str] = set()
    for _, automaton in _named_automata(search):
        if isinstance(automaton, Ban):
            phrases |= automaton.phrases
    # Lower case sorts last, and so is the spelling that stays.
    distinct = {folded(phrase).casefold(): folded(phrase) for phrase in sorted(phrases)}
    return sorted(distinct.values())


class Progress:
    """Runs the requirements' automata along the beam, one token at a time."""

    def __init__(self, search: Recording, required: Sequence[Requirement]) -> None:
        self._spellings = search.vocabulary.spellings
        starts: list[State | None] = [requirement.automaton.root() for requirement in required]
        # For each of the search's states: the bytes that it has spelled, and the automata's states.
        self._reached = {search.root: (b"", starts)}

    def met(self, node: Node) -> list[int]:
        """Returns the indices of the requirements that the node's text meets as it stands.

        The node's parent must have been asked about before.
        """
        before, states = self._reached[node.parent]
        after = before + self._spellings[node.token]
        added = _printed(after)[len(_printed(before)) :]
        states = [state.read(added)[0] if state else None for state in states]
        if node.state is not None:
            self._reached[node.state] = after, states
        return [
            index
            for index, state in enumerate(states)
            if state and state.automaton.final(state.key) > FORBIDDEN
        ]


def violations(search: Recording, text: str) -> list[str]:
    """Returns a clause for each constraint that refuses the text."""
    return [
        _violation(name, automaton, text)
        for name, automaton in _named_automata(search)
        if not automaton.only_scores and automaton.score(text) == FORBIDDEN
    ]


def quoted_list(texts: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(texts))
    listed = ", ".join(f"“{text}”" for text in distinct[:_MOST_QUOTED])
    if len(distinct) > _MOST_QUOTED:
        listed += f" and {len(distinct) - _MOST_QUOTED} more"
    return listed


def _named_automata(search: Recording) -> Iterator[tuple[str, Automaton]]:
    for name, automata in search.automata.items():
        for automaton in automata:
            yield name, automaton


def _label(name: str, automaton: Automaton) -> str:
    """Returns "" for a `copy` that has nothing to copy on this line."""
    if isinstance(automaton, RequiredPhrases):
        label = _alternatives(automaton)
        return f"{label} ×{automaton.count}" if automaton.count > 1 else label
    if isinstance(automaton, Copy):
        return " ".join(placeholder.text for placeholder in automaton.placeholders)
    if isinstance(automaton, Prefix):
        return f"{automaton.text}…"
    return name


def _alternatives(term: RequiredPhrases) -> str:
    """Joins a term's shortest alternatives, as in "doctor | physician"."""
    composed = sorted(unicodedata.normalize("NFC", phrase) for phrase in term.phrases)
    # An inflected term has each form with and without a capital, and the latter stays.
    phrases = sorted({phrase.casefold(): phrase for phrase in composed}.values(), key=len)
    if len(phrases) > _MOST_ALTERNATIVES:
        phrases[_MOST_ALTERNATIVES:] = ["…"]
    return " | ".join(phrases)


def _violation(name: str, automaton: Automaton, text: str) -> str:
    if isinstance(automaton, RequiredPhrases):
        term = f"the term “{_alternatives(automaton)}”"
        if automaton.count > 1:
            return f"{name} asks for {term} {automaton.count} times, and it has fewer"
        return f"{name} asks for {term}, which it lacks"
    if isinstance(automaton, Prefix):
        return f"{name} asks it to start with “{automaton.text}”"
    if isinstance(automaton, Ban):
        # A ban knows only that it has matched, so each phrase is tried on its own.
        candidates = sorted(phrase for phrase in automaton.phrases if phrase in text)
        banned = [phrase for phrase in candidates if Ban([phrase]).score(text) == FORBIDDEN]
        if banned:
            return f"{name} forbids {quoted_list(banned)}, which it holds"
    if isinstance(automaton, Copy):
        counts = Counter(placeholder.text for placeholder in automaton.placeholders)
        missing = [markup for markup, count in counts.items() if text.count(markup) < count]
        if missing:
            return f"{name} asks for {quoted_list(missing)}, which it lacks"
    return _first_refusal(name, automaton, text)


def _first_refusal(name: str, automaton: Automaton, text: str) -> str:
    state: State | None = automaton.root()
    for offset, character in enumerate(text):
        assert state
        state, _ = state.read(character.encode())
        if state is None:
            start = text[: offset + 1]
            if offset > _MOST_CONTEXT:
                start = "…" + start[-_MOST_CONTEXT:]
            return f"{name} allows no text that starts “{start}”"
    return f"{name} does not let it end where it does"


def _printed(spelled: bytes) -> bytes:
    return b" ".join(spelled.split())
