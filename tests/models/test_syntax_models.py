"""The syntax-aware models, trained on toy tasks and used as predictors."""

import itertools
import json
import random
import shutil
from functools import cache

import numpy as np
import pytest
import torch
import toy
from samples import GOOD_CONLLU

from wfstdec import Decoder, PrefixPredictor, Vocabulary, read_sentences
from wfstdec.explain.page import explain
from wfstdec.models.folder import TranslationModel
from wfstdec.models.networks.sources import PaddedSources
from wfstdec.models.recipe import Recipe
from wfstdec.models.training.trainer import Trainer
from wfstdec.options import Job
from wfstdec.syntax.trees import parse_tree
from wfstdec.testing import check_predictor
from wfstdec.text.inflection import InflectedVocabulary, Inflection
from wfstdec.tuning import TuningOptions
from wfstdec.tuning.space import Parameters
from wfstdec.tuning.tuner import Tuner

pytestmark = pytest.mark.slow

RNN = {"kind": "rnn", "cell": "gru", "embedding": 16, "hidden": 16, "dropout": 0.0}
WINDOWS = {name: RNN | {"encoder": name} for name in ("convolutional", "bag-of-words")}
SMALL = {"neighbourhood_width": 16, "coverage_width": 4, "edge_dropout": 0.0}
# The models with syntax on the source side: each has a source format, a network and [syntax].
READERS = {
    "child-sum": ("conllu", RNN, {"encoder": "child-sum-tree-lstm"}),
    "n-ary": ("ptb", RNN, {"encoder": "n-ary-tree-lstm"}),
    "tree-gru": ("ptb", RNN, {"encoder": "tree-gru"}),
    "bidirectional": ("ptb", {}, {"encoder": "bidirectional-tree-gru"}),
    "tree-coverage": ("ptb", RNN, {"encoder": "bidirectional-tree-gru", "coverage": "tree"}),
    "gcn": ("conllu", RNN, {"encoder": "gcn"}),
    **{f"gcn-{name}": ("conllu", shape, {"encoder": "gcn"}) for name, shape in WINDOWS.items()},
    "factors": ("conllu", {}, {"factors": ["lemma", "upos", "feats", "deprel"]}),
    "neighbourhood": ("conllu", RNN, {"neighbourhood": "concatenated"}),
    "attended": ("conllu", RNN, {"neighbourhood": "attended"}),
}
WORDS = ["cat", "dog", "bird", "fish", "horse"]


def conllu(rows):
    """Returns one sentence in CoNLL-U, from rows of (word, lemma, tag, head)."""
    lines = (
        f"{n}\t{word}\t{lemma}\t{tag}\t{tag}\t_\t{head}\t{'dep' if head else 'root'}\t_\t_\n"
        for n, (word, lemma, tag, head) in enumerate(rows, 1)
    )
    return "".join(lines)


@pytest.fixture(scope="module")
def ambiguous(tmp_path_factory):
    """The target is the first word or the last, and only the annotation says which."""
    folder = tmp_path_factory.mktemp("ambiguous")
    triples = list(itertools.permutations(WORDS, 3))
    random.Random(0).shuffle(triples)
    for split, sentences in {"train": triples[8:], "dev": triples[:8]}.items():
        cases = list(itertools.product(sentences, (1, 3)))
        rows = [
            [(word, word, "N", 0 if n == root else root) for n, word in enumerate(words, 1)]
            for words, root in cases
        ]
        shapes = {1: "(S (N {}) (P (N {}) (N {})))", 3: "(S (P (N {}) (N {})) (N {}))"}
        toy.write_lines(folder / f"{split}.conllu", map(conllu, rows))
        toy.write_lines(folder / f"{split}.ptb", [shapes[r].format(*words) for words, r in cases])
        toy.write_lines(folder / f"{split}.src", [" ".join(words) for words, _ in cases])
        toy.write_lines(folder / f"{split}.tgt", [words[root - 1] for words, root in cases])
    return folder


def annotated(form):
    return {"train": f"train.{form}", "dev": f"dev.{form}"}


