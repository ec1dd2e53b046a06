"""Tuning. The oracles are the decoder's own scores, sacreBLEU, and `decode --config`."""

import json
import sys
import tomllib
from unittest import mock

import numpy as np
import pynini
import pytest
import sacrebleu
import toy

from wfstdec import Decoder, WfstdecError
from wfstdec.commands.metrics import WantedTerms, measure_of
from wfstdec.options import Job
from wfstdec.predictors import kinds
from wfstdec.tuning import TuningOptions, config_text, tune
from wfstdec.tuning.metric import Metric
from wfstdec.tuning.optimiser import optimise
from wfstdec.tuning.space import Parameters
from wfstdec.tuning.tuner import Tuner

pytestmark = pytest.mark.slow

PAIRS = toy.pairs(8, seed=5)
SOURCES = [pair.source for pair in PAIRS]
TARGETS = [pair.target for pair in PAIRS]
# The models prefer to name the adjectives, so a penalty on length has something to gain.
SHORTENED = [
    " ".join(word for word in target.split() if word not in toy.LEXICON["JJ"]) for target in TARGETS
]


@pytest.fixture
def dev(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.write_lines(tmp_path / "dev.src", SOURCES)
    toy.write_lines(tmp_path / "dev.ref", SHORTENED)
    return ["-i", "dev.src", "-r", "dev.ref"]


@pytest.fixture
def job_of(toy_model, tmp_path, monkeypatch):
    """Makes a job from SPECs that name toy models and the files written here."""
    monkeypatch.chdir(tmp_path)
    toy.write_lines(tmp_path / "terms", ["Ærø", "", "cat"])
    entries = [f"{n} ||| {t} ||| ||| {-len(t) / 7}" for n in range(3) for t in TARGETS[n : n + 3]]
    toy.write_lines(tmp_path / "lists", entries)
    strings = (pynini.accep(text, weight=len(text) / 9) for text in TARGETS[:3])
    pynini.union(*strings).optimize().write("three.fst")
    arcs = (pynini.accep(chr(byte), weight=byte % 3 / 4) for byte in range(32, 91))
    letters = (pynini.accep(chr(byte), weight=byte % 5 / 8) for byte in range(97, 123))
    pynini.union(*arcs, *letters).closure().optimize().write("costly.fst")

    def make(predictors, **values):
        models = {"plain": toy_model("plain"), "derivation": toy_model("derivation")}
        return Job.checked({"predictors": predictors.format(**models)} | values, "test")

    return make


def columns(point):
    return {key: np.array([value]) for key, value in point.items()}


def settings_of(job):
    return Parameters(job, ()).start


SYSTEMS = {
    "syntax outside": ("{derivation},{plain},wellformed", {}),
    "syntax inside": ("{plain},{derivation},wellformed,wc", {}),
    "counted non-terminals": ("{derivation},wc", {"wc": {"count": "all"}}),
    "stand-ins": ("{derivation},terms:terms", {}),
    "n-best list": ("{plain},nbest:lists", {}),
    "costly transducer": ("{plain},{plain}", {"nmt2": {"transducer": "costly.fst"}}),
    "no model, by words": ("nbest:lists", {}),
    "no model, by bytes": ("fst:three.fst,wc", {}),
}


@pytest.mark.parametrize(("predictors", "keys"), SYSTEMS.values(), ids=SYSTEMS)
def test_rescoring_gives_the_scores_that_a_decoder_reports(job_of, predictors, keys):
    """Lists made under one set of settings are rescored under those and under others."""
    job = job_of(predictors, set=keys)
    names = list(Parameters(job, ()).kinds)
    generator = np.random.default_rng(0)
    jobs = []
    for _ in range(2):
        factors = {
            name: keys.get(name, {}) | {"nonterminal_factor": generator.uniform(0.6, 0.9)}
            for name in names
            if name.startswith(("nmt", "wc"))
        }
        weights = generator.uniform(0.5, 1.5, len(names)).tolist()
        changes = {"predictor_weights": weights, "length_penalty": generator.uniform(0.5, 1.5)}
        jobs.append(job_of(predictors, set=factors, nbest=4, max_length=10, **changes))
    tuner = Tuner(jobs[0], SOURCES[:3], [TARGETS[:3]], TuningOptions())
    listed = tuner.decode(settings_of(jobs[0]))
    tuner.pool.add(listed, settings_of(jobs[0]))
    fresh = Decoder(jobs[1].predictors, **jobs[1].options()).decode(SOURCES[:3])
    assert [r.text for r in tuner.decode(settings_of(jobs[1]))] == [r.text for r in fresh]
    for varied_job, results in zip(jobs, [listed, fresh], strict=True):
        scores = tuner.pool.scores(columns(settings_of(varied_job)))[0]
        compared = 0
        for line_scores, old, result in zip(scores, listed, results, strict=True):
            rescored = dict(zip(map(path_of, old.hypotheses), line_scores, strict=False))
            for hypothesis in result.hypotheses:
                path = path_of(hypothesis)
                if path in rescored:
                    assert rescored[path] == pytest.approx(hypothesis.score, abs=1e-3)
                    compared += 1
        assert compared


def path_of(hypothesis):
    reports = hypothesis.predictors
    models = [name for name in reports if name.startswith("nmt")]
    return hypothesis.text, *(tuple(reports[name].tokens) for name in models)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [("bleu", sacrebleu.BLEU(lowercase=True)), ("chrf", sacrebleu.CHRF(lowercase=True))],
)
def test_statistics_add_up_to_the_corpus_score(name, oracle):
    references = [SHORTENED, [text.upper() for text in TARGETS]]
    texts = [*TARGETS[:4], "", *TARGETS[:3]]
    metric = Metric(measure_of(name, references, "13a", True, WantedTerms()))
    totals = metric.statistics(range(7, -1, -1), texts[::-1]).sum(0, keepdims=True)
    expected = oracle.corpus_score(texts, references).score
    assert [metric.score(texts), *metric.scores_of_totals(totals)] == pytest.approx([expected] * 2)


