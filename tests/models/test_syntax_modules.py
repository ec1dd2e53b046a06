"""Each batched module against its equations, written as a recursion over one sentence."""

import itertools
import random

import pytest
import torch

from wfstdec import Sentence
from wfstdec.models.folder import ModelConfig, TranslationModel
from wfstdec.models.networks.sources import EncodedSource, PaddedSources
from wfstdec.models.networks.syntax.coverage import Coverage
from wfstdec.models.networks.syntax.features import (
    FIRST_VALUE,
    NO_VALUE,
    UNKNOWN,
    Features,
    learn_inventories,
)
from wfstdec.models.networks.syntax.parsing import AttentionParser, best_tree
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.networks.syntax.source import SourceSyntax
from wfstdec.models.networks.syntax.transformer import log_attention, parent_loss
from wfstdec.models.networks.transformer import SelfAttention
from wfstdec.models.recipe import Preprocessing
from wfstdec.models.shapes import TransformerShape
from wfstdec.syntax.trees import Tree
from wfstdec.text.subwords import Subwords

WIDTH = 6
LABELS = {"deprel": ("nsubj", "obj", "root"), "upos": ("NOUN", "VERB")}
seeds = pytest.mark.parametrize("seed", range(3))
close = torch.testing.assert_close


class Example:
    """A random sentence, and its two trees over positions, made without `Features`.

    `head` and `label` map each position but the end of sentence to those of its arc. `nested` is
    the binary constituency tree, as nested pairs of positions.
    """

    def __init__(self, generator, count):
        self._generator = generator
        self._words = [f"w{generator.random()}" for _ in range(count)]
        self.subword_counts = [generator.randint(1, 3) for _ in range(count)]
        self.starts = [0, *itertools.accumulate(self.subword_counts)]
        self.end = self.starts[-1]
        heads = self._random_heads()
        columns = {
            name: generator.choices([*values, "new"], k=count) for name, values in LABELS.items()
        }
        self.head = {}
        self.label = {}
        for word, head in enumerate(heads):
            start = self.starts[word]
            self.head[start] = self.starts[head - 1] if head else self.end
            self.label[start] = value_id("deprel", columns["deprel"][word])
            for position in range(start + 1, self.starts[word + 1]):
                self.head[position] = start
                self.label[position] = NO_VALUE
        tree, nested = self._random_phrase(0, count)
        self.nested = nested, self.end
        self.sentence = Sentence(self._words, columns, heads, tree)

    def _random_heads(self):
        count = len(self._words)
        order = self._generator.sample(range(count), count)
        heads = [0] * count
        for attached, word in enumerate(order[1:], 1):
            heads[word] = self._generator.choice(order[:attached]) + 1
        return heads

    def _random_phrase(self, start, stop):
        """Returns a tree over these words, and the same tree as nested pairs of positions."""
        if stop - start == 1:
            positions = range(self.starts[start], self.starts[stop])
            return Tree("NP", [Tree("NN", word=self._words[start])]), from_the_left(positions)
        inside = range(start + 1, stop)
        cut_count = self._generator.randint(1, min(3, len(inside)))
        cuts = sorted(self._generator.sample(inside, cut_count))
        parts = [self._random_phrase(*span) for span in itertools.pairwise([start, *cuts, stop])]
        trees, nested = zip(*parts, strict=True)
        return Tree("S", list(trees)), from_the_left(nested)

    def dependents(self, position):
        return [dependent for dependent, head in self.head.items() if head == position]


def value_id(column, value):
    return LABELS[column].index(value) + FIRST_VALUE if value in LABELS[column] else UNKNOWN


def from_the_left(nodes):
    left, *others = nodes
    for right in others:
        left = left, right
    return left


def batch(seed, **keys):
    """Returns a module with random weights, its padded inputs, and the examples in them."""
    torch.manual_seed(seed)
    generator = random.Random(seed)
    syntax = Syntax(tree_width=WIDTH, **keys)
    examples = [Example(generator, count) for count in (4, 1, 9, 2)]
    features = Features(syntax, LABELS)
    sources = [
        EncodedSource([0] * (e.end + 1), features.of(e.sentence, e.subword_counts))
        for e in examples
    ]
    padded = PaddedSources.of(sources, torch.device("cpu"))
    module = SourceSyntax(syntax, LABELS, WIDTH, WIDTH).eval().requires_grad_(False)
    for parameter in module.parameters():
        parameter.normal_(std=0.4)
    inputs = torch.randn(*padded.ids.shape, WIDTH)
    return module, inputs, padded.mask, module.split_features(padded.features), examples