@pytest.fixture(scope="module")
def reader(ambiguous, tmp_path_factory):
    """Trains one of `READERS` once, and gives its folder and the annotated dev sentences."""

    @cache
    def trained(name, control="none"):
        form, model, syntax = READERS[name]
        tables = {"source": annotated(form), "model": model}
        tables["syntax"] = SMALL | syntax | {"control": control}
        tables["training"] = {"updates": 120, "batch_tokens": 140, "learning_rate": 0.02}
        out = toy.train(ambiguous, tmp_path_factory.mktemp(name) / "m", translate=texts, **tables)
        return out, list(read_sentences(ambiguous / f"dev.{form}"))

    return trained


def texts(model, sources):
    return [getattr(source, "text", source) for source in sources]


@pytest.mark.parametrize("name", READERS)
def test_annotation_solves_a_task_that_its_control_cannot(reader, ambiguous, name):
    def accuracy(control):
        folder, sentences = reader(name, control)
        results = Decoder(f"nmt:{folder}").decode(sentences)
        wanted = (ambiguous / "dev.tgt").read_text().splitlines()
        return sum(r.text == line for r, line in zip(results, wanted, strict=True)) / len(wanted)

    assert accuracy("none") >= 0.9
    assert accuracy("random" if name in ("factors", "gcn") else "dummy") <= 0.5


def behaves_as_a_predictor(folder, sentences):
    check_predictor(f"nmt:{folder}", sentences[:3])
    model = TranslationModel.load(folder)
    vocabulary = model.target.vocabulary
    # Summed tags score more than the network gives any one of them.
    decoder = Decoder(f"nmt:{folder}", nbest=2, settings={"nmt": {"sum_tags": False}})
    results = decoder.decode(sentences[:4])
    for sentence, result in zip(sentences, results, strict=False):
        reported = result.hypotheses[-1].predictors["nmt"]
        ids = [*(vocabulary.ids[token] for token in reported.tokens), vocabulary.eos]
        source = PaddedSources.of([model.encode_annotated(sentence)], torch.device("cpu"))
        previous = torch.tensor([ids]).roll(1)
        features = [] if source.features is None else [source.features]
        with torch.no_grad():
            states = model.network(source.ids, source.mask, previous, *features)
            steps = model.network.logits(states)[0].log_softmax(1)
        assert reported.score == pytest.approx(float(steps[range(len(ids)), ids].sum()), abs=1e-3)


@pytest.mark.parametrize("name", READERS)
def test_a_source_side_model_decodes_as_it_trains(reader, name):
    behaves_as_a_predictor(*reader(name))


def test_each_member_of_an_ensemble_takes_what_it_needs(run, reader, ambiguous):
    gcn, _ = reader("gcn")
    tree, _ = reader("n-ary")
    bare, _ = reader("gcn", "random")
    wanted = (ambiguous / "dev.tgt").read_text()
    predictors = f"nmt:{gcn},nmt:{tree},nmt:{bare}"
    command = "decode", "--predictors", predictors, "--set", f"nmt2.annotation={ambiguous}/dev.ptb"
    assert run(*command, "-i", ambiguous / "dev.conllu").stdout == wanted
    piped = run(*command, "--input-format", "conllu", stdin=(ambiguous / "dev.conllu").read_text())
    assert piped.stdout == wanted
    flags = "--set", f"nmt.source={ambiguous}/dev.conllu", "-i", ambiguous / "dev.src"
    assert run(*command, *flags).stdout == wanted
    files = "-i", ambiguous / "dev.conllu", "-t", ambiguous / "dev.tgt", "--format", "jsonl"
    for line in run("score", *command[1:], *files).stdout.splitlines():
        assert json.loads(line)["hypotheses"][0]["predictors"]["nmt"]["score"] > -1


def test_missing_or_mismatched_annotation_is_named(run, refused, reader, ambiguous, tmp_path):
    command = "decode", "--predictors", f"nmt:{reader('gcn')[0]}"
    message = refused(*command, stdin="cat dog bird\n")
    assert all(part in message for part in ("dependency parse", "--input-format", "annotation"))
    assert "dependency parse" in run(*command, "-i", ambiguous / "dev.ptb", status=3).stderr
    lines = (ambiguous / "dev.src").read_text().splitlines()
    toy.write_lines(tmp_path / "other", [lines[0], "a new text", *lines[2:]])
    flags = "--set", f"nmt.annotation={ambiguous}/dev.conllu", "-i", tmp_path / "other"
    result = run(*command, *flags, status=3)
    assert "dev.conllu, line 5: this annotates" in result.stderr
    assert [bool(line) for line in result.stdout.splitlines()] == [True, False, *[True] * 14]


