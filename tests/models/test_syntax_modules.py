"""Each batched module against its equations, written as a recursion over one sentence."""

import itertools
import random

import pytest
import torch

from wfstdec import Sentence
from wfstdec.models.networks.sources import EncodedSource, PaddedSources
from wfstdec.models.networks.syntax.attentive import log_attention, parent_loss
from wfstdec.models.networks.syntax.coverage import Coverage
from wfstdec.models.networks.syntax.features import FIRST_VALUE, NO_VALUE, UNKNOWN, Features
from wfstdec.models.networks.syntax.parsing import best_tree
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.networks.syntax.source import SourceSyntax
from wfstdec.models.networks.transformer import SelfAttention
from wfstdec.syntax.trees import Tree

WIDTH = 6
LABELS = {"deprel": ("nsubj", "obj", "root"), "upos": ("NOUN", "VERB")}
seeds = pytest.mark.parametrize("seed", range(3))
close = torch.testing.assert_close


class Example:
    """A random sentence, and its two trees over positions, made without `Features`."""

    def __init__(self, generator, count):
        words = [f"w{generator.random()}" for _ in range(count)]
        self.sizes = [generator.randint(1, 3) for _ in words]
        self.firsts = [0, *itertools.accumulate(self.sizes)]
        self.end = self.firsts[-1]
        order, heads = generator.sample(range(count), count), [0] * count
        for place, word in enumerate(order[1:], 1):
            heads[word] = generator.choice(order[:place]) + 1
        columns = {name: generator.choices([*own, "new"], k=count) for name, own in LABELS.items()}
        self.head, self.label = {}, {}
        for word, head in enumerate(heads):
            first, label = self.firsts[word], columns["deprel"][word]
            self.head[first] = self.firsts[head - 1] if head else self.end
            self.label[first] = value_id("deprel", label)
            for later in range(first + 1, self.firsts[word + 1]):
                self.head[later], self.label[later] = first, NO_VALUE

        def phrase(start, stop):
            if stop - start == 1:
                pieces = range(self.firsts[start], self.firsts[stop])
                return Tree("NP", [Tree("NN", word=words[start])]), from_the_left(pieces)
            inside = range(start + 1, stop)
            cuts = sorted(generator.sample(inside, generator.randint(1, min(3, len(inside)))))
            parts = [phrase(*span) for span in itertools.pairwise([start, *cuts, stop])]
            return Tree("S", [part[0] for part in parts]), from_the_left(part[1] for part in parts)

        tree, nested = phrase(0, count)
        self.nested = nested, self.end
        self.sentence = Sentence(words, columns, heads, tree)

    def dependents(self, position):
        return [own for own, head in self.head.items() if head == position]


def value_id(column, value):
    return LABELS[column].index(value) + FIRST_VALUE if value in LABELS[column] else UNKNOWN


def from_the_left(nodes):
    left, *others = nodes
    for right in others:
        left = left, right
    return left


def batch(seed, **keys):
    """A module with random weights, padded inputs, and the examples in them."""
    torch.manual_seed(seed)
    generator, syntax = random.Random(seed), Syntax(tree_width=WIDTH, **keys)
    examples = [Example(generator, count) for count in (4, 1, 9, 2)]
    features = Features(syntax, LABELS)
    rows = [EncodedSource([0] * (e.end + 1), features.of(e.sentence, e.sizes)) for e in examples]
    padded = PaddedSources.of(rows, torch.device("cpu"))
    module = SourceSyntax(syntax, LABELS, WIDTH, WIDTH).eval().requires_grad_(False)
    for parameter in module.parameters():
        parameter.normal_(std=0.4)
    inputs = torch.randn(*padded.ids.shape, WIDTH)
    return module, inputs, padded.mask, module.named(padded.features), examples


def in_order(example, found, size):
    """The vectors of a sentence's positions and phrases, and its nodes in that order."""
    phrases = []

    def visit(node):
        if isinstance(node, tuple):
            visit(node[0]), visit(node[1]), phrases.append(node)

    visit(example.nested)
    rows = [*range(example.end + 1), *range(size, size + len(phrases))]
    return found[rows], [*range(example.end + 1), *phrases]


@seeds
def test_child_sum_tree_lstm(seed):
    module, inputs, mask, annotation, examples = batch(seed, encoder="child-sum-tree-lstm")
    lstm = module.tree

    def state(example, x, node):
        children = [state(example, x, child) for child in example.dependents(node)]
        summed = sum((h for h, _ in children), torch.zeros(WIDTH))
        i, o, u = (lstm.from_input(x[node]) + lstm.from_children(summed)).chunk(3)
        c = i.sigmoid() * u.tanh()
        for h, own in children:
            c = c + (lstm.forget_input(x[node]) + lstm.forget_child(h)).sigmoid() * own
        return o.sigmoid() * c.tanh(), c

    for example, x, found in zip(examples, inputs, lstm(inputs, mask, annotation), strict=True):
        for node in range(example.end + 1):
            close(found[node], state(example, x, node)[0])


