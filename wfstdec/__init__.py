"""Decode with ensembles of predictors whose representations are joined by transducers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wfstdec.dependencies import needing_pynini as _needing_pynini
from wfstdec.errors import WfstdecError
from wfstdec.results import Hypothesis, PredictorScore, Result
from wfstdec.vocabulary import Vocabulary

if TYPE_CHECKING:
    from wfstdec.decoder import Decoder
    from wfstdec.predictors.prefix import PrefixPredictor
    from wfstdec.predictors.transduced import Transduced
    from wfstdec.protocol import Predictor, Scorer, Source
    from wfstdec.sentence_files import read_sentences
    from wfstdec.sentences import Sentence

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
    "Decoder": "decoder",
    "Predictor": "protocol",
    "PrefixPredictor": "predictors.prefix",
    "Scorer": "protocol",
    "Sentence": "sentences",
    "Source": "protocol",
    "Transduced": "predictors.transduced",
    "read_sentences": "sentence_files",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'wfstdec' has no attribute {name!r}")
    with _needing_pynini():
        return getattr(import_module(f"wfstdec.{_MODULES[name]}"), name)
