"""Writes an example of each stored format, and what it gives, for `test_formats.py`.

Run it once for a new version, as `python tests/make_formats.py tests/formats/v2`.
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import toy
from click.testing import CliRunner

from wfstdec.cli import main
from wfstdec.commands.jobs.journal import Journal
from wfstdec.text.subwords import Subwords

RNN = {"kind": "rnn", "embedding": 12, "hidden": 12, "dropout": 0.0}
TRANSFORMER = {"width": 16, "heads": 2, "feed_forward": 16}
GRAPH = {"encoder": "gcn", "gcn_layers": 1, "factors": ["upos"], "factor_width": 4}
TREES = {"encoder": "bidirectional-tree-gru", "coverage": "tree", "coverage_width": 4}
# The source's format, the target's representation, [model] and [syntax].
MODELS = {
    "transformer": ("src", "plain", TRANSFORMER, {}),
    "rnn": ("src", "tree", RNN, {}),
    "gcn-lemma": ("src.conllu", "lemma", TRANSFORMER, GRAPH | {"parent_head_layer": 0}),
    "tree-gru": ("src.ptb", "pos", RNN | {"cell": "gru"}, TREES | {"tag_decoder": True}),
}
LEMMAS = {"saw": "see", "chased": "chase", "bit": "bite", "sleeps": "sleep", "runs": "run"}
CONFIG = """\
format_version = 1
predictors = ["nmt:run", "plain=nmt:transformer", "wellformed"]
predictor-weights = [0.5, 1, 1]
beam = 3
length-penalty = 0.8

[set.nmt]
nonterminal_factor = 0.9
"""
DECODINGS = {
    **{name: f"--predictors nmt:{name} -i data/test.{own[0]}" for name, own in MODELS.items()},
    "run": "--predictors nmt:run -i data/test.src",
    "checkpoint": "--predictors nmt:run/checkpoints/0000100 -i data/test.src",
    "config": "--config decode.toml -i data/test.src",
    "lattices": "--predictors fst:lattices.far --no-source",
}
RESUME = "train recipe.toml --data data --out run --resume --device cpu"
UNFINISHED = "decode --predictors nmt:transformer -i data/test.src -o output.txt --resume"
EXPERIMENT = "experiment --data experiment-data --out experiment --languages src tgt --no-train"


def run(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def conllu(words, tags):
    """Each word depends on the last."""
    rows = (
        [n, word, LEMMAS.get(word, word), tag, "_", "_", len(words) * (n < len(words)), "dep"]
        for n, (word, tag) in enumerate(zip(words, tags, strict=True), 1)
    )
    return "".join("\t".join(map(str, row)) + "\t_\t_\n" for row in rows)


def write_corpus(data):
    toy.write_corpus(data, train=48, dev=2, test=3)
    tags = {word: tag for tag, own in toy.LEXICON.items() for pair in own.items() for word in pair}
    for path in [*data.glob("*.src"), *data.glob("*.tgt")]:
        lines = [line.split() for line in path.read_text().splitlines()]
        tagged = [(words, [tags.get(word, "P") for word in words]) for words in lines]
        toy.write_lines(Path(f"{path}.conllu"), [conllu(*each) for each in tagged])
        leaves = (" ".join(map("({1} {0})".format, *each)) for each in tagged)
        toy.write_lines(Path(f"{path}.ptb"), [f"(S {each})" for each in leaves])
    # The trainer's own source subwords hold a normaliser of 240 kB.
    lines = (data / "train.src").read_text().splitlines()
    (data / "source.model").write_bytes(Subwords.learn(lines, 70, normalise=False).serialised)


def write_recipe(path, source, form, model, syntax, **training):
    target = {"train": "train.tgt.conllu", "dev": "dev.tgt.conllu", "format": "conllu"}
    tables = {
        "source": {"train": f"train.{source}", "dev": f"dev.{source}"},
        "target": target if form == "lemma" else {},
        "model": model,
        "syntax": syntax,
        # All the pairs are one batch, so their order does not matter.
        "training": {"batch_tokens": 4000, "learning_rate": 0.03, "warmup": 10} | training,
    }
    tables["source"]["subword_model"] = "source.model"
    toy.write_recipe(path, form, **tables)


def write_examples(scratch):
    write_corpus(data := Path("data"))
    for name, own in MODELS.items():
        write_recipe(recipe := scratch / f"{name}.toml", *own, updates=80)
        run(f"train {recipe} --data data --out {scratch / name}")
        run(f"average {scratch / name} --dtype float16 --out {name}")
    training = {"updates": 103, "schedule": "constant", "checkpoint_every": 100}
    write_recipe(Path("recipe.toml"), "src", "derivation", TRANSFORMER, {}, **training)
    run(f"{RESUME} --max-updates 100")
    Path("decode.toml").write_text(CONFIG)
    run(f"decode {DECODINGS['transformer']} --format lattice -o lattices.far")
    for path in {*data.glob("*.*.*"), *data.glob("test.[pt]*"), data / "dev.tgt"}:
        if not path.name.startswith("test.src"):
            path.unlink()


def write_experiment():
    data = toy.write_corpus(Path("experiment-data"), train=2, dev=1, test=1)
    for path in list(data.glob("*.ptb")):
        path.rename(path.with_suffix(".tgt.ptb"))
    run(EXPERIMENT)
    for path in Path("experiment").iterdir():
        if path.name != "experiment.json":
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def write_unfinished_output():
    """Its one finished line is in capitals, which shows whether a resumed job keeps it."""
    with mock.patch.object(Journal, "finish"):
        run(UNFINISHED)
    first = Path("output.txt").read_text().splitlines()[0]
    (records,) = Path("output.txt.unfinished").glob("*/*.jsonl")
    record = next(each for each in records.read_text().splitlines() if first in each)
    records.write_text(f"\n{record.replace(first, first.upper())}")
    Path("output.txt").write_text(f"{first.upper()}\n")
    Path("output.txt.unfinished", ".lock").unlink(missing_ok=True)


def expectations(scratch):
    decodings = {}
    for name, flags in DECODINGS.items():
        lines = run(f"decode {flags} --format jsonl").splitlines()
        best = [json.loads(line)["hypotheses"][0] for line in lines]
        decodings[name] = {"flags": flags, "best": [[e["text"], e["score"]] for e in best]}
    with chdir(shutil.copytree(".", scratch / "copy")):
        run(RESUME)
        loss = toy.logged(Path("run"), "update")[-1]["loss"]
        run(UNFINISHED)
        output = Path("output.txt").read_text()
    return {
        "decodings": decodings,
        "resume": {"command": RESUME, "loss": loss},
        "unfinished": {"command": UNFINISHED, "output": output},
        "experiment": EXPERIMENT,
    }


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True)
    with chdir(folder), tempfile.TemporaryDirectory() as scratch:
        write_examples(Path(scratch))
        write_experiment()
        write_unfinished_output()
        expected = json.dumps(expectations(Path(scratch)), indent=1)
        Path("expected.json").write_text(f"{expected}\n")
