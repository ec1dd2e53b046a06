"""`wfstdec experiment`, with tiny models on the toy corpus."""

import shutil
from statistics import fmean, stdev

import pytest
import sacrebleu
import toy
from filelock import FileLock

from wfstdec import Decoder
from wfstdec.experiments import lecture, paper
from wfstdec.experiments.corpus import Corpus
from wfstdec.experiments.running import with_seeds
from wfstdec.experiments.workspace import Setup, Workspace
from wfstdec.syntax.trees import parse_tree

pytestmark = pytest.mark.slow

TINY = {"width": 16, "embedding": 16, "hidden": 16, "encoder_layers": 1, "decoder_layers": 1}
KEYS = [f"model.{key}={value}" for key, value in TINY.items()] + [
    "training.passes=3",
    "training.warmup=10",
    "training.learning_rate=0.02",
    "training.batch_tokens=100",
    "training.checkpoints_per_pass=1",
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = toy.write_corpus(tmp_path_factory.mktemp("corpus"), train=200, dev=5, test=6)
    for split in ("train", "dev"):
        (folder / f"{split}.ptb").rename(folder / f"{split}.tgt.ptb")
    return folder


def command(data, out, *more):
    keys = [part for key in KEYS for part in ("--set", key)]
    return "experiment", "--data", data, "--out", out, "--languages", "src", "tgt", *keys, *more


@pytest.fixture(scope="module")
def begun(run, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("experiment") / "out"
    run(*command(data, out, "--only", "plain", "--only", "plain-seed2", "--only", "pos"))
    return out


def rows(out, title):
    section = (out / "results.md").read_text().split(f"## {title}")[1].split("\n## ")[0]
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("|")][2:]


def test_the_tables_hold_what_decoding_and_sacrebleu_give(data, begun):
    lines, references = ((data / f"test.{e}").read_text().splitlines() for e in ("src", "tgt"))
    table = {tuple(row[:2]): row for row in rows(begun, "Table 5")}
    for pair in [("plain", "plain-seed2"), ("pos", "plain"), ("plain", "pos")]:
        results = Decoder([f"nmt:{begun / 'models' / run}" for run in pair]).decode(lines)
        texts = [result.text for result in results]
        saved = begun / "translations" / f"{'+'.join(pair)}.test.txt"
        assert saved.read_text().splitlines() == texts
        bleu = sacrebleu.corpus_bleu(texts, [references], tokenize="none", force=True)
        assert table[pair][3] == f"{bleu.score:.1f}"
        assert "(p = " in table[pair][4]
    assert table["tree", "plain"][3] == "…"
    assert "bs:1000" in (begun / "results.md").read_text()


def test_the_lengths_are_those_of_the_corpus(data, begun):
    words = [len(parse_tree(line).words()) for line in (data / "train.tgt.ptb").open()]
    means = {row[0]: row[1] for row in rows(begun, "Table 1")}
    assert float(means["plain"]) == pytest.approx(sum(words) / len(words), abs=0.051)
    assert float(means["pos"]) == pytest.approx(2 * sum(words) / len(words), abs=0.051)


def test_the_curves_name_the_runs_that_have_begun(begun):
    pytest.importorskip("matplotlib")
    image = (begun / "curves.svg").read_text()
    assert ">pos<" in image
    assert ">tree<" not in image


def test_finished_work_is_skipped_and_lost_work_is_redone(run, data, begun):
    before = (begun / "results.md").read_text()
    again = run(*command(data, begun, "--only", "plain", "--only", "pos"))
    assert again.stderr.splitlines() == [f"wrote {begun / 'results.md'}"]
    assert (begun / "results.md").read_text() == before
    (begun / "cache" / "pos.dev.json").write_text("{")
    assert "decoding pos.dev\nwrote" in run(*command(data, begun, "--no-train")).stderr


def test_a_run_that_another_process_holds_is_left_to_it(data, begun):
    setup = Setup("paper", data, begun, ("src", "tgt"), "small", KEYS, (), False, "none", "cpu", 1)
    with FileLock(begun / "locks" / "tree"):
        assert not Workspace(setup, paper.recipes("small")).train("tree", wait=False)
    assert not (begun / "models" / "tree").exists()


@pytest.mark.parametrize("size", ["small", "paper"])
def test_the_rows_of_table_3_differ_in_delay_and_rate_alone(data, size):
    recipes = Corpus(data, ("src", "tgt")).recipes(paper.recipes(size), KEYS)
    for form in ("plain", "derivation"):
        delayed, *others = (recipes[form + end] for end in ("", "-undelayed", "-undelayed-slow"))
        assert (delayed.training.batches_per_update, delayed.training.learning_rate) == (8, 0.02)
        for recipe, rate in zip(others, (0.02, 0.0025), strict=True):
            assert recipe.training.learning_rate == pytest.approx(rate)
            change = {"batches_per_update": 1, "learning_rate": recipe.training.learning_rate}
            training = delayed.training.model_copy(update=change)
            assert recipe == delayed.model_copy(update={"training": training})


def test_mistakes_are_refused_before_any_work(refused, data, begun, tmp_path):
    out = tmp_path / "out"
    assert "has no train.ja or train.ja.gz" in refused("experiment", "--data", data, "--out", out)
    assert "the runs are plain, " in refused(*command(data, out, "--only", "forest"))
    assert "no recipe has" in refused(*command(data, out, "--set", "model.widht=8"))
    assert "compares" in refused(*command(data, out, "--set", "model.kind=rnn"))
    assert "holds something else" in refused(*command(data, data))
    assert "started with model.heads" in refused(*command(data, begun, "--set", "model.heads=2"))
    changed = shutil.copytree(data, tmp_path / "changed")
    toy.write_lines(changed / "test.tgt", ["a cat runs ."] * 6)
    assert "other data" in refused(*command(changed, begun))
    toy.write_lines(changed / "test.tgt", ["a cat runs ."])
    assert "test.tgt has 1" in refused(*command(changed, out))
    shutil.copy(data / "test.tgt", changed)
    trees = (changed / "dev.tgt.ptb").read_text().splitlines()
    toy.write_lines(changed / "dev.tgt.ptb", ["(())", "(S (NN other))", *trees[2:]])
    assert "dev.tgt.ptb, line 2: this annotates 'other'" in refused(*command(changed, out))
    assert not out.exists()


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    """Both sides have dependencies, in which every word hangs from the last."""
    folder = toy.write_corpus(tmp_path_factory.mktemp("parsed"), train=40, dev=2, test=3)
    for path in list(folder.iterdir()):
        if path.suffix == ".ptb":
            path.rename(path.with_suffix(".tgt.ptb"))
            continue
        rows = []
        for words in map(str.split, path.read_text().splitlines()):
            for n, word in enumerate(words, 1):
                head = len(words) * (n < len(words))
                rows.append(f"{n}\t{word}\t{word}\tX\tT{n % 2}\t_\t{head}\tdep\t_\t_")
            rows.append("")
        toy.write_lines(path.with_name(f"{path.name}.conllu"), rows)
    return folder


def test_the_lecture_fills_the_rows_of_its_finished_runs(run, parsed, tmp_path):
    out, runs = tmp_path / "out", ("transformer", "parent-head", "parent-head-dummy", "tree-gru")
    runs += "deep", "deep-layer0", "interleaved-random", "interleaved-dummy"
    only = [part for name in runs for part in ("--only", name)]
    keys = "--set", "syntax.parent_head_layer=0", "--set", "training.passes=1"
    run(*command(parsed, out, "lecture", *keys, *only))
    table = {row[0].strip("*"): row for row in rows(out, "Models")}
    assert [name for name, row in table.items() if row[1] != "…"] == list(runs[:4])
    assert all("(p = " in cell for cell in table["parent-head"][2:4])
    (tags,) = (row for row in rows(out, "Target tags") if row[0] == "interleaved")
    assert [cell != "…" for cell in tags[1:]] == [True, False, True, True, False, True]
    unsupervised, layer = rows(out, "The parsing head")
    assert all(0 <= float(cell) <= 100 for cell in (unsupervised[3], layer[3]))
    assert "(p = " in layer[2]
    assert layer[4] == "…"
    assert "Every run makes 1 pass." in (out / "results.md").read_text()


def test_set_changes_a_part_only_where_it_is_and_replaces_the_length(parsed):
    keys = "training.passes=10", "syntax.parent_head_layer=0", 'syntax.factors=["upos"]'
    recipes = Corpus(parsed, ("src", "tgt")).recipes(lecture.recipes("small"), keys)
    assert {(each.training.updates, each.training.passes) for each in recipes.values()} == {
        (None, 10)
    }
    assert recipes["factors-random"].syntax.factors == ("upos",)
    assert recipes["parent-head"].syntax.parent_head_layer == 0
    assert not recipes["transformer"].syntax.changes_network
    assert recipes["deep-layer4-dummy"].syntax.parent_head_layer == 4


def test_a_seed_that_is_set_is_the_first(data):
    runs = with_seeds(paper.recipes("small"), 2, {})
    recipes = Corpus(data, ("src", "tgt")).recipes(runs, ["training.seed=7"])
    assert [recipes[run].training.seed for run in ("pos", "tree-seed2")] == [7, 8]


def test_seeds_give_means_and_spreads_with_and_without_seen_references(run, data, tmp_path):
    data, out = shutil.copytree(data, tmp_path / "data"), tmp_path / "out"
    references = (data / "test.tgt").read_text().splitlines()
    references[0] = (data / "train.tgt").read_text().splitlines()[5]
    references[1] += " | *starred* <b> and long enough to be the longest"
    toy.write_lines(data / "test.tgt", references)
    only = "--only", "derivation", "--only", "derivation-undelayed"
    run(*command(data, out, "--seeds", 2, "--set", "training.passes=2", *only))

    def bleu(name, first):
        texts = (out / "translations" / f"{name}.test.txt").read_text().splitlines()[first:]
        return sacrebleu.corpus_bleu(texts, [references[first:]], tokenize="none", force=True).score

    claim, *others = rows(out, "The two main claims")
    for first, cell in (0, claim[2]), (1, claim[4]):
        gains = [
            bleu(f"derivation{seed}", first) - bleu(f"derivation-undelayed{seed}", first)
            for seed in ("", "-seed2")
        ]
        assert stdev(gains) > 0
        assert cell == f"{fmean(gains):+z.1f} ± {stdev(gains):.1f}"
    assert {row[3] for row in others} == {"…"}
    line, model, text = rows(out, "Table 2")[0]
    assert (line, model) == ("2", "reference")
    assert r"\| \*starred\* \<b\>" in text
