"""`wfstdec annotate`. A stand-in with Stanza's interface takes the place of its large models."""

import gzip
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import toy

from wfstdec import read_sentences
from wfstdec.annotation import job
from wfstdec.annotation.folder import CorpusFolder, read_manifest
from wfstdec.annotation.overlap import letters
from wfstdec.annotation.parsers import Word, sentence_of
from wfstdec.syntax.trees import escape, parse_tree, unescape

SIZES = "--dev-size", 4, "--test-size", 5
STAND_IN = "--source-parser", "stanza:fr", "--target-parser", "stanza:en"


class UnsupportedProcessorError(FileNotFoundError):
    pass


class Pipeline:
    """Only English has phrases. Each word hangs from the last, and `BOOM` cannot be parsed."""

    def __init__(self, language, processors, verbose, **options):
        if language == "xx":
            raise ValueError("Unknown language requested: xx")
        if "constituency" in processors and language != "en":
            raise UnsupportedProcessorError("constituency", language)

    def bulk_process(self, lines):
        def document(line):
            words = re.findall(r"-LRB-|\w+|\S", line.replace("LOST", ""))
            tokens = [SimpleNamespace(text=word) for word in words]
            return SimpleNamespace(sentences=[SimpleNamespace(tokens=tokens)])

        return list(map(document, lines))

    def __call__(self, lines):
        return SimpleNamespace(sentences=[self._sentence(words) for words in lines])

    def _sentence(self, words):
        if "BOOM" in words:
            raise IndexError("the parser\nbroke")
        tags = {"lemma": None, "upos": "NOUN", "xpos": "$(", "feats": None, "deprel": "dep"}
        rows = [
            SimpleNamespace(text=word, head=len(words) if n < len(words) else 0, **tags)
            for n, word in enumerate(words, 1)
        ]
        leaves = " ".join(f"(W {escape(word)})" for word in words)
        return SimpleNamespace(words=rows, constituency=f"(ROOT (FRAG {leaves}))")


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    for name in ("stanza", "stanza.pipeline", "stanza.pipeline.core"):
        module = ModuleType(name)
        module.Pipeline, module.UnsupportedProcessorError = Pipeline, UnsupportedProcessorError
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.delitem(sys.modules, "wfstdec.annotation.stanza_parser", raising=False)
    monkeypatch.setattr(job, "CHUNK", 7)


def write_pair(folder, sources, targets, name="raw"):
    paths = folder / f"{name}.fr", folder / f"{name}.en"
    for path, side in zip(paths, (sources, targets), strict=True):
        toy.write_lines(path, side)
    return paths


def numbered(count=40):
    return [f"Phrase {n}, (ici)." for n in range(count)], [f"Line {n}'s end." for n in range(count)]


def lines(path):
    return path.read_text().split("\n")[:-1]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def check_aligned(folder, language):
    for split in ("train", "dev", "test"):
        name = f"{split}.{language}"
        parses = read_sentences(folder / f"{name}.conllu")
        columns = lines(folder / name), lines(folder / f"{name}.tok"), lines(folder / f"{name}.ptb")
        for text, tokens, tree, parse in zip(*columns, parses, strict=True):
            assert parse.error is None
            assert parse.text == text
            assert list(parse.words) == tokens.split()
            assert (parse_tree(tree).words() if text else []) == unescape(tokens).split()
            assert tokens.replace(" ", "") == text.replace(" ", "")


def test_every_pair_lands_in_one_split_with_its_parses(run, tmp_path):
    sources, targets = numbered()
    out = tmp_path / "out"
    said = run("annotate", *write_pair(tmp_path, sources, targets), "--out", out, *SIZES, *STAND_IN)

    assert "31 train, 4 dev, 5 test" in said.stderr
    pairs = [
        pair
        for split in ("train", "dev", "test")
        for pair in zip(lines(out / f"{split}.fr"), lines(out / f"{split}.en"), strict=True)
    ]
    assert sorted(pairs) == sorted(zip(sources, targets, strict=True))
    check_aligned(out, "fr")
    check_aligned(out, "en")
    assert lines(out / "dev.en.ptb")[0].startswith("(ROOT (FRAG (W Line)")
    assert lines(out / "dev.fr.ptb")[0].startswith("(ROOT (NP (NOUN Phrase)")


