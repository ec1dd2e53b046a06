"""What a training recipe may say. `docs/recipes.md` is made from the keys' docstrings."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from wfstdec.errors import WfstdecError
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.shapes import Architecture, RnnShape, TransformerShape
from wfstdec.syntax.linearise import Form
from wfstdec.syntax.sentence_files import InputFormat, format_of
from wfstdec.syntax.sentences import COLUMNS
from wfstdec.text.settings import Fraction, Settings, assign, read_toml

Precision = Literal["auto", "float32", "bfloat16", "float16"]
BleuTokenizer = Literal["none", "13a", "intl", "char", "zh"]
TargetRepresentation = Form | Literal["lemma"]

BUNDLED_RECIPES = Path(__file__).parent / "configs"
_HOW_TO_GIVE_TAGS = 'set format = "ptb", "conllu" or "columns", or give train_tags and dev_tags'


class Preprocessing(Settings):
    """What is done to a source line before SentencePiece, in training and in decoding."""

    lowercase: bool = False
    """Lower-cases the source, in decoding too."""
    remove_spaces: bool = False
    """Deletes the source's white space, in decoding too."""

    def apply(self, text: str) -> str:
        if self.remove_spaces:
            text = "".join(text.split())
        return text.lower() if self.lowercase else text


class Side(Settings):
    train: str
    """The training file."""
    dev: str
    """The file for dev loss and BLEU."""
    subwords: PositiveInt = 8000
    """The most SentencePiece BPE pieces to learn; a small text gives fewer. They are the merges,
    every character of the text, `<unk>` and `</s>`. Non-terminals come on top."""
    subword_text: str | None = None
    """Plain text to learn them from, in place of `train`'s words and lemmas. The same text and size
    give the same subwords."""
    subword_model: str | None = None
    """A SentencePiece model to use instead, such as another model's `target.model`."""
    max_tokens: PositiveInt = 256
    """The longest sequence to train on, with non-terminals and `</s>`."""

    @model_validator(mode="before")
    @classmethod
    def _format_from_name(cls, table: Any) -> Any:
        is_named = isinstance(table, dict) and isinstance(table.get("train"), str)
        return {"format": format_of(table["train"]), **table} if is_named else table


class SourceSide(Side, Preprocessing):
    format: InputFormat = "text"
    """Unless it is given, the name of `train` decides it."""


class TargetSide(Side):
    representation: TargetRepresentation = "plain"
    """`pos` puts any tag before each word."""
    format: InputFormat | Literal["columns"] = "text"
    """As for the source. Bracketed trees are one to a line, and CoNLL-U's are projected."""
    tag_column: PositiveInt | str = "upos"
    """The tags' columns in CoNLL-U, or their column's number in `columns`."""
    train_tags: str | None = None
    """A file with a line of tags for each sentence."""
    dev_tags: str | None = None
    """The same for `dev`."""
    train_text: str | None = None
    """The sentences as they are printed. The model then writes detokenised text."""
    dev_text: str | None = None
    """The same for `dev`."""

    @property
    def has_tags(self) -> bool:
        return self.format != "text" or self.train_tags is not None

    @model_validator(mode="after")
    def _files_have_what_it_needs(self) -> Self:
        form, column = self.representation, self.tag_column
        if form in ("tree", "derivation") and self.format not in ("ptb", "conllu"):
            raise ValueError(f'{form} is made from trees: set format = "ptb" or "conllu"')
        if form == "lemma" and self.format != "conllu":
            raise ValueError('lemmas are read from CoNLL-U: set format = "conllu"')
        if form == "pos" and not self.has_tags:
            raise ValueError(f"pos needs tags: {_HOW_TO_GIVE_TAGS}")
        if (self.train_tags is None) != (self.dev_tags is None):
            raise ValueError("give both train_tags and dev_tags")
        if (self.train_text is None) != (self.dev_text is None):
            raise ValueError("give both train_text and dev_text")
        if form == "lemma" and self.train_text:
            raise ValueError("lemma writes tokenised text: leave out train_text")
        if form in ("tree", "derivation") and self.train_tags:
            raise ValueError(f"{form} takes its tags from the trees: leave out train_tags")
        if self.format == "columns" and not isinstance(column, int):
            raise ValueError("set tag_column to the number of the tags' column, from 1")
        if self.format == "conllu" and not {*str(column).split("+")} <= {*COLUMNS}:
            raise ValueError(f"tag_column is one of {', '.join(COLUMNS)}, or several joined by +")
        return self


