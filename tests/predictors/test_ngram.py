"""`ngram` against KenLM, and against the definition of backing off."""

import gzip
import math
import random

import pytest
from ngram_models import estimate, write_arpa
from oracles import best_total, random_model

from wfstdec import Decoder, Vocabulary, WfstdecError
from wfstdec.fsts.build import backoff
from wfstdec.fsts.io import arpa
from wfstdec.fsts.runtime.automata.backoff import BackoffModel

WORDS = ["a", "b", "ab", "é", "7", "\\x", "c\xa0d"]
VALID_ARPA = """\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-1 <unk>
-99 <s> -0.5
-0.7 </s>
-0.3 a -0.25

\\2-grams:
-0.1 <s> a
-0.2 a </s>

\\end\\
"""


def sentences(rng, count, words=WORDS):
    return [" ".join(rng.choices(words, k=rng.randrange(9))) for _ in range(count)]


def random_arpa(rng, order, changes):
    model = estimate(sentences(rng, 150), order)
    if "pruned" in changes:  # an n-gram may lack its suffix, as after SRILM's pruning
        pruned = [ngram for ngram in model if len(ngram) > 1 and rng.random() < 0.1]
        for start in pruned:
            model = {ngram: model[ngram] for ngram in model if ngram[: len(start)] != start}
    if "no contexts" in changes:
        model = {ngram: model[ngram] for ngram in model if len(ngram) == 1 or rng.random() < 0.6}
    if "gains" in changes:
        model = {ngram: (model[ngram][0] - 3, rng.uniform(-0.5, 0.5)) for ngram in model}
    if "no unk" in changes:
        del model[("<unk>",)]
    if "capital unk" in changes:
        model[("<UNK>",)] = model.pop(("<unk>",))
    if "unk in context" in changes:
        model[("<unk>", "a")] = (-0.01, 0)
        model[("b", "<unk>")] = (-0.02, 0)
    return dict(rng.sample(sorted(model.items()), len(model)))


def automaton(path):
    return BackoffModel(backoff.read_backoff_fst(path), (), 0.0)


def by_definition(model, text):
    order = max(map(len, model))

    def backed_off(ngram):
        if ngram in model:
            return model[ngram][0]
        return model.get(ngram[:-1], (0, 0))[1] + backed_off(ngram[1:])

    known = (word if (word,) in model else "<unk>" for word in text.split(" ") if word)
    words = ("<s>", *known, "</s>")
    ngrams = (words[max(end - order, 0) : end] for end in range(2, len(words) + 1))
    return math.log(10) * sum(map(backed_off, ngrams))


@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.parametrize(
    "changes", ["", "pruned", "pruned, gains", "no unk", "capital unk", "unk in context"]
)
def test_scores_equal_kenlms(order, changes, tmp_path):
    kenlm = pytest.importorskip("kenlm")
    rng = random.Random(order)
    path = write_arpa(random_arpa(rng, order, changes), tmp_path / "lm.arpa")
    oracle = kenlm.Model(str(path))
    model = automaton(path)
    for text in sentences(rng, 200, [*WORDS, "c", "d", "new"]):
        assert model.score(text) == pytest.approx(oracle.score(text) * math.log(10), rel=1e-5)


@pytest.mark.parametrize("order", [1, 2, 4, 8])
@pytest.mark.parametrize("changes", ["", "no contexts", "no contexts, gains"])
def test_models_that_kenlm_refuses_back_off_by_the_definition(
    order, changes, tmp_path, monkeypatch
):
    monkeypatch.setattr(arpa, "_BLOCK_SIZE", 200)
    monkeypatch.setattr(backoff, "_BATCH_SIZE", 50)
    rng = random.Random(order)
    ngrams = random_arpa(rng, order, changes)
    model = automaton(write_arpa(ngrams, tmp_path / "lm.gz"))
    listed = [" ".join(word for word in ngram if "s>" not in word) for ngram in list(ngrams)[:200]]
    for text in [*listed, *sentences(rng, 100, [*WORDS, "new"])]:
        assert model.score(text) == pytest.approx(by_definition(ngrams, text), abs=1e-4)


def test_the_estimated_model_is_a_distribution_in_every_state(tmp_path):
    path = write_arpa(random_arpa(random.Random(0), 4, ""), tmp_path / "lm")
    fst = backoff.read_backoff_fst(path)
    for state in range(len(fst.failures)):
        scores = [fst.step(state, label)[1] for label in fst.ids.values()]
        assert sum(map(math.exp, scores)) == pytest.approx(1, abs=1e-4)


def test_a_back_off_that_gains_is_within_the_declared_range(tmp_path):
    path = tmp_path / "lm"
    path.write_text(VALID_ARPA)
    assert automaton(path).space_range[1] == 0
    path.write_text(VALID_ARPA.replace("a -0.25", "a 2"))
    model = automaton(path)
    node, _ = model.root().read(b"a a")
    assert 0 < node.step(ord(" "))[1] <= model.space_range[1]


