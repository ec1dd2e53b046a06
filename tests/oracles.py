"""Predictors whose scores can be computed without a search, and slow references for the search."""

import itertools
import math
import random
from functools import cache

import pynini
import torch

from wfstdec import Predictor, Scorer, Source, Vocabulary


class ByPrefix(Predictor):
    """Scores with `function(source text, prefix)`, a list with a score for each token."""

    def __init__(self, vocabulary, function, step_range=(-math.inf, 0.0), costly=False):
        self.vocabulary, self.function = vocabulary, cache(function)
        self.step_range, self.costly = step_range, costly

    def start(self, sources):
        return _ByPrefixScorer(self.function, sources)

    def total(self, text, ids):
        """The score of a whole output, with its end of sentence."""
        steps = enumerate([*ids, self.vocabulary.eos])
        return sum(self.function(text, tuple(ids[:place]))[token] for place, token in steps)


class _ByPrefixScorer(Scorer):
    def __init__(self, function, sources):
        self.function = function
        self.states = [(source.text, ()) for source in sources]
        self.roots = torch.arange(len(sources))

    def extend(self, states, tokens):
        for state, token in zip(states.tolist(), tokens.tolist(), strict=True):
            text, prefix = self.states[state]
            self.states.append((text, (*prefix, token)))
        return torch.arange(len(self.states) - len(states), len(self.states))

    def score(self, states, candidates=None):
        scores = torch.tensor([self.function(*self.states[state]) for state in states.tolist()])
        return scores.float() if candidates is None else scores.float().gather(1, candidates)


def random_model(vocabulary, seed, *, end_bias=0.0, **keys):
    """A model whose distribution depends on the source and on the whole prefix."""

    def log_probabilities(text, prefix):
        generator = random.Random(f"{seed} {text} {prefix}")
        logits = [generator.gauss(0, 1.5) for _ in range(len(vocabulary))]
        logits[vocabulary.eos] += end_bias
        normaliser = math.log(sum(map(math.exp, logits)))
        return [logit - normaliser for logit in logits]

    return ByPrefix(vocabulary, log_probabilities, **keys)


def language(vocabulary, sentences):
    """Allows the given sequences of token names, at no cost, and nothing else."""
    allowed = [(*map(vocabulary.ids.get, names), vocabulary.eos) for names in sentences]

    def scores(text, prefix):
        following = {ids[len(prefix)] for ids in allowed if ids[:-1][: len(prefix)] == prefix}
        return [0.0 if token in following else -math.inf for token in range(len(vocabulary))]

    return ByPrefix(vocabulary, scores, (0.0, 0.0))


def words(count, letter="w"):
    return Vocabulary.of_words([f"{letter}{number}" for number in range(count)])


def text_tokens(vocabulary):
    return [token for token, spelling in enumerate(vocabulary.spellings) if spelling]


def sequences(tokens, longest):
    for length in range(longest + 1):
        yield from itertools.product(tokens, repeat=length)


def chain(ids):
    """The acceptor of one sequence of token ids."""
    fst = pynini.Fst()
    fst.set_start(fst.add_state())
    for state, token in enumerate(ids):
        fst.add_arc(state, pynini.Arc(token + 1, token + 1, 0, fst.add_state()))
    return fst.set_final(len(ids))


def paths(fst):
    """The input ids, output ids and cost of each path of an acyclic transducer."""
    found = fst.paths()
    while not found.done():
        inputs, outputs = (
            [x - 1 for x in side if x] for side in (found.ilabels(), found.olabels())
        )
        yield inputs, outputs, float(found.weight())
        found.next()


def random_transducer(seed, inner, outer, least_cost=-0.5):
    """Arcs that emit nothing lead to later states only, so each output has finitely many paths."""
    generator = random.Random(seed)
    fst = pynini.Fst()
    fst.add_states(size := generator.randint(2, 4))
    fst.set_start(0)
    for state in range(size):
        if state == size - 1 or generator.random() < 0.5:
            fst.set_final(state, generator.uniform(least_cost, 2))
        for number in range(generator.randint(2, 4)):
            target = min(state + 1, size - 1) if number == 0 else generator.randrange(size)
            reads = generator.choice([-1, *text_tokens(inner)])
            writes = generator.choice([-1] * 2 * (target > state) + text_tokens(outer))
            fst.add_arc(
                state, pynini.Arc(reads + 1, writes + 1, generator.uniform(least_cost, 2), target)
            )
    return fst


def best_path(fst, model, text, outer_ids):
    """The best inner score plus path score, and the inner tokens that reach it."""
    found = paths(pynini.compose(fst, chain(outer_ids)))
    scored = [(model.total(text, ids) - cost, ids) for ids, _, cost in found]
    return max(scored, default=(-math.inf, None))


def forced_score(predictor, text, ids):
    """Steps one state through `ids` and the end of sentence, by the protocol alone."""
    scorer = predictor.start([Source(text)])
    state, total = scorer.roots, 0.0
    for token in ids:
        total += float(scorer.score(state)[0, token])
        state = scorer.extend(state, torch.tensor([token]))
    return total + float(scorer.score(state)[0, predictor.vocabulary.eos])


def transformers_beam_search(model, text, beam, length_penalty, max_length):
    """transformers' rule for one sentence, with the end of sentence paid for at the limit."""
    eos, tokens = model.vocabulary.eos, text_tokens(model.vocabulary)
    live, pool = [(0.0, ())], []
    for length in range(1, max_length + 1):
        candidates = [
            (total + model.function(text, prefix)[token], prefix, token)
            for total, prefix in live
            for token in [eos, *(tokens if length < max_length else [])]
        ]
        best = sorted(candidates, reverse=True)[: 2 * beam]
        pool += [(s / length**length_penalty, p) for s, p, token in best[:beam] if token == eos]
        pool = sorted(pool, reverse=True)[:beam]
        live = [(total, (*prefix, token)) for total, prefix, token in best if token != eos][:beam]
        if not live or (len(pool) == beam and live[0][0] / length**length_penalty <= pool[-1][0]):
            break
    return pool


def segmentations(vocabulary, text):
    """Every sequence of token ids that spells `text`, with or without a space before it."""

    def splits(rest):
        if not rest:
            yield ()
        for token, own in enumerate(vocabulary.spellings):
            if own and rest.startswith(own):
                yield from ((token, *more) for more in splits(rest[len(own) :]))

    spelled = text.encode()
    return [*splits(spelled), *splits(b" " + spelled)] if text else [()]


def best_total(model, source, text):
    """The model's score of the text, under the segmentation that it likes best."""
    totals = (model.total(source, ids) for ids in segmentations(model.vocabulary, text))
    return max(totals, default=-math.inf)


def liking(vocabulary, text, dislike=-6.0):
    """A model that writes the words of `text` in order, and takes up after any other word."""
    wanted = [*(f" {word}".encode() for word in text.split()), b""]

    def scores(source, prefix):
        done = 0
        for token in prefix:
            done += done + 1 < len(wanted) and vocabulary.spellings[token] == wanted[done]
        row = [-0.1 if own and own == wanted[done] else dislike for own in vocabulary.spellings]
        row[vocabulary.eos] = 2 * dislike if wanted[done] else -0.1
        return row

    return ByPrefix(vocabulary, scores)