def test_the_optimiser_prefers_a_hill_to_a_spike_and_stays_put_on_a_plain():
    def scores(points):
        spike = np.linalg.norm(points + 1, axis=1) < 0.05
        return 3 * spike - ((points - [1, 2]) ** 2).sum(1).clip(max=2).round(1)

    assert optimise(scores, -np.ones(2), 0, seed=0) == pytest.approx([1, 2], abs=0.3)
    flat = optimise(lambda points: np.zeros(len(points)), np.ones(1), 0.2, seed=0)
    assert flat == pytest.approx([0], abs=0.05)


@pytest.mark.parametrize(
    ("predictors", "weights", "fix", "tuned"),
    [
        ("a=nmt:x,b=nmt:y,wellformed,terms:z", None, [], "b.weight a.nonterminal_factor"),
        ("wc,kenlm:z,a=nmt:x", None, ["a.nonterminal-factor"], "wc.weight kenlm.weight"),
        ("a=nmt:x,b=nmt:y", None, ["b"], "a.weight a.nonterminal_factor"),
        ("a=nmt:x,b=nmt:y", [0, 1], [], "a.weight a.nonterminal_factor"),
        ("a=nmt:x,b=nmt:y,wc", [1, 1, 0], ["wc", "a"], "b.weight"),
        ("a=nmt:x,idle=fst:z", None, [], "a.nonterminal_factor"),
    ],
)
def test_what_is_tuned(predictors, weights, fix, tuned):
    job = Job(predictors=[predictors], predictor_weights=weights)
    space = Parameters(job, fix).space(["a"], ["idle"])
    assert [axis.key for axis in space.axes] == [*tuned.split(), "length_penalty"]
    assert space.point(np.zeros(len(space.axes))) == space.start


def test_only_a_count_may_change_its_sign():
    job = Job(predictors=["nmt:x,nmt:y,nmt:z,kenlm:w,wc"], predictor_weights=[1, 1, 0, -0.2, 1])
    space = Parameters(job, ()).space([])
    ends = space.columns(np.outer([-50, 50], np.ones(len(space.axes))))
    signs = [np.sign(ends[f"{name}.weight"]).tolist() for name in ("nmt2", "nmt3", "kenlm", "wc")]
    assert signs == [[1, 1], [0, 1], [-1, -1], [-1, 1]]


