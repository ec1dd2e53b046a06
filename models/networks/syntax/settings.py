"""The `[syntax]` table of a recipe. `docs/recipes.md` is made from the keys' docstrings."""

from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from wfstdec.text.settings import Fraction, Settings

Control = Literal["none", "random", "dummy"]
_OVER_PHRASES = ("n-ary-tree-lstm", "tree-gru", "bidirectional-tree-gru")


class Syntax(Settings):
    control: Control = "none"
    """What replaces the annotation."""
    factors: tuple[Literal["lemma", "upos", "xpos", "feats", "deprel"], ...] = ()
    """A list of the source's columns to embed."""
    factor_width: PositiveInt = 16
    """The width of each one's embedding."""
    factor_values: PositiveInt = 8000
    """The most values of each. Rarer ones are unknown."""
    neighbourhood: Literal["none", "concatenated", "attended"] = "none"
    neighbourhood_width: PositiveInt = 64
    encoder: Literal[
        "none",
        "child-sum-tree-lstm",
        "n-ary-tree-lstm",
        "tree-gru",
        "bidirectional-tree-gru",
        "gcn",
    ] = "none"
    tree_width: PositiveInt | None = None
    """The width inside a tree encoder, by default half the encoder's."""
    gcn_layers: PositiveInt = 2
    edge_dropout: Fraction = 0.1
    """The share of the GCN's edges that training drops."""
    coverage: Literal["none", "plain", "tree"] = "none"
    coverage_width: PositiveInt = 50
    parent_head_layer: NonNegativeInt | None = None
    """The encoder layer, from 0, whose first head learns to point at parents."""
    parent_head_weight: PositiveFloat = 1.0
    """The weight of that loss."""
    tag_decoder: bool = False
    """Adds a decoder of the target's tags."""
    tag_decoder_weight: PositiveFloat = 1.0
    """The weight of that loss."""

    @property
    def has_phrases(self) -> bool:
        return self.encoder in _OVER_PHRASES

    @property
    def changes_encoder(self) -> bool:
        return bool(self.factors) or self.neighbourhood != "none" or self.encoder != "none"

    @property
    def changes_network(self) -> bool:
        return bool(self.training_needs) or self.coverage != "none" or self.tag_decoder

    @property
    def columns(self) -> list[str]:
        """The source's CoNLL-U columns that the model embeds."""
        columns = list[str](self.factors)
        if self.encoder == "gcn":
            columns.append("deprel")
        return list(dict.fromkeys(columns))

    @property
    def decoding_needs(self) -> list[str]:
        """What a source must have, as `Sentence.has` names it. A control makes up its own."""
        return self._encoder_needs if self.control == "none" else []

    @property
    def training_needs(self) -> list[str]:
        """A supervised attention head needs a parse too, but only in training."""
        if self.parent_head_layer is None:
            return self._encoder_needs
        return [*self._encoder_needs, "heads"]

    @property
    def _encoder_needs(self) -> list[str]:
        needs = []
        if self.encoder in ("child-sum-tree-lstm", "gcn") or self.neighbourhood != "none":
            needs.append("heads")
        if self.has_phrases:
            needs.append("tree")
        return needs + self.columns

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.coverage == "tree" and not self.has_phrases:
            raise ValueError(f"tree coverage needs one of the encoders {', '.join(_OVER_PHRASES)}")
        # A bracketed tree's tags serve as `xpos`. All other annotation comes from CoNLL-U.
        if "tree" in self.training_needs and not {*self.training_needs} <= {"tree", "xpos"}:
            raise ValueError("a source file has bracketed trees or CoNLL-U, and this needs both")
        return self