def test_bare_text_is_refused_as_annotation(refused, reader, ambiguous):
    command = "decode", "--predictors", f"nmt:{reader('gcn')[0]}", "-i", ambiguous / "dev.conllu"
    message = refused(*command, "--set", f"nmt.annotation={ambiguous}/dev.src")
    assert "dev.src, line 1: " in message
    assert "reads as conllu" in message


def test_parsing_keeps_the_tokens_of_a_conllu_file(run, refused, reader, tmp_path):
    folder, _ = reader("factors")
    path = tmp_path / "in.conllu"
    head = "--head", 0, 0
    path.write_bytes(f"\ufeff{GOOD_CONLLU}\nbad\n\n{GOOD_CONLLU}".replace("\n", "\r\n").encode())
    run("parse", folder, "-i", path, "-o", tmp_path / "out.conllu", *head, status=3)
    first, failed, last = read_sentences(tmp_path / "out.conllu")
    assert (first.text, failed.text, last) == ("Vámonos al mar.", "", first)
    assert first.columns["misc"][4] == "SpaceAfter=No"
    assert set(first.columns["deprel"]) == {"dep", "root"}
    assert "--input-format conllu" in refused("parse", folder, "--uas", stdin="cat dog\n")
    run("parse", folder, "-i", path, "--uas", *head, status=2)


def test_a_control_with_no_supervised_head_is_measured_on_the_true_parse(refused, reader):
    assert "with heads" in refused("parse", reader("factors", "random")[0], "--uas", stdin="cat\n")


def test_explain_shows_an_annotated_sentence(run, reader, ambiguous):
    for name in ("tree-coverage", "attended", "bidirectional"):
        folder, (sentence, *_) = reader(name)
        source = "-i", ambiguous / f"dev.{READERS[name][0]}", "--line", 1
        page = run("explain", "--predictors", f"nmt:{folder}", *source).stdout
        assert f'id="source">{sentence.text}<' in page


LEMMAS = {"saw": "see", "chased": "chase", "bit": "bite", "sleeps": "sleep", "runs": "run"}


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """The toy corpus, with its targets as CoNLL-U, and as a file of CCG-like tags."""
    folder = toy.write_corpus(tmp_path_factory.mktemp("tagged"))
    for split in ("train", "dev"):
        parses = []
        supertags = []
        for sentence in read_sentences(folder / f"{split}.ptb"):
            tags = sentence.columns["xpos"]
            verb = next(n for n, tag in enumerate(tags, 1) if tag.startswith("V"))
            heads = [0 if n == verb else verb for n in range(1, len(tags) + 1)]
            lemmas = [LEMMAS.get(word, word) for word in sentence.words]
            parses.append(conllu(zip(sentence.words, lemmas, tags, heads, strict=True)))
            supertags.append(" ".join(tag.replace("VBD", r"(S\NP)/NP") for tag in tags))
        toy.write_lines(folder / f"{split}.conllu", parses)
        toy.write_lines(folder / f"{split}.tags", supertags)
    return folder


CONLLU = annotated("conllu") | {"format": "conllu"}
SUPERTAGS = annotated("tgt") | {
    "format": "text",
    "train_tags": "train.tags",
    "dev_tags": "dev.tags",
}
# The models of the target side: each has a representation, and tables for its recipe.
WRITERS = {
    "plain": ("plain", {}),
    "lemma": ("lemma", {"target": CONLLU}),
    "supertags": ("pos", {"target": SUPERTAGS}),
    "rnn-interleaved": ("pos", {"target": CONLLU, "model": RNN, "syntax": {"control": "random"}}),
    "tag-decoder": ("plain", {"target": CONLLU, "syntax": {"tag_decoder": True}}),
    "rnn-tag-decoder": ("plain", {"target": CONLLU, "model": RNN, "syntax": {"tag_decoder": True}}),
    "coverage": ("plain", {"model": RNN, "syntax": {"coverage": "plain", "coverage_width": 4}}),
}


@pytest.fixture(scope="module")
def writer(tagged, tmp_path_factory):
    """Trains one of `WRITERS` once, and gives its folder."""

    @cache
    def trained(name):
        form, tables = WRITERS[name]
        updates = {"plain": 250, "lemma": 300, "supertags": 150}.get(name, 30)
        out = tmp_path_factory.mktemp(name) / "m"
        return toy.train(tagged, out, form, training={"updates": updates}, **tables)

    return trained


