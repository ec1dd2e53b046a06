"""Compiles a Python regular expression to an acceptor of bytes.

The result is not determinised, so it grows only with the pattern and its counted repeats.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.limits import PATTERN_SIZE

_Ranges = tuple[tuple[int, int], ...]  # of code points, each without its end
_END = sys.maxunicode + 1
# Output has no NUL in an FST's labels, no surrogate, and no ASCII white space but the space.
_UNPRINTABLE = ((0, 1), (9, 14), (0xD800, 0xE000))
_BOUNDARY_LABEL = 256
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_UNSUPPORTED = {
    "ASSERT": "a lookahead or lookbehind",
    "ASSERT_NOT": "a lookahead or lookbehind",
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
    "AT_NON_BOUNDARY": r"\B",
}


def pattern(expression: str) -> pynini.Fst:
    """Accepts the one-line texts that `re.fullmatch(expression, text)` matches."""
    with naming_pattern(expression):
        parsed = _parser.parse(expression)
        compiler = _Compiler()
        fst = compiler.sequence(parsed, parsed.state.flags, True, True)
        if compiler.has_boundaries:
            fst = _checked(pynini.compose(fst, _boundaries(parsed.state.flags & re.ASCII)))
    return fst.project("output")


@contextmanager
def naming_pattern(expression: object) -> Iterator[None]:
    """Turns whatever `re` raises for a bad pattern into an error that shows it."""
    try:
        yield
    except (re.error, OverflowError, RecursionError, ValueError, WfstdecError) as error:
        reason = "its groups are nested too deeply" if isinstance(error, RecursionError) else error
        raise WfstdecError(f"pattern {str(expression)[:80]!r}: {reason}") from None


class _Compiler:
    has_boundaries = False

    def sequence(self, items: Any, flags: int, is_first: bool, is_last: bool) -> pynini.Fst:
        parts, arcs = [], 0
        for number, (kind, value) in enumerate(items):
            edges = is_first and not number, is_last and number == len(items) - 1
            parts.append(self._item(str(kind), value, flags, *edges))
            _require_room(arcs := arcs + _arcs(parts[-1]))
        return _concatenated(parts)

    def _item(self, kind: str, value: Any, flags: int, first: bool, last: bool) -> pynini.Fst:
        if kind == "BRANCH":
            parts, arcs = [], 0
            for branch in value[1]:
                parts.append(self.sequence(branch, flags, first, last))
                _require_room(arcs := arcs + _arcs(parts[-1]))
            either = pynini.union(*parts)
            # A list of words becomes a trie, so that a search does not follow each one apart.
            is_list = all(str(own) == "LITERAL" for branch in value[1] for own, _ in branch)
            return pynini.determinize(either.rmepsilon()) if is_list else either
        if kind == "SUBPATTERN":
            return self.sequence(value[3], (flags | value[1]) & ~value[2], first, last)
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            return _repeated(self.sequence(value[2], flags, False, False), *value[:2])
        if kind == "AT":
            return self._anchor(str(value), first, last)
        if kind in _UNSUPPORTED:
            raise WfstdecError(f"{_UNSUPPORTED[kind]} is not supported")
        return _characters(_ranges(kind, value, flags)).copy()

    def _anchor(self, kind: str, first: bool, last: bool) -> pynini.Fst:
        if kind in _UNSUPPORTED:
            raise WfstdecError(f"{_UNSUPPORTED[kind]} is not supported")
        if kind == "AT_BOUNDARY":
            self.has_boundaries = True
            return _arc(_BOUNDARY_LABEL, _BOUNDARY_LABEL)
        if not (first if "BEGINNING" in kind else last):
            raise WfstdecError("^ and $ may only stand at its ends; it matches the whole output")
        return pynini.accep("")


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
        frame.add_arc(state, pynini.Arc(0, _BOUNDARY_LABEL + 1, 0, state + 1)).set_final(state)
    frame.set_start(0).set_final(count)
    parts = [(_BOUNDARY_LABEL + 2, frame), (_BOUNDARY_LABEL + 1, fst)]
    return pynini.replace(parts, call_arc_labeling="neither") if fst.num_states() else fst.ques


def _concatenated(parts: list[pynini.Fst]) -> pynini.Fst:
    """By halves, since each concatenation copies its first part."""
    if len(parts) < 2:
        return parts[0] if parts else pynini.accep("")
    return _concatenated(parts[: len(parts) // 2]) + _concatenated(parts[len(parts) // 2 :])


@cache
def _boundaries(flags: int) -> pynini.Fst:
    """Copies a text, and deletes the marks of `\\b` where words begin and end."""
    letters = _category("WORD", flags)
    word, gap = (_characters(each).plus for each in (letters, _complement(letters)))
    marks = _arc(_BOUNDARY_LABEL, 0).star
    marked = marks + word + marks
    return (gap.ques + (marked + gap).star + marked.ques).rmepsilon().arcsort("ilabel")


def _ranges(kind: str, value: Any, flags: int) -> _Ranges:
    if kind == "ANY":
        return ((0, _END),)
    members = value if kind == "IN" else [("LITERAL", value)]
    listed: list[tuple[int, int]] = []
    classes: list[tuple[int, int]] = []
    for member, what in ((str(member), what) for member, what in members):
        if member == "CATEGORY":
            name = str(what).rpartition("_")[2]
            own = _category(name, flags & re.ASCII)
            is_blank = str(what) == "CATEGORY_SPACE" and str(members[0][0]) != "NEGATE"
            classes += _complement(own) if "NOT" in str(what) else [(32, 33)] if is_blank else own
        elif member != "NEGATE":
            listed.append((what, what + 1) if member == "LITERAL" else (what[0], what[1] + 1))
    if flags & re.IGNORECASE:
        listed += _other_cases(listed, ascii_only=bool(flags & re.ASCII))
    is_negated = kind == "NOT_LITERAL" or str(members[0][0]) == "NEGATE"
    outside = _complement([*listed, *classes])
    return outside if is_negated else _complement(outside)


def _other_cases(ranges: list[tuple[int, int]], ascii_only: bool) -> list[tuple[int, int]]:
    limit = 0x80 if ascii_only else 0x20000
    letters = (chr(code) for low, high in ranges for code in range(low, min(high, limit)))
    cases = {case for letter in letters for case in (letter.lower(), letter.upper())}
    return [(ord(case), ord(case) + 1) for case in cases if len(case) == 1]


@cache
def _category(name: str, flags: int) -> _Ranges:
    every = "".join(map(chr, range(_END)))
    return tuple(run.span() for run in re.finditer(f"{_CATEGORIES[name]}+", every, flags))


def _complement(ranges: Iterable[tuple[int, int]]) -> _Ranges:
    gaps, at = [], 0
    for low, high in (*sorted(ranges), (_END, _END)):
        gaps += [(at, low)] * (low > at)
        at = max(at, high)
    return tuple(gaps)


@lru_cache(maxsize=1024)
def _characters(ranges: _Ranges) -> pynini.Fst:
    fst = pynini.Fst()
    fst.add_states(2)
    fst.set_start(0).set_final(1)
    for low, high in _complement([*_complement(ranges), *_UNPRINTABLE]):
        for first, last in _byte_ranges(low, high - 1):
            states = [0, *(fst.add_state() for _ in first[1:]), 1]
            for at, (lowest, highest) in enumerate(zip(first, last, strict=True)):
                for byte in range(lowest, highest + 1):
                    fst.add_arc(states[at], pynini.Arc(byte, byte, 0, states[at + 1]))
    return fst.optimize()


def _byte_ranges(low: int, high: int) -> Iterator[tuple[bytes, bytes]]:
    """Splits a range until its encodings are all that lie between two, byte by byte."""
    cuts = [limit for limit in (0x7F, 0x7FF, 0xFFFF) if low <= limit < high]
    for mask in (0x3F, 0xFFF, 0x3FFFF) if high > 0x7F else ():
        if low | mask != high | mask:
            cuts += [low | mask] * bool(low & mask) + [(high & ~mask) - 1] * (high & mask != mask)
    if cuts:
        yield from _byte_ranges(low, cuts[0])
        yield from _byte_ranges(cuts[0] + 1, high)
    else:
        yield chr(low).encode(), chr(high).encode()


def _arc(reads: int, writes: int) -> pynini.Fst:
    fst = pynini.Fst()
    fst.add_states(2)
    return fst.set_start(0).set_final(1).add_arc(0, pynini.Arc(reads, writes, 0, 1))


def _arcs(fst: pynini.Fst) -> int:
    return sum(map(fst.num_arcs, fst.states()))


def _checked(fst: pynini.Fst) -> pynini.Fst:
    _require_room(_arcs(fst))
    return fst


def _require_room(arcs: int) -> None:
    if arcs > PATTERN_SIZE.value:
        raise WfstdecError(
            f"it is too large, over {PATTERN_SIZE}: "
            r"lower its counted repeats, or narrow a class such as \w"
        )
