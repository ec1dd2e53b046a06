"""Makes a factory for each entry of `--predictors`. `a_b_p` is p, inside b, inside a."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from wfstdec.sgnmt import features, lattices, references
from wfstdec.sgnmt.automata import Loader
from wfstdec.sgnmt.factories import AutomatonFactory, PredictorFactory
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.models import ModelContext, ModelFactory
from wfstdec.sgnmt.multiseg import Tokenisation
from wfstdec.sgnmt.wrappers import WRAPPERS, to_whole_words

_LOADERS: dict[str, Callable[[Flags, str], Loader]] = {
    "fst": lattices.lattices,
    "nfst": lattices.lattices,
    "forced": references.forced,
    "forcedlst": references.nbest_lists,
    "bow": references.bags,
    "wc": features.word_count,
    "ngramc": features.ngram_rewards,
    "kenlm": features.language_model,
    "bracket": features.brackets,
}


def assemble(
    flags: Flags, context: ModelContext, tokenisations: list[Tokenisation]
) -> list[PredictorFactory]:
    """`tokenisations` has one for each predictor under `multisegbeam`, and is otherwise empty."""
    factories: list[PredictorFactory] = []
    uses: Counter[str] = Counter()
    for index, entry in enumerate(flags.predictors):
        # Uses of a numbered flag are counted from the inside outwards.
        layers = [(name, flags.for_next_use(name, uses)) for name in reversed(entry.split("_"))]
        if tokenisations:
            tokenisation = tokenisations[index]
            inner = _factory(layers, replace(context, spelling=tokenisation.spelling))
            factories.append(to_whole_words(inner, tokenisation, context.spelling, flags))
        else:
            factories.append(_factory(layers, context))
    return factories


def _factory(layers: list[tuple[str, Flags]], context: ModelContext) -> PredictorFactory:
    """`layers` has the predictor and then its wrappers, each with the flags that it sees."""
    *inner_layers, (name, flags) = layers
    if inner_layers:
        return WRAPPERS[name](flags, context, partial(_factory, inner_layers))
    if name in _LOADERS:
        return AutomatonFactory(_LOADERS[name](flags, name), costly=name == "kenlm")
    return ModelFactory(flags, name, context)
