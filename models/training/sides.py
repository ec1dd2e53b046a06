"""Reads the two sides of a recipe's parallel text."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from wfstdec.errors import WfstdecError
from wfstdec.models.recipe import Recipe, TargetSide
from wfstdec.syntax.projection import projected_tree
from wfstdec.syntax.representation import words_of
from wfstdec.syntax.sentence_files import NO_PARSE, Record, is_comment, read_sentences, records
from wfstdec.syntax.sentences import Sentence
from wfstdec.syntax.spacing import attached_words, joined
from wfstdec.syntax.trees import Tree, TreeError, parse_tree
from wfstdec.text.files import gzipped_or_not, read_lines, require_equal_lengths

Split = Literal["train", "dev"]


class Target(NamedTuple):
    words: Sequence[str]
    tags: Sequence[str] = ()
    lemmas: Sequence[str] = ()
    tree: Tree | None = None
    # For each word, whether no space stands before it. It is empty for tokenised text.
    attached: Sequence[bool] = ()

    def text(self, joint: str = "") -> str:
        """Prints the sentence, with `joint` before each attached word."""
        return joined(self.words, self.attached, joint) if self.attached else " ".join(self.words)


class ParallelFiles:
    """Streams the sentences of one split. A failed parse is None."""

    def __init__(self, recipe: Recipe, data: Path, split: Split) -> None:
        self._source = recipe.source
        self._target = recipe.target
        self.source_path: Path = gzipped_or_not(data / getattr(recipe.source, split))
        self.target_path: Path = gzipped_or_not(data / getattr(recipe.target, split))
        tags = getattr(recipe.target, f"{split}_tags")
        self._tags_path: Path | None = gzipped_or_not(data / tags) if tags else None
        text = getattr(recipe.target, f"{split}_text")
        self._text_path: Path | None = gzipped_or_not(data / text) if text else None

    def check_alignment(self) -> None:
        # Target trees are one to a line, so that a blank line can stand for a failed parse.
        target_format = self._target.format.replace("ptb", "text")
        files = [(self.source_path, self._source.format), (self.target_path, target_format)]
        files += [(path, "text") for path in (self._tags_path, self._text_path) if path]
        lengths = {str(path): _count_sentences(path, form) for path, form in files}
        try:
            require_equal_lengths(lengths)
        except WfstdecError as error:
            hint = "; trees must be one to a line, as `wfstdec convert --to ptb` writes them"
            raise WfstdecError(f"{error}{hint if self._target.format == 'ptb' else ''}") from None
        if not any(lengths.values()):
            raise WfstdecError(f"{self.source_path} is empty")

    def sources(self) -> Iterator[str | Sentence | None]:
        if self._source.format == "text":
            return read_lines(self.source_path)
        return map(_checked, read_sentences(self.source_path, self._source.format))

    def targets(self) -> Iterator[Target | None]:
        targets = self._read_targets()
        if self._tags_path:
            targets = self._with_tags(targets, self._tags_path)
        if self._text_path:
            targets = self._with_spacing(targets, self._text_path)
        return targets

    def _read_targets(self) -> Iterator[Target | None]:
        side, path = self._target, self.target_path
        if side.format == "ptb":
            return map(_of_tree, read_lines(path))
        if side.format == "conllu":
            sentences = map(_checked, read_sentences(path, "conllu"))
            return (_of_conllu(parse, side, path) if parse else None for parse in sentences)
        if side.format == "columns":
            return (_of_columns(record, side, path) for record in records(path, "columns"))
        return (Target([word.text for word in words_of(line)]) for line in read_lines(path))

    def _with_tags(self, targets: Iterator[Target | None], path: Path) -> Iterator[Target | None]:
        for number, (target, line) in enumerate(zip(targets, read_lines(path), strict=True), 1):
            tags = [tag.text for tag in words_of(line)]
            if target and len(tags) != len(target.words):
                raise WfstdecError(
                    f"{path}, line {number}: {len(tags)} tag(s) for the {len(target.words)} "
                    f"word(s) of that sentence of {self.target_path}"
                )
            yield target and target._replace(tags=tags)

    def _with_spacing(
        self, targets: Iterator[Target | None], path: Path
    ) -> Iterator[Target | None]:
        for number, (target, line) in enumerate(zip(targets, read_lines(path), strict=True), 1):
            if target is None:
                yield None
                continue
            attached = attached_words(target.words, line)
            if attached is None:
                raise WfstdecError(
                    f"{path}, line {number}: the words of that sentence of {self.target_path} "
                    f"do not spell this text: {' '.join(target.words)!r}"
                )
            yield target._replace(attached=attached)


def _count_sentences(path: Path, form: str) -> int:
    return sum(1 for _ in (read_lines(path) if form == "text" else records(path, form)))


def _checked(sentence: str | Sentence) -> Sentence | None:
    assert isinstance(sentence, Sentence)
    if sentence.error and not sentence.error.endswith(NO_PARSE):
        raise WfstdecError(sentence.error)
    return sentence if sentence.words else None


def _of_tree(line: str) -> Target | None:
    try:
        tree = parse_tree(line)
    except TreeError:
        return None
    return Target(tree.words(), tree.tags(), tree=tree)


def _of_conllu(sentence: Sentence, side: TargetSide, path: Path) -> Target:
    columns = (sentence.columns[name] for name in str(side.tag_column).split("+"))
    tags = ["+".join(parts).replace(" ", "_") for parts in zip(*columns, strict=True)]
    if side.representation in ("tree", "derivation"):
        if sentence.heads is None:
            raise WfstdecError(f"{path}: {sentence.text!r} has no heads to project phrases from")
        tree = projected_tree(sentence, tags)
        return Target(sentence.words, tree.tags(), tree=tree)
    pairs = zip(sentence.words, sentence.columns["lemma"], strict=True)
    return Target(sentence.words, tags, [word if lemma == "_" else lemma for word, lemma in pairs])


def _of_columns(record: Record, side: TargetSide, path: Path) -> Target:
    column = int(side.tag_column)
    words = []
    tags = []
    for number, line in record:
        if is_comment(line):
            continue
        fields = line.split("\t") if "\t" in line else line.split()
        if len(fields) < column or not (fields[0].strip() and fields[column - 1].strip()):
            raise WfstdecError(f"{path}, line {number}: no word with a tag in column {column}")
        words.append(fields[0].strip())
        tags.append("_".join(fields[column - 1].split()))
    return Target(words, tags)
