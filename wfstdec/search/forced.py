"""Forced decoding: leads a scorer through given token sequences, all in one batch.

Shapes: N sequences that have a token at this position.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from wfstdec.core.protocol import Predictor, Scorer, Source


class Step(NamedTuple):
    rows: list[int]  # which sequences have a token at this position
    states: Tensor  # (N,): before those tokens
    tokens: Tensor  # (N,)


class ForcedScores(NamedTuple):
    scores: list[list[float]]  # of each token of each sequence
    states: Tensor  # before each sequence's last token


def forced_steps(
    scorer: Scorer, roots: Tensor, sequences: Sequence[Sequence[int]]
) -> Iterator[Step]:
    """Yields each position in turn. A token is read only when the step after it is asked for."""
    states = roots.clone()
    for position in range(max(map(len, sequences), default=0)):
        rows = [row for row, ids in enumerate(sequences) if position < len(ids)]
        if position:
            previous = states.new_tensor([sequences[row][position - 1] for row in rows])
            states[rows] = scorer.extend(states[rows], previous)
        tokens = states.new_tensor([sequences[row][position] for row in rows])
        yield Step(rows, states[rows], tokens)


def force(
    scorer: Scorer, sequences: Sequence[Sequence[int]], roots: Tensor | None = None
) -> ForcedScores:
    """Scores a sequence from each root. The scorer may drop the caches of all its other states."""
    scores: list[list[float]] = [[] for _ in sequences]
    roots = scorer.roots if roots is None else roots
    states = roots.clone()
    for step in forced_steps(scorer, roots, sequences):
        states[step.rows] = step.states
        scorer.retain(states)
        step_scores = scorer.score(step.states, step.tokens[:, None])[:, 0]
        for row, score in zip(step.rows, step_scores.tolist(), strict=True):
            scores[row].append(score)
    return ForcedScores(scores, states)


def token_scores(
    predictor: Predictor, sources: Sequence[Source], sequences: Sequence[Sequence[int]]
) -> list[list[float]]:
    """Scores the tokens of one sequence for each source, and then the end of sentence."""
    ended = [[*ids, predictor.vocabulary.eos] for ids in sequences]
    # Equal sources share a root, so that each is encoded once.
    numbers = {source: number for number, source in enumerate(dict.fromkeys(sources))}
    scorer = predictor.start(list(numbers))
    roots = scorer.roots[[numbers[source] for source in sources]]
    return force(scorer, ended, roots).scores
