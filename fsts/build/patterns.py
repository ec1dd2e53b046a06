"""Compiles a Python regular expression to an acceptor of bytes.

It is first built over its own sets of characters, which are then split into *atoms*: the classes
that no set tells apart. There it is small enough to take out the anchors and, where that ends soon,
to determinise. Only then is it spelled out in UTF-8.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build import character_sets as sets
from wfstdec.fsts.build.character_sets import Ranges
from wfstdec.fsts.build.determinising import minimal
from wfstdec.fsts.build.encoding import in_bytes
from wfstdec.limits import PATTERN_SIZE

_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_ANCHORS = {"BEGINNING": "^", "END": "$", "BOUNDARY": r"\b", "NON": r"\B"}
_UNSUPPORTED = {
    "ASSERT": "a lookahead or lookbehind",
    "ASSERT_NOT": "a lookahead or lookbehind",
    "FAILURE": "a lookahead or lookbehind",
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
}
# Other escapes are matched too, so that the `p` of `\\p` starts no property.
_ESCAPE = re.compile(r"\\(?:(?P<property>[pP](?:\{[\w &./:=^-]+\}|[CLMNPSZ]))|.)", re.DOTALL)
# `re` cannot parse a Unicode property, so each goes in as a surrogate, which no output has.
_FIRST_PROPERTY = 0xD800
# To an anchor, each character is like one of these. The empty one is an end of the text.
_NEIGHBOURS = "", "a", "é", " "
# A set of this many characters is a class, and names none of them.
_CLASS = 8
_USUAL_WORK, _WORK_PER_ARC, _MOST_WORK = 200_000, 10, 1_500_000
_FRAME_LABEL, _REPEAT_LABEL = 2**30, 2**30 + 1


class Pattern(NamedTuple):
    fst: pynini.Fst
    named: frozenset[str]  # the characters that it names one by one


def pattern(expression: str) -> pynini.Fst:
    """Accepts the one-line texts that `re.fullmatch(expression, text)` matches.

    It also knows Unicode's properties, such as `\\p{Han}`, as the `regex` library does.
    """
    return compiled_pattern(expression).fst


def compiled_pattern(expression: str) -> Pattern:
    with naming_pattern(expression):
        compiler = _Compiler()
        parsed = _parser.parse(_ESCAPE.sub(compiler.without_property, expression))
        fst = compiler.sequence(parsed, parsed.state.flags)
        fst, atoms = _over_atoms(fst, compiler.labels)
        return Pattern(_spelled(fst, atoms), frozenset(compiler.named))


@contextmanager
def naming_pattern(expression: object) -> Iterator[None]:
    """Turns whatever `re` raises for a bad pattern into an error that shows it."""
    try:
        yield
    except (re.error, OverflowError, RecursionError, ValueError, WfstdecError) as error:
        reason = "its groups are nested too deeply" if isinstance(error, RecursionError) else error
        raise WfstdecError(f"pattern {str(expression)[:80]!r}: {reason}") from None


class _Compiler:
    """A label stands for a set of characters, or for an anchor, which is given as a pattern."""

    def __init__(self) -> None:
        self.labels: dict[Ranges | str, int] = {}
        self.named: set[str] = set()
        self._properties: dict[int, str] = {}  # the escape that each surrogate stands for

    def without_property(self, escape: re.Match[str]) -> str:
        """A property is looked up only after parsing, which finds its flags and drops comments."""
        if not escape["property"]:
            return escape[0]
        code = _FIRST_PROPERTY + len(self._properties)
        self._properties[code] = escape[0]
        return chr(code)

    def sequence(self, items: Any, flags: int) -> pynini.Fst:
        return _concatenated(_within_room(self._item(str(k), value, flags) for k, value in items))

    def _item(self, kind: str, value: Any, flags: int) -> pynini.Fst:
        if kind in _UNSUPPORTED:
            raise WfstdecError(f"{_UNSUPPORTED[kind]} is not supported")
        if kind == "BRANCH":
            return pynini.union(*_within_room(self.sequence(each, flags) for each in value[1]))
        if kind == "SUBPATTERN":
            _, added, removed, items = value
            if added & re.UNICODE:
                removed |= re.ASCII
            return self.sequence(items, (flags | added) & ~removed)
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            return _repeated(self.sequence(value[2], flags), *value[:2])
        if kind == "AT":
            anchor = _ANCHORS[str(value).split("_")[1]]
            return self._arc(f"(?a){anchor}" if flags & re.ASCII else anchor)
        if kind == "ANY":
            return self._arc(sets.EVERYTHING)
        return self._arc(self._set(kind, value, flags & (re.ASCII | re.IGNORECASE)))

    def _set(self, kind: str, value: Any, flags: int) -> Ranges:
        is_negated = kind == "NOT_LITERAL"
        listed: list[tuple[int, int]] = []
        escapes = []
        in_properties: list[tuple[int, int]] = []
        for member, what in value if kind == "IN" else [("LITERAL", value)]:
            if str(member) == "NEGATE":
                is_negated = True
            elif str(member) == "CATEGORY":
                escape = _CATEGORIES[str(what).rpartition("_")[2]]
                escapes.append(escape.upper() if "NOT" in str(what) else escape)
            elif str(member) == "LITERAL" and what in self._properties:
                in_properties += sets.unicode_property(self._properties[what], flags)
            elif str(member) == "LITERAL":
                listed.append((what, what + 1))
            elif self._properties.keys().isdisjoint(what):
                listed.append((what[0], what[1] + 1))
            else:
                raise WfstdecError("a Unicode property cannot be an end of a range")
        named = sets.union([*listed, *in_properties])
        if sets.size(named) < _CLASS and not (is_negated or escapes):
            self.named.update(chr(code) for span in named for code in range(*span))
        if not in_properties:
            return sets.members(sets.union(listed), tuple(escapes), is_negated, flags)
        # `regex` has applied the flags to the properties, so `re` applies them only to the rest.
        others = sets.members(sets.union(listed), tuple(escapes), False, flags)
        outside = sets.complement([*others, *in_properties])
        return outside if is_negated else sets.complement(outside)

    def _arc(self, meaning: Ranges | str) -> pynini.Fst:
        label = self.labels.setdefault(meaning, len(self.labels) + 1)
        fst = pynini.Fst()
        fst.add_states(2)
        return fst.set_start(0).set_final(1).add_arc(0, pynini.Arc(label, label, 0, 1))


def _over_atoms(
    fst: pynini.Fst, labels: dict[Ranges | str, int]
) -> tuple[pynini.Fst, list[Ranges]]:
    """The same language with no anchors, in which label n stands for atom n - 1."""
    anchors = {label: key for key, label in labels.items() if isinstance(key, str)}
    listed = {label: key for key, label in labels.items() if not isinstance(key, str)}
    words = [sets.category(r"\w", False)] if any("b" in a.lower() for a in anchors.values()) else []
    atoms, parts = sets.atoms([*listed.values(), sets.ASCII, *words])
    readings = [
        (label, atom + 1, _neighbour(atoms[atom]) if words else " ")
        for label, own in zip(listed, parts, strict=False)
        for atom in own
    ]
    if not anchors:
        readings = [(label, atom, "") for label, atom, _ in readings]
    fst = pynini.compose(fst, _reader(readings, anchors).arcsort("ilabel")).project("output")
    return fst, atoms


def _neighbour(atom: Ranges) -> str:
    character = chr(atom[0][0])
    if not re.match(r"\w", character):
        return " "
    return "a" if character.isascii() else "é"


def _reader(readings: list[tuple[int, int, str]], anchors: dict[int, str]) -> pynini.Fst:
    """Maps each set to its atoms, and deletes the anchors where they hold.

    A state is what the last character was like, and what the anchors since allow the next to be.
    """
    reader = pynini.Fst()
    states = [("", _NEIGHBOURS)]
    numbers = {states[0]: reader.add_state()}

    def add_arc(source: int, label: int, atom: int, target: Any) -> None:
        if target not in numbers:
            numbers[target] = reader.add_state()
            states.append(target)
        reader.add_arc(source, pynini.Arc(label, atom, 0, numbers[target]))

    for source, (last, allowed) in enumerate(states):
        for label, atom, neighbour in readings:
            if neighbour in allowed:
                add_arc(source, label, atom, (neighbour, _NEIGHBOURS))
        for label, anchor in anchors.items():
            holds = re.compile(anchor).match
            still_allowed = tuple(each for each in allowed if holds(last + each, len(last)))
            if still_allowed:
                add_arc(source, label, 0, (last, still_allowed))
        if "" in allowed:
            reader.set_final(source)
    return reader.set_start(0)


def _spelled(fst: pynini.Fst, atoms: list[Ranges]) -> pynini.Fst:
    """Deterministic if that fits, since a search can then walk it as a table."""
    if not fst.num_states():
        return fst
    deterministic = minimal(fst, min(_USUAL_WORK + _WORK_PER_ARC * _arcs(fst), _MOST_WORK))
    if deterministic is not None:
        with suppress(WfstdecError):
            return in_bytes(deterministic, atoms, _require_room)
    return in_bytes(fst, atoms, _require_room)


def _repeated(fst: pynini.Fst, least: int, most: int) -> pynini.Fst:
    is_endless = most == _parser.MAXREPEAT
    _require_room((_arcs(fst) + 2) * (least + 1 if is_endless else most))
    if is_endless:
        return _concatenated([*[fst] * least, fst.star])
    return _concatenated([*[fst] * least, _up_to(fst, most - least)])


def _up_to(fst: pynini.Fst, count: int) -> pynini.Fst:
    """Nested, as in `(a(a)?)?`, so that no text has two ways through the repeats."""
    if count < 2:
        return fst.ques if count else pynini.accep("")
    frame = pynini.Fst()
    frame.add_states(count + 1)
    for state in range(count):
        frame.add_arc(state, pynini.Arc(0, _REPEAT_LABEL, 0, state + 1)).set_final(state)
    frame.set_start(0).set_final(count)
    parts = [(_FRAME_LABEL, frame), (_REPEAT_LABEL, fst)]
    return pynini.replace(parts, call_arc_labeling="neither") if fst.num_states() else fst.ques


def _concatenated(parts: list[pynini.Fst]) -> pynini.Fst:
    """By halves, since each concatenation copies its first part."""
    if len(parts) < 2:
        return parts[0] if parts else pynini.accep("")
    return _concatenated(parts[: len(parts) // 2]) + _concatenated(parts[len(parts) // 2 :])


def _within_room(parts: Iterator[pynini.Fst]) -> list[pynini.Fst]:
    """Stops as soon as they are too large together."""
    listed = []
    arcs = 0
    for part in parts:
        listed.append(part)
        arcs += _arcs(part)
        _require_room(arcs)
    return listed


def _arcs(fst: pynini.Fst) -> int:
    return sum(map(fst.num_arcs, fst.states()))


def _require_room(arcs: int) -> None:
    if arcs > PATTERN_SIZE.value:
        raise WfstdecError(
            f"it is too large, over {PATTERN_SIZE}: "
            r"lower its counted repeats, or narrow a class such as \w"
        )
