"""`kenlm`: an n-gram language model of the output's words."""

from dataclasses import replace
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
    def build(value: Any, text: str) -> Automata:
        raise WfstdecError("takes no data for each line")

    if not argument:
        raise WfstdecError("needs an argument: write kenlm:FILE")
    if keys.mapping is not None:
        raise WfstdecError("its transducer can only be lowercase, tokenised, or both")
    path = path_of(argument)
    automaton = NGramModel(load_kenlm(path), keys.styles, keys.unknown_score)
    return replace(shared(build, [automaton], [path]), unknown_share=automaton.unknown_share)
