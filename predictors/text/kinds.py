"""The text predictors that a SPEC can name, with the keys that each takes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from wfstdec.errors import WfstdecError
from wfstdec.predictors import (
    ban,
    boost,
    bow,
    copy,
    forced,
    fst,
    glossary,
    kenlm,
    nbest,
    ngram,
    ngramc,
    prefix,
    regex,
    rewrite,
    terms,
)
from wfstdec.predictors.keys import MappedKeys
from wfstdec.predictors.text.fst_reader import FstKeys
from wfstdec.predictors.text.phrases import CaseKeys
from wfstdec.predictors.text.source import TextSource
from wfstdec.predictors.text.term_forms import TermKeys
from wfstdec.text.settings import Settings
from wfstdec.text.vocabulary import Vocabulary

_Loader = Callable[[Any, Any, Vocabulary | None], TextSource]

TEXT_KINDS: dict[str, tuple[_Loader, type[Settings]]] = {
    "fst": (fst.fst_source, FstKeys),
    "rewrite": (rewrite.rewrite_source, rewrite.RewriteKeys),
    "regex": (regex.regex_source, Settings),
    "terms": (terms.terms_source, TermKeys),
    "glossary": (glossary.glossary_source, glossary.GlossaryKeys),
    "ban": (ban.ban_source, CaseKeys),
    "boost": (boost.boost_source, boost.BoostKeys),
    "copy": (copy.copy_source, copy.CopyKeys),
    "forced": (forced.forced_source, MappedKeys),
    "prefix": (prefix.prefix_source, prefix.PrefixKeys),
    "nbest": (nbest.nbest_source, nbest.NBestKeys),
    "bow": (bow.bow_source, Settings),
    "kenlm": (kenlm.kenlm_source, kenlm.KenLmKeys),
    "ngram": (ngram.ngram_source, kenlm.KenLmKeys),
    "ngramc": (ngramc.ngramc_source, ngramc.NGramKeys),
}


def load_text(
    kind: str,
    argument: Any,
    name: str,
    values: Mapping[str, Any],
    model: Vocabulary | None,
    lacks: Callable[[str], bool] = lambda text: False,
) -> TextSource:
    """Loads the predictor of one SPEC. `values` are its settings, by key.

    `model` is the external vocabulary, whose pieces an FST may name. `lacks` says whether the
    models cannot read some text of a source.
    """
    load, keys = TEXT_KINDS[kind]
    if kind == "copy":
        load = partial(copy.copy_source, lacks=lacks)
    checked = keys.checked(values, f"settings of {name}")
    try:
        return load(argument, checked, model)
    except WfstdecError as error:
        raise WfstdecError(f"{name}: {error}") from error
