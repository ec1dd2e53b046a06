"""Phrases that are projected from heads."""

import itertools
import random

import pytest

from wfstdec import Sentence, read_sentences
from wfstdec.syntax.projection import projected_tree, projective
from wfstdec.syntax.trees import parse_tree


def random_parents(generator, size):
    order = generator.sample(range(size), size)
    parents = [-1] * size
    for rank, word in enumerate(order[1:], 1):
        parents[word] = generator.choice(order[:rank])
    return parents


def crosses(parents):
    arcs = [sorted(arc) for arc in enumerate(parents)]
    return any(a < c < b < d for (a, b), (c, d) in itertools.permutations(arcs, 2))


def ancestors(parents, word):
    return [] if parents[word] < 0 else [parents[word], *ancestors(parents, parents[word])]


@pytest.mark.parametrize("seed", range(4))
def test_each_phrase_is_what_a_head_dominates(seed):
    generator = random.Random(seed)
    for size in [1, 2, 3, 4, 5, 8, 12] * 10:
        parents = random_parents(generator, size)
        lifted = projective(parents)
        assert not crosses(lifted)
        assert lifted == parents or crosses(parents)
        assert all(lifted[w] in ancestors(parents, w) for w in range(size) if parents[w] >= 0)

        words = list(map(str, range(size)))
        columns = {"upos": ["NOUN"] * size, "deprel": ["dep"] * size}
        tree = projected_tree(Sentence(words, columns, [p + 1 for p in parents]), ["T"] * size)
        assert tree.words() == words
        heads = {*lifted, lifted.index(-1)} - {-1}
        yields = [[w for w in words if h in (int(w), *ancestors(lifted, int(w)))] for h in heads]
        phrases = [node.words() for node in tree.children[0].nodes() if node.children]
        assert sorted(phrases) == sorted(yields)


def test_phrases_are_named_after_their_heads():
    words = ["the", "dog", "ran", "to", "very", "old", "parks"]
    tags = ["DET", "NOUN", "VERB", "ADP", "ADV", "ADJ", "NOUN"]
    relations = ["det", "nsubj:x", "root", "case", "advmod", "amod", "obl"]
    sentence = Sentence(words, {"upos": tags, "deprel": relations}, [2, 3, 0, 7, 6, 7, 3])
    assert str(projected_tree(sentence, tags)) == (
        "(ROOT (S (NP (DET the) (NOUN dog)) (VERB ran) "
        "(PP (ADP to) (ADJP (ADV very) (ADJ old)) (NOUN parks))))"
    )


def test_real_treebanks_give_trees_that_read_back(shared_data):
    paths = (shared_data / "treebanks" / "ud").glob("*.conllu")
    sentences = [sentence for path in paths for sentence in read_sentences(path) if sentence.heads]
    assert any(crosses([head - 1 for head in sentence.heads]) for sentence in sentences)
    for sentence in sentences:
        tree = projected_tree(sentence, sentence.columns["upos"])
        assert parse_tree(str(tree)).words() == " ".join(sentence.words).split(" ")
