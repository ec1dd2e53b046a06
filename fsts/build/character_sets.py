"""Sets of characters as ranges of code points, with the meaning that they have in `re`."""

import re
import sys
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain, pairwise

import regex

from wfstdec.errors import WfstdecError

Ranges = tuple[tuple[int, int], ...]  # sorted and half-open
_END = sys.maxunicode + 1
ASCII: Ranges = ((0, 0x80),)
EVERYTHING: Ranges = ((0, _END),)
# Output has no NUL in an FST's labels, no surrogate, and no ASCII white space but the space.
_UNPRINTABLE: Ranges = ((0, 1), (9, 14), (0xD800, 0xE000))


def complement(ranges: Iterable[tuple[int, int]]) -> Ranges:
    gaps = []
    covered = 0
    for low, high in (*sorted(ranges), (_END, _END)):
        if low > covered:
            gaps.append((covered, low))
        covered = max(covered, high)
    return tuple(gaps)


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    return complement(complement(ranges))


def size(ranges: Ranges) -> int:
    return sum(high - low for low, high in ranges)


@cache
def category(escape: str, is_ascii: bool) -> Ranges:
    r"""What `re` matches with an escape such as `\d` or `\W`."""
    runs = re.finditer(f"{escape}+", _every_character(), re.ASCII if is_ascii else 0)
    return tuple(run.span() for run in runs)


@lru_cache(maxsize=256)
def unicode_property(escape: str, flags: int) -> Ranges:
    r"""What `regex` matches with an escape such as `\p{Han}`, given the flags of `re`."""
    regex_flags = regex.ASCII if flags & re.ASCII else regex.UNICODE
    if flags & re.IGNORECASE:
        regex_flags |= regex.IGNORECASE
    try:
        runs = regex.finditer(f"{escape}+", _every_character(), regex_flags)
        return tuple(run.span() for run in runs)
    except regex.error:
        raise WfstdecError(f"{escape} is no Unicode property") from None


@lru_cache(maxsize=4096)
def members(listed: Ranges, escapes: tuple[str, ...], is_negated: bool, flags: int) -> Ranges:
    """What `re` matches with a class of these ranges and categories."""
    categories = (category(escape, bool(flags & re.ASCII)) for escape in escapes)
    outside = complement(chain(listed, *categories))
    ranges = outside if is_negated else complement(outside)
    if not flags & re.IGNORECASE or not (listed or escapes):
        return ranges
    # The rules for case have many exceptions, so `re` itself is asked about each cased character.
    spans = "".join(rf"\U{low:08x}-\U{high - 1:08x}" for low, high in listed)
    if size(listed) == 1:
        spans = spans.partition("-")[0]
    source = f"[{'^' if is_negated else ''}{spans}{''.join(escapes)}]"
    matched = map(ord, re.findall(source, _cased_characters(), flags))
    uncased = complement([*complement(ranges), *_cased_ranges()])
    return union([*uncased, *((code, code + 1) for code in matched)])


def atoms(sets: Sequence[Ranges]) -> tuple[list[Ranges], list[list[int]]]:
    """Returns the printable classes that no set tells apart, and the indices of each set's."""
    all_sets = [*sets, _UNPRINTABLE]
    unprintable_index = len(sets)
    # The ends of all ranges cut the code points into intervals, which no set divides.
    cuts = sorted({0, _END, *chain.from_iterable(chain(*all_sets))})
    sets_by_interval: list[list[int]] = [[] for _ in cuts[1:]]
    for set_index, ranges in enumerate(all_sets):
        for low, high in ranges:
            for interval in range(bisect_left(cuts, low), bisect_left(cuts, high)):
                sets_by_interval[interval].append(set_index)

    # An atom is all the intervals that lie in the same sets.
    spans_by_sets: dict[tuple[int, ...], list[tuple[int, int]]] = {}
    for span, set_indices in zip(pairwise(cuts), sets_by_interval, strict=True):
        if unprintable_index not in set_indices:
            spans_by_sets.setdefault(tuple(set_indices), []).append(span)
    atoms_by_set: list[list[int]] = [[] for _ in sets]
    for atom, containing_sets in enumerate(spans_by_sets):
        for set_index in containing_sets:
            atoms_by_set[set_index].append(atom)
    return [tuple(spans) for spans in spans_by_sets.values()], atoms_by_set


@cache
def _every_character() -> str:
    return "".join(map(chr, range(_END)))


@cache
def _cased_characters() -> str:
    # No later plane has letter case.
    first_planes = _every_character()[:0x20000]
    return "".join(char for char in first_planes if char.lower() != char or char.upper() != char)


@cache
def _cased_ranges() -> Ranges:
    return union((code, code + 1) for code in map(ord, _cased_characters()))
