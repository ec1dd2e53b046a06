"""Users' predictors, their faults, and `check_predictor`."""

import copy
import json

import pytest
import torch
from oracles import random_model, words

from wfstdec import Decoder, Predictor, PrefixPredictor, Scorer, Vocabulary, WfstdecError
from wfstdec.testing import check_predictor

PLUGIN = """
import math
from wfstdec import PrefixPredictor, Vocabulary

class Says(PrefixPredictor):
    def __init__(self, text="the dog", fault="None"):
        self.vocabulary = Vocabulary.of_characters(sorted(set(text)))
        self.ids = [*map(self.vocabulary.ids.get, text), self.vocabulary.eos]
        self.fault = fault

    def log_probs(self, source, prefix):
        scores = [-math.inf] * len(self.vocabulary)
        if prefix == self.ids[:-1][: len(prefix)]:
            scores[self.ids[len(prefix)]] = -0.5
        return eval(self.fault) or scores

ready = Says()
number = 3
"""


@pytest.fixture
def plugin(tmp_path):
    path = tmp_path / "my_plugin.py"
    path.write_text(PLUGIN)
    return path


def test_a_file_a_module_and_an_entry_point(run, plugin, toy_model, monkeypatch):
    info = plugin.parent / "says-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: says\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[wfstdec.predictors]\nsays = my_plugin:Says\n")
    monkeypatch.syspath_prepend(plugin.parent)

    for spec, keys, text in [
        (f"py:{plugin}:Says", ["--set", "mine.text=a cat"], "a cat"),
        ("py:my_plugin:ready", [], "the dog"),
        ("says:the cat", [], "the cat"),
    ]:
        command = ["decode", "--predictors", f"{toy_model('plain')},mine={spec}", *keys]
        output = run(*command, "--format", "jsonl", stdin="猫\n").stdout
        (best,) = json.loads(output)["hypotheses"]
        assert best["text"] == text
        assert best["predictors"]["mine"] == {"score": -0.5 * (len(text) + 1), "tokens": [*text]}


@pytest.mark.parametrize(
    ("argument", "key", "cause"),
    [
        ("FILE:Says", "fault=1/0", "ZeroDivisionError: division by zero at"),
        ("FILE:Says", "fault=__import__('sys').exit(0)", "SystemExit: 0 at"),
        ("FILE:Says", "fault=scores[1:]", "shape (1, 8) for 1 prefix(es): give 9 for each"),
        ("FILE:Says", "fault=[math.nan] * 9", "NaN"),
        ("FILE:Says", "fault=[2] * len(scores)", "widen the range"),
        ("FILE:Says", "colour=1", "unexpected keyword argument 'colour'"),
        ("FILE:ready", "text=a", "takes no keys"),
        ("FILE:number", "", "gave int: subclass"),
        ("FILE:Absent", "", "defines no Absent"),
        ("FILE", "", "expected py:FILE_OR_MODULE:NAME"),
        ("absent.py:Says", "", "no Python file absent.py"),
        ("absent.module:Says", "", "no module absent.module"),
    ],
)
def test_a_fault_names_the_predictor_and_the_remedy(refused, plugin, argument, key, cause):
    spec = f"mine=py:{argument.replace('FILE', str(plugin))}"
    keys = ["--set", f"mine.{key}"] if key else []
    message = refused("decode", "--predictors", spec, *keys, stdin="x\n")
    assert message.startswith("Error: mine: ")
    assert cause in message


def test_an_error_gives_the_line_of_the_users_code(refused, tmp_path):
    path = tmp_path / "bad.py"
    path.write_text("import json\n\njson.loads('{')\n")
    assert f"{path}, line 3" in refused("decode", "--predictors", f"py:{path}:X", stdin="x\n")


def test_a_batch_method_gets_many_prefixes_and_each_only_once():
    class Batched(PrefixPredictor):
        def __init__(self):
            self.vocabulary = words(3)
            self.calls = []

        def batch_log_probs(self, sources, prefixes):
            self.calls.append(list(zip(sources, map(tuple, prefixes), strict=True)))
            return torch.tensor([oracle.function(*pair) for pair in self.calls[-1]])

    oracle = random_model(words(3), 0)
    mine = Batched()
    results = Decoder([mine]).decode(["a", "b"])
    expected = Decoder([oracle]).decode(["a", "b"])

    assert [result.text for result in results] == [result.text for result in expected]
    asked = [pair for call in mine.calls for pair in call]
    assert len(set(asked)) == len(asked) > 2 * len(mine.calls)
    check_predictor(mine)


