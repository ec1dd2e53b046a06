"""Learns a new model's tokenizers and labels from its training data."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from wfstdec.errors import WfstdecError
from wfstdec.models.folder import ModelConfig
from wfstdec.models.networks.syntax.controls import controlled_tags
from wfstdec.models.networks.syntax.features import learn_inventories
from wfstdec.models.networks.syntax.tags import TAGS
from wfstdec.models.recipe import Preprocessing, Recipe, Side
from wfstdec.models.training.sides import ParallelFiles, Target
from wfstdec.syntax.linearise import Labels, Symbol
from wfstdec.syntax.representation import Representation, SeenForm
from wfstdec.syntax.sentences import Sentence, as_sentence
from wfstdec.syntax.spacing import Contraction
from wfstdec.text.files import gzipped_or_not, read_lines
from wfstdec.text.subwords import BOUNDARY, Subwords

_DUMMY_TAG = "X"
# Contractions are collected from so many lines, and must give the splits of nearly all of those.
_CONTRACTION_SAMPLE = 50_000
_MAX_MISSED_SHARE = 0.005
_MAX_CONTRACTIONS = 2000


def model_parts(
    recipe: Recipe, data: Path
) -> tuple[ModelConfig, Subwords, Subwords, list[SeenForm]]:
    """Returns the arguments of `TranslationModel`."""
    source, target, syntax = recipe.source, recipe.target, recipe.syntax
    files = ParallelFiles(recipe, data, "train")
    has_nonterminals = target.representation != "plain"
    has_labels = has_nonterminals or recipe.uses_tags or target.format == "ptb"
    tags, phrases = _labels(files) if has_labels else ((), ())
    if syntax.control == "dummy":
        tags = (_DUMMY_TAG,)
    inventories = dict(learn_inventories(syntax, _sentences(files)))
    if syntax.tag_decoder:
        inventories[TAGS] = tags

    source_text = _subword_text(source, data, _source_lines(files, bool(syntax.training_needs)))
    source_subwords = _subwords(source, "source", data, map(source.apply, source_text))
    has_lemmas = target.representation == "lemma"
    target_text = _subword_text(target, data, _target_lines(files, has_lemmas))
    target_subwords = _subwords(target, "target", data, target_text)

    attaches_words = target.train_text is not None
    config = ModelConfig(
        model=recipe.model,
        source=Preprocessing(lowercase=source.lowercase, remove_spaces=source.remove_spaces),
        representation=target.representation,
        tags=tags if has_nonterminals else (),
        phrases=phrases if has_nonterminals else (),
        syntax=syntax,
        inventories=inventories,
        attaches_words=attaches_words,
        contractions=_contractions(files, target_subwords) if attaches_words else (),
    )
    forms = _word_forms(files, config) if has_lemmas else []
    return config, source_subwords, target_subwords, forms


def tags_of(target: Target, config: ModelConfig) -> Sequence[str]:
    """Returns the true tags, or those of the model's control."""
    if config.syntax.control == "none":
        return target.tags
    values = config.tags or config.inventories[TAGS]
    return controlled_tags(config.syntax.control, target.words, values)


def _sentences(files: ParallelFiles) -> Iterator[Sentence]:
    return (as_sentence(source) for source in files.sources() if source is not None)


def _source_lines(files: ParallelFiles, as_words: bool) -> Iterator[str]:
    for sentence in _sentences(files):
        yield " ".join(sentence.words) if as_words else sentence.text


def _target_lines(files: ParallelFiles, with_lemmas: bool) -> Iterator[str]:
    for target in filter(None, files.targets()):
        yield target.text(BOUNDARY)
        # A lemma may have a character that no word has.
        if with_lemmas:
            yield " ".join(target.lemmas)


def _labels(files: ParallelFiles) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Collects the tags and the labels of phrases."""
    tags: set[str] = set()
    phrases: set[str] = set()
    for target in filter(None, files.targets()):
        tags.update(target.tags)
        below_root = list(target.tree.nodes())[1:] if target.tree else ()
        phrases.update(node.label for node in below_root if node.word is None)
    if not tags:
        raise WfstdecError(f"{files.target_path} holds no bracketed tree on a line of its own")
    if tags == {"_"}:
        raise WfstdecError(f"{files.target_path} has no tags: choose another target.tag_column")
    return tuple(sorted(tags)), tuple(sorted(phrases))


def _word_forms(files: ParallelFiles, config: ModelConfig) -> list[SeenForm]:
    counts = Counter[tuple[str, str, str]]()
    for target in filter(None, files.targets()):
        counts.update(zip(tags_of(target, config), target.lemmas, target.words, strict=True))
    return [(*form, times) for form, times in sorted(counts.items())]


def _contractions(files: ParallelFiles, subwords: Subwords) -> tuple[Contraction, ...] | None:
    """Lists the pairs of attached words that SentencePiece would split otherwise in raw text.

    Returns None if no such list gives the splits of training, as in a language without spaces.
    """
    sample = list(itertools.islice(filter(None, files.targets()), _CONTRACTION_SAMPLE))
    contractions: set[Contraction] = set()
    for target in sample:
        pairs = itertools.compress(itertools.pairwise(target.words), target.attached[1:])
        for first, second in pairs:
            apart = subwords.encode(first) + subwords.encode_attached(second)
            if subwords.encode(first + second) != apart:
                contractions.add((first, second))
    if len(contractions) > _MAX_CONTRACTIONS:
        return None

    plain = Representation("plain", subwords, Labels(), contractions=contractions)
    misses = 0
    for target in sample:
        words = [Symbol(word, is_word=True) for word in target.words]
        misses += plain.encode_text(target.text()) != plain.encode(words, target.attached)
    return None if misses > _MAX_MISSED_SHARE * len(sample) else tuple(sorted(contractions))


def _subword_text(side: Side, data: Path, default: Iterable[str]) -> Iterable[str]:
    return read_lines(gzipped_or_not(data / side.subword_text)) if side.subword_text else default


def _subwords(side: Side, name: str, data: Path, text: Iterable[str]) -> Subwords:
    if side.subword_model:
        return Subwords.load(data / side.subword_model)
    failures: list[WfstdecError] = []

    def guarded() -> Iterator[str]:
        """SentencePiece would turn a reader's error into one of its own."""
        try:
            yield from text
        except WfstdecError as error:
            failures.append(error)

    try:
        # Targets are not normalised, so that the model prints what the corpus has.
        subwords = Subwords.learn(guarded(), side.subwords, normalise=name == "source")
    except WfstdecError as error:
        path = gzipped_or_not(data / (side.subword_text or side.train))
        failures.append(WfstdecError(f"{path}: {name}.subwords: {error}"))
    if failures:
        raise failures[0]
    return subwords
