"""`ngram`: an ARPA language model of the output's words, as an FST with failure arcs."""

from wfstdec.fsts.build.backoff import read_backoff_fst
from wfstdec.fsts.runtime.automata.backoff import BackoffModel
from wfstdec.predictors.kenlm import KenLmKeys, model_path, model_source
from wfstdec.predictors.text.source import TextSource


def ngram_source(argument: str, keys: KenLmKeys, model: object) -> TextSource:
    path = model_path("ngram", argument, keys)
    return model_source(BackoffModel(read_backoff_fst(path), keys.styles, keys.unknown_score), path)