def test_a_bad_pair_is_dropped_from_training_and_kept_in_a_test_set(run, tmp_path):
    sources, targets = numbered(20)
    bad = {2: "", 5: "a BOOM b", 6: "word " * 101, 9: "a LOST b", 13: "LOST", 15: "a," * 60}
    for line, text in bad.items():
        targets[line - 1] = text
    targets[0] = "a -LRB- b"
    train = write_pair(tmp_path, sources, targets)
    test = write_pair(tmp_path, sources, targets, "test")
    train[0].write_bytes(train[0].read_bytes().replace(b"Phrase 17,", b"\xe9"))
    out = tmp_path / "out"
    sets = "--dev", *test, "--test", *test
    said = run("annotate", *train, *sets, "--out", out, *STAND_IN, "--tags", "xpos").stderr

    kept = [n for n in range(20) if n + 1 not in (*bad, 18)]
    assert lines(out / "train.fr") == [sources[n] for n in kept]
    assert lines(out / "train.en") == [targets[n] for n in kept]
    assert lines(out / "test.en") == [text.strip() for text in targets]
    check_aligned(out, "fr")
    check_aligned(out, "en")
    faults = [row.split("\t") for row in lines(out / "faults.tsv")]
    assert [int(row[1]) for row in faults if row[2] == "dropped"] == [*bad, 18]
    assert ["raw.en", "5", "dropped", "no parse: the parser broke"] in faults
    assert "3 dropped (no parse)" in said
    assert "1 dropped (not UTF-8)" in said


