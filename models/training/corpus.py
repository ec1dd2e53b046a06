"""Checks a recipe's parallel text, and encodes it."""

import itertools
from pathlib import Path

from tqdm import tqdm

from wfstdec.errors import WfstdecError
from wfstdec.models.folder import TranslationModel
from wfstdec.models.networks.syntax.features import FIRST_VALUE, UNKNOWN, require
from wfstdec.models.networks.syntax.tags import END, TAGS
from wfstdec.models.recipe import Recipe
from wfstdec.models.training.new_model import tags_of
from wfstdec.models.training.sequences import Corpus
from wfstdec.models.training.sides import ParallelFiles, Split, Target
from wfstdec.syntax.linearise import Symbol, linearise
from wfstdec.syntax.sentences import as_sentence
from wfstdec.text.files import gzipped_or_not, naming, read_lines


def check_alignment(recipe: Recipe, data: Path) -> None:
    """Reads every file once, so that a bad one is refused before any work."""
    ParallelFiles(recipe, data, "train").check_alignment()
    ParallelFiles(recipe, data, "dev").check_alignment()
    for side in (recipe.source, recipe.target):
        text = None if side.subword_model else side.subword_text
        if text and not sum(1 for _ in read_lines(gzipped_or_not(data / text))):
            raise WfstdecError(f"{data / text} is empty")


def encode_corpus(model: TranslationModel, recipe: Recipe, data: Path, split: Split) -> Corpus:
    corpus = Corpus()
    files = ParallelFiles(recipe, data, split)
    tag_ids = dict(zip(model.config.inventories.get(TAGS, ()), itertools.count(FIRST_VALUE)))
    needs = recipe.syntax.training_needs if recipe.syntax.control == "none" else []
    pairs = zip(files.sources(), files.targets(), strict=True)
    shown = tqdm(pairs, f"encoding {split}", unit="pair", leave=False, disable=None)
    for number, (source_sentence, target_sentence) in enumerate(shown, 1):
        if source_sentence is None or target_sentence is None:
            corpus.skip("failed_parse", number)
            continue
        try:
            target = model.target.encode(_symbols(model, target_sentence), target_sentence.attached)
        except WfstdecError:
            corpus.skip("unknown_label", number)
            continue
        target.append(model.target.vocabulary.eos)
        if needs:
            with naming(f"{files.source_path}, sentence {number}"):
                require(as_sentence(source_sentence), needs)
        source, features = model.encode_annotated(source_sentence)
        if len(source) == 1 or len(target) == 1:
            corpus.skip("empty", number)
        elif len(source) > recipe.source.max_tokens or len(target) > recipe.target.max_tokens:
            corpus.skip("too_long", number)
        else:
            corpus.sources.append(source)
            corpus.targets.append(target)
            if features:
                corpus.features.append(itertools.chain.from_iterable(features))
            if tag_ids:
                tags = tags_of(target_sentence, model.config)
                corpus.tags.append([*(tag_ids.get(tag, UNKNOWN) for tag in tags), END])
    if not corpus.sources:
        raise WfstdecError(
            f"{files.source_path} and {files.target_path} have no usable pair: "
            f"{corpus.describe_skipped()}"
        )
    return corpus


def _symbols(model: TranslationModel, target: Target) -> list[Symbol]:
    form = model.config.representation
    if form == "tree" or form == "derivation":
        assert target.tree
        return linearise(target.tree, form)
    if form == "plain":
        return [Symbol(word, is_word=True) for word in target.words]
    words = target.lemmas if form == "lemma" else target.words
    symbols = []
    for tag, word in zip(tags_of(target, model.config), words, strict=True):
        symbols += [Symbol(tag), Symbol(word, is_word=True)]
    return symbols