def without_padding(example, output, padded_length):
    """Returns the vectors of a sentence's positions and then its phrases, and those nodes."""
    phrases = []

    def visit(node):
        if isinstance(node, tuple):
            visit(node[0])
            visit(node[1])
            phrases.append(node)

    visit(example.nested)
    positions = range(example.end + 1)
    phrase_rows = range(padded_length, padded_length + len(phrases))
    return output[[*positions, *phrase_rows]], [*positions, *phrases]


def assert_same_nodes(actual, expected, position_count):
    """The positions must be in order, but the phrases may be numbered in any way."""
    close(actual[:position_count], expected[:position_count])
    close(actual[actual[:, 0].argsort()], expected[expected[:, 0].argsort()])


@seeds
def test_child_sum_tree_lstm(seed):
    module, inputs, mask, annotation, examples = batch(seed, encoder="child-sum-tree-lstm")
    lstm = module.tree

    def state(example, x, node):
        children = [state(example, x, child) for child in example.dependents(node)]
        summed = sum((h for h, _ in children), torch.zeros(WIDTH))
        i, o, u = (lstm.from_input(x[node]) + lstm.from_children(summed)).chunk(3)
        c = i.sigmoid() * u.tanh()
        for h, child_c in children:
            c = c + (lstm.forget_input(x[node]) + lstm.forget_child(h)).sigmoid() * child_c
        return o.sigmoid() * c.tanh(), c

    for example, x, output in zip(examples, inputs, lstm(inputs, mask, annotation), strict=True):
        for node in range(example.end + 1):
            close(output[node], state(example, x, node)[0])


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
        actual, nodes = without_padding(example, output, len(x))
        expected = torch.stack([state(x, node)[0] for node in nodes])
        assert_same_nodes(actual, expected, example.end + 1)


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
        actual, nodes = without_padding(example, output, len(x))
        states = {node: up(x, node) for node in nodes}
        if encoder == "bidirectional-tree-gru":
            states = dict(both(x, example.nested, "root", torch.zeros(WIDTH)))
        assert_same_nodes(actual, torch.stack([states[node] for node in nodes]), example.end + 1)
    attended = module.encode_structure(inputs, mask, annotation)[1]
    assert attended.sum(1).tolist() == [2 * example.end + 1 for example in examples]


def gated(message):
    """The last element of a GCN's message is its gate."""
    return message[-1].sigmoid() * message[:-1]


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
        return below(node) + sum(map(gated, messages)).relu()

    assert len(module.gcn) == 2
    outputs = module.encode_structure(inputs, mask, annotation)[0]
    for example, x, output in zip(examples, inputs, outputs, strict=True):
        for node in range(example.end + 1):
            close(output[node], state(example, x, node, list(module.gcn)))


@pytest.mark.parametrize("node", [0, 1], ids=["from its head", "from its dependent"])
@torch.no_grad()
def test_the_gcn_drops_whole_edges_in_training_but_no_self_loop(node):
    torch.manual_seed(0)
    width = 32
    syntax = Syntax(encoder="gcn", gcn_layers=1, edge_dropout=0.25)
    (layer,) = SourceSyntax(syntax, LABELS, width, width).train().gcn
    # The batch has 200 copies of one word, whose head is the end of sentence.
    x = torch.randn(2, width)
    annotation = {"head": torch.full((200, 2), 1), "label": torch.full((200, 2), FIRST_VALUE)}
    outputs = layer(x.repeat(200, 1, 1), torch.ones(200, 2, dtype=torch.bool), annotation)

    if node == 0:
        message = layer.from_head(x[1]) + layer.head_biases.weight[FIRST_VALUE]
    else:
        message = layer.from_dependent(x[0]) + layer.dependent_biases.weight[FIRST_VALUE]
    loop = gated(layer.loop(x[node]))
    without_edge = x[node] + loop.relu()
    with_edge = x[node] + (loop + gated(message) / 0.75).relu()
    is_dropped = outputs[:, node].isclose(without_edge, atol=1e-5).all(1)
    close(outputs[:, node], torch.where(is_dropped[:, None], without_edge, with_edge))
    assert 30 < is_dropped.sum() < 70


