"""Whole networks against their equations, written as plain loops over one unpadded sentence.

`test_syntax_modules.py` checks each part alone. These tests check how the parts are connected,
which training cannot show: a toy task is learnt even if the attention is uniform.
"""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from wfstdec import Sentence
from wfstdec.models.networks.rnn import Rnn
from wfstdec.models.networks.sources import EncodedSource, PaddedSources
from wfstdec.models.networks.syntax.features import Features
from wfstdec.models.networks.syntax.recurrent import SyntaxRnn
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.networks.syntax.tags import END, TAGS
from wfstdec.models.networks.syntax.transformer import SyntaxTransformer, log_attention, parent_loss
from wfstdec.models.shapes import RnnShape, TransformerShape
from wfstdec.models.training.batches import Batch
from wfstdec.syntax.trees import parse_tree

VOCABULARY_SIZE = 9
WIDTH = 6
INVENTORIES = {"deprel": ("det", "nsubj", "root"), "upos": ("NOUN", "VERB"), TAGS: ("A", "B", "C")}
SENTENCES = [
    Sentence(
        ["birds", "sing"],
        {"upos": ["NOUN", "VERB"], "deprel": ["nsubj", "root"]},
        [2, 0],
        parse_tree("(S (N birds) (V sing))"),
    ),
    Sentence(
        ["the", "cat", "saw", "it"],
        {"upos": ["DET", "NOUN", "VERB", "PRON"], "deprel": ["det", "nsubj", "root", "obj"]},
        [2, 3, 0, 3],
        parse_tree("(S (NP (D the) (N cat)) (VP (V saw) (N it)))"),
    ),
]
SUBWORD_COUNTS = [[2, 1], [1, 2, 1, 1]]
TARGET_TAGS = [[2, 4, 3, END], [3, END]]

close = torch.testing.assert_close


def randomised(network):
    """Initial weights hide faults, since some are zero or the identity."""
    torch.manual_seed(0)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return network.double().eval()


def rnn_shape(cell):
    return RnnShape(cell=cell, embedding=WIDTH, hidden=5)


def syntax_network(kind, **settings):
    """`kind` is "transformer", or the cell of an RNN."""
    syntax = Syntax(factor_width=3, neighbourhood_width=4, coverage_width=3, **settings)
    arguments = VOCABULARY_SIZE, VOCABULARY_SIZE, syntax, INVENTORIES
    if kind != "transformer":
        return randomised(SyntaxRnn(rnn_shape(kind), *arguments))
    shape = TransformerShape(
        width=WIDTH, heads=2, encoder_layers=2, decoder_layers=2, feed_forward=8
    )
    return randomised(SyntaxTransformer(shape, *arguments))


def make_batch(syntax):
    """Returns the sentences as a padded training batch, and each as a batch of its own."""
    torch.manual_seed(1)
    features = Features(syntax, INVENTORIES)
    sources = []
    for sentence, subword_counts in zip(SENTENCES, SUBWORD_COUNTS, strict=True):
        ids = torch.randperm(VOCABULARY_SIZE)[: sum(subword_counts) + 1].tolist()
        rows = features.of(sentence, subword_counts) if features.names else ()
        sources.append(EncodedSource(ids, rows))
    padded = PaddedSources.of(sources, torch.device("cpu"))
    previous = torch.randint(VOCABULARY_SIZE, (len(sources), 4))
    batch = Batch(
        source=padded.ids,
        source_mask=padded.mask,
        previous=previous,
        target_mask=torch.ones_like(previous, dtype=torch.bool),
        targets=previous.roll(-1, 1).flatten(),
        features=padded.features,
        tags=pad_sequence(list(map(torch.tensor, TARGET_TAGS)), True, padding_value=-1),
    )
    return batch, [PaddedSources.of([source], torch.device("cpu")) for source in sources]


def embedded_words(network, source):
    return network.source_embedding.weight[source.ids] * WIDTH**0.5


def source_nodes(network, source):
    """Returns what the decoder attends to: a vector for each position, and then for each phrase."""
    syntax = network.syntax
    annotation = syntax.split_features(source.features)
    states = embedded_words(network, source)
    extras = [table(annotation[name]) for name, table in syntax.factors.items()]
    if syntax.settings.neighbourhood == "concatenated":
        extras.append(syntax.neighbourhood(states, annotation))
    if extras:
        states = syntax.join(torch.cat([states, *extras], -1))

    length = source.ids.shape[1]
    if isinstance(network, Rnn):
        states = network.encoder(states, source.mask)
    else:
        states = states + network.source_embedding.waves(torch.arange(length))
        for layer in network.encoder:
            states = layer(states, source.mask[:, None, None])
        states = network.encoder_norm(states)

    for layer in syntax.gcn:
        states = layer(states, source.mask, annotation)
    if syntax.tree is None:
        return states[0]
    (nodes,) = syntax.leave(syntax.tree(syntax.enter(states), source.mask, annotation))
    # A binary tree has one phrase fewer than it has leaves. Only a leaf has a residual.
    return torch.cat([nodes[:length] + states[0], nodes[length : 2 * length - 1]])