@seeds
def test_n_ary_tree_lstm(seed):
    module, inputs, mask, annotation, examples = batch(seed, encoder="n-ary-tree-lstm")

    def state(x, node):
        if isinstance(node, int):
            return x[node], torch.zeros(WIDTH)
        (h_l, c_l), (h_r, c_r) = (state(x, child) for child in node)
        i, o, f_l, f_r, u = module.tree.gates(torch.cat([h_l, h_r])).chunk(5)
        c = i.sigmoid() * u.tanh() + f_l.sigmoid() * c_l + f_r.sigmoid() * c_r
        return o.sigmoid() * c.tanh(), c

    outputs = module.tree(inputs, mask, annotation)
    for example, x, output in zip(examples, inputs, outputs, strict=True):
        found, nodes = in_order(example, output, len(x))
        # Phrases may be numbered in any order, so each is looked for.
        wanted = torch.stack([state(x, node)[0] for node in nodes])
        same_rows(found, wanted, example.end + 1)


def same_rows(found, wanted, ordered):
    close(found[:ordered], wanted[:ordered])
    close(*(each[each[:, 0].argsort()] for each in (found, wanted)))


@seeds
@pytest.mark.parametrize("encoder", ["tree-gru", "bidirectional-tree-gru"])
def test_tree_gru(seed, encoder):
    module, inputs, mask, annotation, examples = batch(seed, encoder=encoder)
    gru = module.tree

    def up(x, node):
        if isinstance(node, int):
            return x[node]
        left, right = (up(x, child) for child in node)
        r_l, r_r, z_l, z_r, z = gru.gates(torch.cat([left, right])).sigmoid().chunk(5)
        c = (r_l * gru.from_left(left) + r_r * gru.from_right(right) + gru.bias).tanh()
        return z_l * left + z_r * right + z * c

    def both(x, node, side, above):
        down = gru.down[side](up(x, node), above)
        yield node, torch.cat([up(x, node), down])
        if isinstance(node, tuple):
            yield from both(x, node[0], "left", down)
            yield from both(x, node[1], "right", down)

    for example, x, output in zip(examples, inputs, gru(inputs, mask, annotation), strict=True):
        found, nodes = in_order(example, output, len(x))
        states = {node: up(x, node) for node in nodes}
        if gru.down:
            states = dict(both(x, example.nested, "root", torch.zeros(WIDTH)))
        same_rows(found, torch.stack([states[node] for node in nodes]), example.end + 1)
    attended = module.restructure(inputs, mask, annotation)[1]
    assert attended.sum(1).tolist() == [2 * example.end + 1 for example in examples]


@seeds
def test_gcn(seed):
    module, inputs, mask, annotation, examples = batch(seed, encoder="gcn")

    def state(example, x, node, layers):
        if not layers:
            return x[node]
        *lower, layer = layers

        def below(other):
            return state(example, x, other, lower)

        messages = [layer.loop(below(node))]
        if node in example.head:
            bias = layer.head_biases.weight[example.label[node]]
            messages.append(layer.from_head(below(example.head[node])) + bias)
        for child in example.dependents(node):
            bias = layer.dependent_biases.weight[example.label[child]]
            messages.append(layer.from_dependent(below(child)) + bias)
        return below(node) + sum(each[-1].sigmoid() * each[:-1] for each in messages).relu()

    outputs = module.restructure(inputs, mask, annotation)[0]
    for example, x, found in zip(examples, inputs, outputs, strict=True):
        for node in range(example.end + 1):
            close(found[node], state(example, x, node, list(module.gcn)))


@seeds
def test_factors_are_spread_over_subwords(seed):
    module, inputs, _, annotation, examples = batch(seed, factors=("upos", "deprel"))
    for example, x, found in zip(examples, inputs, module.embed(inputs, annotation), strict=True):
        for word, span in enumerate(itertools.pairwise(example.firsts)):
            own = example.sentence.columns
            parts = [
                t.weight[value_id(name, own[name][word])] for name, t in module.factors.items()
            ]
            for position in range(*span):
                close(found[position], module.join(torch.cat([x[position], *parts])))


