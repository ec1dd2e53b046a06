"""Tries a line that has failed again, with wider beams."""

from collections.abc import Callable

from wfstdec.core.results import Result
from wfstdec.decoding.input_lines import BatchLine
from wfstdec.decoding.scheduling import chunks
from wfstdec.options import MAX_BEAM

# The inner beams are multiplied by each of these in turn.
_WIDENINGS = (1, 4, 16)
# Under constraints the outer beam grows with them, but only up to this factor.
MAX_OUTER_WIDENING = 4


def with_wider_beams(
    attempt: Callable[[list[BatchLine], int], list[Result]],
    lines: list[BatchLine],
    inner_beam: int | None,
) -> dict[int, Result]:
    """Returns the result of each line's last attempt, by line number.

    `attempt` takes lines and a factor for the beams. `inner_beam` is None if nothing is nested.
    """
    results: dict[int, Result] = {}
    pending = lines
    for widening in _WIDENINGS:
        # Fewer lines at a time keep a wider beam within the same memory.
        for chunk in chunks(pending, max(1, len(lines) // widening)):
            for result in attempt(chunk, widening):
                results[result.id] = result
        failed = [line for line in pending if results[line.number].error]
        pending = [line for line in failed if _can_widen(line, widening, inner_beam)]
    return results


def _can_widen(line: BatchLine, widening: int, inner_beam: int | None) -> bool:
    next_widening = 4 * widening
    if inner_beam is not None and inner_beam * next_widening <= MAX_BEAM:
        return True
    return line.is_constrained and next_widening <= MAX_OUTER_WIDENING
