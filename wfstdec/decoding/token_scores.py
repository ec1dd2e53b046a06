"""Takes each predictor's score apart by its own tokens, in one more pass over what was found."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wfstdec.core.protocol import FORBIDDEN, UNLIMITED, Predictor, Source
from wfstdec.core.results import PredictorScore
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.cascade import Cascade
from wfstdec.predictors.bridge.scorer import Bridge
from wfstdec.predictors.user.guarded import Guarded
from wfstdec.predictors.wc import WordCount
from wfstdec.search.forced import token_scores
from wfstdec.text.vocabulary import piece_spelling


def by_model(
    predictor: Predictor, found: Sequence[tuple[Source, PredictorScore]], rows: int
) -> list[list[float]]:
    """A number for each token, and one for the end. At most `rows` are scored at a time."""
    names = {name for _, score in found for name in score.tokens}
    scoring = _reader_of(predictor, names)
    if scoring is None:
        return [all_at_end(score) for _, score in found]
    scores: list[list[float]] = []
    for start in range(0, len(found), rows):
        part = found[start : start + rows]
        # The limits count the external predictor's tokens, which these need not be.
        sources = [replace(source, min_length=0, max_length=UNLIMITED) for source, _ in part]
        ids = [[scoring.vocabulary.ids[name] for name in score.tokens] for _, score in part]
        scores += token_scores(scoring, sources, ids)
    return scores


def by_automata(automata: Sequence[Automaton], score: PredictorScore) -> list[float]:
    """A text predictor's tokens are words. The stages of a cascade are known only as wholes."""
    if not automata or any(isinstance(each, Cascade) for each in automata):
        return all_at_end(score)
    by_word = zip(*(_word_scores(each, score.tokens) for each in automata), strict=True)
    scores = [sum(word) for word in by_word]
    return [*scores, score.score - sum(scores)]


def all_at_end(score: PredictorScore) -> list[float]:
    return [*[0.0] * len(score.tokens), score.score]


def _word_scores(automaton: Automaton, words: Sequence[str]) -> Iterator[float]:
    """A word is paid for by the space after it, which the last has only if that is harmless."""
    node = automaton.root()
    owed = automaton.start_score
    for number, word in enumerate(words, 1):
        has_space = number < len(words) or automaton.only_scores
        reached, score = node.read(word.encode() + b" " * has_space)
        if reached is None or score == FORBIDDEN:
            yield from [0.0] * (len(words) + 1 - number)
            return
        yield owed + score
        node = reached
        owed = 0.0


def _reader_of(predictor: Predictor, names: set[str]) -> Predictor | None:
    """The predictor whose tokens these are: a user's wrapper reports those of what it wraps."""
    inner = predictor.predictor if isinstance(predictor, Guarded) else predictor
    if isinstance(inner, Bridge) and len(inner.inner.members) == 1:
        return _reader_of(inner.inner.members[0].predictor, names)
    vocabulary = predictor.vocabulary
    stand_ins = sorted(names - vocabulary.ids.keys())
    if not stand_ins:
        return predictor
    if not isinstance(predictor, WordCount):
        return None
    spellings = (*vocabulary.spellings, *map(piece_spelling, stand_ins))
    tokens = (*vocabulary.tokens, *stand_ins)
    return predictor.over(replace(vocabulary, tokens=tokens, spellings=spellings))
