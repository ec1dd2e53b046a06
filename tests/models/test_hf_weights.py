"""Reading the tensors of T5 and the BART family, in each way that a checkpoint may store them."""

import json
import subprocess
import sys
import weakref

import checkpoints
import pytest
import safetensors.torch
import torch
from checkpoints import NATIVE, assert_scores_as

from wfstdec import Decoder, WfstdecError
from wfstdec.models.inference.linear import Placement
from wfstdec.models.pretrained import native, weights
from wfstdec.models.pretrained.loading import Checkpoint
from wfstdec.models.pretrained.parts import ACTIVATIONS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tokenizer():
    return checkpoints.tokenizer("bpe")


def runs_natively(folder):
    return native.is_native(Checkpoint(str(folder), None, False))


def store(folder, tensors):
    copies = {name: tensor.clone() for name, tensor in tensors.items()}
    safetensors.torch.save_file(copies, folder / "model.safetensors")


def test_native_models_import_none_of_transformers_model_code(tmp_path, tokenizer):
    for name in NATIVE:
        checkpoints.save(tmp_path / name, name, tokenizer)
    script = """if True:
        import json, sys
        from wfstdec import Decoder
        for folder in sys.argv[1:]:
            assert Decoder(f"hf:{folder}", max_length=3).decode(["a cat"])[0].hypotheses
        print(json.dumps(list(sys.modules)))
    """

    output = subprocess.check_output([sys.executable, "-c", script, *tmp_path.iterdir()])

    modules = set(json.loads(output))
    # Every config imports `modeling_auto`, which is a table of names.
    modeling = {m for m in modules if m.startswith("transformers.models.") and ".modeling_" in m}
    assert modeling <= {"transformers.models.auto.modeling_auto"}
    assert not modules & {"transformers.modeling_utils", "torch._dynamo"}
    assert "transformers.models.marian.configuration_marian" in modules


@pytest.mark.parametrize("name", ["t5-gated", "marian"])
@pytest.mark.parametrize("form", ["shards", "pickle", "old pickle", "pickled shards", "float16"])
def test_each_file_format(tmp_path, tokenizer, name, form, monkeypatch):
    monkeypatch.setattr(weights, "_RELEASE_BYTES", 20_000)
    model = checkpoints.save(tmp_path, name, tokenizer)
    (tmp_path / "model.safetensors").unlink()
    tensors = model.state_dict()
    if form == "shards":
        model.save_pretrained(tmp_path, max_shard_size=8000)
        assert len(list(tmp_path.glob("*.safetensors"))) > 2
    elif form == "pickled shards":
        shard_of = {key: f"{number % 3}.bin" for number, key in enumerate(tensors)}
        for shard in set(shard_of.values()):
            torch.save({k: t for k, t in tensors.items() if shard_of[k] == shard}, tmp_path / shard)
        (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shard_of}))
    elif form == "float16":
        store(tmp_path, model.half().state_dict())
        model.float()
    else:
        path = tmp_path / "pytorch_model.bin"
        torch.save(tensors, path, _use_new_zipfile_serialization=form == "pickle")

    assert_scores_as(model, tokenizer, tmp_path)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("bart", {"tie_word_embeddings": False}),
        ("marian", {"share_encoder_decoder_embeddings": False}),
        ("marian", {"share_encoder_decoder_embeddings": False, "tie_word_embeddings": False}),
        ("marian", {"d_model": 15, "encoder_attention_heads": 3, "decoder_attention_heads": 5}),
        ("m2m_100", {"d_model": 15, "encoder_attention_heads": 3, "decoder_attention_heads": 5}),
        ("t5", {"num_decoder_layers": 3, "feed_forward_proj": "gated-relu"}),
    ],
)
def test_variants_of_a_family(tmp_path, tokenizer, name, changes):
    model = checkpoints.save(tmp_path, name, tokenizer, changes)
    assert runs_natively(tmp_path)
    assert_scores_as(model, tokenizer, tmp_path)


def test_an_output_layer_that_is_stored_apart_is_not_tied(tmp_path, tokenizer):
    """T5 1.1 and mT5 have such a layer, though transformers' configs always call it tied."""
    model = checkpoints.save(tmp_path, "mt5", tokenizer)
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    store(tmp_path, model.state_dict())
    assert_scores_as(model, tokenizer, tmp_path)


