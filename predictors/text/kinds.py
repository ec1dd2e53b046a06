"""The text predictors that a SPEC can name, with the keys that each takes."""

from collections.abc import Callable, Mapping
from typing import Any

from wfstdec.errors import WfstdecError
from wfstdec.predictors.keys import MappedKeys
from wfstdec.predictors.text import candidates, grammars, ngrams, terminology
from wfstdec.predictors.text.source import TextSource
from wfstdec.text.settings import Settings
from wfstdec.text.vocabulary import Vocabulary

_Make = Callable[[Any, Any, Vocabulary | None], TextSource]

TEXT_KINDS: dict[str, tuple[_Make, type[Settings]]] = {
    "fst": (grammars.fst_source, grammars.FstKeys),
    "rewrite": (grammars.rewrite_source, grammars.FstKeys),
    "regex": (grammars.regex_source, Settings),
    "terms": (terminology.terms_source, Settings),
    "glossary": (terminology.glossary_source, terminology.GlossaryKeys),
    "ban": (terminology.ban_source, terminology.CaseKeys),
    "copy": (terminology.copy_source, Settings),
    "forced": (candidates.forced_source, MappedKeys),
    "prefix": (candidates.prefix_source, candidates.PrefixKeys),
    "nbest": (candidates.nbest_source, candidates.NBestKeys),
    "bow": (candidates.bow_source, Settings),
    "kenlm": (ngrams.kenlm_source, ngrams.KenLmKeys),
    "ngramc": (ngrams.ngramc_source, ngrams.NGramKeys),
}


def load_text(
    kind: str, argument: Any, name: str, values: Mapping[str, Any], model: Vocabulary | None
) -> TextSource:
    """`model` is the external vocabulary, whose pieces an FST may name."""
    make, keys = TEXT_KINDS[kind]
    checked = keys.checked(values, f"settings of {name}")
    try:
        return make(argument, checked, model)
    except WfstdecError as error:
        raise WfstdecError(f"{name}: {error}") from error
