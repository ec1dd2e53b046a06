"""The table of predictors: what each is, and how much of each translation's score is its own."""

from collections.abc import Sequence
from typing import NamedTuple

from wfstdec.decoding.loading import entries
from wfstdec.explain.alignment import rows_of
from wfstdec.explain.recording import Recording, Translation, is_complete
from wfstdec.text.inflection import InflectedVocabulary

_LEAST_SHOWN = 0.005


class PredictorRow(NamedTuple):
    name: str
    spec: str
    role: str
    weight: float
    nonterminal_factor: float
    # Each list has an entry for each translation. A score is unweighted, and a share is what the
    # predictor adds to the weighted, length-normalised score.
    scores: list[float]
    shares: list[float]


def predictor_rows(search: Recording, translations: Sequence[Translation]) -> list[PredictorRow]:
    system = search.system
    specs = _specs(search)
    roles = _roles(search)
    weights = {member.name: member.weight for member in system.members}
    weights |= {member.name: member.weight for member in system.texts}
    factors = {member.name: member.nonterminal_factor for member in system.members}
    rows = []
    for name in system.names:
        factor = factors.get(name, 1.0)
        row = PredictorRow(name, specs[name], roles[name], weights[name], factor, [], [])
        for translation in translations:
            score = translation.hypothesis.predictors[name].score
            row.scores.append(score)
            if factor != 1:
                score += (factor - 1) * _nonterminal_score(search, translation, name)
            row.shares.append(row.weight * score / _normaliser(search, translation))
        rows.append(row)
    return rows


def transducer_rows(
    search: Recording, translations: Sequence[Translation], predictors: Sequence[PredictorRow]
) -> list[PredictorRow]:
    """Gives a row for what the predictors' own scores leave of the totals, if they leave any."""
    if not any(
        group.mapping or isinstance(group.ensemble.vocabulary, InflectedVocabulary)
        for group in search.system.groups
    ):
        return []
    row = PredictorRow("transducers", "", "weighted", 1, 1, [], [])
    for index, translation in enumerate(translations):
        share = translation.hypothesis.score - sum(other.shares[index] for other in predictors)
        row.shares.append(share)
        row.scores.append(share * _normaliser(search, translation))
    return [row] if any(abs(score) >= _LEAST_SHOWN for score in row.scores) else []


def length(search: Recording, translation: Translation) -> int:
    """Counts the external tokens that spell text, and the end of sentence."""
    if is_complete(translation.path):
        return sum(node.token not in search.vocabulary.nonterminals for node in translation.path)
    if not search.system.has_model:
        return 1 + len(translation.hypothesis.text.split())
    tokens = translation.hypothesis.predictors[search.system.members[0].name].tokens
    vocabulary = search.system.vocabulary
    return 1 + sum(vocabulary.ids.get(token) not in vocabulary.nonterminals for token in tokens)


def _specs(search: Recording) -> dict[str, str]:
    """Gives each predictor's SPEC by its name, or its class if it was given as an object."""
    specs = {}
    for name, spec, given_object, *_ in entries(search.decoder._predictors, None, {}):
        if given_object is not None:
            specs[name] = type(given_object).__name__
        else:
            specs[name] = f"{spec.kind}:{spec.argument}" if spec.argument else spec.kind
    return specs


def _roles(search: Recording) -> dict[str, str]:
    roles = {member.name: "text" for member in search.system.texts}
    for index, group in enumerate(search.system.groups):
        role = "internal" if index else "external"
        if group.syntax:
            role += f", {group.syntax.form}"
        for member in group.ensemble.members:
            # `wellformed` is in several groups, and is listed with its first.
            roles.setdefault(member.name, role)
    return roles


def _nonterminal_score(search: Recording, translation: Translation, name: str) -> float:
    for row in rows_of(search, translation):
        if row.name == name:
            steps = zip(row.ids, row.scores, strict=True)
            return sum(score for token, score in steps if token in row.vocabulary.nonterminals)
    return 0.0


def _normaliser(search: Recording, translation: Translation) -> float:
    return length(search, translation) ** search.options.length_penalty
