"""`kenlm`: an n-gram language model of the output's words."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import NonPositiveFloat

from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.runtime.automata.words import NGramModel
from wfstdec.models.ngram import load_kenlm
from wfstdec.predictors.keys import MappedKeys
from wfstdec.predictors.text.source import Automata, TextSource, shared


class KenLmKeys(MappedKeys):
    unknown_score: NonPositiveFloat = 0.0


def kenlm_source(argument: str, keys: KenLmKeys, model: object) -> TextSource:
    path = model_path("kenlm", argument, keys)
    return model_source(NGramModel(load_kenlm(path), keys.styles, keys.unknown_score), path)


def model_path(kind: str, argument: str, keys: KenLmKeys) -> Path:
    """Checks the SPEC and the keys, before the slow work of loading."""
    if not argument:
        raise WfstdecError(f"needs an argument: write {kind}:FILE")
    if keys.mapping is not None:
        raise WfstdecError("its transducer can only be lowercase, tokenised, or both")
    return path_of(argument)


def model_source(automaton: NGramModel, path: Path) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        raise WfstdecError("takes no data for each line")

    return replace(shared(build, [automaton], [path]), count_unknown=automaton.count_unknown)