@pytest.mark.parametrize("weight", [0.6, -0.3])
def test_it_is_summed_with_a_model_of_pieces(weight, tmp_path):
    ngrams = random_arpa(random.Random(0), 3, "gains")
    model = random_model(Vocabulary.of_pieces(["▁", "a", "b", "c", "▁a", "▁b", "ab", "b▁a"]), 0)
    specs = [model, f"ngram:{write_arpa(ngrams, tmp_path / 'lm')}"]
    texts = ["a b", "a b ab", "b a", "ab c a"]
    decoder = Decoder(specs, weights=[1, weight], beam=400, nbest=4, length_penalty=0, stop="safe")
    (result,) = decoder.decode(["x"], nbest=[texts])
    expected = {t: best_total(model, "x", t) + weight * by_definition(ngrams, t) for t in texts}
    assert {h.text: h.score for h in result.hypotheses} == pytest.approx(expected, abs=1e-3)
    with pytest.raises(WfstdecError, match="takes no data for each line"):
        Decoder(model).decode(["x"], ngram=["a"])


def test_it_needs_no_model_and_takes_the_keys_of_kenlm(tmp_path, caplog):
    ngrams = random_arpa(random.Random(0), 3, "")
    spec = f"ngram:{write_arpa(ngrams, tmp_path / 'lm')}"

    def scored(**keys):
        (result,) = Decoder(spec, settings={"ngram": keys}).score(None, ["A B. Ab"])
        return result.hypotheses[0].predictors["ngram"].score

    tokenised = scored(transducer="lowercase+tokenised")
    assert tokenised == pytest.approx(by_definition(ngrams, "a b . ab"))
    assert not caplog.text
    assert scored(unknown_score=-1) == pytest.approx(by_definition(ngrams, "x x x") - 3)
    assert "3 of the 3 tokens that ngram read" in caplog.text
    texts = ["a b", "b a", "ab ab"]
    (result,) = Decoder([spec, "nbest"]).decode(None, nbest=[texts])
    assert result.text == max(texts, key=lambda text: by_definition(ngrams, text))


@pytest.mark.parametrize(
    "saved",
    [
        ("\ufeff" + VALID_ARPA.replace("\n", "\r\n").rstrip()).encode(),
        gzip.compress(VALID_ARPA.encode()),
        f"Made by a toolkit\n\\note\n\n{VALID_ARPA}\n\n".encode(),
        VALID_ARPA.replace("\n\n", "\n").replace(" ", " \t").replace("=", " = ").encode(),
        VALID_ARPA.replace("\n", "\n\n").replace("-99", "-inf").replace("grams", "GRAMS").encode(),
        VALID_ARPA.replace("1=4", "1=5").replace("-1 <unk>", "-1 <unk>\n-2 x\fy").encode(),
        VALID_ARPA.replace("2=2", "2=2\nngram 3=0").replace("\\end", "\\3-grams:\n\\end").encode(),
    ],
    ids=range(7),
)
def test_a_file_reads_alike_however_it_was_saved(saved, tmp_path):
    (tmp_path / "lm").write_bytes(saved)
    expected = -0.1 + (-0.25 - 0.3) + (-0.25 - 1) - 0.7
    assert automaton(tmp_path / "lm").score("a a b") == pytest.approx(expected * math.log(10))


@pytest.mark.parametrize("block_size", [20, 1000])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "data", ", line 1: it is no ARPA file"),
        ("\\data\\", "mmap lm http", " is a binary KenLM model"),
        ("ngram 2=2", "ngram 3=2", ", line 3: expected `ngram 2=COUNT`"),
        ("ngram 2=2", "ngram 2=3", ", line 15: the 2-grams above number 2, and the header says 3"),
        ("ngram 2=2", "ngram 2=999999999999", ": the model is over the limit"),
        ("-0.7 </s>", "-0,7 </s>", ", line 8: expected a log probability"),
        ("-0.7 </s>", "0.7 </s>", ", line 8: the log probability is above 0"),
        ("-0.7 </s>", "-0.7 b", ", line 11: the 1-grams above lack </s>"),
        ("-0.25", "nan", ", line 9: expected"),
        ("-0.25", "1e39", ", line 9: expected"),
        ("-1 <unk>", "-1 a", ", line 9: this n-gram is listed twice"),
        ("a </s>", "<s> a", ", line 13: this n-gram is listed twice"),
        ("a </s>", "a", ", line 13: expected a log probability, a 2-gram"),
        ("a </s>", "a z", ", line 13: a word of this n-gram is not among the 1-grams"),
        ("a </s>", "a </s> -1", ", line 13: an n-gram of the highest order has a back-off"),
        ("\\2-grams:", "\\3-grams:", ", line 11: expected \\2-grams:"),
        ("\n\\end\\\n", "", ", line 13: the file is cut short"),
        ("\\end\\\n", "\\end\\\n\nmore\n", ", line 17: expected the end of the file"),
    ],
)
def test_a_malformed_file_gets_its_line(old, new, message, block_size, tmp_path, monkeypatch):
    monkeypatch.setattr(arpa, "_BLOCK_SIZE", block_size)
    path = tmp_path / "lm"
    path.write_text(VALID_ARPA.replace(old, new))
    with pytest.raises(WfstdecError) as raised:
        Decoder(f"ngram:{path}")
    assert str(raised.value).startswith(f"ngram: {path}{message}")