@pytest.mark.parametrize("name", list(WRITERS)[1:])
def test_a_target_side_model_decodes_as_it_trains(writer, toy_lines, name):
    behaves_as_a_predictor(writer(name), toy_lines)


@pytest.mark.parametrize("name", ["tag-decoder", "rnn-tag-decoder"])
def test_the_secondary_decoder_learns_and_teaches_the_encoder(tagged, writer, tmp_path, name):
    form, tables = WRITERS[name]
    faint = tables | {"syntax": {"tag_decoder": True, "tag_decoder_weight": 1e-12}}
    other = toy.train(tagged, tmp_path / "m", form, training={"updates": 30}, **faint)
    taught, untaught = (
        TranslationModel.load(f).network.state_dict() for f in (writer(name), other)
    )
    for part in ("encoder.", "tag_decoder."):
        keys = [key for key in taught if key.startswith(part)]
        assert max((taught[key] - untaught[key]).abs().max() for key in keys) > 0.01


def test_supertags_with_brackets_are_tokens_and_stay_out_of_the_text(writer, toy_lines):
    predictors = f"nmt:{writer('supertags')},nmt:{writer('plain')},wellformed"
    results = Decoder(predictors, tree=True).decode(toy_lines)
    assert any(r"(S\NP)/NP" in r.hypotheses[0].predictors["nmt"].tokens for r in results)
    for result in results:
        assert parse_tree(result.hypotheses[0].tree).words() == result.text.split()


def test_a_lemma_model_prints_forms_alone_and_in_any_ensemble(writer, tagged, toy_lines):
    lemma, plain = (f"{name}=nmt:{writer(name)}" for name in ("lemma", "plain"))
    wanted = (tagged / "test.tgt").read_text().splitlines()[:8]
    check_predictor(f"{plain},{lemma}", toy_lines[:2])
    for predictors in ([lemma], [lemma, "wellformed"], [plain, lemma], [lemma, plain]):
        decoder = Decoder(predictors)
        results = decoder.decode(toy_lines)
        assert sum(r.text == line for r, line in zip(results, wanted, strict=True)) >= 6
        scored = decoder.score(toy_lines, [result.text for result in results])
        for result, again in zip(results, scored, strict=True):
            reported = result.hypotheses[0].predictors["lemma"]
            assert not {f"▁{form}" for form in LEMMAS} & set(reported.tokens)
            rescored = again.hypotheses[0].predictors["lemma"].score
            assert rescored == pytest.approx(reported.score, abs=1e-3)


def test_a_pair_never_seen_prints_as_its_lemma(writer):
    target = TranslationModel.load(writer("lemma")).target
    pieces = target.subwords.encode("chase")
    ids = target.vocabulary.ids
    assert target.vocabulary.text([ids["VBD"], *pieces, ids["NN"], *pieces]) == "chased chase"
    predictors = f"nmt:{writer('plain')},nmt:{writer('lemma')}"
    (result,) = Decoder(predictors).score(["君 が 寝る 。"], ["you cats ."])
    assert result.hypotheses[0].predictors["nmt2"].score < -8


@pytest.fixture(scope="module")
def inflected(tagged, tmp_path_factory):
    """A lemma model for which "chas" is a rare form of "chase", and "." has the lemma "§"."""
    folder = shutil.copytree(tagged, tmp_path_factory.mktemp("inflected") / "data")
    text = (folder / "train.conllu").read_text().replace("\t.\t.\t.\t", "\t.\t§\t.\t")
    head, _, tail = text.rpartition("\tchased\t")
    (folder / "train.conllu").write_text(f"{head}\tchas\t{tail}")
    recipe = toy.write_recipe(folder / "m.toml", "lemma", target=CONLLU, training={"updates": 60})
    recipe.write_text(recipe.read_text().replace('subword_text = "train.tgt"\n', ""))
    Trainer(Recipe.load(recipe), folder, folder / "m", texts, torch.device("cpu"), False).train()
    return folder / "m"


RARE = "それ が 君 を 追った 。", "it chas you ."


def test_a_character_that_only_lemmas_have_is_a_subword(inflected):
    vocabulary = TranslationModel.load(inflected).target.vocabulary
    assert not any(vocabulary.unk in form.lemma for form in vocabulary.inflections)


