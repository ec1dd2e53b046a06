"""What decoding and scoring return. The fields mirror the `jsonl` format."""

from dataclasses import dataclass, field
from typing import Any

# A word of the source and one of the output: the start and the end of each, in characters.
Link = list[int]


@dataclass(frozen=True)
class PredictorScore:
    """A predictor's unweighted score, and its own tokens without the end of sentence."""

    score: float
    tokens: list[str]
    # These are given on request. There is one for each token, and then one for the end.
    token_scores: list[float] | None = None


@dataclass(frozen=True)
class Hypothesis:
    """An output. `tree` is its bracketed tree, if trees were asked for and it has a valid one.

    `proven` says, after an exact search, that no output missing from the list scores more.
    """

    text: str
    score: float
    truncated: bool
    predictors: dict[str, PredictorScore]
    tree: str | None = None
    proven: bool | None = None
    alignment: list[Link] | None = None


@dataclass(frozen=True)
class Result:
    """The hypotheses for input line `id` (0-based), best first, or the reason there are none.

    `lattice` is a `pynini.Fst` of what the search explored, if lattices were asked for.
    """

    id: int
    error: str | None
    hypotheses: list[Hypothesis]
    lattice: Any = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        """The best hypothesis, or nothing if the line failed."""
        return self.hypotheses[0].text if self.hypotheses else ""
