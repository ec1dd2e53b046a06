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
from wfstdec.fsts.build.anchors import over_atoms
from wfstdec.fsts.build.character_sets import Ranges
from wfstdec.fsts.build.determinising import minimal_dfa
from wfstdec.fsts.build.utf8 import in_bytes
from wfstdec.fsts.io.arrays import count_arcs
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
# A set of this many characters is a class, and names none of them.
_MIN_CLASS_SIZE = 8
# Determinising may take a fixed amount of work, and more for each arc, up to a cap.
_BASE_WORK = 200_000
_WORK_PER_ARC = 10
_MAX_WORK = 1_500_000
# These are the non-terminals for `pynini.replace`, above the label of any set.
_FRAME_LABEL = 2**30
_REPEAT_LABEL = 2**30 + 1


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
        fst, atoms = over_atoms(fst, compiler.labels)
        return Pattern(_in_utf8(fst, atoms), frozenset(compiler.named))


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
        parts = (self._item(str(kind), value, flags) for kind, value in items)
        return _concatenated(_size_checked(parts))

    def _item(self, kind: str, value: Any, flags: int) -> pynini.Fst:
        if kind in _UNSUPPORTED:
            raise WfstdecError(f"{_UNSUPPORTED[kind]} is not supported")
        if kind == "BRANCH":
            _, branches = value
            return pynini.union(*_size_checked(self.sequence(items, flags) for items in branches))
        if kind == "SUBPATTERN":
            _, added, removed, items = value
            if added & re.UNICODE:
                removed |= re.ASCII
            return self.sequence(items, (flags | added) & ~removed)
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, items = value
            return _repeated(self.sequence(items, flags), least, most)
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
        members = value if kind == "IN" else [("LITERAL", value)]
        for member, argument in members:
            if str(member) == "NEGATE":
                is_negated = True
            elif str(member) == "CATEGORY":
                escape = _CATEGORIES[str(argument).rpartition("_")[2]]
                escapes.append(escape.upper() if "NOT" in str(argument) else escape)
            elif str(member) == "LITERAL" and argument in self._properties:
                in_properties += sets.unicode_property(self._properties[argument], flags)
            elif str(member) == "LITERAL":
                listed.append((argument, argument + 1))
            elif self._properties.keys().isdisjoint(argument):
                listed.append((argument[0], argument[1] + 1))
            else:
                raise WfstdecError("a Unicode property cannot be an end of a range")
        named = sets.union([*listed, *in_properties])
        if sets.size(named) < _MIN_CLASS_SIZE and not (is_negated or escapes):
            for span in named:
                self.named.update(map(chr, range(*span)))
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


def _in_utf8(fst: pynini.Fst, atoms: list[Ranges]) -> pynini.Fst:
    """The result is deterministic if that fits, since a search can then walk it as a table."""
    if not fst.num_states():
        return fst
    max_work = min(_BASE_WORK + _WORK_PER_ARC * count_arcs(fst), _MAX_WORK)
    deterministic = minimal_dfa(fst, max_work)
    if deterministic is not None:
        with suppress(WfstdecError):
            return in_bytes(deterministic, atoms, _check_size)
    return in_bytes(fst, atoms, _check_size)


def _repeated(fst: pynini.Fst, least: int, most: int) -> pynini.Fst:
    is_endless = most == _parser.MAXREPEAT
    _check_size((count_arcs(fst) + 2) * (least + 1 if is_endless else most))
    optional = fst.star if is_endless else _up_to(fst, most - least)
    return _concatenated([fst] * least + [optional])


def _up_to(fst: pynini.Fst, count: int) -> pynini.Fst:
    """Nests the repeats, as in `(a(a)?)?`, so that no text has two paths through them."""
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
    """Works by halves, since each concatenation copies its first part."""
    if len(parts) < 2:
        return parts[0] if parts else pynini.accep("")
    return _concatenated(parts[: len(parts) // 2]) + _concatenated(parts[len(parts) // 2 :])


def _size_checked(parts: Iterator[pynini.Fst]) -> list[pynini.Fst]:
    """Lists the parts, and raises an error as soon as they are too large together."""
    listed = []
    arcs = 0
    for part in parts:
        listed.append(part)
        arcs += count_arcs(part)
        _check_size(arcs)
    return listed


def _check_size(arcs: int) -> None:
    if arcs > PATTERN_SIZE.value:
        raise WfstdecError(
            f"it is too large, over {PATTERN_SIZE}: "
            r"lower its counted repeats, or narrow a class such as \w"
        )