def test_decode_with_the_config_gives_the_printed_score(run, toy_model, dev, tmp_path):
    predictors = f"{toy_model('derivation')},{toy_model('plain')},wc,wellformed"
    start = tmp_path / "start.toml"
    start.write_text('beam = 3\nmax-length = 12\noutput = "dev.out"\n[set.wc]\ncount = "words"\n')
    flags = ["--predictors", predictors, "--predictor-weights", "1,1,0,1", "--config", start]
    # References that other weights would reach.
    wanted = run("decode", *flags, "--predictor-weights", "1,0.2,0,1", "-i", "dev.src", "-o", "-")
    (tmp_path / "dev.ref").write_text(wanted.stdout)
    tuned = run("tune", *flags, *dev, "--rounds", 2, "--range", "2:", "-o", "tuned.toml")
    printed = [line.split()[3] for line in tuned.stderr.splitlines() if line.startswith("round")]
    assert max(map(float, printed)) > float(printed[0])

    config = tomllib.loads((tmp_path / "tuned.toml").read_text())
    assert (config["format_version"], config["beam"]) == (1, 3)
    assert config["set"]["wc"] == {"count": "words"}
    assert config["predictor-weights"][::3] == [1, 1]
    assert not {"input", "output", "range"} & config.keys()
    assert not (tmp_path / "dev.out").exists()

    decoded = run("decode", "--config", "tuned.toml", "-i", "dev.src", "--range", "2:").stdout
    toy.write_lines(tmp_path / "part.ref", wanted.stdout.splitlines()[1:])
    scored = json.loads(run("eval", "-r", "part.ref", "--format", "json", stdin=decoded).stdout)
    score = f"{scored['systems'][0]['scores']['BLEU']['score']:.2f}"
    assert score == max(printed, key=float)
    assert f"dev BLEU {score}" in tuned.stderr.splitlines()[-1]


def test_greedy_tuning_is_repeatable_and_loads_once(job_of, monkeypatch):
    loaded = []
    load = kinds.trained_model
    monkeypatch.setattr(kinds, "trained_model", lambda name: loaded.append(name) or load(name))
    job = job_of("{plain},wc", predictor_weights=[1, 0], search="greedy")
    options = TuningOptions(metric="chrf", rounds=2, fix=["length_penalty"])
    first, second = (tune(job, SOURCES, [SHORTENED], options).history for _ in range(2))
    assert [(r.job, r.score) for r in first] == [(r.job, r.score) for r in second]
    assert len(first) > 1
    assert {(r.job.length_penalty, r.job.search) for r in first} == {(1, "greedy")}
    assert len(loaded) == 2


def test_the_start_stands_if_what_is_proposed_is_worse(job_of, monkeypatch):
    monkeypatch.setattr("wfstdec.tuning.tuner.optimise", lambda *_: np.array([30.0, -2.0]))
    job = job_of("{plain},wc", predictor_weights=[1, 0])
    tuning = tune(job, SOURCES, [TARGETS], TuningOptions(rounds=1))
    start, worse = tuning.history
    assert worse.score < start.score
    assert tuning.job.options() == job.options()


def test_probes_find_what_the_lists_do_not_show(tmp_path):
    """A beam of 1 lists only the short entry, until a reward for length changes the search."""
    path = tmp_path / "lists"
    toy.write_lines(path, ["0 ||| a b c d ||| ||| 0", "0 ||| a b c d e ||| ||| -0.5"])
    job = Job(predictors=[f"nbest:{path},wc"], predictor_weights=[1, 0], beam=1, length_penalty=0)
    options = TuningOptions(fix=["length_penalty"], list_beam=1, rounds=2)
    tuning = tune(job, None, [["a b c d e"]], options)
    assert tuning.history[0].score < tuning.best.score == pytest.approx(100)


