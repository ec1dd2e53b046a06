"""Scores a reference, and follows it through the external tokens of a recorded search."""

import re
from dataclasses import replace
from typing import NamedTuple

from wfstdec.core.results import Hypothesis
from wfstdec.decoding.targets import TargetForm
from wfstdec.explain.recording import Key, Node, Reading, Recording
from wfstdec.text.files import naming
from wfstdec.text.inflection import InflectedVocabulary
from wfstdec.text.vocabulary import Vocabulary

# Totals that were summed in another order, or in another batch, differ by about this much.
ROUNDING = 1e-4
_SPACES = re.compile(rb"\s+")


class Reference(NamedTuple):
    """With no `hypothesis`, `error` says why it has no score. Its `path` may stop short."""

    text: str
    is_text_only: bool
    hypothesis: Hypothesis | None
    error: str | None
    path: list[Node]

    @property
    def reading(self) -> Reading | None:
        return Reading(self.hypothesis, self.path) if self.hypothesis else None


def follow(search: Recording, line: str, form: TargetForm) -> Reference:
    """Text leaves the tree and the subwords open, so the best way to write it that is known
    stands: that of `wfstdec score`, or one that the search's own beams find."""
    decoder = search.decoder
    with naming("the reference"):
        target = decoder._forced.read(line, form)
    (scored,) = decoder.score([search.line], [line], form=form, first_id=search.source.line)
    forced = next(iter(scored.hypotheses), None)

    external, own = search.system.groups[0].ensemble, target.groups[0]
    ids = None
    if not search.system.has_model:
        # `score` counts its length in words, where the search may have counted bytes.
        ids, forced = _without_model(search, target.text), None
    elif own.vocabulary == external.vocabulary:
        ids = own.ids
    elif forced:
        names = forced.predictors[external.members[0].name].tokens
        ids = [external.vocabulary.ids[name] for name in names]
        if _writes_lemmas(search) and (printed := search.vocabulary.text(ids)) != target.text:
            error = f"alone, a model of lemmas prints its tags and lemmas as “{printed}”"
            return Reference(target.text, form == "plain", None, error, [])
    path = [] if ids is None else search.walk(_with_stand_ins(search, ids, target.text))
    is_whole = bool(path) and path[-1].score is not None
    if is_whole and len(path) - 1 != len(ids or ()):
        # One `unk` has become several stand-ins, which is how the search would have to pay for it.
        forced = None

    known = [Reading(forced, path)] if forced else []
    if is_whole and not scored.error and (form in ("plain", "tokens") or not forced):
        known.append(Reading(replace(search.hypothesis(path), text=target.text), path))
    for ended in map(search.path_to, search.finished) if form == "plain" else ():
        if search.vocabulary.text(node.token for node in ended) == target.text:
            known.append(Reading(search.hypothesis(ended), ended))
    if not known:
        error = scored.error or "a predictor forbids this translation"
        return Reference(target.text, form == "plain", None, error, path)
    top = max(each.hypothesis.score for each in known)
    # Of equals the last, which is the one that the search finished, if it did.
    hypothesis, path = [each for each in known if each.hypothesis.score >= top - ROUNDING][-1]
    return Reference(target.text, form == "plain", hypothesis, None, path)


def with_its_words(search: Recording, text: str) -> dict[Key, int]:
    """The step of each hypothesis that could still have printed `text`, by any tree or split."""
    if _writes_lemmas(search):
        return {}
    wanted, spelled, found = text.encode(), {search.root: b""}, {}
    for number, step in enumerate(search.steps, 1):
        for node in (node for node in step if node.parent in spelled):
            own = spelled[node.parent] + search.vocabulary.spellings[node.token]
            own = _SPACES.sub(b" ", own).lstrip()
            if node.state is None and own.rstrip() == wanted:
                found[node.key] = number
            elif node.state is not None and (wanted + b" ").startswith(own):
                found[node.key], spelled[node.state] = number, own
    return found


def _writes_lemmas(search: Recording) -> bool:
    """The external tokens then do not spell the text."""
    return isinstance(search.vocabulary, InflectedVocabulary)


def _without_model(search: Recording, text: str) -> list[int]:
    """The search goes by the words of a lattice where it has them, and else by bytes."""
    stand_ins = _stand_ins(search.vocabulary, len(search.system.vocabulary))
    ids: list[int] = []
    for word in text.encode().split():
        ids += [stand_ins[word]] if word in stand_ins else b" " * bool(ids) + word
    return ids


def _with_stand_ins(search: Recording, ids: list[int], text: str) -> list[int]:
    """Where a constraint has given the search tokens for unknown text, they replace `unk`."""
    vocabulary, left = search.vocabulary, b"".join(text.encode().split())
    stand_ins, found = _stand_ins(vocabulary, len(search.system.vocabulary)), list[int]()
    for token in ids:
        before = len(found)
        while token == vocabulary.unk and (fit := [s for s in stand_ins if left.startswith(s)]):
            found.append(stand_ins[longest := max(fit, key=len)])
            left = left.removeprefix(longest)
        if len(found) == before:
            found.append(token)
            spelling = b"".join(vocabulary.spellings[token].split())
            left = left.partition(spelling)[2] if spelling and spelling in left else left
    return found


def _stand_ins(vocabulary: Vocabulary, first: int) -> dict[bytes, int]:
    spellings = enumerate(vocabulary.spellings[first:], first)
    return {spelling.strip(): token for token, spelling in spellings if spelling.strip()}