@seeds
def test_factors_are_spread_over_subwords(seed):
    module, inputs, _, annotation, examples = batch(seed, factors=("upos", "deprel"))
    for example, x, output in zip(examples, inputs, module.embed(inputs, annotation), strict=True):
        columns = example.sentence.columns
        for word, span in enumerate(itertools.pairwise(example.starts)):
            factors = [
                table.weight[value_id(name, columns[name][word])]
                for name, table in module.factors.items()
            ]
            for position in range(*span):
                close(output[position], module.join(torch.cat([x[position], *factors])))


def test_a_factor_keeps_its_commonest_values():
    sentences = [Sentence(list(lemmas), {"lemma": list(lemmas)}) for lemmas in ("abc", "cbc")]
    syntax = Syntax(factors=("lemma",), factor_values=2)
    assert learn_inventories(syntax, sentences) == {"lemma": ("c", "b")}


@seeds
def test_the_convolution_over_parent_siblings_and_children(seed):
    module, inputs, _, annotation, examples = batch(seed, neighbourhood="concatenated")
    neighbourhood = module.neighbourhood
    convolution = neighbourhood.convolution
    zero = torch.zeros(neighbourhood.roles.shape[1])

    def nearest(example, word, head, count):
        others = [n for n, h in enumerate(example.sentence.heads) if h == head and n != word]
        kept = sorted(sorted(others, key=lambda other: abs(other - word))[:count])
        return [example.starts[other] for other in kept] + [None] * (count - len(kept))

    for example, x, output in zip(examples, inputs, neighbourhood(inputs, annotation), strict=True):
        for word, head in enumerate(example.sentence.heads):
            parent = example.head[example.starts[word]]
            unit = [parent, *nearest(example, word, head, 3), *nearest(example, word, word + 1, 4)]
            vectors = [
                zero if position is None else neighbourhood.narrow(x[position]) + role
                for position, role in zip(unit, neighbourhood.roles, strict=True)
            ]
            padded = [zero, *vectors, zero]
            windows = [torch.stack(padded[start : start + 3], 1) for start in range(len(unit))]
            filtered = torch.stack([(convolution.weight * w).sum((1, 2)) for w in windows])
            for position in range(*example.starts[word : word + 2]):
                close(output[position], (filtered.amax(0) + convolution.bias).tanh())


def test_a_word_with_many_siblings_keeps_the_nearest():
    # Word 6 of 10 is the head of all the others. A feature is 1 + a position.
    sentence = Sentence(list("abcdefghij"), heads=[6] * 5 + [0] + [6] * 4)
    rows = Features(Syntax(neighbourhood="attended"), {}).of(sentence, [1] * 10)
    assert rows[4] == (6, 3, 4, 7, 0, 0, 0, 0)
    assert rows[5] == (11, 0, 0, 0, 4, 5, 7, 8)


@pytest.mark.parametrize("over_tree", [False, True])
@torch.no_grad()
def test_coverage_is_a_gru_at_each_node(over_tree):
    torch.manual_seed(0)
    module = Coverage(4, 5, 7, over_tree)
    coverage = torch.randn(2, 5, 4)
    weights = torch.rand(2, 5)
    state = torch.randn(2, 5)
    values = torch.randn(2, 5, 7)
    leaves = [[-1, -1]] * 3
    children = torch.tensor([[*leaves, [0, 1], [3, 2]], [*leaves, [1, 2], [0, 3]]])
    parts = module.from_value, module.from_state, module.from_weights
    gru = torch.nn.GRUCell(sum(part.in_features for part in parts), 4)
    gru.weight_ih.copy_(torch.cat([part.weight for part in parts], 1))
    gru.bias_ih.copy_(module.from_value.bias)
    gru.weight_hh = module.from_coverage.weight
    gru.bias_hh = module.from_coverage.bias
    output = module(coverage, weights, state, module.from_value(values), children)
    for row, node in itertools.product(range(2), range(5)):
        inputs = [values[row, node], state[row], weights[row, node, None]]
        for child in children[row, node] if over_tree else ():
            from_child = torch.cat([coverage[row, child], weights[row, child, None]])
            inputs.append(from_child if child >= 0 else torch.zeros_like(from_child))
        close(output[row, node], gru(torch.cat(inputs), coverage[row, node]))


