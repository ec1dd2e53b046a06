"""The bridge between two tokenizers, through the text that they spell.

This composes two transducers lazily: inner tokens to bytes, and bytes to outer tokens. Their
whole product would be far larger, and a search visits little of it.
"""

import copy
import math
from functools import lru_cache

import torch
from torch import Tensor

from wfstdec.core.ensemble import Ensemble
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.spelling import spelling
from wfstdec.fsts.build.styles import Restyling
from wfstdec.fsts.io.disk_cache import cached
from wfstdec.fsts.runtime.arc_table import ArcTable
from wfstdec.fsts.runtime.compiling import VERSION, compile_arcs
from wfstdec.predictors.bridge.inner_beam import Pruning
from wfstdec.predictors.bridge.labels import TokenLabels
from wfstdec.predictors.bridge.scorer import Bridge
from wfstdec.text.vocabulary import BYTES, Vocabulary

# These set the `Pruning` of the inner beam. Both are in nats, and prune less as the beam widens.
_MARGIN_PER_SLOT = 0.25
_BYTE_COST_AT_WIDTH_ONE = 4.0
# A user's transducer may delete this many inner tokens in a row.
_MAX_DEPTH = 128


class Spelled(Bridge):
    costly = True

    def __init__(
        self, inner: Ensemble, vocabulary: Vocabulary, inner_beam: int, restyling: Restyling
    ) -> None:
        self.vocabulary = vocabulary
        self.inner = inner
        self.table = _spelling_table(inner.vocabulary, restyling, inner.device)
        self.labels = _byte_labels(vocabulary, inner.device)
        margin = _MARGIN_PER_SLOT * inner_beam
        self.pruning = Pruning(inner_beam, margin, _BYTE_COST_AT_WIDTH_ONE / inner_beam)
        mapping = restyling.mapping
        can_gain = inner.step_range[1] > 0 or (mapping is not None and mapping.gains)
        self.step_range = (-math.inf, math.inf if can_gain else 0.0)

    def over(self, vocabulary: Vocabulary) -> "Spelled":
        """Returns the same predictor, seen from another outer vocabulary."""
        other = copy.copy(self)
        other.vocabulary = vocabulary
        other.labels = _byte_labels(vocabulary, self.inner.device)
        return other


# No table depends on a weight or a beam, so decoders that differ only in those share them.
_byte_labels = lru_cache(maxsize=8)(TokenLabels.of_bytes)


@lru_cache(maxsize=4)
def _spelling_table(inner: Vocabulary, restyling: Restyling, device: torch.device) -> ArcTable:
    return ArcTable(_compiled_spelling(inner, restyling), inner, BYTES, _MAX_DEPTH, device)


def _compiled_spelling(inner: Vocabulary, restyling: Restyling) -> dict[str, Tensor]:
    """Compiles the transducer from inner tokens to the outer text, or reads it from the disk."""

    def build() -> dict[str, Tensor]:
        fst = restyling.after(spelling(inner))
        if not fst.num_states():
            raise WfstdecError("the transducer reads no text that its predictor can write")
        return compile_arcs(fst, inner, BYTES)

    cache_key = (
        VERSION,
        inner.spellings,
        inner.eos,
        inner.unk,
        inner.leading_space,
        inner.splits_punctuation,
        sorted(restyling.inner),
        sorted(restyling.outer),
        restyling.mapping and restyling.mapping.fst.write_to_string(),
        *getattr(inner, "inflections", ()),
    )
    return cached(cache_key, build)