@seeds
def test_the_convolution_over_parent_siblings_and_children(seed):
    module, inputs, _, annotation, examples = batch(seed, neighbourhood="concatenated")
    own = module.neighbourhood

    def nearest(example, word, head, count):
        others = [n for n, h in enumerate(example.sentence.heads) if h == head and n != word]
        kept = sorted(sorted(others, key=lambda other: abs(other - word))[:count])
        return [example.firsts[other] for other in kept] + [None] * (count - len(kept))

    for example, x, found in zip(examples, inputs, own(inputs, annotation), strict=True):
        for word, head in enumerate(example.sentence.heads):
            unit = [example.head[example.firsts[word]]]
            unit += nearest(example, word, head, 3) + nearest(example, word, word + 1, 4)
            zero = torch.zeros(own.roles.shape[1])
            slots = zip(unit, own.roles, strict=True)
            row = [zero, *(zero if at is None else own.narrow(x[at]) + r for at, r in slots), zero]
            windows = [torch.stack(row[start : start + 3], 1) for start in range(len(unit))]
            filtered = torch.stack([(own.convolution.weight * w).sum((1, 2)) for w in windows])
            for position in range(*example.firsts[word : word + 2]):
                close(found[position], (filtered.amax(0) + own.convolution.bias).tanh())


@pytest.mark.parametrize("over_tree", [False, True])
@torch.no_grad()
def test_coverage_is_a_gru_at_each_node(over_tree):
    torch.manual_seed(0)
    module = Coverage(4, 5, 7, over_tree)
    coverage, weights = torch.randn(2, 5, 4), torch.rand(2, 5)
    state, values = torch.randn(2, 5), torch.randn(2, 5, 7)
    leaves = [[-1, -1]] * 3
    children = torch.tensor([[*leaves, [0, 1], [3, 2]], [*leaves, [1, 2], [0, 3]]])
    parts = module.from_value, module.from_state, module.from_weights
    gru = torch.nn.GRUCell(sum(part.in_features for part in parts), 4)
    gru.weight_ih.copy_(torch.cat([part.weight for part in parts], 1))
    gru.bias_ih.copy_(module.from_value.bias)
    gru.weight_hh, gru.bias_hh = module.from_coverage.weight, module.from_coverage.bias
    found = module(coverage, weights, state, module.from_value(values), children)
    for row, node in itertools.product(range(2), range(5)):
        inputs = [values[row, node], state[row], weights[row, node, None]]
        for child in children[row, node] if over_tree else ():
            inputs.append(
                torch.cat([coverage[row, child], weights[row, child, None]]) * (child >= 0)
            )
        close(found[row, node], gru(torch.cat(inputs), coverage[row, node]))


@seeds
@torch.no_grad()
def test_the_parent_loss_is_on_the_weights_that_the_layer_uses(seed):
    _, inputs, mask, annotation, examples = batch(seed, parent_head_layer=0)
    layer = SelfAttention(WIDTH, 2)
    weights = [log_attention(layer, inputs, mask, head) for head in range(2)]
    values = layer.query_key_value(layer.norm(inputs))[..., 2 * WIDTH :].chunk(2, -1)
    mixed = torch.cat([own.exp() @ value for own, value in zip(weights, values, strict=True)], -1)
    close(layer.output(mixed), layer(inputs, mask[:, None, None]))
    wanted = 0
    for example, own in zip(examples, weights[0].exp(), strict=True):
        spans = [(example.end, example.end + 1), *itertools.pairwise(example.firsts)]
        for first, head in zip(example.firsts, example.sentence.heads, strict=False):
            wanted -= own[first, slice(*spans[head])].sum().log()
    close(parent_loss(weights[0], annotation["word"], annotation["parent"]), wanted)


@pytest.mark.parametrize("seed", range(10))
def test_the_written_parse_is_the_best_of_all_trees(seed):
    scores = torch.randn(4, 5, generator=torch.Generator().manual_seed(seed)).log_softmax(1)

    def is_tree(heads):
        reached = set(range(1, 5))
        for _ in heads:
            reached = {heads[word - 1] for word in reached} - {0}
        return heads.count(0) == 1 and not reached

    trees = filter(is_tree, itertools.product(range(5), repeat=4))
    assert tuple(best_tree(scores)) == max(trees, key=lambda own: scores[range(4), own].sum())


@pytest.mark.parametrize("control", ["random", "dummy"])
@pytest.mark.parametrize(
    "keys", [{"encoder": "gcn"}, {"encoder": "tree-gru"}, {"factors": ["upos"]}], ids=str
)
def test_a_control_sees_nothing_of_the_annotation(control, keys):
    example = Example(random.Random(0), 12)
    true, made_up = (Features(Syntax(control=own, **keys), LABELS) for own in ("none", control))
    rows = made_up.of(example.sentence, example.sizes)
    assert rows == made_up.of(Sentence(example.sentence.words), example.sizes)
    assert rows != true.of(example.sentence, example.sizes)
    if "factors" in keys:
        assert len(set(rows[:-1])) == (2 if control == "random" else 1)
