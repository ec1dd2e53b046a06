"""The GPU's way to run a search, without a GPU: fixed shapes, graphs, and few waits for the host.

`make_fx` stands in for CUDA. Like a graph, its record holds the tensors that a step used and runs
none of the step's Python, so a value that was baked in gives a wrong result at a later step.
"""

import logging
from collections import Counter
from contextlib import nullcontext

import pretend_device
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from wfstdec import Decoder
from wfstdec.core import devices
from wfstdec.core.graphs import GraphCache
from wfstdec.search.beam import BeamSearch

SYSTEMS = {
    "plain": ["nmt:demo-plain"],
    "syntax outside": ["nmt:demo-derivation", "nmt:demo-plain"],
    "syntax inside": ["nmt:demo-plain", "nmt:demo-derivation"],
}
LINES = [
    "彼は医者です。",
    "私は毎朝コーヒーを飲みます。",
    "雨が降っていたので、私たちは家にいた。",
    "この本はとても面白い。",
    "駅へ行く道を教えてください。",
    "彼女は昨日新しい本を買いました。",
    "明日は早く起きなければならない。",
    "父は若いころ、よく山に登ったものだ。",
]


class TracingRecorder:
    def __init__(self, counts):
        self._counts = counts

    def recording(self):
        return nullcontext()

    def record(self, step):
        traced = make_fx(step)()
        self._counts["graphs"] += 1

        def replay():
            self._counts["replays"] += 1
            return traced()

        return replay


def warnings(caplog):
    return [message for name, _, message in caplog.record_tuples if name == "wfstdec"]


@pytest.fixture
def with_recorder(monkeypatch):
    """Gives later decoders fixed shapes on the CPU, and graphs by the given recorder."""

    def install(make_recorder):
        monkeypatch.setenv("WFSTDEC_PORTABLE", "1")
        monkeypatch.setattr(devices, "keeps_shapes", lambda device: True)
        monkeypatch.setattr(GraphCache, "for_device", lambda device: GraphCache(make_recorder))

    return install


def outputs(predictors, lines=LINES, device="cpu", **options):
    results = Decoder(predictors, device=device, threads=1, nbest=2, **options).decode(lines)
    summaries = []
    for result in results:
        for hypothesis in result.hypotheses:
            tokens = {name: part.tokens for name, part in hypothesis.predictors.items()}
            summaries.append((hypothesis.text, tokens, hypothesis.score))
    return summaries


def approximately(summaries):
    return [(text, tokens, pytest.approx(score, abs=1e-3)) for text, tokens, score in summaries]


@pytest.mark.slow
@pytest.mark.parametrize("name", SYSTEMS)
def test_replayed_steps_give_the_eager_result_in_batch_after_batch(with_recorder, caplog, name):
    wanted = outputs(SYSTEMS[name], LINES[:6], batch_size=2)
    counts = Counter()
    with_recorder(lambda: TracingRecorder(counts))

    assert outputs(SYSTEMS[name], LINES[:6], batch_size=2) == approximately(wanted)
    assert counts["replays"] > 4 * counts["graphs"] > 0
    assert not warnings(caplog)


@pytest.mark.slow
@pytest.mark.parametrize("policy", [{"no_repeat_ngram": 1}, {"search": "sample", "top_p": 0.9}])
def test_a_replayed_step_blocks_repeats_and_samples(with_recorder, caplog, policy):
    options = {"min_length": 12, "batch_size": 2, **policy}
    wanted = outputs(SYSTEMS["plain"], LINES[:4], **options)
    counts = Counter()
    with_recorder(lambda: TracingRecorder(counts))

    assert outputs(SYSTEMS["plain"], LINES[:4], **options) == approximately(wanted)
    assert counts["replays"] and not warnings(caplog)


@pytest.mark.slow
def test_stores_that_outgrow_their_buffers_get_new_graphs(with_recorder):
    options = {"min_length": 70, "max_length": 80, "beam": 2}
    wanted = outputs(SYSTEMS["plain"], LINES[:1], **options)
    counts = Counter()
    with_recorder(lambda: TracingRecorder(counts))

    assert outputs(SYSTEMS["plain"], LINES[:1], **options) == approximately(wanted)
    assert counts["graphs"] > 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", SYSTEMS)
def test_cuda_graphs_give_the_result_of_the_cpu(caplog, name):
    actual = outputs(SYSTEMS[name], device="cuda", batch_size=2)

    assert actual == approximately(outputs(SYSTEMS[name], batch_size=2))
    assert not warnings(caplog)


class FailingRecorder(TracingRecorder):
    def record(self, step):
        step()
        raise RuntimeError("operation not permitted when stream is capturing")


class WrongRecorder(TracingRecorder):
    def record(self, step):
        return lambda: [output + 1 for output in step()]


@pytest.mark.parametrize(
    ("recorder", "cause"), [(FailingRecorder, "not permitted"), (WrongRecorder, "replay differs")]
)
def test_a_bad_capture_costs_one_warning_and_no_result(with_recorder, caplog, recorder, cause):
    wanted = outputs(SYSTEMS["plain"], LINES[:4], batch_size=2)
    with_recorder(lambda: recorder(Counter()))

    with caplog.at_level(logging.WARNING, "wfstdec"):
        assert outputs(SYSTEMS["plain"], LINES[:4], batch_size=2) == approximately(wanted)

    (warning,) = warnings(caplog)
    assert cause in warning


@pytest.mark.slow
def test_a_batch_that_runs_out_of_memory_is_halved(with_recorder, monkeypatch, caplog):
    wanted = outputs(SYSTEMS["plain"])
    sizes = []

    class SmallRecorder(TracingRecorder):
        def record(self, step):
            if sizes[-1] > 2:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return super().record(step)

    start = BeamSearch.__init__

    def counting(self, policy, sources, trail):
        sizes.append(len(sources))
        start(self, policy, sources, trail)

    with_recorder(lambda: SmallRecorder(Counter()))
    monkeypatch.setattr(BeamSearch, "__init__", counting)

    assert outputs(SYSTEMS["plain"]) == approximately(wanted)
    assert sizes == [8, 4, 2, 2, 4, 2, 2]
    assert not warnings(caplog)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "waits_per_step"), [("plain", 1), ("syntax outside", 1), ("syntax inside", 20)]
)
def test_the_host_seldom_waits_and_never_inside_a_graph(monkeypatch, name, waits_per_step):
    device = pretend_device.PretendDevice()
    counts = Counter()
    step = BeamSearch._step

    def counted_step(self, beam, run):
        def as_a_graph(function, *inputs):
            before = device.waits.copy()
            result = run(function, *inputs)
            assert not device.waits - before
            return result

        counts["steps"] += 1
        return step(self, beam, as_a_graph)

    monkeypatch.setattr(BeamSearch, "_step", counted_step)
    with device:
        decoder = Decoder(SYSTEMS[name], device=pretend_device.NAME, threads=1)
        # Bridges and masks are built at their first use, and once.
        decoder.decode(LINES[:1])
        device.waits.clear()
        counts.clear()
        results = decoder.decode(LINES)

    assert not any(result.error for result in results)
    assert 0 < device.waits.total() <= waits_per_step * counts["steps"]
