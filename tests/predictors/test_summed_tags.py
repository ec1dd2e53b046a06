"""A model with random tags is searched by the probability of its text."""

import math

import torch

from wfstdec import Decoder, PrefixPredictor, Source, Vocabulary
from wfstdec.predictors.summed_tags import SummedTagsScorer

TAGS = [f"T{number}" for number in range(40)]
VOCABULARY = Vocabulary.of_pieces(["▁a"], TAGS)
WORD = VOCABULARY.ids["▁a"]
# The chance of another word, after so many.
GOES_ON = [0.99, 0.9, 0.8, 0.1, 0.1]


class RandomTags(PrefixPredictor):
    vocabulary = VOCABULARY
    step_range = (-math.inf, 0.0)

    def log_probs(self, source, prefix):
        chances = torch.zeros(len(VOCABULARY))
        if prefix and prefix[-1] != WORD:
            chances[WORD] = 1
        else:
            goes_on = GOES_ON[min(len(prefix) // 2, 4)]
            chances[VOCABULARY.eos] = 1 - goes_on
            chances[-len(TAGS) :] = goes_on / len(TAGS)
        return chances.log()


class Summed(RandomTags):
    def start(self, sources):
        tags = torch.tensor(sorted(VOCABULARY.nonterminals))
        return SummedTagsScorer(super().start(sources), tags)


def test_the_likeliest_text_wins_only_if_tags_are_summed():
    (summed,), (maximised,) = (
        Decoder(model, length_penalty=0).decode(["x"]) for model in (Summed(), RandomTags())
    )
    assert summed.text == "a a a"
    assert math.isclose(summed.hypotheses[0].score, math.log(0.99 * 0.9 * 0.8 * 0.9), abs_tol=1e-5)
    assert len(maximised.text) < len(summed.text)


def test_candidates_get_the_scores_of_the_whole_row():
    scorer = Summed().start([Source("x")])
    candidates = torch.tensor([[1, 3, 4]])
    assert scorer.score(scorer.roots, candidates).equal(scorer.score(scorer.roots)[:, [1, 3, 4]])
