"""A target representation: one of the paper's four forms, over one set of subwords."""

from collections.abc import Collection, Iterable, Sequence

from wfstdec.errors import WfstdecError
from wfstdec.syntax.linearise import JOINER, Form, Labels, Symbol
from wfstdec.syntax.spacing import Contraction, ContractionSplitter
from wfstdec.text.inflection import InflectedVocabulary, Inflection
from wfstdec.text.subwords import Subwords
from wfstdec.text.vocabulary import printed_text

# A tag, a lemma, a word form, and how often the training data has the three together.
SeenForm = tuple[str, str, str, int]


class Representation:
    """Turns words and non-terminals into token ids, and back.

    With `forms`, its words are lemmas, each after its tag. With `labels.attaches_words`, its
    subwords spell detokenised text, because a word may start without a space.
    """

    def __init__(
        self,
        form: Form,
        subwords: Subwords,
        labels: Labels,
        forms: Sequence[SeenForm] = (),
        contractions: Collection[Contraction] = (),
    ) -> None:
        self.form = form
        self.subwords = subwords
        self.labels = labels
        self.vocabulary = subwords.vocabulary.with_nonterminals(labels.nonterminals(form))
        self._contractions = ContractionSplitter(contractions)
        if forms:
            inflections = tuple(
                Inflection(self.vocabulary.ids[tag], pieces, word, times)
                for tag, lemma, word, times in forms
                if (pieces := tuple(subwords.encode(lemma)))
            )
            self.vocabulary = InflectedVocabulary.of(self.vocabulary, inflections)

    def encode(self, symbols: Iterable[Symbol], attached: Iterable[bool] = ()) -> list[int]:
        """Returns token ids, without the end of sentence.

        `attached` says for each word whether it follows the last one without a space.
        """
        ids = []
        attachments = iter(attached)
        follows_word = False
        for symbol in symbols:
            if not symbol.is_word:
                ids.append(self._nonterminal(symbol.text))
            elif next(attachments, False):
                # Only a derivation has two words in a row, and must show where the second starts.
                if follows_word and self.form == "derivation":
                    ids.append(self._nonterminal(JOINER))
                ids += self.subwords.encode_attached(symbol.text)
            else:
                ids += self.subwords.encode(symbol.text)
            follows_word = symbol.is_word
        return ids

    def encode_text(self, text: str) -> list[int]:
        """Splits text into subwords as the training data was split, with no non-terminals."""
        ids = []
        for word in words_of(text):
            first, *attached = self._contractions.split(word.text)
            ids += self.subwords.encode(first)
            for part in attached:
                ids += self.subwords.encode_attached(part)
        return ids

    def decode(self, ids: Iterable[int], unknown: str = "") -> list[Symbol]:
        """Joins subwords into words. The sequence need not be well formed.

        `unknown` is written where the model read characters that it lacks.
        """
        symbols: list[Symbol] = []
        pieces: list[int] = []
        for token in ids:
            if token not in self.vocabulary.nonterminals:
                pieces.append(token)
                continue
            symbols += words_of(self.spell(pieces, unknown))
            pieces = []
            name = self.vocabulary.tokens[token]
            if name != JOINER or not self.labels.attaches_words:
                symbols.append(Symbol(name))
        return symbols + words_of(self.spell(pieces, unknown))

    def spell(self, ids: Iterable[int], unknown: str = "") -> str:
        """Prints the tokens' text, with `unknown` for each `<unk>`."""
        spellings, unk = self.vocabulary.spellings, self.vocabulary.unk
        return printed_text(unknown.encode() if token == unk else spellings[token] for token in ids)

    def _nonterminal(self, name: str) -> int:
        token = self.vocabulary.ids.get(name, -1)
        if token not in self.vocabulary.nonterminals:
            raise WfstdecError(f"the model has no non-terminal {name!r}")
        return token


def words_of(text: str) -> list[Symbol]:
    """Splits at spaces and tabs only: a no-break space is part of its word."""
    return [Symbol(word, is_word=True) for word in text.replace("\t", " ").split(" ") if word]
