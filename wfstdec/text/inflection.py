"""A vocabulary whose tokens are tags and the pieces of lemmas, and whose text is word forms."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import NamedTuple

from wfstdec.text.vocabulary import Vocabulary


class Inflection(NamedTuple):
    """A form that the training data has for a tag and a lemma, which are given as tokens."""

    tag: int
    lemma: tuple[int, ...]
    form: str
    times: int


@dataclass(frozen=True, repr=False)
class InflectedVocabulary(Vocabulary):
    """`fsts.build.spelling` makes the same choices, as the best path of a transducer."""

    inflections: tuple[Inflection, ...] = field(default=(), hash=False)

    @classmethod
    def of(cls, plain: Vocabulary, inflections: tuple[Inflection, ...]) -> "InflectedVocabulary":
        values = {each.name: getattr(plain, each.name) for each in fields(plain)}
        return cls(**values, inflections=inflections)

    @cached_property
    def commonest(self) -> dict[tuple[int, ...], Inflection]:
        """By the tag and the lemma's tokens. Of equals, the first."""
        ranked = sorted(self.inflections, key=lambda each: -each.times)
        return {(each.tag, *each.lemma): each for each in reversed(ranked)}

    def text(self, ids: Iterable[int]) -> str:
        """A pair never seen prints as its lemma, as does a lemma with no tag."""
        ids = tuple(ids)
        starts = [place for place, token in enumerate(ids) if token in self.nonterminals]
        words = []
        for start, end in itertools.pairwise([0, *starts, len(ids)]):
            known = self.commonest.get(ids[start:end])
            words.append(known.form if known else Vocabulary.text(self, ids[start:end]))
        return " ".join(filter(None, words))