class Training(Settings):
    updates: PositiveInt | None = None
    """The length of the run."""
    passes: PositiveFloat | None = None
    """The same, in passes over the data. One of the two is required; with both, the shorter
    holds."""
    batch_tokens: PositiveInt = 4096
    """The most tokens on either side of a batch, with padding. A longer pair is a batch of its
    own."""
    batch_sentences: PositiveInt | None = None
    """The most pairs in a batch."""
    batches_per_update: PositiveInt = 1
    """Delayed SGD: the gradient is that of the mean loss over the target tokens of all these
    batches. An update may span two passes, so no batch is dropped."""
    learning_rate: PositiveFloat = 1e-3
    """AdamW's peak rate."""
    warmup: NonNegativeInt = 4000
    """Updates over which the rate rises linearly to its peak."""
    schedule: Literal["inverse-sqrt", "linear", "constant"] = "inverse-sqrt"
    """The rate after warm-up. `linear` reaches zero after the last update."""
    betas: tuple[Fraction, Fraction] = (0.9, 0.98)
    """AdamW's betas."""
    weight_decay: NonNegativeFloat = 0.0
    """For matrices and embeddings only."""
    clip_norm: NonNegativeFloat = 1.0
    """The largest gradient norm; 0 is no limit."""
    label_smoothing: Fraction = 0.1
    """The probability that is spread over the whole vocabulary."""
    precision: Precision = "auto"
    """Weights stay float32, and float16 has loss scaling. `auto` is bfloat16 where a GPU or x86 CPU
    has it natively, else float16 on CUDA and float32 elsewhere."""
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 1
    """For weights, dropout and batch order."""
    checkpoint_every: PositiveInt = 1000
    """Updates between checkpoints, each with a dev score."""
    checkpoints_per_pass: PositiveInt | None = None
    """Takes the place of `checkpoint_every`."""
    dev_tokenize: BleuTokenizer = "none"
    """sacreBLEU's tokenizer for dev BLEU, which is of greedy translations."""
    patience: NonNegativeInt = 0
    """Stop after this many checkpoints with no better dev BLEU; 0 never stops. A BLEU that stays at
    zero during warm-up counts."""
    min_gain: NonNegativeFloat = 0.0
    """A dev BLEU counts as better only if it beats the best by more than this."""
    average_last: PositiveInt = 1
    """The model is the mean of this many last checkpoints, also after an early stop."""
    saved_dtype: Literal["float32", "float16"] = "float32"
    """`float16` halves the size of the model."""

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.updates is None and self.passes is None:
            raise ValueError("give updates or passes")
        return self

    def schedule_in_updates(self, batches_per_pass: int) -> tuple[int, int]:
        """Returns the last update, and the number of updates between checkpoints."""
        per_pass = batches_per_pass / self.batches_per_update
        ends = [self.updates] if self.updates else []
        if self.passes:
            ends.append(math.ceil(self.passes * per_pass))
        if self.checkpoints_per_pass:
            return min(ends), math.ceil(per_pass / self.checkpoints_per_pass)
        return min(ends), self.checkpoint_every


class Recipe(Settings):
    format_version: Literal[1] = 1
    source: SourceSide
    target: TargetSide
    model: Architecture = TransformerShape()
    syntax: Syntax = Syntax()
    training: Training

    @property
    def uses_tags(self) -> bool:
        return self.syntax.tag_decoder or self.target.representation in ("pos", "lemma")

    @model_validator(mode="after")
    def _syntax_fits(self) -> Self:
        syntax, shape, needs = self.syntax, self.model, self.syntax.training_needs
        if not isinstance(shape, RnnShape):
            if syntax.coverage != "none" or syntax.neighbourhood == "attended":
                raise ValueError('coverage and an attended neighbourhood need model.kind = "rnn"')
            if (syntax.parent_head_layer or 0) >= shape.encoder_layers:
                raise ValueError(
                    f"syntax.parent_head_layer counts from 0, and the encoder has "
                    f"{shape.encoder_layers} layer(s)"
                )
        elif syntax.parent_head_layer is not None:
            raise ValueError("syntax.parent_head_layer needs a Transformer's self-attention")
        if syntax.tag_decoder and not self.target.has_tags:
            raise ValueError(f"syntax.tag_decoder needs tags: under [target], {_HOW_TO_GIVE_TAGS}")
        formats = ["ptb"] if "tree" in needs else ["conllu"]
        if needs == ["xpos"]:
            formats.append("ptb")
        if needs and self.source.format not in formats:
            raise ValueError(
                "[syntax] reads annotation: name such files under [source], "
                f'and set format = "{formats[0]}"'
            )
        if syntax.control != "none" and self.target.representation in ("tree", "derivation"):
            raise ValueError("syntax.control replaces a target's tags, and not its trees")
        if syntax.control != "none" and not (needs or self.uses_tags):
            raise ValueError("syntax.control has nothing to replace: the model uses no annotation")
        return self

    @classmethod
    def load(cls, path: Path, assignments: Sequence[str] = ()) -> Self:
        """Reads a file, or else the bundled recipe of that name, such as `enja/demo-plain`."""
        table = _read_with_bases(_locate(path))
        for assignment in assignments:
            assign(table, assignment)
        return cls.checked(table, f"{path} with --set" if assignments else path)


def bundled_recipes() -> dict[str, Path]:
    paths = sorted(BUNDLED_RECIPES.glob("*/*.toml"))
    return {f"{path.parent.name}/{path.stem}": path for path in paths}


def _read_with_bases(path: Path, heirs: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Reads a recipe's keys, over those of the recipe that its `base` names."""
    if path.resolve() in heirs:
        raise WfstdecError(f"{path} is a base of itself")
    table = read_toml(path)
    name = table.pop("base", None)
    if name is None:
        return table
    beside = path.parent / str(name)
    try:
        located = beside if beside.is_file() else _locate(Path(str(name)))
    except WfstdecError as error:
        raise WfstdecError(f"{path}: base: {error}") from None
    base = _read_with_bases(located, (*heirs, path.resolve()))
    for section, keys in table.items():
        inherited = base.get(section)
        # A model of another kind has other keys.
        merges = isinstance(keys, dict) and isinstance(inherited, dict) and "kind" not in keys
        base[section] = inherited | keys if merges else keys
    return base


def _locate(path: Path) -> Path:
    # A run's folder may well have the name of its recipe.
    if path.exists() and not path.is_dir():
        return path
    bundled = bundled_recipes()
    if found := bundled.get(path.as_posix().removesuffix(".toml")):
        return found
    raise WfstdecError(f"{path} is neither a file nor a bundled recipe ({', '.join(bundled)})")
