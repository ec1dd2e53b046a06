"""Searches on another device give the CPU's results: on a GPU, and on a pretended one."""

from contextlib import nullcontext

import pretend_device
import pytest
import torch
import toy

from wfstdec import Decoder, read_sentences

pytestmark = pytest.mark.slow

RNN = {"kind": "rnn", "cell": "gru", "embedding": 16, "hidden": 16}
SYNTAX = {
    "TREES": (RNN, {"encoder": "bidirectional-tree-gru", "coverage": "tree", "factors": ["xpos"]}),
    "PHRASES": ({}, {"encoder": "n-ary-tree-lstm"}),
}
SEARCHES = {
    "plain": ("PLAIN,wc", {"nbest": 3}),
    "syntax outside": ("DERIVATION,PLAIN,wellformed", {"tree": True}),
    "syntax inside": ("PLAIN,DERIVATION,wellformed", {}),
    "tokenizers": ("PLAIN,PIECES", {}),
    "constraints": ("PLAIN,regex:.* (fox|dog) .*", {"lattice": True}),
    "exact": ("PLAIN,DERIVATION", {"search": "exact", "max_nodes": 100}),
    "exact across tokenizers": ("PLAIN,PIECES", {"search": "best-first", "max_nodes": 100}),
    "annotated": ("TREES,PHRASES", {"max_length": 5}),
}


@pytest.fixture(params=["pretended", "real"])
def other_device(request):
    if request.param == "real":
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")
        return "cuda", nullcontext()
    return pretend_device.NAME, pretend_device.PretendDevice()


@pytest.fixture(scope="module")
def models(toy_model, toy_data, tmp_path_factory):
    """Maps each name in capitals in `SEARCHES` to the SPEC of a model."""
    specs = {form.upper(): toy_model(form) for form in ("plain", "derivation")}
    specs["PIECES"] = toy_model("plain", 35)
    source = {"train": "train.ptb", "dev": "dev.ptb"}
    for name, (model, syntax) in SYNTAX.items():
        tables = {"source": source, "model": model, "syntax": syntax, "training": {"updates": 1}}
        out = tmp_path_factory.mktemp(name) / "model"
        toy.train(toy_data, out, translate=lambda _, lines: [""] * len(lines), **tables)
        specs[name] = f"nmt:{out}"
    return specs


@pytest.mark.parametrize("name", SEARCHES)
def test_no_tensor_strays_from_the_device(other_device, models, toy_data, toy_lines, name):
    predictors, options = SEARCHES[name]
    predictors = [models.get(spec, spec) for spec in predictors.split(",")]
    lines = list(read_sentences(toy_data / "dev.ptb")) if name == "annotated" else toy_lines

    def outputs(device):
        decoder = Decoder(predictors, device=device, threads=1, **options)
        results = decoder.decode(lines[:2])
        results += decoder.score(lines[:2], [result.text for result in results])
        return [(r.error, r.text, [round(h.score, 2) for h in r.hypotheses]) for r in results]

    device, mode = other_device
    wanted = outputs("cpu")
    with mode:
        assert outputs(device) == wanted
