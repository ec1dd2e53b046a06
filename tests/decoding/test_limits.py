"""Each limit is stated and adjustable, and large input below it is handled."""

import random
import re
from pathlib import Path

import numpy as np
import pynini
import pytest

from wfstdec import Decoder, Sentence, WfstdecError, fsts, limits, read_sentences
from wfstdec.commands.convert import convert_file
from wfstdec.fsts.io.arrays import ArcArrays
from wfstdec.models.networks.syntax.features import CHILDREN, NEIGHBOURS, SIBLINGS, Features
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.syntax.trees import parse_tree

LIMITS = [value for value in vars(limits).values() if isinstance(value, limits.Limit)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def nested(depth):
    """Returns a tree of this depth, which counts `ROOT` and the tag."""
    return "(ROOT " + "(S (NN a) " * (depth - 2) + "(NN a)" + ")" * (depth - 1)


def read_fst(content):
    Path("fst").write_bytes(content)
    return fsts.read_fst("fst")


def decode(source="a", **given):
    (result,) = Decoder("regex:[ab{}0-9 ]*", beam=2).decode([source], **given)
    if result.error:
        raise WfstdecError(result.error)


# Each entry has a limit, a size, and a function that uses input of that size.
USES = {
    "tree": (limits.TREE_DEPTH, 5, lambda: parse_tree(nested(5))),
    "binary FST": (limits.FST_SIZE, 5, lambda: read_fst(pynini.accep("ab").write_to_string())),
    "text FST": (limits.FST_SIZE, 3, lambda: read_fst(b"0 1 a\n1 2 b\n2\n")),
    "pattern": (limits.PATTERN_SIZE, 3, lambda: fsts.pattern("abc")),
    "terms": (limits.TERMS, 2, lambda: decode(terms=[["a", "b"]])),
    "placeholders": (limits.TERMS, 2, lambda: decode("{0} {1}", copy=[r"\{\d\}"])),
    "bag": (limits.TERMS, 2, lambda: decode(bow=["a b"])),
    "term": (limits.TERM_LENGTH, 3, lambda: decode(terms=[["aba"]])),
    "prefix": (limits.GIVEN_LENGTH, 3, lambda: decode(prefix=["a b"])),
    "forced": (limits.GIVEN_LENGTH, 3, lambda: decode(forced=["a b"])),
    "drawing": (limits.DRAWING_SIZE, 3, lambda: fsts.draw(pynini.accep("abc"), "dot")),
}


@pytest.mark.parametrize("name", USES)
def test_a_refusal_names_the_variable_that_lifts_it(name, monkeypatch):
    limit, size, use = USES[name]
    monkeypatch.setenv(limit.variable, str(size - 1))
    with pytest.raises(WfstdecError, match=f"limit of {size - 1} .*{limit.variable}"):
        use()
    monkeypatch.setenv(limit.variable, str(size))
    use()


@pytest.mark.parametrize("value", ["0", "-1", "many", "1e3"])
def test_a_bad_value_names_its_variable(value, monkeypatch):
    monkeypatch.setenv(limits.TREE_DEPTH.variable, value)
    with pytest.raises(WfstdecError, match="WFSTDEC_MAX_TREE_DEPTH must be a whole number"):
        parse_tree("(NN a)")


def test_the_docs_state_each_default():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = dict(re.findall(r"\| `(WFSTDEC_MAX\w+)` \| ([\d,]+) ", page))
    assert stated == {limit.variable: f"{limit.default:,}" for limit in LIMITS}


def features(sentence, **settings):
    """Maps the name of each feature to its value for each word."""
    extractor = Features(Syntax(**settings), {})
    rows = extractor.of(sentence, [1] * len(sentence.words))
    return dict(zip(extractor.names, zip(*rows, strict=True), strict=True))


def test_nothing_recurses_over_a_deep_tree(monkeypatch):
    monkeypatch.setenv(limits.TREE_DEPTH.variable, "3,000")
    text = nested(3000) + "\n"
    Path("in.ptb").write_text(text)
    for form in ("tree", "rules", "derivation"):
        convert_file("ptb", form, Path("in.ptb"), Path("middle"))
        convert_file(form, "ptb", Path("middle"), Path("back"))
        assert Path("back").read_text() == text
    (sentence,) = read_sentences("in.ptb")
    assert text.strip() in repr(sentence)
    assert max(features(sentence, encoder="tree-gru")["level"]) == len(sentence.words)


@pytest.mark.parametrize("is_chain", [True, False], ids=["chain", "flat"])
def test_a_very_long_sentence_is_read_and_encoded(is_chain):
    size = 10_000
    heads = [word if is_chain else min(word, 1) for word in range(size)]
    rows = (f"{word}\ta\t_\t_\t_\t_\t{head}\t_\t_\t_\n" for word, head in enumerate(heads, 1))
    Path("in.conllu").write_text("".join(rows))
    (sentence,) = read_sentences("in.conllu")
    values = features(sentence, encoder="child-sum-tree-lstm", neighbourhood="concatenated")
    assert values["height"][-1] == (size if is_chain else 2)


@pytest.mark.parametrize("seed", range(20))
def test_heights_and_neighbours_follow_their_definitions(seed):
    rng = random.Random(seed)
    size = 20
    order = rng.sample(range(size), size)
    # The root's parent is `size`. A small seed allows few parents, and so makes a flat tree.
    parents = {order[0]: size}
    for index, word in enumerate(order[1:], 1):
        parents[word] = rng.choice(order[: min(index, seed + 1)])
    heads = [0 if parents[word] == size else parents[word] + 1 for word in range(size)]
    sentence = Sentence(["a"] * size, heads=heads)
    values = features(sentence, encoder="child-sum-tree-lstm", neighbourhood="concatenated")

    def nearest(word, parent, count):
        others = [other for other in range(size) if parents[other] == parent and other != word]
        chosen = sorted(sorted(others, key=lambda other: abs(other - word))[:count])
        return chosen + [-1] * (count - len(chosen))

    for word, parent in parents.items():
        below = [values["height"][child] for child in parents if parents[child] == word]
        assert values["height"][word] == 1 + max(below, default=-1)
        expected = [parent, *nearest(word, parent, SIBLINGS), *nearest(word, word, CHILDREN)]
        assert [values[name][word] - 1 for name in NEIGHBOURS] == expected


def test_negative_cycles_are_those_that_floyd_and_warshall_find():
    rng = random.Random(0)
    verdicts = set()
    for _ in range(300):
        size = rng.randint(1, 8)
        fst = pynini.Fst()
        fst.add_states(size)
        costs = np.full((size, size), np.inf)
        for _ in range(rng.randint(1, 12)):
            source = rng.randrange(size)
            target = rng.randrange(size)
            cost = rng.randint(-3, 5)
            fst.add_arc(source, pynini.Arc(1, 1, cost, target))
            costs[source, target] = min(costs[source, target], cost)
        for state in range(size):
            costs = np.minimum(costs, costs[:, [state]] + costs[[state]])
        expected = bool((costs.diagonal() < 0).any())
        verdicts.add(expected)
        assert ArcArrays.of(fst.set_start(0)).has_negative_cycle() == expected
    assert verdicts == {True, False}
