"""The annotation that a control makes up, on the source side and on the target side."""

from collections import Counter

import pytest
import torch
import toy

from wfstdec import Sentence
from wfstdec.models.folder import TranslationModel
from wfstdec.models.networks.syntax.controls import controlled_tags
from wfstdec.models.networks.syntax.features import FIRST_VALUE, Features
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.networks.syntax.tags import END, TAGS
from wfstdec.models.recipe import Recipe
from wfstdec.models.training.batches import Batches
from wfstdec.models.training.corpus import encode_corpus
from wfstdec.models.training.new_model import model_parts
from wfstdec.syntax.trees import parse_tree

WORDS = ["the", "cat", "saw", "it"]
SUBWORD_COUNTS = [1, 2, 1, 1]
TREE = parse_tree("(S (NP (D the) (N cat)) (VP (V saw) (P it)))")
PARSED = Sentence(WORDS, {"deprel": ["det", "nsubj", "root", "obj"]}, [2, 3, 0, 3], TREE)


@pytest.mark.parametrize("control", ["random", "dummy"])
@pytest.mark.parametrize(
    "settings",
    [
        {"encoder": "child-sum-tree-lstm"},
        {"encoder": "tree-gru"},
        {"neighbourhood": "attended"},
        {"parent_head_layer": 0},
    ],
    ids=str,
)
def test_a_control_reads_a_linear_tree_in_place_of_the_parse(control, settings):
    left_branching = parse_tree("(X (X (X (X the) (X cat)) (X saw)) (X it))")
    linear = Sentence(WORDS, heads=[0, 1, 2, 3], tree=left_branching)
    true_features = Features(Syntax(**settings), {})
    control_features = Features(Syntax(control=control, **settings), {})
    rows = control_features.of(PARSED, SUBWORD_COUNTS)
    assert rows == true_features.of(linear, SUBWORD_COUNTS)
    assert rows != true_features.of(PARSED, SUBWORD_COUNTS)


def test_random_tags_are_drawn_evenly_and_afresh_for_each_sentence():
    values = ["A", "B", "C", "D"]
    draws = [controlled_tags("random", ["the", "cat", str(n)], values) for n in range(400)]
    # The first two words are always the same, and all 16 pairs of tags should be as likely.
    pairs = Counter((tags[0], tags[1]) for tags in draws)
    assert len(pairs) == 16
    assert 10 < min(pairs.values()) <= max(pairs.values()) < 45


def training_tags(folder, representation, control):
    """Returns the tags that the only training sentence is taught, and the model's inventory."""
    target = {"format": "ptb", "train": "train.ptb", "dev": "dev.ptb"}
    syntax = {"control": control, "tag_decoder": representation == "plain"}
    path = toy.write_recipe(folder / "recipe.toml", representation, target=target, syntax=syntax)
    recipe = Recipe.load(path)
    model = TranslationModel(*model_parts(recipe, folder))
    vocabulary = model.target.vocabulary
    corpus = encode_corpus(model, recipe, folder, "train")
    (batch,) = Batches(corpus, 1000, vocabulary.eos, torch.device("cpu")).one_pass()
    if representation == "pos":
        tokens = [vocabulary.tokens[token] for token in batch.targets]
        return [token for token in tokens if token in model.config.tags], model.config.tags
    inventory = model.config.inventories[TAGS]
    *tag_ids, end = batch.tags[0].tolist()
    assert end == END
    return [inventory[tag - FIRST_VALUE] for tag in tag_ids], inventory


@pytest.mark.parametrize("representation", ["pos", "plain"], ids=["interleaved", "tag-decoder"])
def test_a_control_replaces_the_target_tags(tmp_path, representation):
    toy.write_lines(tmp_path / "train.src", ["その 猫 が それ を 見た"])
    toy.write_lines(tmp_path / "train.tgt", [" ".join(WORDS)])
    toy.write_lines(tmp_path / "train.ptb", [TREE])

    true_tags, inventory = training_tags(tmp_path, representation, "none")
    assert true_tags == ["D", "N", "V", "P"]
    random_tags, _ = training_tags(tmp_path, representation, "random")
    assert random_tags == controlled_tags("random", WORDS, inventory) != true_tags
    dummy_tags, (only_tag,) = training_tags(tmp_path, representation, "dummy")
    assert dummy_tags == [only_tag] * len(WORDS)
