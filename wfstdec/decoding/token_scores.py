"""Splits each predictor's score among its tokens, by one more pass over the hypotheses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wfstdec.core.ensemble import Member
from wfstdec.core.protocol import FORBIDDEN, UNLIMITED, Predictor, Source
from wfstdec.core.results import Hypothesis, PredictorScore, Result
from wfstdec.decoding.input_lines import BatchLine
from wfstdec.decoding.scheduling import chunks
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.cascade import Cascade
from wfstdec.predictors.bridge.scorer import Bridge
from wfstdec.predictors.user.guarded import Guarded
from wfstdec.predictors.wc import WordCount
from wfstdec.search.forced import token_scores
from wfstdec.text.vocabulary import piece_spelling


def with_token_scores(
    members: Sequence[Member], lines: Sequence[BatchLine], results: Sequence[Result], max_rows: int
) -> list[Result]:
    """Fills in `token_scores` for every predictor of every hypothesis."""
    rows: list[tuple[Source, Hypothesis]] = []
    for line, result in zip(lines, results, strict=True):
        rows += [(line.source, hypothesis) for hypothesis in result.hypotheses]
    # Each model scores all the rows together, and they are then taken in the same order.
    model_scores = {}
    for member in members:
        reports = [(source, hypothesis.predictors[member.name]) for source, hypothesis in rows]
        model_scores[member.name] = iter(model_token_scores(member.predictor, reports, max_rows))

    def filled_in(line: BatchLine, hypothesis: Hypothesis) -> Hypothesis:
        scores = {}
        for name, score in hypothesis.predictors.items():
            if name in model_scores:
                by_token = next(model_scores[name])
            else:
                by_token = _by_automata(line.automata.get(name, ()), score)
            scores[name] = replace(score, token_scores=by_token)
        return replace(hypothesis, predictors=scores)

    completed = []
    for line, result in zip(lines, results, strict=True):
        hypotheses = [filled_in(line, hypothesis) for hypothesis in result.hypotheses]
        completed.append(replace(result, hypotheses=hypotheses))
    return completed


def model_token_scores(
    predictor: Predictor, reports: Sequence[tuple[Source, PredictorScore]], max_rows: int
) -> list[list[float]]:
    """Returns, for each report, a score for each token and one for the end."""
    tokens = {token for _, score in reports for token in score.tokens}
    reader = _predictor_of_tokens(predictor, tokens)
    if reader is None:
        return [_all_at_end(score) for _, score in reports]
    scores: list[list[float]] = []
    for chunk in chunks(reports, max_rows):
        # The limits count the external predictor's tokens, which these need not be.
        sources = [replace(source, min_length=0, max_length=UNLIMITED) for source, _ in chunk]
        ids = [[reader.vocabulary.ids[token] for token in score.tokens] for _, score in chunk]
        scores += token_scores(reader, sources, ids)
    return scores


def _by_automata(automata: Sequence[Automaton], score: PredictorScore) -> list[float]:
    """A text predictor's tokens are words. The stages of a cascade are known only as wholes."""
    if not automata or any(isinstance(automaton, Cascade) for automaton in automata):
        return _all_at_end(score)
    by_automaton = [_word_scores(automaton, score.tokens) for automaton in automata]
    by_word = [sum(scores) for scores in zip(*by_automaton, strict=True)]
    return [*by_word, score.score - sum(by_word)]


def _all_at_end(score: PredictorScore) -> list[float]:
    return [0.0] * len(score.tokens) + [score.score]


def _word_scores(automaton: Automaton, words: Sequence[str]) -> Iterator[float]:
    """A word's score often comes with the space after it, so that space is read with the word.

    The last word has none. It is given one only if the automaton cannot refuse it.
    """
    node = automaton.root()
    start_score = automaton.start_score
    for index, word in enumerate(words):
        has_space = index < len(words) - 1 or automaton.only_scores
        text = f"{word} " if has_space else word
        reached, score = node.read(text.encode())
        if reached is None or score == FORBIDDEN:
            yield from [0.0] * (len(words) - index)
            return
        yield start_score + score
        node = reached
        start_score = 0.0


def _predictor_of_tokens(predictor: Predictor, tokens: set[str]) -> Predictor | None:
    """Returns a predictor that can score the tokens which `predictor` reported, if there is one.

    A user's bridge reports the tokens of what it wraps, and `wc` may report stand-ins.
    """
    unguarded = predictor.predictor if isinstance(predictor, Guarded) else predictor
    if isinstance(unguarded, Bridge) and len(unguarded.inner.members) == 1:
        return _predictor_of_tokens(unguarded.inner.members[0].predictor, tokens)
    vocabulary = predictor.vocabulary
    stand_ins = sorted(tokens - vocabulary.ids.keys())
    if not stand_ins:
        return predictor
    if not isinstance(predictor, WordCount):
        return None
    extended = replace(
        vocabulary,
        tokens=(*vocabulary.tokens, *stand_ins),
        spellings=(*vocabulary.spellings, *map(piece_spelling, stand_ins)),
    )
    return predictor.over(extended)
