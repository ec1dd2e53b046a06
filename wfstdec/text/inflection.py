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
        values = {member.name: getattr(plain, member.name) for member in fields(plain)}
        return cls(**values, inflections=inflections)

    @cached_property
    def commonest(self) -> dict[tuple[int, ...], Inflection]:
        """Maps a tag followed by a lemma's tokens to its commonest form. The first wins a tie."""
        ranked = sorted(self.inflections, key=lambda entry: -entry.times)
        # Later entries replace earlier ones, so the commonest must come last.
        return {(entry.tag, *entry.lemma): entry for entry in reversed(ranked)}

    def text(self, ids: Iterable[int]) -> str:
        """A pair never seen prints as its lemma, as does a lemma with no tag."""
        ids = tuple(ids)
        starts = [index for index, token in enumerate(ids) if token in self.nonterminals]
        words = []
        for start, end in itertools.pairwise([0, *starts, len(ids)]):
            known = self.commonest.get(ids[start:end])
            words.append(known.form if known else Vocabulary.text(self, ids[start:end]))
        return " ".join(filter(None, words))
