"""Measures each tree or graph encoder's training speed against its baseline's, on one thread."""

import itertools
import tempfile
import time
from pathlib import Path

import click
import torch
from measuring import device, device_option, print_header, print_row

from wfstdec.core.devices import resolve_device
from wfstdec.models.folder import TranslationModel
from wfstdec.models.recipe import Recipe
from wfstdec.models.training.batches import Batches
from wfstdec.models.training.corpus import encode_corpus
from wfstdec.models.training.new_model import model_parts
from wfstdec.models.training.optimiser import Optimiser

# Each baseline has the models that are compared with it.
MODELS = {
    "rnn": ["child-sum-tree-lstm", "gcn", "neighbourhood", "neighbourhood-attended"],
    "convolutional": ["gcn-convolutional"],
    "bag-of-words": ["gcn-bag-of-words"],
    "rnn-en-ja": ["n-ary-tree-lstm", "tree-gru", "bidirectional-tree-gru", "tree-coverage"],
}


class Updates:
    """Times training on one pass over the dev set, whose sentences are like those of training."""

    def __init__(self, name: str, data: Path, subwords: Path) -> None:
        """Models that learn their subwords from one text share them, through that folder."""
        recipe_path = Path(f"enja/lecture-{name}")
        original = Recipe.load(recipe_path)
        subword_files = {}
        keys = []
        for side_name, side in {"source": original.source, "target": original.target}.items():
            keys.append(f"{side_name}.train={side.dev}")
            path = subwords / f"{side_name}-{side.subword_text}"
            if path.exists():
                keys.append(f"{side_name}.subword_model={path}")
            subword_files[side_name] = path
        recipe = Recipe.load(recipe_path, keys)
        model = TranslationModel(*model_parts(recipe, data))
        subword_files["source"].write_bytes(model.source.serialised)
        subword_files["target"].write_bytes(model.target.subwords.serialised)

        training = recipe.training
        torch_device = resolve_device(device())
        corpus = encode_corpus(model, recipe, data, "dev")
        start_token = model.target.vocabulary.eos
        batches = Batches(
            corpus, training.batch_tokens, start_token, torch_device, training.batch_sentences
        )
        self._batches = list(batches.one_pass())
        self._optimiser = Optimiser(model.network.to(torch_device), training, torch_device)
        self.pairs = len(corpus.sources)

    def speed(self) -> float:
        start = time.perf_counter()
        for batch in self._batches:
            self._optimiser.update([batch], 1e-4)
        return self.pairs / (time.perf_counter() - start)


@click.command(help=__doc__)
@click.option("--data", required=True, type=Path, help="Holds enja/.")
@click.option("--repeats", default=3, help="The best of this many times counts.")
@device_option
def main(data: Path, repeats: int) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    with tempfile.TemporaryDirectory() as folder:
        names = itertools.chain(MODELS, *MODELS.values())
        runs = {name: Updates(name, data / "enja", Path(folder)) for name in names}
    # The models take turns, so that a slow spell of the machine hits them alike.
    rounds = [{name: run.speed() for name, run in runs.items()} for _ in range(repeats)]
    best = {name: max(speeds[name] for speeds in rounds) for name in runs}
    print_header("Model", "Baseline", "Pairs a second", "× baseline")
    for baseline, names in MODELS.items():
        for name in names:
            print_row(name, baseline, round(best[name]), best[name] / best[baseline])


if __name__ == "__main__":
    main()
