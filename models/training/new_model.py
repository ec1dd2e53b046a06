"""Learns a new model's tokenizers and labels from its training data."""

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
from wfstdec.syntax.representation import SeenForm
from wfstdec.syntax.sentences import Sentence, as_sentence
from wfstdec.text.files import gzipped_or_not, read_lines
from wfstdec.text.subwords import Subwords

_DUMMY_TAG = "X"


def model_parts(
    recipe: Recipe, data: Path
) -> tuple[ModelConfig, Subwords, Subwords, list[SeenForm]]:
    """The arguments of `TranslationModel`."""
    source, target, syntax = recipe.source, recipe.target, recipe.syntax
    files = ParallelFiles(recipe, data, "train")
    tags, phrases = _labels(files) if target.format == "ptb" or recipe.uses_tags else ((), ())
    tags = (_DUMMY_TAG,) if syntax.control == "dummy" else tags
    inventories = learn_inventories(syntax, _sentences(files))
    has_syntax = target.representation != "plain"
    config = ModelConfig(
        model=recipe.model,
        source=Preprocessing(lowercase=source.lowercase, remove_spaces=source.remove_spaces),
        representation=target.representation,
        tags=tags if has_syntax else (),
        phrases=phrases if has_syntax else (),
        syntax=syntax,
        inventories=inventories | ({TAGS: tags} if syntax.tag_decoder else {}),
    )
    source_text = (
        " ".join(s.words) if syntax.training_needs else s.text for s in _sentences(files)
    )
    target_text = _written(files, with_lemmas=target.representation == "lemma")
    forms = Counter[tuple[str, str, str]]()
    for each in filter(None, files.targets()) if target.representation == "lemma" else ():
        forms.update(zip(tags_of(each, config), each.lemmas, each.words, strict=True))
    return (
        config,
        _subwords(source, "source", data, map(source.apply, _text(source, data, source_text))),
        _subwords(target, "target", data, _text(target, data, target_text)),
        [(*key, times) for key, times in sorted(forms.items())],
    )


def tags_of(target: Target, config: ModelConfig) -> Sequence[str]:
    """The true ones, or the control's."""
    if config.syntax.control == "none":
        return target.tags
    values = config.tags or config.inventories[TAGS]
    return controlled_tags(config.syntax.control, target.words, values)


def _sentences(files: ParallelFiles) -> Iterator[Sentence]:
    return (as_sentence(each) for each in files.sources() if each is not None)


def _written(files: ParallelFiles, with_lemmas: bool) -> Iterator[str]:
    """A lemma may have a character that no word has."""
    for target in filter(None, files.targets()):
        yield " ".join(target.words)
        if with_lemmas:
            yield " ".join(target.lemmas)


def _labels(files: ParallelFiles) -> tuple[tuple[str, ...], tuple[str, ...]]:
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


def _text(side: Side, data: Path, own: Iterable[str]) -> Iterable[str]:
    return read_lines(gzipped_or_not(data / side.subword_text)) if side.subword_text else own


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
        learnt = Subwords.learn(guarded(), side.subwords, normalise=name == "source")
    except WfstdecError as error:
        path = gzipped_or_not(data / (side.subword_text or side.train))
        failures.append(WfstdecError(f"{path}: {name}.subwords: {error}"))
    if failures:
        raise failures[0]
    return learnt
