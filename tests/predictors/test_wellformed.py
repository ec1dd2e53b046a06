"""`wellformed` allows exactly the prefixes of valid outputs that fit the limits."""

import itertools
from dataclasses import replace

import pytest
import torch

from wfstdec import Decoder, Source, Vocabulary
from wfstdec.predictors.wellformed import WellFormed
from wfstdec.syntax.linearise import JOINER, Labels, linearise
from wfstdec.syntax.trees import ROOT, Tree, parse_tree

LABELS = Labels(tags=("T",), phrases=("P",))
PIECES = ["▁a", "b", "▁"]


def spellings(size, attaches):
    """Every word of `size` pieces."""
    starts = ["▁a", "▁"][:size] + (["b"] if attaches else [])
    yield from ([start, *["b"] * (size - 1)] for start in starts)


def forests(size, depth, attaches):
    """Every row of trees with `size` pieces in all, and at most `depth` phrases over a tag."""
    if not size:
        yield []
    for first in range(1, size + 1):
        heads = [Tree("T", word=" ".join(word)) for word in spellings(first, attaches)]
        heads += (
            [Tree("P", row) for row in forests(first, depth - 1, attaches)] if depth > 0 else []
        )
        rests = list(forests(size - first, depth, attaches))
        yield from ([head, *rest] for head in heads for rest in rests)


def tokens_of(symbols):
    for last, symbol in itertools.pairwise([None, *symbols]):
        if symbol.text.startswith("b") and last.is_word:
            yield JOINER
        yield from symbol.text.split()


def valid_outputs(form, source, attaches):
    run = source.max_nonterminals
    for size in range(max(source.min_length, 1), source.max_length):
        # The tree form must be able to close all its brackets in one run.
        for row in forests(size, run - 2 if form == "tree" else (run - 1) * size, attaches):
            symbols = linearise(Tree(ROOT, row), form)
            runs = itertools.groupby(symbols, key=lambda symbol: symbol.is_word)
            if all(is_word or len(list(group)) <= run for is_word, group in runs):
                yield tuple(tokens_of(symbols))


def allowed_outputs(form, source, attaches):
    """Follows every token that the predictor allows, and checks that none is a dead end."""
    labels = replace(LABELS, attaches_words=attaches)
    vocabulary = Vocabulary.of_pieces(PIECES, labels.nonterminals(form))
    scorer = WellFormed(vocabulary, form, labels, torch.device("cpu")).start([source])
    states, prefixes, found = scorer.roots, [()], set()
    while prefixes:
        allowed = scorer.score(states) == 0
        allowed[:, vocabulary.unk] = False
        assert allowed.any(1).all() or prefixes == [()]
        found |= set(itertools.compress(prefixes, allowed[:, vocabulary.eos]))
        allowed[:, vocabulary.eos] = False
        rows, tokens = allowed.nonzero().unbind(1)
        states = scorer.extend(states[rows], tokens)
        pairs = zip(rows.tolist(), tokens.tolist(), strict=True)
        prefixes = [(*prefixes[row], vocabulary.tokens[token]) for row, token in pairs]
    return found


@pytest.mark.parametrize("form", ["tree", "derivation", "pos"])
@pytest.mark.parametrize(
    ("min_length", "max_length", "max_nonterminals"),
    [(0, 2, 4), (0, 3, 3), (0, 3, 5), (0, 4, 2), (2, 4, 3), (0, 1, 3), (0, 3, 1)],
)
@pytest.mark.parametrize("attaches", [False, True])
def test_it_allows_the_valid_outputs_and_no_dead_end(
    form, min_length, max_length, max_nonterminals, attaches
):
    source = Source("x", 0, min_length, max_length, max_nonterminals)
    assert allowed_outputs(form, source, attaches) == set(valid_outputs(form, source, attaches))


@pytest.mark.parametrize("form", ["tree", "derivation", "pos"])
@pytest.mark.parametrize("outside", [True, False])
def test_an_untrained_model_gives_valid_trees(toy_model, toy_lines, form, outside):
    models = [toy_model(form, updates=1), toy_model("plain")]
    predictors = [*(models if outside else models[::-1]), "wellformed"]
    decoder = Decoder(predictors, tree=True, max_length=6, max_nonterminals=8, nbest=2)

    for result in decoder.decode(toy_lines[:3]):
        assert result.hypotheses, result.error
        for hypothesis in result.hypotheses:
            assert " ".join(parse_tree(hypothesis.tree).words()) == hypothesis.text
