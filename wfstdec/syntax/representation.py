"""A target representation: one of the paper's four forms, over one set of subwords."""

from collections.abc import Iterable, Sequence

from wfstdec.errors import WfstdecError
from wfstdec.syntax.linearise import Form, Labels, Symbol
from wfstdec.text.inflection import InflectedVocabulary, Inflection
from wfstdec.text.subwords import Subwords
from wfstdec.text.vocabulary import printed_text

# A tag, a lemma, a word form, and how often the training data has the three together.
SeenForm = tuple[str, str, str, int]


class Representation:
    """Turns words and non-terminals into token ids, and back.

    With `forms`, its words are lemmas, each after its tag.
    """

    def __init__(
        self, form: Form, subwords: Subwords, labels: Labels, forms: Sequence[SeenForm] = ()
    ) -> None:
        self.form = form
        self.subwords = subwords
        self.labels = labels
        self.vocabulary = subwords.vocabulary.with_nonterminals(labels.nonterminals(form))
        if forms:
            inflections = tuple(
                Inflection(self.vocabulary.ids[tag], pieces, word, times)
                for tag, lemma, word, times in forms
                if (pieces := tuple(subwords.encode(lemma)))
            )
            self.vocabulary = InflectedVocabulary.of(self.vocabulary, inflections)

    def encode(self, symbols: Iterable[Symbol]) -> list[int]:
        """Token ids, without the end of sentence."""
        ids = []
        for symbol in symbols:
            if symbol.is_word:
                ids += self.subwords.encode(symbol.text)
            elif (
                index := self.vocabulary.ids.get(symbol.text, -1)
            ) in self.vocabulary.nonterminals:
                ids.append(index)
            else:
                raise WfstdecError(f"the model has no non-terminal {symbol.text!r}")
        return ids

    def decode(self, ids: Iterable[int], unknown: str = "") -> list[Symbol]:
        """Joins subwords into words. The sequence need not be well formed.

        `unknown` is written where the model read characters that it lacks.
        """
        symbols: list[Symbol] = []
        pieces: list[int] = []
        for index in [*ids, None]:
            if index is not None and index not in self.vocabulary.nonterminals:
                pieces.append(index)
                continue
            symbols += words_of(self._text(pieces, unknown))
            pieces = []
            if index is not None:
                symbols.append(Symbol(self.vocabulary.tokens[index]))
        return symbols

    def _text(self, pieces: Sequence[int], unknown: str) -> str:
        spellings, unk = self.vocabulary.spellings, self.vocabulary.unk
        return printed_text(unknown.encode() if each == unk else spellings[each] for each in pieces)


def words_of(text: str) -> list[Symbol]:
    """Splits at spaces and tabs only: a no-break space is part of its word."""
    return [Symbol(word, is_word=True) for word in text.replace("\t", " ").split(" ") if word]
