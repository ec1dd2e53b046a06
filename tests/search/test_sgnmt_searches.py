"""The best-first search, and the beam in which finished hypotheses keep their slots."""

import itertools
import math
import random

import pytest
import torch

from wfstdec import PrefixPredictor, Source, Vocabulary
from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.search.beam import BeamSearch
from wfstdec.search.best_first import BestFirstSearch
from wfstdec.search.policy import BeamSettings
from wfstdec.search.slot_keeping import SlotKeepingPolicy
from wfstdec.search.token_rules import TokenRules
from wfstdec.sgnmt.prefix_tree import PrefixTree

CPU = torch.device("cpu")
EOS = 1
THREE_WORDS = Vocabulary.of_words("abc")


class Random(PrefixPredictor):
    def __init__(self, seed, vocabulary=THREE_WORDS, highest=0.0, costly=False):
        self.seed = seed
        self.vocabulary = vocabulary
        self.costly = costly
        self.step_range = -3.0, highest

    def log_probs(self, source, prefix):
        rng = random.Random(f"{self.seed} {source} {prefix}")
        return [rng.uniform(*self.step_range) for _ in self.vocabulary.tokens]


def total(models, source, tokens):
    steps = itertools.product(models, range(len(tokens)))
    return sum(m.log_probs(source.text, list(tokens[:at]))[tokens[at]] for m, at in steps)


def start(models, sources):
    scorer = Ensemble([Member("", model) for model in models], CPU).start(sources)
    return scorer, TokenRules(models[0].vocabulary, CPU)


def listed(scorer, ends):
    prefixes = scorer.prefixes(torch.tensor([end.state for end in ends], dtype=torch.long))
    return {tuple(prefix): end.score for prefix, end in zip(prefixes, ends, strict=True)}


def best_first(models, sources, max_nodes=100_000, **options):
    """Yields each sentence's outputs with their scores, and whether they are proven."""
    scorer, rules = start(models, sources)
    tree = PrefixTree(scorer)
    vocabulary = models[0].vocabulary
    search = BestFirstSearch(vocabulary, rules, max_nodes, heuristic=tree, tolerance=0, **options)
    for outcome in search.run(tree, sources):
        ends = [end._replace(state=tree.parent(end.state)) for end in outcome.finished]
        yield listed(scorer, ends), outcome.is_proven


def enumerated(models, source, power=0, count=None):
    """Returns the `count` best outputs that have at most one non-terminal in a row."""
    vocabulary = models[0].vocabulary
    runs = [(), *((token,) for token in vocabulary.nonterminals)]
    words = [token for token, spelling in enumerate(vocabulary.spellings) if spelling]
    scores = {}
    for length in range(source.min_length, source.max_length):
        units = [(*run, word) for run in runs for word in words]
        for parts in itertools.product(*[units] * length, runs):
            tokens = sum(parts, ())
            scores[tokens] = total(models, source, (*tokens, EOS)) / (length + 1) ** power
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:count])


@pytest.mark.parametrize(
    ("vocabulary", "max_length"),
    [
        (THREE_WORDS, 5),
        (Vocabulary.of_words("abcdefghijklmnopqrst"), 3),
        (Vocabulary.of_words("ab").with_nonterminals(["X"]), 4),
    ],
)
@pytest.mark.parametrize("power", [0, 1, -0.5])
@pytest.mark.parametrize("highest", [0.0, 1.5])
@pytest.mark.parametrize("costly", [False, True])
def test_best_first_finds_the_exact_nbest(vocabulary, max_length, power, highest, costly):
    models = [Random(0, vocabulary), Random(1, vocabulary, highest, costly)]
    sources = [Source("x", 0, 0, max_length, 1), Source("y", 1, 1, max_length - 1, 1)]
    results = best_first(models, sources, nbest=12, length_penalty=power)
    for source, (ends, proven) in zip(sources, results, strict=True):
        assert proven
        assert ends == pytest.approx(enumerated(models, source, power, 12), abs=1e-4)


def test_best_first_lists_all_above_a_floor_and_keeps_to_its_budget():
    models = [Random(0)]
    sources = [Source("x", max_length=5)]
    above = {s: score for s, score in enumerated(models, sources[0]).items() if score > -5}
    ((ends, proven),) = best_first(models, sources, nbest=None, lower_bound=-5)
    assert proven
    assert ends == pytest.approx(above, abs=1e-4)
    ((ends, proven),) = best_first(models, sources, max_nodes=7, nbest=None)
    assert (len(ends), proven) == (7, False)


def plain_beam(models, source, beam, children, early_stopping):
    def is_finished(tokens):
        return tokens[-1:] == (EOS,)

    def best(hypotheses, count):
        return sorted(hypotheses, key=lambda tokens: -total(models, source, tokens))[:count]

    kept = [()]
    for _ in range(source.max_length):
        if all(map(is_finished, kept[:1] if early_stopping else kept)):
            break
        children_of_each = [
            [h] if is_finished(h) else best([(*h, token) for token in range(1, 5)], children)
            for h in kept
        ]
        kept = best(itertools.chain(*children_of_each), beam)
    kept = list(filter(is_finished, kept)) or kept
    return {h[:-1] if is_finished(h) else h: total(models, source, h) for h in kept}


@pytest.mark.parametrize(("beam", "children"), [(1, 1), (3, 3), (4, 2), (7, 7)])
@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("costly", [False, True])
def test_the_beam_equals_a_plain_one(beam, children, early_stopping, costly):
    models = [Random(0), Random(1, costly=costly)]
    sources = [Source(str(line), line, max_length=1 + line % 6) for line in range(18)]
    scorer, rules = start(models, sources)
    settings = BeamSettings(rules, beam, length_penalty=0)
    policy = SlotKeepingPolicy(scorer, settings, early_stopping=early_stopping, children=children)
    for source, ends in zip(sources, BeamSearch(policy, sources).run(), strict=True):
        expected = plain_beam(models, source, beam, children, early_stopping)
        assert listed(scorer, ends) == pytest.approx(expected, abs=1e-4)


def test_early_stopping_is_safe_under_rewards():
    models = [Random(0, highest=2.0)]
    sources = [Source(str(line), line, max_length=5) for line in range(10)]
    scorer, rules = start(models, sources)
    policies = [SlotKeepingPolicy(scorer, BeamSettings(rules, width, 0)) for width in (400, 2)]
    wide, narrow = (BeamSearch(policy, sources).run() for policy in policies)
    for source, ends, few in zip(sources, wide, narrow, strict=True):
        assert listed(scorer, ends[:1]) == pytest.approx(enumerated(models, source, 0, 1), abs=1e-4)
        unsafe = plain_beam(models, source, 2, 2, True)
        assert few[0].score >= max(unsafe.values(), default=-math.inf) - 1e-4
