"""Scores a reference, and follows it through the external tokens of a recorded search."""

import re
from dataclasses import replace
from typing import NamedTuple

from wfstdec.core.results import Hypothesis
from wfstdec.decoding.targets import Target, TargetForm
from wfstdec.explain.constraints import violations
from wfstdec.explain.recording import ROUNDING, Key, Node, Recording, Translation, is_complete
from wfstdec.text.files import naming
from wfstdec.text.inflection import InflectedVocabulary

_SPACES = re.compile(rb"\s+")


class Reference(NamedTuple):
    """With no `hypothesis`, `error` says why it has no score. Its `path` may stop short."""

    text: str
    is_text_only: bool
    hypothesis: Hypothesis | None
    error: str | None
    path: list[Node]

    @property
    def translation(self) -> Translation | None:
        return Translation(self.hypothesis, self.path) if self.hypothesis else None


def follow(search: Recording, line: str, form: TargetForm) -> Reference:
    """Scores the reference, and finds its path.

    Text leaves the tree and the subwords open, so the best known way to write it stands. That is
    the one that `wfstdec score` takes, or one that the search's own beams find.
    """
    decoder = search.decoder
    is_text_only = form == "plain"
    with naming("the reference"):
        target = decoder._target_scorer.read(line, form)
    (scored,) = decoder.score([search.line], [line], form=form, first_id=search.source.line)
    forced = next(iter(scored.hypotheses), None)

    ids = _external_ids(search, target, forced)
    if ids is not None and _writes_lemmas(search):
        printed = search.vocabulary.text(ids)
        if printed != target.text:
            error = f"alone, a model of lemmas prints its tags and lemmas as “{printed}”"
            return Reference(target.text, is_text_only, None, error, [])
    path = [] if ids is None else search.walk(_with_stand_ins(search, ids, target.text))

    # The score of `wfstdec score` is not the search's in two cases. With no model, it counts the
    # length in words, and the search may count bytes. And it pays once for an `unk` that the search
    # has to write as several stand-ins.
    has_more_tokens = is_complete(path) and len(path) - 1 != len(ids or ())
    if not search.system.has_model or has_more_tokens:
        forced = None

    ways = [Translation(forced, path)] if forced else []
    if is_complete(path) and not scored.error and (form in ("plain", "tokens") or not forced):
        ways.append(Translation(replace(search.hypothesis(path), text=target.text), path))
    if is_text_only:
        for finished in map(search.path_to, search.finished):
            if search.text(finished) == target.text:
                ways.append(Translation(search.hypothesis(finished), finished))
    if not ways:
        error = "; ".join(violations(search, target.text))
        error = error or scored.error or "a predictor forbids this translation"
        return Reference(target.text, is_text_only, None, error, path)
    best_score = max(way.hypothesis.score for way in ways)
    # Among equals the last wins, which is the one that the search finished, if it did.
    best = next(way for way in reversed(ways) if way.hypothesis.score >= best_score - ROUNDING)
    return Reference(target.text, is_text_only, best.hypothesis, None, best.path)


def steps_on_way_to(search: Recording, text: str) -> dict[Key, int]:
    """Gives the step of each hypothesis that could still print `text`, by any tree or split."""
    if _writes_lemmas(search):
        return {}
    wanted = text.encode()
    spelled_by_state = {search.root: b""}
    steps = {}
    for number, step in enumerate(search.steps, 1):
        for node in step:
            if node.parent not in spelled_by_state:
                continue
            spelled = spelled_by_state[node.parent] + search.vocabulary.spellings[node.token]
            spelled = _SPACES.sub(b" ", spelled).lstrip()
            if node.state is None:
                if spelled.rstrip() == wanted:
                    steps[node.key] = number
            elif (wanted + b" ").startswith(spelled):
                steps[node.key] = number
                spelled_by_state[node.state] = spelled
    return steps


def _external_ids(search: Recording, target: Target, forced: Hypothesis | None) -> list[int] | None:
    """Returns None if only an inner beam could find the tokens, and it found none."""
    if not search.system.has_model:
        return _ids_without_model(search, target.text)
    external = search.system.groups[0].ensemble
    if target.groups[0].vocabulary == external.vocabulary:
        return target.groups[0].ids
    if forced is None:
        return None
    tokens = forced.predictors[external.members[0].name].tokens
    return [external.vocabulary.ids[name] for name in tokens]


def _writes_lemmas(search: Recording) -> bool:
    """Whether the external tokens are tags and lemmas, which do not spell the text."""
    return isinstance(search.vocabulary, InflectedVocabulary)


def _ids_without_model(search: Recording, text: str) -> list[int]:
    """The search goes by the words of a lattice where it has them, and else by bytes."""
    stand_ins = _stand_ins(search)
    ids: list[int] = []
    for word in text.encode().split():
        if word in stand_ins:
            ids.append(stand_ins[word])
        else:
            # A byte's id is its value.
            ids.extend(b" " + word if ids else word)
    return ids


def _with_stand_ins(search: Recording, ids: list[int], text: str) -> list[int]:
    """Where a constraint has given the search tokens for unknown text, they replace `unk`."""
    vocabulary = search.vocabulary
    stand_ins = _stand_ins(search)
    unread = b"".join(text.encode().split())

    def longest_stand_in() -> bytes:
        return max(filter(unread.startswith, stand_ins), key=len, default=b"")

    replaced = []
    for token in ids:
        if token == vocabulary.unk and longest_stand_in():
            while spelling := longest_stand_in():
                replaced.append(stand_ins[spelling])
                unread = unread.removeprefix(spelling)
        else:
            replaced.append(token)
            spelling = b"".join(vocabulary.spellings[token].split())
            if spelling and spelling in unread:
                unread = unread.partition(spelling)[2]
    return replaced


def _stand_ins(search: Recording) -> dict[bytes, int]:
    """Returns the tokens that follow the model's own, by their text without spaces."""
    first = len(search.system.vocabulary)
    spellings = enumerate(search.vocabulary.spellings[first:], first)
    return {spelling.strip(): token for token, spelling in spellings if spelling.strip()}
