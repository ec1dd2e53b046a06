"""A toy language pair that a tiny Transformer learns in seconds, and recipes for it.

The target is a fragment of English with trees. The source is verb-final, has a word of its own for
each target word, and marks the subject and the object.
"""

import gzip
import json
import random
from typing import NamedTuple

import torch

from wfstdec.models.recipe import Recipe
from wfstdec.models.training.trainer import Trainer
from wfstdec.syntax.trees import ROOT, Tree

LEXICON = {
    "DT": {"the": "その", "a": "ある"},
    "JJ": {"red": "赤い", "small": "小さい", "old": "古い"},
    "NN": {"cat": "猫", "dog": "犬", "bird": "鳥", "fish": "魚", "horse": "馬"},
    "PRP": {"it": "それ", "you": "君"},
    "VBD": {"saw": "見た", "chased": "追った", "bit": "噛んだ"},
    "VBZ": {"sleeps": "寝る", "runs": "走る"},
    ".": {".": "。"},
}
NOUN_PHRASES = [["DT", "NN"], ["DT", "NN"], ["DT", "JJ", "NN"], ["DT", "JJ", "NN"], ["PRP"]]


class Pair(NamedTuple):
    source: str
    tree: Tree

    @property
    def target(self):
        return " ".join(self.tree.words())


def pairs(count, seed=0):
    """`count` different pairs, of the 5,000 or so that the grammar has."""
    generator = random.Random(seed)
    found = {}
    while len(found) < count:
        pair = _sentence(generator)
        found[pair.source] = pair
    return list(found.values())


def write_corpus(folder, train=600, dev=20, test=30, seed=0):
    """Writes `{train,dev,test}.{src,tgt,ptb}`, with no pair twice, and returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    every = pairs(train + dev + test, seed)
    random.Random(seed).shuffle(every)
    splits = {"train": every[:train], "dev": every[train:][:dev], "test": every[train + dev :]}
    for name, split in splits.items():
        write_lines(folder / f"{name}.src", [pair.source for pair in split])
        write_lines(folder / f"{name}.tgt", [pair.target for pair in split])
        write_lines(folder / f"{name}.ptb", [pair.tree for pair in split])
    return folder


def write_recipe(path, representation="plain", **changes):
    """Writes a recipe for `write_corpus` that learns the task, and returns its path.

    `changes` are tables, as in `training={"updates": 2}`. With `target={"subwords": 35}`, words
    take several pieces.
    """
    form, suffix = ("text", "tgt") if representation == "plain" else ("ptb", "ptb")
    tables = {
        "source": {"train": "train.src", "dev": "dev.src", "subwords": 200},
        "target": {
            "representation": representation,
            "format": form,
            "train": f"train.{suffix}",
            "dev": f"dev.{suffix}",
            "subword_text": "train.tgt",
            "subwords": 200,
        },
        "model": {
            "width": 32,
            "heads": 4,
            "encoder_layers": 1,
            "decoder_layers": 1,
            "feed_forward": 64,
            "dropout": 0.0,
        },
        "training": {
            "updates": 400,
            "batch_tokens": 1000 if representation == "tree" else 400,
            "learning_rate": 0.01,
            "warmup": 30,
            "schedule": "linear",
            "precision": "float32",
            "checkpoint_every": 1000,
        },
    }
    lines = []
    for name in tables | changes:
        own = changes.get(name, {})
        table = own if "kind" in own else tables.get(name, {}) | own
        lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    write_lines(path, lines)
    return path


def train(
    data,
    out,
    representation="plain",
    *,
    translate=lambda model, sources: list(sources),
    max_updates=None,
    resume=False,
    **changes,
):
    """Trains on the CPU with no search for dev BLEU, and returns `out`."""
    recipe = Recipe.load(write_recipe(out.with_suffix(".toml"), representation, **changes))
    Trainer(recipe, data, out, translate, torch.device("cpu"), resume).train(max_updates)
    return out


@torch.no_grad()
def training_pass(model, line, ids):
    """The log-probabilities after each prefix of `ids`, with no cache."""
    source = torch.tensor([model.encode_annotated(line).ids])
    previous = torch.tensor([[model.target.vocabulary.eos, *ids]])
    states = model.network(source, torch.ones_like(source, dtype=torch.bool), previous)
    return model.network.logits(states)[0].log_softmax(1)


def own_score(model, line, tokens):
    vocabulary = model.target.vocabulary
    ids = [vocabulary.ids[token] for token in tokens]
    steps = training_pass(model, line, ids)
    return float(steps[range(len(ids) + 1), [*ids, vocabulary.eos]].sum())


def logged(run_folder, event):
    records = map(json.loads, (run_folder / "log.jsonl").read_text().splitlines())
    return [record for record in records if record["event"] == event]


def model_files(folder):
    names = ["config.json", "model.safetensors", "source.model", "target.model"]
    return {name: (folder / name).read_bytes() for name in names}


def write_lines(path, lines):
    content = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def _sentence(generator):
    def word(tag):
        return Tree(tag, word=generator.choice(list(LEXICON[tag])))

    def noun_phrase():
        return Tree("NP", [word(tag) for tag in generator.choice(NOUN_PHRASES)])

    subject, stop = noun_phrase(), word(".")
    verb, *objects = [word("VBD"), noun_phrase()] if generator.random() < 0.7 else [word("VBZ")]
    source = [_translate(subject), "が", *(f"{_translate(phrase)} を" for phrase in objects)]
    tree = Tree(ROOT, [Tree("S", [subject, Tree("VP", [verb, *objects]), stop])])
    return Pair(" ".join([*source, _translate(verb), _translate(stop)]), tree)


def _translate(tree):
    return " ".join(LEXICON[node.label][node.word] for node in tree.nodes() if node.word)