def test_a_parser_that_fails_on_every_line_stops_the_job_and_loses_none(
    run, refused, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    command = "annotate", *write_pair(tmp_path, *numbered()), *SIZES, *STAND_IN, "--out", out
    monkeypatch.setattr(job, "CHUNK", 30)
    with monkeypatch.context() as broken:
        broken.setattr(Pipeline, "_sentence", None)
        assert "failed on 30 lines in a row" in refused(*command)
    assert "no pair was dropped" in run(*command).stderr


def test_a_word_with_spaces_is_split_and_the_heads_follow():
    rows = [("to", 2), ("New York", 3), ("go", 0), ("now", 3)]
    sentence = sentence_of([Word(form, None, "X", None, None, head, "dep") for form, head in rows])
    assert (sentence.words, sentence.heads) == (["to", "New", "York", "go", "now"], [2, 4, 2, 0, 4])


def test_vowel_signs_tell_lines_apart():
    assert letters("वह आया") != letters("वह आयी")
    assert letters("ข้าว!") == letters("ข้าว") != letters("ขาว")


def test_test_lines_that_training_has_are_listed(run, tmp_path):
    train = write_pair(tmp_path, *numbered())
    test = write_pair(tmp_path, ["Neuf.", "Autre."], ["New.", "line 7s END"], "test")
    dev = write_pair(tmp_path, ["Un."], ["One."], "dev")
    out = tmp_path / "out"
    said = run("annotate", *train, "--dev", *dev, "--test", *test, "--out", out, *STAND_IN)
    assert "also occur in training: 1 in test.en" in said.stderr
    assert lines(out / "overlap.tsv") == ["test.en\t2\ttrain.en\t8"]


def test_files_as_users_save_them_give_the_same_corpus(run, tmp_path):
    clean = write_pair(tmp_path, *numbered())
    messy = tmp_path / "messy.FR.GZ", tmp_path / "messy.en"
    messy[0].write_bytes(gzip.compress(clean[0].read_bytes().replace(b" ", b"\t ")))
    messy[1].write_bytes(b"\xef\xbb\xbf" + clean[1].read_bytes().replace(b"\n", b" \r\n"))
    for name, files in ("a", clean), ("b", messy):
        run("annotate", *files, "--out", tmp_path / name, *SIZES, *STAND_IN)
        (tmp_path / name / "corpus.json").unlink()
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize("saves", [2, 3, 6, 8])
def test_a_killed_job_goes_on_to_the_same_files(run, tmp_path, monkeypatch, saves):
    sources, targets = numbered()
    targets[11] = "BOOM"
    command = "annotate", *write_pair(tmp_path, sources, targets), *SIZES, *STAND_IN, "--out"
    run(*command, tmp_path / "whole")
    save, calls = CorpusFolder._save, iter(range(1, 100))

    def dying(folder, **changes):
        """The files have a chunk that the manifest does not count."""
        if next(calls) == saves:
            sys.exit(9)
        save(folder, **changes)

    monkeypatch.setattr(CorpusFolder, "_save", dying)
    run(*command, tmp_path / "killed", status=9)
    assert not read_manifest(tmp_path / "killed").is_complete
    run(*command, tmp_path / "killed")
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")


def test_a_finished_corpus_keeps_the_changes_of_its_user(run, refused, tmp_path):
    out = tmp_path / "out"
    command = "annotate", *write_pair(tmp_path, *numbered()), *SIZES, *STAND_IN, "--out", out
    run(*command)
    for name in ("plain.toml", "train.en"):
        (out / name).write_text((out / name).read_text() + "# more\n")
    before = contents(out)
    assert "already finished" in run(*command).stderr
    assert contents(out) == before
    (out / "train.en.ptb").unlink()
    assert "lost train.en.ptb" in refused(*command)


def test_inputs_with_one_name_are_told_apart(run, tmp_path):
    sources, targets = numbered()
    sources[8] = targets[9] = ""
    files = tmp_path / "fr/text.txt", tmp_path / "en/text.txt"
    for path, side in zip(files, (sources, targets), strict=True):
        path.parent.mkdir()
        toy.write_lines(path, side)
    run("annotate", *files, "--languages", "fr", "en", *SIZES, *STAND_IN, "--out", tmp_path / "o")
    faults = [row.split("\t")[:2] for row in lines(tmp_path / "o/faults.tsv")]
    assert faults == [[str(files[0]), "9"], [str(files[1]), "10"]]


def test_a_line_of_one_underscore_is_not_a_blank_line(run, tmp_path):
    sources, targets = numbered()
    targets[3] = "_"
    run(
        "annotate",
        *write_pair(tmp_path, sources, targets),
        *SIZES,
        *STAND_IN,
        "--out",
        tmp_path / "o",
    )
    assert any("_" in lines(tmp_path / f"o/{split}.en") for split in ("train", "dev", "test"))
    check_aligned(tmp_path / "o", "en")


def test_mistakes_are_refused_before_any_work(run, refused, tmp_path):
    sources, targets = numbered()
    files, out = write_pair(tmp_path, sources, targets), tmp_path / "out"

    def error(*more, files=files, out=out):
        return refused("annotate", *files, "--out", out, *SIZES, *STAND_IN, *more)

    short = write_pair(tmp_path, sources, targets[1:], "short")
    assert "short.fr has 40" in error(files=short)
    assert "short.en has 39" in error("--test", *short)
    assert "too few to spare" in error("--test-size", 30)
    assert "cannot read" in error(files=(files[0], tmp_path / "absent.en"))
    assert "add --languages" in error(files=(files[0], tmp_path / "raw.txt"))
    assert "is not a code" in error("--languages", "fr", "../en")
    assert "different names" in error("--languages", "en", "EN")
    assert "is not a parser" in error("--target-parser", "benepar")
    assert "Unknown language" in error("--target-parser", "stanza:xx")
    assert "the target needs a parser" in error("--target-parser", "none")
    assert "not an empty folder" in error(out=tmp_path)
    assert not out.exists()
    run("annotate", *files, "--out", out, *SIZES, *STAND_IN)
    assert "was started with seed 1" in error("--seed", 2)
    assert "was started with other text" in error(files=write_pair(tmp_path, targets, sources))


@pytest.fixture
def raw_corpus(run, tmp_path):
    """The toy corpus as a person would write it."""
    pairs = toy.pairs(120)
    targets = [pair.target.capitalize().replace(" .", ".") for pair in pairs]
    files = write_pair(tmp_path, [pair.source for pair in pairs], targets)
    run("annotate", *files, "--out", tmp_path / "corpus", *SIZES, *STAND_IN)
    return tmp_path / "corpus"


TINY = "model.width=16", "training.passes=6", "training.warmup=5", "training.batch_tokens=100"


def settings(*more):
    return [part for key in (*TINY, *more) for part in ("--set", key)]


@pytest.mark.slow
def test_train_takes_the_folder_and_writes_raw_text(run, raw_corpus, tmp_path):
    model = tmp_path / "model"
    quick = settings("training.batches_per_update=1")
    run("train", raw_corpus / "derivation.toml", "--data", raw_corpus, "--out", model, *quick)
    output = run("decode", "--predictors", f"nmt:{model},wellformed", "-i", raw_corpus / "test.fr")
    assert all(re.fullmatch(r"[A-Z][a-z ]*[a-z]\.", line) for line in output.stdout.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "name", "ending", "tokenizer", "keys"),
    [
        ("paper", "plain-undelayed", r"\w\.", "13a", ["training.checkpoints_per_pass=1"]),
        ("lecture", "interleaved", r" \.", "none", []),
    ],
)
def test_experiment_takes_the_folder(
    run, raw_corpus, tmp_path, study, name, ending, tokenizer, keys
):
    out = tmp_path / "out"
    run("experiment", study, "--data", raw_corpus, "--out", out, "--only", name, *settings(*keys))
    outputs = lines(out / "translations" / f"{name}.test.txt")
    assert all(re.search(f"{ending}$", line) for line in outputs)
    assert f"tok:{tokenizer}" in (out / "results.md").read_text()