def test_a_predictor_is_never_asked_past_its_max_length():
    class Short(PrefixPredictor):
        vocabulary = Vocabulary.of_characters("w01 ")

        def max_length(self, source):
            return 3

        def log_probs(self, source, prefix):
            assert len(prefix) < 3
            return [-1.0] * 6

    short = Short()
    decoder = Decoder([random_model(words(2), 0), short], nbest=4, min_length=1)

    assert {h.text for h in decoder.decode(["x"])[0].hypotheses} == {"w0", "w1"}
    assert decoder.score(["x"], ["w0 w1"])[0].error
    check_predictor(copy.deepcopy(short))


def test_a_vocabulary_that_misses_the_text_is_warned_of_once(caplog):
    decoder = Decoder([random_model(words(3), 0), random_model(words(3, "x"), 1)], min_length=3)
    decoder.decode(["a"])
    decoder.decode(["b"])
    assert caplog.text.count("that byprefix2 read were <unk>") == 1


class Lengths(Predictor, Scorer):
    """Scores by the length of the prefix, with one chosen fault."""

    vocabulary = words(3)

    def __init__(self, fault=None, size=0):
        self.fault = fault
        self.roots = torch.zeros(size, dtype=torch.long)
        self.table = -torch.arange(50.0).view(10, 5)

    def start(self, sources):
        return Lengths(self.fault, len(sources))

    def extend(self, states, tokens):
        return states + 1 if self.fault != "states" else (states + 1)[:, None]

    def score(self, states, candidates=None):
        if self.fault == "lockstep":
            states = states[:1].expand(len(states))
        if self.fault == "shared" and candidates is not None and len(states) == 1:
            return self.table[:1, :1]
        scores = self.table[states]
        if candidates is None:
            return scores
        if self.fault == "candidates":
            candidates = torch.zeros_like(candidates)
        return scores.gather(1, candidates)

    def retain(self, states):
        if self.fault == "retain":
            self.table = self.table - 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("states", "`extend` gave shape"),
        ("lockstep", "other rows of a batch"),
        ("shared", "overwrites"),
        ("candidates", "candidates differ"),
        ("retain", "after `retain`"),
    ],
)
def test_check_predictor_finds_each_fault(fault, cause):
    check_predictor(Lengths())
    with pytest.raises(AssertionError, match=f"Lengths: .*{cause}"):
        check_predictor(Lengths(fault))


@pytest.mark.parametrize("forms", [["plain"], ["plain", "derivation"], ["tree", "pos"]], ids=str)
@pytest.mark.slow
def test_the_built_in_predictors_keep_the_protocol(toy_model, toy_lines, forms):
    specs = [*map(toy_model, forms), "wc"]
    if len(forms) > 1:
        specs.append("wellformed")
    check_predictor(",".join(specs), toy_lines[:2], steps=3)


def test_a_vocabulary_that_cannot_work_is_refused():
    with pytest.raises(WfstdecError, match="'a' twice"):
        Vocabulary.of_words(["a", "a"])
    with pytest.raises(WfstdecError, match="in bytes"):
        Vocabulary(("</s>", "a"), ("", "a"), eos=0)
    with pytest.raises(WfstdecError, match="has no vocabulary"):
        Decoder([PrefixPredictor()])


def test_the_check_warns_of_words_that_spell_no_space(caplog):
    class Uniform(PrefixPredictor):
        def log_probs(self, source, prefix):
            return [-1.0] * len(self.vocabulary)

    model = Uniform()
    model.vocabulary = Vocabulary.of_words(["cat"])
    check_predictor(model)
    assert not caplog.records
    model.vocabulary = Vocabulary.of_characters(["cat"])
    check_predictor(model)
    assert "no token of Uniform spells a space" in caplog.text