def test_tuning_and_explaining_count_the_cost_of_a_rare_form(inflected, writer, tmp_path):
    toy.write_lines(tmp_path / "forced", RARE[1:])
    specs = [f"nmt:{writer('plain')}", f"nmt:{inflected}", f"forced:{tmp_path / 'forced'}"]
    tuner = Tuner(Job(predictors=specs), RARE[:1], [RARE[1:]], TuningOptions())
    start = Parameters(Job(predictors=specs), ()).start
    (result,) = results = tuner.decode(start)
    tuner.pool.add(results, start)
    rescored = tuner.pool.scores({key: np.array([value]) for key, value in start.items()})
    assert rescored[0, 0, 0] == pytest.approx(result.hypotheses[0].score, abs=1e-3)
    assert "<b>transducers</b>" in explain(Decoder(specs), RARE[0], attention=False).html
    alone = explain(Decoder(specs[1]), RARE[0], reference=RARE[1], attention=False).verdict
    assert (alone.kind, "it chased you ." in alone.summary) == ("unscored", True)


def test_a_one_letter_word_survives_a_likelier_tag_of_longer_words():
    plain = Vocabulary.of_pieces(["▁a", "▁at", "▁day"], ["DT", "IN", "NN"])
    forms = (
        Inflection(plain.ids[tag], (plain.ids[f"▁{word}"],), word, 1)
        for tag, word in zip(("DT", "IN", "NN"), ("a", "at", "day"), strict=True)
    )

    class Lemmas(PrefixPredictor):
        vocabulary = InflectedVocabulary.of(plain, tuple(forms))

        def log_probs(self, source, prefix):
            return [-7.0 if token == "DT" else -0.1 for token in plain.tokens]

    (result,) = Decoder(Lemmas(), inner_beam=1).score(["x"], ["a day"])
    assert result.hypotheses[0].predictors.popitem()[1].tokens == ["DT", "▁a", "NN", "▁day"]


def test_the_supervised_head_learns_the_parse_that_it_is_given(run, tagged, tmp_path):
    def uas(control):
        syntax = {"parent_head_layer": 0, "control": control}
        out = tmp_path / control
        tables = {"source": annotated("conllu"), "syntax": syntax, "training": {"updates": 150}}
        toy.train(tagged, out, translate=texts, **tables)
        report = run("parse", out, "-i", tagged / "dev.conllu", "--uas").stdout
        scores = {row.split("\t")[-1]: row.split("\t")[2] for row in report.splitlines()}
        run("parse", out, "-i", tagged / "dev.tgt", "-o", tmp_path / f"{control}.conllu")
        return float(scores["supervised"]), float(scores["best unsupervised"])

    for control in ("none", "dummy"):
        supervised, other = uas(control)
        assert supervised >= 99 > other
    paths = tagged / "dev.conllu", tmp_path / "none.conllu", tmp_path / "dummy.conllu"
    for true, learnt, linear in zip(*map(read_sentences, paths), strict=True):
        assert (learnt.words, learnt.heads) == (true.words, true.heads)
        assert linear.heads == list(range(len(true.words)))
    behaves_as_a_predictor(tmp_path / "none", ["the cat runs .", "it saw a dog .", "you"])


def test_ccg_supertags_train_from_their_own_columns(run, shared_data, tmp_path):
    (path,) = (shared_data / "treebanks" / "ccg").glob("*.conll")
    blocks = [block.splitlines() for block in path.read_text().strip().split("\n\n")]
    rows = [[line.split("\t") for line in block if not line.startswith("# ")] for block in blocks]
    toy.write_lines(tmp_path / "text", [" ".join(row[0] for row in sentence) for sentence in rows])
    text = {"train": "text", "dev": "text", "subwords": 500}
    target = {"train": str(path), "dev": str(path), "format": "columns", "tag_column": 5}
    tables = {"source": text, "target": text | target | {"subword_text": "text"}}
    out = toy.train(tmp_path, tmp_path / "m", "pos", training={"updates": 2}, **tables)
    supertags = {row[4] for row in itertools.chain.from_iterable(rows)}
    assert set(TranslationModel.load(out).config.tags) == supertags
    assert toy.logged(out, "start")[0]["pairs"] == len(rows)
    check_predictor(f"nmt:{out}")
