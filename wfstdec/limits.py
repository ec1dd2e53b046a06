"""The limits on input that have no flag. Each is set by an environment variable."""

import os
from dataclasses import dataclass

from wfstdec.errors import WfstdecError

# Scores are summed as float32, so a file's numbers must stay well inside its range.
LARGEST_SCORE = 1e30


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable, "").strip()
        if not text:
            return self.default
        digits = text.replace(",", "").replace("_", "")
        if not (digits.isdecimal() and len(digits) < 20 and int(digits) > 0):
            raise WfstdecError(f"{self.variable} must be a whole number above 0, not {text!r}")
        return int(digits)

    def __str__(self) -> str:
        return f"the limit of {self.value:,} {self.unit}, which {self.variable} sets"

    def check(self, size: int, subject: str) -> None:
        if size > self.value:
            raise WfstdecError(f"{subject} is over {self}")


TREE_DEPTH = Limit("WFSTDEC_MAX_TREE_DEPTH", 500, "levels")
FST_SIZE = Limit("WFSTDEC_MAX_FST_SIZE", 50_000_000, "states and arcs")
NGRAMS = Limit("WFSTDEC_MAX_NGRAMS", 100_000_000, "n-grams")
PATTERN_SIZE = Limit("WFSTDEC_MAX_PATTERN_SIZE", 2_000_000, "arcs")
TERMS = Limit("WFSTDEC_MAX_TERMS", 200, "a line")
TERM_LENGTH = Limit("WFSTDEC_MAX_TERM_LENGTH", 1000, "characters")
BOOSTED_PHRASES = Limit("WFSTDEC_MAX_BOOSTED_PHRASES", 100_000, "phrases")
GIVEN_LENGTH = Limit("WFSTDEC_MAX_GIVEN_LENGTH", 20_000, "characters")
LINE_LENGTH = Limit("WFSTDEC_MAX_SPLIT_LENGTH", 100_000, "characters")
DRAWING_SIZE = Limit("WFSTDEC_MAX_DRAWING_SIZE", 500, "edges")
