"""Collects each line's samples, in as many searches as that takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from wfstdec.core.results import Hypothesis
from wfstdec.decoding.tasks import Problem
from wfstdec.options import Options
from wfstdec.search.sampling import Sampling

# A line's draws go in searches of at most this many, and a search has about this many draws for
# each line of the batch size.
_MOST_AT_ONCE = 256
_DRAWS_PER_BATCH_LINE = 16
# A draw that reaches a dead end is made again. The later tries hurry, and truncate nothing.
_PLAIN_TRIES, _ALL_TRIES = 4, 8
_LEAST_ON_RETRY = 4

# Makes so many draws for each line, and gives those that ended, in the order of their numbers.
Draw = Callable[[Sequence[Problem], int, Sampling], list[list[Hypothesis]]]


def collect_draws(
    lines: Sequence[Problem], options: Options, draw: Draw
) -> dict[int, list[Hypothesis]]:
    """By line number, best first. What a line gets depends on no other line."""
    wanted = options.draws
    sampling = Sampling(options.seed, options.temperature, options.top_p, options.epsilon)
    found: dict[int, list[Hypothesis]] = {line.number: [] for line in lines}
    for attempt in range(_ALL_TRIES):
        if attempt == _PLAIN_TRIES:
            sampling = replace(sampling, hurries=True, top_p=1.0, epsilon=0.0)
        left = max(wanted, _LEAST_ON_RETRY) if attempt else wanted
        while left:
            count = min(left, _MOST_AT_ONCE)
            short = [line for line in lines if len(found[line.number]) < wanted]
            size = max(1, options.batch_size * _DRAWS_PER_BATCH_LINE // count)
            for start in range(0, len(short), size):
                part = short[start : start + size]
                for line, drawn in zip(part, draw(part, count, sampling), strict=True):
                    found[line.number] += drawn[: wanted - len(found[line.number])]
            sampling = replace(sampling, first_draw=sampling.first_draw + count)
            left -= count
    return {n: sorted(drawn, key=lambda each: -each.score) for n, drawn in found.items()}