def children_of_nodes(annotation):
    """Returns each node's two children, as indices into `source_nodes`, with -1 at a leaf."""
    (lefts,) = annotation["left"].tolist()
    (rights,) = annotation["right"].tolist()
    length = len(lefts)
    children = [[-1, -1]] * length
    for pair in zip(lefts[:-1], rights[:-1], strict=True):
        children.append([child if child >= 0 else length + (-1 - child) for child in pair])
    return torch.tensor(children)


def attention_weights(attention, query, nodes, coverage_keys=None):
    """The weight of node i is the softmax of v . tanh(W s + U h_i + V C_i)."""
    energies = []
    for index, node in enumerate(nodes):
        summed = attention.query(query) + attention.key(node)
        if coverage_keys is not None:
            summed = summed + coverage_keys[index]
        energies.append(attention.energy(summed.tanh()))
    return torch.cat(energies).softmax(0)


class PlainAttention:
    def __init__(self, attention, nodes):
        self.attention = attention
        self.nodes = nodes

    def context(self, query):
        return attention_weights(self.attention, query, self.nodes) @ self.nodes


class CoveredAttention:
    """Each node's coverage starts at zero, enters the attention, and then reads its weights."""

    def __init__(self, network, nodes, children):
        self.network = network
        self.nodes = nodes
        self.children = children
        self.coverage = nodes.new_zeros(len(nodes), network.coverage.width)

    def context(self, query):
        gru = self.network.coverage
        keys = gru.key(self.coverage)
        weights = attention_weights(self.network.attention, query, self.nodes, keys)
        inputs = self.coverage, weights, query, gru.from_value(self.nodes), self.children
        (self.coverage,) = gru(*(tensor[None] for tensor in inputs))
        return weights @ self.nodes


def rnn_outputs(decoder, nodes, attentions, previous):
    """Runs the conditional decoder of Sennrich et al. (2017) over one sentence."""
    is_lstm = decoder.shape.cell == "lstm"

    def advance(cell, inputs, state):
        """A state is (output, cell) in an LSTM, and (output,) in a GRU."""
        return cell(inputs, state) if is_lstm else (cell(inputs, state[0]),)

    state = decoder.bridge(nodes.mean(0)).tanh().chunk(2 if is_lstm else 1)
    outputs = []
    for token in previous:
        embedded = decoder.target_embedding.weight[token] * WIDTH**0.5
        state = advance(decoder.read_token.cell, embedded, state)
        context = torch.cat([attention.context(state[0]) for attention in attentions])
        state = advance(decoder.read_context.cell, context, state)
        readout = decoder.readout(torch.cat([state[0], context, embedded]))
        outputs.append(decoder.readout_norm(readout.tanh()))
    return torch.stack(outputs)


def transformer_outputs(embedding, layers, norm, nodes, previous):
    """Runs a decoder on each prefix in turn, so that no position can see a later one."""
    visible = torch.ones(1, 1, 1, len(nodes), dtype=torch.bool)
    outputs = []
    for length in range(1, len(previous) + 1):
        states = embedding.sequence(previous[None, :length])
        for layer in layers:
            states = layer(states, nodes[None], visible)
        outputs.append(norm(states[0, -1]))
    return torch.stack(outputs)


def decoder_outputs(network, source, previous):
    """Returns the outputs of either network with syntax, for one sentence."""
    nodes = source_nodes(network, source)
    if isinstance(network, SyntaxTransformer):
        parts = network.target_embedding, network.decoder, network.decoder_norm
        return transformer_outputs(*parts, nodes, previous)

    settings = network.syntax.settings
    annotation = network.syntax.split_features(source.features)
    if settings.coverage == "tree":
        attentions = [CoveredAttention(network, nodes, children_of_nodes(annotation))]
    elif settings.coverage == "plain":
        attentions = [CoveredAttention(network, nodes, torch.full((len(nodes), 2), -1))]
    else:
        attentions = [PlainAttention(network.attention, nodes)]
    if settings.neighbourhood == "attended":
        units = network.syntax.neighbourhood(embedded_words(network, source), annotation)
        (encoded_units,) = network.neighbourhood_encoder(units, source.mask)
        attentions.append(PlainAttention(network.neighbourhood_attention, encoded_units))
    return rnn_outputs(network, nodes, attentions, previous)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@torch.no_grad()
def test_the_rnn_attends_to_the_encoder_at_each_step(cell):
    network = randomised(Rnn(rnn_shape(cell), VOCABULARY_SIZE, VOCABULARY_SIZE))
    batch, sources = make_batch(Syntax())
    outputs = network(batch.source, batch.source_mask, batch.previous)
    for source, previous, actual in zip(sources, batch.previous, outputs, strict=True):
        (nodes,) = network.encoder(embedded_words(network, source), source.mask)
        attention = PlainAttention(network.attention, nodes)
        close(actual, rnn_outputs(network, nodes, [attention], previous))


