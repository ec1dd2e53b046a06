"""Batches, delayed updates and schedules."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from wfstdec.models.networks.transformer import Transformer
from wfstdec.models.recipe import Training
from wfstdec.models.shapes import TransformerShape
from wfstdec.models.training.batches import Batches
from wfstdec.models.training.corpus import Corpus
from wfstdec.models.training.optimiser import Optimiser, learning_rate

CPU = torch.device("cpu")
SIZE = 100


def batches_of(target_lengths, tokens=1000):
    """Random pairs, in which each source starts with the pair's number."""
    random = np.random.default_rng(0)
    corpus = Corpus()
    for number, length in enumerate(target_lengths):
        corpus.sources.append([number, *random.integers(SIZE, size=random.integers(1, 9))])
        corpus.targets.append(random.integers(SIZE, size=length))
    return Batches(corpus, tokens, start_token=1, device=CPU)


def network_and_optimiser(**settings):
    torch.manual_seed(0)
    shape = TransformerShape(
        width=16, heads=2, encoder_layers=1, decoder_layers=1, feed_forward=32, dropout=0
    )
    network = Transformer(shape, SIZE, SIZE)
    training = Training(**{"updates": 1, "precision": "float32", **settings})
    return network, Optimiser(network, training, CPU)


def gradient(network):
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


def pair_numbers(batches):
    return [batch.source[:, 0].tolist() for batch in batches]


@pytest.mark.parametrize("lengths", [[2, 20], [2, 20, 3, 17, 2, 40, 5, 9]])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_delayed_batches_give_the_gradient_of_one_joint_batch(lengths, smoothing):
    batches, rows = batches_of(lengths), np.arange(len(lengths))
    network, optimiser = network_and_optimiser(label_smoothing=smoothing)
    joint_loss = optimiser.accumulate([batches.batch(rows)])
    joint = gradient(network)

    delayed_loss = optimiser.accumulate([batches.batch(row) for row in rows[:, None]])

    assert joint.norm() > 0.1
    torch.testing.assert_close(gradient(network), joint)
    assert delayed_loss == pytest.approx(joint_loss, rel=1e-5)


def test_the_loss_is_smoothed_in_training_only():
    batch = batches_of([3, 7]).batch(np.arange(2))
    network, optimiser = network_and_optimiser(label_smoothing=0.25)
    states = network(batch.source, batch.source_mask, batch.previous)[batch.target_mask]
    costs = -network.logits(states).log_softmax(-1).detach()
    plain = costs.gather(1, batch.targets[:, None]).mean().item()

    assert optimiser.accumulate([batch]) == pytest.approx(0.75 * plain + 0.25 * costs.mean().item())
    assert optimiser.cross_entropy([batch]) == pytest.approx(plain)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_follows_float32_and_keeps_float32_weights(precision):
    batch = batches_of([6] * 20).batch(np.arange(20))

    def losses(precision):
        network, optimiser = network_and_optimiser(precision=precision)
        found = [optimiser.update([batch], 0.01) for _ in range(10)]
        assert {parameter.dtype for parameter in network.parameters()} == {torch.float32}
        return found

    exact, mixed = losses("float32"), losses(precision)
    assert mixed != exact
    assert mixed == pytest.approx(exact, rel=0.03)
    assert mixed[-1] < 0.9 * mixed[0]


def test_no_batch_is_lost_at_the_end_of_a_pass():
    batches = batches_of([2, 3, 5, 8, 13, 21] * 10, tokens=60)
    assert len(batches) % 8, "the last update of a pass must be short of batches"
    stream = map(batches.batch, batches.endless(seed=1, skip=0))

    updates = [pair_numbers(itertools.islice(stream, 8)) for _ in range(len(batches))]

    seen = Counter(number for update in updates for batch in update for number in batch)
    assert seen == dict.fromkeys(range(60), 8)


def test_passes_differ_and_can_be_joined_anywhere():
    batches = batches_of([2, 3, 5, 8, 13, 21] * 10, tokens=60)
    count = len(batches)
    whole = pair_numbers(itertools.islice(map(batches.batch, batches.endless(1, 0)), 3 * count))
    assert whole[:count] != whole[count : 2 * count]
    for skip in (1, count, count + 3):
        rest = itertools.islice(map(batches.batch, batches.endless(1, skip)), 3 * count - skip)
        assert pair_numbers(rest) == whole[skip:]


def test_only_a_lone_pair_exceeds_the_batch_size():
    batches = list(batches_of([2, 3, 5, 8, 13, 50] * 10, tokens=30).one_pass())
    oversize = [b for b in batches if max(b.source.numel(), b.previous.numel()) > 30]
    assert [tuple(batch.previous.shape) for batch in oversize] == [(1, 50)] * 10
    assert max(len(batch.source) for batch in batches) > 1


@pytest.mark.parametrize(
    ("schedule", "warmup", "shares"),
    [
        ("constant", 4, {1: 0.25, 4: 1, 99: 1}),
        ("inverse-sqrt", 4, {2: 0.5, 4: 1, 16: 0.5, 64: 0.25}),
        ("inverse-sqrt", 0, {1: 1, 4: 0.5}),
        ("linear", 20, {10: 0.5, 20: 1, 60: 0.5, 99: 1 / 80}),
        ("linear", 200, {50: 0.25}),
    ],
)
def test_schedules(schedule, warmup, shares):
    settings = Training(updates=99, learning_rate=0.5, warmup=warmup, schedule=schedule)
    found = {update: learning_rate(settings, update, 99) / 0.5 for update in shares}
    assert found == pytest.approx(shares)
