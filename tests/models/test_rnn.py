"""The recurrent baseline, as a network and as a predictor.

`test_syntax_networks.py` checks its decoder and attention against their equations.
"""

import pytest
import torch
import toy

from wfstdec import Decoder
from wfstdec.models.folder import TranslationModel
from wfstdec.models.networks.rnn import Rnn
from wfstdec.models.networks.transformer import waves
from wfstdec.models.shapes import RnnShape
from wfstdec.testing import check_predictor


@pytest.fixture(scope="module", params=[("lstm", "plain"), ("gru", "derivation")], ids="-".join)
def trained(request, toy_data, tmp_path_factory):
    cell, form = request.param
    shape = {"kind": "rnn", "cell": cell, "embedding": 32, "hidden": 32, "dropout": 0.0}
    training = {"updates": 130, "batch_sentences": 24, "batch_tokens": 2000, "learning_rate": 0.02}
    out = tmp_path_factory.mktemp("rnn") / cell
    return toy.train(toy_data, out, form, model=shape, training=training)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_padding_and_later_tokens_change_nothing(cell):
    torch.manual_seed(0)
    network = Rnn(RnnShape(cell=cell, embedding=6, hidden=5, encoder_layers=2), 9, 7).eval()
    source = torch.randint(9, (3, 5))
    previous = torch.randint(7, (3, 4))
    lengths = [2, 5, 3]
    together = network(source, torch.arange(5) < torch.tensor(lengths)[:, None], previous)
    for row, length in enumerate(lengths):
        unpadded = source[row : row + 1, :length]
        alone = network(unpadded, unpadded >= 0, previous[row : row + 1, : row + 2])
        torch.testing.assert_close(alone[0], together[row, : row + 2])


@pytest.mark.parametrize(("name", "window"), [("convolutional", 5), ("bag-of-words", 1)])
@torch.no_grad()
def test_a_window_encoder_reads_the_words_and_positions_in_its_window(name, window):
    torch.manual_seed(0)
    encoder = Rnn(RnnShape(encoder=name, embedding=6, hidden=5, encoder_layers=2), 9, 7).encoder
    embedded = torch.randn(2, 8, 6)
    lengths = [3, 8]
    outputs = encoder(embedded, torch.arange(8) < torch.tensor(lengths)[:, None])
    for row, length in enumerate(lengths):
        states = embedded[row, :length] + waves(torch.arange(length), 6)
        for layer in encoder.layers:
            margin = torch.zeros(window // 2, states.shape[1])
            padded = torch.cat([margin, states, margin])
            windows = [padded[start : start + window].T for start in range(length)]
            sums = torch.stack([(layer.weight * inputs).sum((1, 2)) for inputs in windows])
            states = (sums + layer.bias).tanh()
        torch.testing.assert_close(outputs[row, :length], states)


@pytest.mark.slow
def test_it_learns_the_task_and_its_search_scores_are_those_of_training(trained, toy_data):
    lines, references = ((toy_data / f"test.{e}").read_text().splitlines() for e in ("src", "tgt"))
    results = Decoder(f"nmt:{trained}").decode(lines)
    model = TranslationModel.load(trained)

    assert sum(r.text == text for r, text in zip(results, references, strict=True)) > len(lines) / 2
    for line, result in zip(lines, results, strict=True):
        reported = result.hypotheses[0].predictors["nmt"]
        assert reported.score == pytest.approx(
            toy.own_score(model, line, reported.tokens), abs=1e-3
        )


@pytest.mark.slow
def test_it_keeps_the_protocol_beside_a_transformer(trained, toy_model, toy_lines):
    check_predictor(f"{toy_model('plain')},nmt:{trained}", toy_lines[:2])


@pytest.mark.slow
def test_batches_hold_the_sentences_that_the_recipe_says(trained):
    (start,) = toy.logged(trained, "start")
    assert start["batches_per_pass"] == start["pairs"] / 24
