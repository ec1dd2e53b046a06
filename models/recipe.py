"""What a training recipe may say. `docs/training.md` explains each key."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from wfstdec.errors import WfstdecError
from wfstdec.linearise import Form
from wfstdec.settings import Settings, assign, read_toml

Fraction = Annotated[float, Field(ge=0, lt=1)]
Precision = Literal["auto", "float32", "bfloat16", "float16"]

BUNDLED_RECIPES = Path(__file__).parent / "configs"


class Preprocessing(Settings):
    """What is done to a source line before SentencePiece, in training and in decoding."""

    lowercase: bool = False
    remove_spaces: bool = False

    def apply(self, text: str) -> str:
        if self.remove_spaces:
            text = "".join(text.split())
        return text.lower() if self.lowercase else text


class Side(Settings):
    train: str
    dev: str
    subwords: PositiveInt = 8000
    subword_text: str | None = None
    subword_model: str | None = None
    max_tokens: PositiveInt = 256


class SourceSide(Side, Preprocessing):
    pass


class TargetSide(Side):
    representation: Form = "plain"
    format: Literal["text", "ptb"] = "text"

    @model_validator(mode="after")
    def _syntax_needs_trees(self) -> Self:
        if self.representation != "plain" and self.format != "ptb":
            raise ValueError(f'{self.representation} is made from trees: set format = "ptb"')
        return self


class TransformerShape(Settings):
    kind: Literal["transformer"] = "transformer"
    width: PositiveInt = 512
    heads: PositiveInt = 8
    encoder_layers: PositiveInt = 6
    decoder_layers: PositiveInt = 6
    feed_forward: PositiveInt = 2048
    dropout: Fraction = 0.1

    @model_validator(mode="after")
    def _width_splits(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width {self.width} must be even and a multiple of heads")
        return self


class RnnShape(Settings):
    kind: Literal["rnn"] = "rnn"
    cell: Literal["lstm", "gru"] = "lstm"
    embedding: PositiveInt = 400
    hidden: PositiveInt = 750
    encoder_layers: PositiveInt = 1
    dropout: Fraction = 0.1


def _shape_of_its_kind(table: Any) -> Any:
    """Left to itself, pydantic would report the errors of every kind."""
    if not isinstance(table, dict):
        return table
    kind = table.get("kind", "transformer")
    if kind not in ("transformer", "rnn"):
        raise ValueError(f'kind must be "transformer" or "rnn", not {kind!r}')
    return (RnnShape if kind == "rnn" else TransformerShape).model_validate(table)


Architecture = Annotated[TransformerShape | RnnShape, BeforeValidator(_shape_of_its_kind)]


class Training(Settings):
    updates: PositiveInt | None = None
    passes: PositiveFloat | None = None
    batch_tokens: PositiveInt = 4096
    batch_sentences: PositiveInt | None = None
    batches_per_update: PositiveInt = 1
    learning_rate: PositiveFloat = 1e-3
    warmup: NonNegativeInt = 4000
    schedule: Literal["inverse-sqrt", "linear", "constant"] = "inverse-sqrt"
    betas: tuple[Fraction, Fraction] = (0.9, 0.98)
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: NonNegativeFloat = 1.0
    label_smoothing: Fraction = 0.1
    precision: Precision = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 1
    checkpoint_every: PositiveInt = 1000
    checkpoints_per_pass: PositiveInt | None = None
    patience: NonNegativeInt = 0
    average_last: PositiveInt = 1
    saved_dtype: Literal["float32", "float16"] = "float32"

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.updates is None and self.passes is None:
            raise ValueError("give updates or passes")
        return self

    def schedule_in_updates(self, batches_per_pass: int) -> tuple[int, int]:
        """The last update, and the updates between checkpoints."""
        per_pass = batches_per_pass / self.batches_per_update
        ends = [self.updates, self.passes and math.ceil(self.passes * per_pass)]
        every = self.checkpoints_per_pass and math.ceil(per_pass / self.checkpoints_per_pass)
        return int(min(filter(None, ends))), every or self.checkpoint_every


class Recipe(Settings):
    format_version: Literal[1] = 1
    source: SourceSide
    target: TargetSide
    model: Architecture = TransformerShape()
    training: Training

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
    """A recipe's keys, over those of the recipe that its `base` names."""
    if path.resolve() in heirs:
        raise WfstdecError(f"{path} is a base of itself")
    table = read_toml(path)
    if (name := table.pop("base", None)) is None:
        return table
    beside = path.parent / str(name)
    try:
        located = beside if beside.is_file() else _locate(Path(str(name)))
    except WfstdecError as error:
        raise WfstdecError(f"{path}: base: {error}") from None
    base = _read_with_bases(located, (*heirs, path.resolve()))
    for name, own in table.items():
        inherited = base.get(name)
        # A model of another kind has other keys.
        merges = isinstance(own, dict) and isinstance(inherited, dict) and "kind" not in own
        base[name] = inherited | own if merges else own
    return base


def _locate(path: Path) -> Path:
    # A run's folder may well have the name of its recipe.
    if path.exists() and not path.is_dir():
        return path
    bundled = bundled_recipes()
    if found := bundled.get(path.as_posix().removesuffix(".toml")):
        return found
    raise WfstdecError(f"{path} is neither a file nor a bundled recipe ({', '.join(bundled)})")
