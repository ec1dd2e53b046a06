"""Joins the results for the sentences of a split line into one result."""

import operator
import random
from collections.abc import Sequence
from dataclasses import replace

from wfstdec.core.results import Hypothesis, Link, PredictorScore, Result
from wfstdec.decoding.input_lines import Task
from wfstdec.options import Options
from wfstdec.text.sentences import join_sentences

# It holds one hypothesis for each sentence.
_Combination = Sequence[Hypothesis]


def join_results(task: Task, parts: Sequence[Result], options: Options) -> Result:
    """`parts` has a result for each of the task's sentences, and none of them has failed."""
    nbest_lists = [part.hypotheses for part in parts]
    is_sampled = options.search == "sample"
    is_by_mbr = options.select == "mbr"
    if is_sampled and not is_by_mbr and options.nbest == options.draws:
        combinations = _random_combinations(nbest_lists, f"{options.seed} {task.source.line}")
    elif is_sampled or is_by_mbr:
        # MBR's lists are joined rank by rank, and so are draws of which only the best were kept.
        combinations = list(zip(*nbest_lists, strict=False))
    else:
        combinations = _best_combinations(nbest_lists, options.nbest)
    hypotheses = [_joined_hypothesis(task, combination) for combination in combinations]
    return Result(task.source.line, None, hypotheses)


def _best_combinations(nbest_lists: list[list[Hypothesis]], nbest: int) -> list[_Combination]:
    best: list[_Combination] = [[]]
    for hypotheses in nbest_lists:
        extended = [[*start, hypothesis] for start in best for hypothesis in hypotheses]
        best = [*sorted(extended, key=_score, reverse=True)[:nbest]]
    return best


def _random_combinations(draw_lists: list[list[Hypothesis]], seed: str) -> list[_Combination]:
    """Each list is sorted, so joining them rank by rank would pair the best draw with the best."""
    generator = random.Random(seed)
    shuffled = [generator.sample(draws, len(draws)) for draws in draw_lists]
    return sorted(zip(*shuffled, strict=False), key=_score, reverse=True)


def _score(parts: _Combination) -> float:
    return sum(part.score for part in parts)


def _joined_hypothesis(task: Task, parts: _Combination) -> Hypothesis:
    text = join_sentences([part.text for part in parts], task.gaps)
    scores = {
        name: _joined_predictor_score([part.predictors[name] for part in parts])
        for name in parts[0].predictors
    }
    trees = [part.tree for part in parts if part.tree]
    return replace(
        parts[0],
        text=text,
        alignment=None if parts[0].alignment is None else _joined_links(task, parts, text),
        score=_score(parts),
        truncated=any(part.truncated for part in parts),
        predictors=scores,
        tree=f"(ROOT {' '.join(trees)})" if len(trees) == len(parts) else None,
        proven=None if parts[0].proven is None else all(part.proven for part in parts),
    )


def _joined_predictor_score(parts: Sequence[PredictorScore]) -> PredictorScore:
    tokens = [token for part in parts for token in part.tokens]
    token_scores = None
    if parts[0].token_scores is not None:
        # The line has one score for its end, which is the sum of those of its sentences.
        by_part = [part.token_scores or [] for part in parts]
        token_scores = [score for scores in by_part for score in scores[:-1]]
        token_scores.append(sum(scores[-1] for scores in by_part))
    return PredictorScore(sum(part.score for part in parts), tokens, token_scores)


def _joined_links(task: Task, parts: _Combination, text: str) -> list[Link]:
    """Shifts each sentence's links by its offsets in the whole source and the whole output."""
    links = []
    source_offset = 0
    output_offset = 0
    for sentence, part in zip(task.sentences, parts, strict=True):
        source_offset = task.source.text.find(sentence.source.text, source_offset)
        output_offset = text.find(part.text, output_offset)
        shifts = (source_offset, source_offset, output_offset, output_offset)
        for link in part.alignment or ():
            links.append(list(map(operator.add, link, shifts)))
        source_offset += len(sentence.source.text)
        output_offset += len(part.text)
    return links