FOR_EITHER_NETWORK = [
    {"encoder": "child-sum-tree-lstm"},
    {"encoder": "n-ary-tree-lstm"},
    {"encoder": "tree-gru"},
    {"encoder": "bidirectional-tree-gru"},
    {"encoder": "gcn"},
    {"factors": ("upos", "deprel")},
    {"neighbourhood": "concatenated"},
    {"encoder": "gcn", "factors": ("upos",), "neighbourhood": "concatenated"},
]
FOR_THE_RNN = [
    {"coverage": "plain"},
    {"coverage": "plain", "encoder": "tree-gru"},
    {"coverage": "tree", "encoder": "bidirectional-tree-gru"},
    {"neighbourhood": "attended"},
    {"neighbourhood": "attended", "coverage": "plain", "factors": ("upos",)},
]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, settings) for kind in ("gru", "transformer") for settings in FOR_EITHER_NETWORK),
        *((cell, settings) for cell in ("gru", "lstm") for settings in FOR_THE_RNN),
    ],
    ids=str,
)
@torch.no_grad()
def test_each_part_reaches_the_decoder(kind, settings):
    network = syntax_network(kind, **settings)
    batch, sources = make_batch(network.syntax.settings)
    outputs = network(batch.source, batch.source_mask, batch.previous, batch.features)
    for source, previous, actual in zip(sources, batch.previous, outputs, strict=True):
        close(actual, decoder_outputs(network, source, previous))
    training_outputs, auxiliary_loss = network.with_auxiliary_loss(batch)
    close(training_outputs, outputs)
    assert auxiliary_loss == 0


def tag_cross_entropy(network, source, tags):
    """Each tag is predicted from the source and the tags before it, and from nothing else."""
    decoder = network.tag_decoder
    nodes = source_nodes(network, source)
    previous = torch.tensor([END, *tags[:-1]])
    if isinstance(network, SyntaxTransformer):
        parts = decoder.embedding, decoder.layers, decoder.norm
        logits = transformer_outputs(*parts, nodes, previous) @ decoder.embedding.weight.T
    else:
        outputs = rnn_outputs(decoder, nodes, [PlainAttention(decoder.attention, nodes)], previous)
        logits = outputs @ decoder.target_embedding.weight.T + decoder.output_bias
    return -logits.log_softmax(1)[range(len(tags)), tags].sum()


def assert_equal_losses(network, actual, expected):
    """The gradients must agree too, since an auxiliary task is there to teach the encoder."""
    # The networks sum their losses in float32.
    close(actual.float(), expected.float())
    embeddings = network.source_embedding.weight
    (actual_gradient,) = torch.autograd.grad(actual, embeddings, retain_graph=True)
    (expected_gradient,) = torch.autograd.grad(expected, embeddings)
    assert expected_gradient.abs().max() > 1e-3
    close(actual_gradient.float(), expected_gradient.float())


@pytest.mark.parametrize("kind", ["lstm", "gru", "transformer"])
@pytest.mark.parametrize("encoder", ["none", "tree-gru"])
def test_the_tag_decoder_predicts_each_tag_from_those_before_it(kind, encoder):
    network = syntax_network(kind, encoder=encoder, tag_decoder=True, tag_decoder_weight=0.25)
    batch, sources = make_batch(network.syntax.settings)
    outputs, loss = network.with_auxiliary_loss(batch)
    pairs = zip(sources, TARGET_TAGS, strict=True)
    expected = sum(tag_cross_entropy(network, source, tags) for source, tags in pairs)
    assert_equal_losses(network, loss, 0.25 * expected)
    close(outputs, network(batch.source, batch.source_mask, batch.previous, batch.features))


@pytest.mark.parametrize("layer", [0, 1])
@pytest.mark.parametrize("has_tag_decoder", [False, True])
def test_the_parent_loss_is_on_head_0_of_the_chosen_layer(layer, has_tag_decoder):
    network = syntax_network(
        "transformer", parent_head_layer=layer, parent_head_weight=0.5, tag_decoder=has_tag_decoder
    )
    batch, sources = make_batch(network.syntax.settings)
    attention = network.encoder[layer].self_attention
    inputs = []
    with attention.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        _, loss = network.with_auxiliary_loss(batch)

    annotation = network.syntax.split_features(batch.features)
    log_weights = log_attention(attention, inputs[0], batch.source_mask, head=0)
    expected = 0.5 * parent_loss(log_weights, annotation["word"], annotation["parent"])
    if has_tag_decoder:
        for source, tags in zip(sources, TARGET_TAGS, strict=True):
            expected = expected + tag_cross_entropy(network, source, tags)
    assert_equal_losses(network, loss, expected)