@pytest.mark.parametrize("kept", ["model.shared", "model.decoder.embed_tokens", "lm_head"])
def test_a_tied_matrix_may_have_any_of_its_names(tmp_path, tokenizer, kept):
    model = checkpoints.save(tmp_path, "mbart", tokenizer)
    tied = model.lm_head.weight.data_ptr()
    tensors = model.state_dict()
    store(tmp_path, {k: t for k, t in tensors.items() if t.data_ptr() != tied or kept in k})
    assert_scores_as(model, tokenizer, tmp_path)


def test_a_body_with_no_output_layer(tmp_path, tokenizer):
    model = checkpoints.save(tmp_path, "bart", tokenizer)
    model.final_logits_bias.zero_()
    model.model.save_pretrained(tmp_path)
    assert_scores_as(model, tokenizer, tmp_path)


@pytest.mark.parametrize("side", ["encoder", "decoder"])
def test_t5_has_the_right_bias_at_every_distance(tmp_path, tokenizer, side):
    changes = {"relative_attention_num_buckets": 32, "relative_attention_max_distance": 128}
    model = checkpoints.save(tmp_path, "t5", tokenizer, changes)

    network = native.load(
        Checkpoint(str(tmp_path), None, False), Placement(torch.device("cpu")), ()
    )

    expected = getattr(model, side).block[0].layer[0].SelfAttention.compute_bias(129, 257)
    assert torch.equal(getattr(network, side).relative_bias, expected[0, :, 128].T)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_is_that_of_transformers(name):
    from transformers.activations import ACT2FN

    inputs = torch.linspace(-6, 6, 48).view(2, 24)
    torch.testing.assert_close(ACTIVATIONS[name](inputs.clone()), ACT2FN[name](inputs))


def test_a_rare_activation_runs_through_transformers(tmp_path, tokenizer):
    model = checkpoints.save(tmp_path, "bart", tokenizer, {"activation_function": "mish"})
    assert not runs_natively(tmp_path)
    assert_scores_as(model, tokenizer, tmp_path)


@pytest.mark.parametrize("name", ["t5", "marian"])
def test_a_layers_matrices_are_let_go_once_they_are_packed(tmp_path, tokenizer, name, monkeypatch):
    checkpoints.save(tmp_path, name, tokenizer)
    take = weights.Weights.take
    matrices = []
    held_counts = []

    def watched(self, key, *shape):
        tensor = take(self, key, *shape)
        if ".layer" in key and tensor.ndim == 2:
            matrices.append(weakref.ref(tensor.untyped_storage()))
        held_counts.append(sum(matrix() is not None for matrix in matrices))
        return tensor

    monkeypatch.setattr(weights.Weights, "take", watched)
    decoder = Decoder(f"hf:{tmp_path}", dtype="int8", max_length=3)

    assert len(matrices) > 30
    assert max(held_counts) <= 3  # queries, keys and values
    assert decoder.decode(["a cat"])[0].hypotheses


def test_a_generation_config_among_the_models_settings(tmp_path, tokenizer):
    checkpoints.save(tmp_path, "bart", tokenizer)
    (tmp_path / "generation_config.json").unlink()
    settings = json.loads((tmp_path / "config.json").read_text())
    settings |= {"bad_words_ids": [[7]], "forced_bos_token_id": 0, "no_repeat_ngram_size": 3}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    checkpoint = Checkpoint(str(tmp_path), None, False)

    generation = checkpoint.generation_config

    assert generation.bad_words_ids == [[7]]
    assert generation == checkpoint.model(torch.float32).generation_config


def test_damaged_weights_are_refused_in_one_line(tmp_path, tokenizer):
    tensors = checkpoints.save(tmp_path, "bart", tokenizer).state_dict()
    key = "model.decoder.layers.1.fc1.weight"

    def refusal():
        with pytest.raises(WfstdecError) as caught:
            Decoder(f"hf:{tmp_path}")
        (line,) = str(caught.value).splitlines()
        return line

    store(tmp_path, tensors | {key: tensors[key][1:]})
    assert "fc1.weight has the shape (19, 16), and should have (20, 16)" in refusal()
    del tensors[key]
    store(tmp_path, tensors)
    assert "has no weights for decoder.layers.1.fc1.weight" in refusal()
    (tmp_path / "model.safetensors").write_bytes(b"half")
    assert "cannot load the weights" in refusal()
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    assert "cannot load the weights" in refusal()
    (tmp_path / "pytorch_model.bin").unlink()
    assert "it has no model.safetensors or pytorch_model.bin" in refusal()
    index = {"weight_map": {key: "second.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "lists second.safetensors, which is not among its files" in refusal()
