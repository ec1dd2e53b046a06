"""The attention maps are the weights that the models use."""

import base64
import json

import pytest
import torch
from explaining import GARDEN_PATH, OUTPUT, PLAIN, SOURCE, SYNTAX, Listed, Parsed, decoder_of
from torch.nn import functional as F

from wfstdec import Decoder
from wfstdec.core.protocol import Source
from wfstdec.explain.attention_view import attention_view
from wfstdec.explain.page import explain
from wfstdec.models.folder import TranslationModel
from wfstdec.models.shapes import RnnShape
from wfstdec.predictors.attention_maps import CROSS, DECODER, ENCODER, AttentionReader, Maps
from wfstdec.predictors.nmt import Nmt


def test_transformer_maps_are_the_weights_that_pytorch_mixes_by(monkeypatch):
    model = decoder_of(f"{PLAIN},{SYNTAX},wellformed")._system.members[0].predictor
    expected, attend = [], F.scaled_dot_product_attention

    def spy(query, key, value, *others, **keys):
        identity = torch.eye(key.shape[2]).expand(*key.shape[:2], -1, -1)
        expected.append(attend(query, key, identity, *others, **keys)[0])
        return attend(query, key, value, *others, **keys)

    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    maps = {m.kind: m for m in AttentionReader(model).maps(Source(SOURCE), model.encode(OUTPUT))}
    pairs = zip(maps[DECODER].layers, maps[CROSS].layers, strict=True)
    torch.testing.assert_close([*maps[ENCODER].layers, *(w for p in pairs for w in p)], expected)
    assert all(m.layers[0].shape[1:] == (len(m.rows), len(m.columns)) for m in maps.values())


def test_rnn_maps_mix_the_context_that_the_decoder_reads():
    demo = decoder_of(f"{PLAIN},{SYNTAX},wellformed")._system.members[0].predictor.model
    torch.manual_seed(0)
    config = demo.config.model_copy(update={"model": RnnShape(kind="rnn", embedding=8, hidden=8)})
    model = Nmt(TranslationModel(config, demo.source, demo.target.subwords))
    network, ids, contexts = model.model.network.eval(), model.encode(OUTPUT), []
    (maps,) = AttentionReader(model).maps(Source(SOURCE), ids)
    network.read_context.register_forward_pre_hook(lambda _, inputs: contexts.append(inputs[0]))
    read = torch.tensor([demo.encode_annotated(SOURCE).ids])
    network(read, read >= 0, torch.tensor([[model.vocabulary.eos, *ids]]))
    values = network.encode(read, read >= 0)[0].values[0]
    torch.testing.assert_close(maps.layers[0][0] @ values, torch.cat(contexts))


@pytest.mark.parametrize("name", ["t5", "gpt2", "mamba"])
@pytest.mark.slow
def test_a_pretrained_model_with_another_tokenizer(name, tmp_path):
    import checkpoints

    tokenizer = checkpoints.tokenizer("byte_level")
    network = checkpoints.save(tmp_path, name, tokenizer)
    decoder = Decoder([Listed(GARDEN_PATH), f"hf:{tmp_path}"], weights=[1, 0.01], beam=2)
    html = explain(decoder, "a cat", reference="a c").html
    parsed = Parsed(html)
    assert parsed.marked("output")[0]["inner"][0]["paths"]
    if name == "mamba":
        assert "gives no attention weights for a mamba model" in html
        return
    tokens = decoder.decode(["a cat"])[0].hypotheses[0].predictors["hf"].tokens
    ids = tokenizer.convert_tokens_to_ids(tokens)
    network = type(network).from_pretrained(tmp_path, attn_implementation="eager")
    if name == "t5":
        inputs = tokenizer("a cat", return_tensors="pt").input_ids, None, torch.tensor([[1, *ids]])
        expected = network(*inputs, output_attentions=True).cross_attentions
    else:
        expected = network(torch.tensor([[0, *ids]]), output_attentions=True).attentions
    view = parsed.data["attention"][0]
    assert view["rows"] == [*tokens, "</s>"]
    for layer, weights in zip(view["layers"], expected, strict=True):
        levels = torch.tensor(list(base64.b64decode(layer["weights"])))
        torch.testing.assert_close((levels / 255) ** 2, weights.flatten(), atol=0.005, rtol=0)


@pytest.mark.parametrize(
    ("room", "note"), [(10**5, ""), (10**4, "heads, to"), (3500, "layer 3 on"), (900, "left out")]
)
def test_attention_is_averaged_and_then_cut_to_fit(room, note):
    maps = Maps(CROSS, ["a"] * 30, ["b"] * 30, [torch.full((8, 30, 30), 1 / 30)] * 4)
    views, notes = attention_view({"nmt": [maps]}, room)
    assert len(json.dumps(views)) <= room
    assert note in "".join(notes) and bool(note) == bool(notes)