@seeds
@torch.no_grad()
def test_the_parent_loss_is_on_the_weights_that_the_layer_uses(seed):
    _, inputs, mask, annotation, examples = batch(seed, parent_head_layer=0)
    layer = SelfAttention(WIDTH, 2)
    log_weights = [log_attention(layer, inputs, mask, head) for head in range(2)]
    values = layer.query_key_value(layer.norm(inputs))[..., 2 * WIDTH :].chunk(2, -1)
    contexts = torch.cat([log_weights[head].exp() @ values[head] for head in range(2)], -1)
    close(layer.output(contexts), layer(inputs, mask[:, None, None]))
    expected = 0
    for example, weights in zip(examples, log_weights[0].exp(), strict=True):
        spans = [(example.end, example.end + 1), *itertools.pairwise(example.starts)]
        for start, head in zip(example.starts, example.sentence.heads, strict=False):
            expected -= weights[start, slice(*spans[head])].sum().log()
    close(parent_loss(log_weights[0], annotation["word"], annotation["parent"]), expected)


@pytest.mark.parametrize("is_supervised", [False, True])
@torch.no_grad()
def test_an_arc_scores_the_attention_of_a_first_subword_to_a_whole_word(is_supervised):
    torch.manual_seed(0)
    config = ModelConfig(
        model=TransformerShape(width=WIDTH, heads=2, encoder_layers=2, decoder_layers=1),
        source=Preprocessing(),
        representation="plain",
        tags=(),
        phrases=(),
        syntax=Syntax(parent_head_layer=1 if is_supervised else None),
    )
    subwords = Subwords.learn(["a cat"], 20, normalise=False)
    model = TranslationModel(config, subwords, subwords)
    attention = model.network.eval().encoder[1].self_attention
    sentence = Sentence(["tact", "a", "act"])
    source, subword_counts = model.encode_words(sentence)
    assert subword_counts[0] > 1

    ids = torch.tensor([source.ids])
    inputs = []
    with attention.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        model.network.encode(ids, ids >= 0)
    (weights,) = log_attention(attention, inputs[0], ids >= 0, head=1).exp()
    starts = [0, *itertools.accumulate(subword_counts)]
    # The end of sentence stands for the root, which is the first column.
    spans = [(starts[-1], None), *itertools.pairwise(starts)]
    expected = [[weights[start, slice(*span)].sum() for span in spans] for start in starts[:-1]]

    # The longer sentence makes padding.
    longer = Sentence(["tact"] * 4)
    (scores,), _ = AttentionParser(model).arc_scores([sentence, longer], [(1, 1)])
    close(scores.exp(), torch.tensor(expected))


@pytest.mark.parametrize("seed", range(10))
def test_the_written_parse_is_the_best_of_all_trees(seed):
    scores = torch.randn(4, 5, generator=torch.Generator().manual_seed(seed)).log_softmax(1)

    def is_tree(heads):
        reached = set(range(1, 5))
        for _ in heads:
            reached = {heads[word - 1] for word in reached} - {0}
        return heads.count(0) == 1 and not reached

    trees = filter(is_tree, itertools.product(range(5), repeat=4))
    assert tuple(best_tree(scores)) == max(trees, key=lambda tree: scores[range(4), tree].sum())


@pytest.mark.parametrize("control", ["random", "dummy"])
@pytest.mark.parametrize(
    "keys", [{"encoder": "gcn"}, {"encoder": "tree-gru"}, {"factors": ["upos"]}], ids=str
)
def test_a_control_sees_nothing_of_the_annotation(control, keys):
    example = Example(random.Random(0), 12)
    true_features = Features(Syntax(**keys), LABELS)
    control_features = Features(Syntax(control=control, **keys), LABELS)
    rows = control_features.of(example.sentence, example.subword_counts)
    assert rows == control_features.of(Sentence(example.sentence.words), example.subword_counts)
    assert rows != true_features.of(example.sentence, example.subword_counts)
    if "factors" in keys:
        assert len(set(rows[:-1])) == (2 if control == "random" else 1)