def test_an_interrupted_run_leaves_the_best_config_so_far(run, toy_model, dev, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("wfstdec.tuning.tuner.optimise", interrupt)
    # The command dies of the signal, which would take the tests with it.
    monkeypatch.setattr("wfstdec.cli.signal", mock.Mock(raise_signal=sys.exit, SIGINT=130))
    run("tune", "--predictors", toy_model("plain"), *dev, "-o", "tuned.toml", status=130)
    assert run("decode", "--config", "tuned.toml", stdin=SOURCES[0]).stdout.strip()


def test_failed_and_blank_lines_count_as_empty(run, toy_model, dev, tmp_path):
    lines = [b"", b"\xff", *map(str.encode, SOURCES[2:])]
    (tmp_path / "dev.src").write_bytes(b"\n".join(lines))
    result = run("tune", "--predictors", toy_model("derivation"), *dev, "--rounds", 1, status=3)
    assert result.stderr.count("line 2: not valid UTF-8") == 1
    (tmp_path / "tuned.toml").write_text(result.stdout)
    texts = run("decode", "--config", "tuned.toml", "-i", "dev.src", status=3).stdout.splitlines()
    assert f"dev BLEU {sacrebleu.corpus_bleu(texts, [SHORTENED]).score:.2f}" in result.stdout


def test_lists_are_tuned_with_no_source(job_of):
    job = job_of("nbest:lists,wc", no_source=True, length_penalty=0, predictor_weights=[1, 0])
    longest = [max(TARGETS[n : n + 3], key=len) for n in range(3)]
    tuning = tune(job, None, [longest])
    assert tuning.best.score > tuning.history[0].score
    assert tuning.job.no_source


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "dev.src"], "is also an input"),
        (["-o", "dev.ref"], "is also an input"),
        (["--config", "empty", "-o", "empty"], "is also an input"),
        (["--predictors", "prefix:short", "-o", "out"], "short has 1"),
        (["--predictors", "ban:short", "-o", "short"], "is also an input"),
        (["-o", "missing/out"], "there is no folder"),
        (["-r", "short"], "dev.src has 8, dev.ref has 8, short has 1"),
        (["-r", "missing"], "cannot read missing"),
        (["--range", "9:"], "past the input's end"),
        (["--fix", "nmt2"], "NAME is one of nmt"),
        (["--fix", "length-penalty"], "nothing to tune"),
        (["--rounds", "-1"], "rounds"),
        (["--pull", "nan"], "pull"),
    ],
)
def test_refusals_come_before_any_decoding(
    refused, toy_model, dev, tmp_path, monkeypatch, flags, message
):
    monkeypatch.delattr(Decoder, "stream")
    (tmp_path / "short").write_text("cat\n")
    (tmp_path / "empty").touch()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in refused("tune", "--predictors", toy_model("plain"), *dev, *flags)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("sources", "references", "message"),
    [
        (SOURCES, TARGETS, "a list of lines for each reference"),
        ([], [[]], "empty"),
        (["猫"], [[" "]], "references are blank"),
        (["\udcff"], [["cat"]], "no line of the dev set has an output: line 1"),
    ],
)
def test_a_useless_dev_set_is_refused(job_of, sources, references, message):
    with pytest.raises(WfstdecError, match=message):
        tune(job_of("{plain}"), sources, references)


def test_a_written_job_is_read_back_as_it_was(tmp_path):
    keys = {"a-b": {"prefix": 'say "\\ 猫":\n', "stop": ["x"]}}
    values = {"predictors": r"a-b=hf:x,regex:\d{1,3}", "set": keys, "input": "in", "range": "3:"}
    job = Job.checked(values | {"max_length": None, "inner_beam": 2}, "test")
    (tmp_path / "job.toml").write_text(config_text(job), "utf-8")
    assert dict(Job.load(tmp_path / "job.toml", {}, [])) == dict(job)


def test_an_exact_search_is_refused():
    job = Job(predictors=["nmt:demo-plain"], search="exact")
    with pytest.raises(WfstdecError, match="exact search has none"):
        tune(job, SOURCES, [TARGETS])