REAL = {
    "ja_ginza": ("ja", "彼は(新しい)本を読んだ。 それは New York の本だ。", "読ん"),
    "de_core_news_sm": ("de", "Der Hund (ein Dackel) läuft zum Haus. Geht's gut?", "läuft"),
    "en_core_web_sm": ("en", "The dog (a terrier) doesn't bark. Why not?", "bark"),
}


@pytest.mark.slow
@pytest.mark.parametrize("model", REAL)
def test_spacy_parses_each_line_as_one_sentence(run, tmp_path, model):
    pytest.importorskip(model)
    language, text, verb = REAL[model]
    files = write_pair(tmp_path, ["a", "b", "c"], [text, f"\N{NO-BREAK SPACE}{text}", "?"])
    out = tmp_path / "out"
    sets = "--dev", *files, "--test", *files, "--languages", "xx", language
    said = run("annotate", *files, *sets, "--out", out, "--source-parser", "none")

    assert "no pair was dropped" in said.stderr
    check_aligned(out, language)
    tree = parse_tree(lines(out / f"train.{language}.ptb")[0])
    assert dict(zip(tree.words(), tree.tags(), strict=True))[verb] == "VERB"
    assert {"NP", "PP"} & {node.label for node in tree.nodes()}
    assert "bunsetu" not in (out / f"train.{language}.conllu").read_text()


def test_a_missing_spacy_model_is_named(refused, tmp_path):
    pytest.importorskip("spacy")
    files = write_pair(tmp_path, *numbered())
    message = refused(
        "annotate", *files, "--out", tmp_path / "o", *SIZES, "--languages", "sw", "en"
    )
    assert "python -m spacy download sw_core_news_sm" in message
    assert "--source-parser none" in message


@pytest.mark.slow
def test_the_example_keeps_given_words_and_blank_lines(tmp_path):
    pytest.importorskip("ja_ginza")
    script = Path(__file__).parents[2] / "examples" / "annotate.py"
    command = [sys.executable, script, "spacy", "ja_ginza", "conllu"]
    given = ["彼 は 医 者 です 。", "", "雨 だ"]
    done = subprocess.run(command, input="\n".join(given).encode(), capture_output=True, check=True)
    (tmp_path / "out.conllu").write_bytes(done.stdout)
    parses = read_sentences(tmp_path / "out.conllu")
    assert [" ".join(parse.words) for parse in parses] == given
