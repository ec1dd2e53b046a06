"""Decode with ensembles of predictors whose representations are joined by transducers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wfstdec.core.dependencies import needing_pynini as _needing_pynini
from wfstdec.core.results import Hypothesis, PredictorScore, Result
from wfstdec.errors import WfstdecError
from wfstdec.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from wfstdec.core.protocol import Predictor, Scorer, Source
    from wfstdec.decoding.decoder import Decoder
    from wfstdec.predictors.bridge.transduced import Transduced
    from wfstdec.predictors.user.prefix_predictor import PrefixPredictor
    from wfstdec.syntax.sentence_files import read_sentences
    from wfstdec.syntax.sentences import Sentence

__all__ = [
    "Decoder",
    "Hypothesis",
    "Predictor",
    "PredictorScore",
    "PrefixPredictor",
    "Result",
    "Scorer",
    "Sentence",
    "Source",
    "Transduced",
    "Vocabulary",
    "WfstdecError",
    "read_sentences",
]

# These import torch, which `wfstdec --help` should not wait for.
_MODULES = {
    "Decoder": "decoding.decoder",
    "Predictor": "core.protocol",
    "PrefixPredictor": "predictors.user.prefix_predictor",
    "Scorer": "core.protocol",
    "Sentence": "syntax.sentences",
    "Source": "core.protocol",
    "Transduced": "predictors.bridge.transduced",
    "read_sentences": "syntax.sentence_files",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'wfstdec' has no attribute {name!r}")
    with _needing_pynini():
        return getattr(import_module(f"wfstdec.{_MODULES[name]}"), name)
