"""A predictor's unweighted score for each token of given sequences."""

from collections.abc import Sequence

from wfstdec.core.protocol import Predictor, Source


def token_scores(
    predictor: Predictor, sources: Sequence[Source], sequences: Sequence[Sequence[int]]
) -> list[list[float]]:
    """One sequence for each source. Each list ends with the score of the end of sentence."""
    scorer, eos = predictor.start(sources), predictor.vocabulary.eos
    states, ended = scorer.roots.clone(), [[*ids, eos] for ids in sequences]
    found: list[list[float]] = [[] for _ in sequences]
    for position in range(max(map(len, ended))):
        open_rows = [row for row, ids in enumerate(ended) if position < len(ids)]
        rows = states.new_tensor(open_rows)
        tokens = states.new_tensor([ended[row][position] for row in open_rows])
        scores = scorer.score(states[rows], tokens[:, None])[:, 0]
        for row, score in zip(open_rows, scores.tolist(), strict=True):
            found[row].append(score)
        going_on = tokens != eos
        states[rows[going_on]] = scorer.extend(states[rows[going_on]], tokens[going_on])
        scorer.retain(states)
    return found
