"""Joins the predictors of one vocabulary to a search in any other."""

from dataclasses import replace
from functools import lru_cache

import torch

from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.fsts.build import bridges
from wfstdec.fsts.build.mappings import UserMapping
from wfstdec.fsts.build.styles import Restyling
from wfstdec.fsts.runtime.arc_table import ArcTable
from wfstdec.fsts.runtime.compiling import compile_arcs
from wfstdec.predictors.bridge.spelled import Spelled
from wfstdec.predictors.bridge.transduced import Transduced
from wfstdec.text.inflection import InflectedVocabulary
from wfstdec.text.vocabulary import Vocabulary


def bridged(
    inner: Ensemble, outer: Vocabulary, inner_beam: int, max_depth: int, restyling: Restyling
) -> Member:
    """Wraps an ensemble as one predictor of `outer`, through the cheapest bridge that fits."""
    inner, weight = _at_unit_weight(inner)
    vocabulary = inner.vocabulary
    mapping = restyling.mapping

    def transduced(target: Vocabulary, token_mapping: UserMapping | None = None) -> Transduced:
        table = _token_table(vocabulary, target, token_mapping, max_depth, inner.device)
        return Transduced(inner, table, target, inner_beam, device=inner.device)

    if mapping and mapping.maps_tokens:
        return Member("", transduced(outer, mapping), weight)
    keeps_text = not mapping and restyling.inner == restyling.outer
    if keeps_text and bridges.share_subwords(vocabulary, outer):
        return Member("", transduced(outer), weight)
    # A first bridge deletes the non-terminals. An inflected vocabulary keeps them, since the
    # spelling of a lemma depends on its tag.
    if vocabulary.nonterminals and not isinstance(vocabulary, InflectedVocabulary):
        without_syntax = transduced(vocabulary.without_nonterminals())
        inner = Ensemble([Member("", without_syntax)], inner.device)
    return Member("", Spelled(inner, outer, inner_beam, restyling), weight)


@lru_cache(maxsize=8)
def _token_table(
    inner: Vocabulary,
    outer: Vocabulary,
    mapping: UserMapping | None,
    max_depth: int,
    device: torch.device,
) -> ArcTable:
    fst = mapping.of_tokens(inner, outer) if mapping else bridges.relabel_nonterminals(inner, outer)
    return ArcTable(compile_arcs(fst, inner, outer), inner, outer, max_depth, device)


def _at_unit_weight(ensemble: Ensemble) -> tuple[Ensemble, float]:
    """Divides the members' weights by the one of largest magnitude, and returns that too.

    The inner beam then seeks the path that the models like best, and prunes alike, whether the
    weight is large, small, zero or negative.
    """
    # A member that only forbids tokens has a weight that means nothing.
    scoring = [member for member in ensemble.members if member.predictor.step_range != (0, 0)]
    weight = max((member.weight for member in scoring or ensemble.members), key=abs)
    members = [
        replace(member, weight=member.weight / weight if weight else 1.0)
        for member in ensemble.members
    ]
    return Ensemble(members, ensemble.device), weight
