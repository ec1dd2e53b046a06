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
    inner, weight = _at_unit_weight(inner)
    vocabulary, device = inner.vocabulary, inner.device

    def relabelled(target: Vocabulary, own: UserMapping | None = None) -> Transduced:
        table = _token_table(vocabulary, target, own, max_depth, device)
        return Transduced(inner, table, target, inner_beam, device=device)

    mapping = restyling.mapping
    if mapping and mapping.maps_tokens:
        return Member("", relabelled(outer, mapping), weight)
    if (
        not mapping
        and restyling.inner == restyling.outer
        and bridges.share_subwords(vocabulary, outer)
    ):
        return Member("", relabelled(outer), weight)
    # A lemma's form depends on its tag, so there the spelling reads the non-terminals too.
    if vocabulary.nonterminals and not isinstance(vocabulary, InflectedVocabulary):
        inner = Ensemble([Member("", relabelled(vocabulary.without_nonterminals()))], device)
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
    """Takes the common weight outside, so that the inner beam seeks the path that the models
    like best, and prunes alike, whether that weight is large, small, zero or negative."""
    scoring = [m for m in ensemble.members if m.predictor.step_range != (0, 0)] or ensemble.members
    weight = max((member.weight for member in scoring), key=abs)
    members = [replace(m, weight=m.weight / weight if weight else 1.0) for m in ensemble.members]
    return Ensemble(members, ensemble.device), weight
