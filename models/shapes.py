"""The `[model]` table of a recipe. `docs/recipes.md` is made from the keys' docstrings."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, PositiveInt, model_validator

from wfstdec.text.settings import Fraction, Settings


class TransformerShape(Settings):
    kind: Literal["transformer"] = "transformer"
    width: PositiveInt = 512
    """It must be even, and a multiple of `heads`."""
    heads: PositiveInt = 8
    encoder_layers: PositiveInt = 6
    decoder_layers: PositiveInt = 6
    feed_forward: PositiveInt = 2048
    """The inner width of feed-forward blocks."""
    positions: Literal["sinusoidal", "learned"] = "sinusoidal"
    max_positions: PositiveInt = 256
    """The number of learned positions. Any later one has the last one's vector."""
    dropout: Fraction = 0.1
    """On embeddings, and on the output of each block."""

    @model_validator(mode="after")
    def _width_splits(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width {self.width} must be even and a multiple of heads")
        return self


class RnnShape(Settings):
    kind: Literal["rnn"] = "rnn"
    cell: Literal["lstm", "gru"] = "lstm"
    encoder: Literal["recurrent", "convolutional", "bag-of-words"] = "recurrent"
    """Convolutions have windows of 5. They and the bag of words have position embeddings."""
    embedding: PositiveInt = 400
    """The width of embeddings."""
    hidden: PositiveInt = 750
    """The width of the decoder, and of each direction of the encoder."""
    encoder_layers: PositiveInt = 1
    dropout: Fraction = 0.1
    """On embeddings, encoder states and the output."""


def _shape_of_its_kind(table: Any) -> Any:
    """Left to itself, pydantic would report the errors of every kind."""
    if not isinstance(table, dict):
        return table
    kind = table.get("kind", "transformer")
    if kind not in ("transformer", "rnn"):
        raise ValueError(f'kind must be "transformer" or "rnn", not {kind!r}')
    return (RnnShape if kind == "rnn" else TransformerShape).model_validate(table)


Architecture = Annotated[TransformerShape | RnnShape, BeforeValidator(_shape_of_its_kind)]
