"""spaCy's dependency parsers, GiNZA among them."""

from collections.abc import Iterable, Sequence

import spacy
from spacy.tokens import Doc, Token

from wfstdec.annotation.parsers import Parser, Word, sentence_of
from wfstdec.errors import WfstdecError
from wfstdec.syntax.sentences import Sentence


class SpacyParser(Parser):
    def __init__(self, model: str) -> None:
        try:
            # No file here shows names, and GiNZA's splitter could change given words.
            self._pipeline = spacy.load(model, exclude=["ner", "compound_splitter"])
        except OSError:
            remedy = (
                f"try python -m spacy download {model}. If spaCy lacks the language, name the "
                "parser stanza:LANGUAGE, or add --source-parser none if it is the source's"
            )
            if model == "ja_ginza":
                remedy = "install wfstdec's extra ginza"
            raise WfstdecError(f"spaCy has no model {model!r} here: {remedy}") from None
        if "parser" not in self._pipeline.pipe_names:
            raise WfstdecError(f"spaCy's model {model!r} has no dependency parser")

    def parse_text(self, lines: Sequence[str]) -> list[Sentence]:
        return self._parse(map(self._pipeline.make_doc, lines))

    def parse_words(self, lines: Sequence[Sequence[str]]) -> list[Sentence]:
        return self._parse(Doc(self._pipeline.vocab, list(words)) for words in lines)

    def _parse(self, documents: Iterable[Doc]) -> list[Sentence]:
        # Outside a zone, spaCy would keep every distinct word of the corpus.
        with self._pipeline.memory_zone():
            parsed = self._pipeline.pipe(map(_as_one_sentence, documents))
            return [sentence_of([_word(token) for token in document]) for document in parsed]


def _as_one_sentence(document: Doc) -> Doc:
    for token in document:
        token.is_sent_start = token.i == 0
    return document


def _word(token: Token) -> Word:
    head = 0 if token.head.i == token.i else token.head.i + 1
    features = str(token.morph)
    return Word(token.text, token.lemma_, token.pos_, token.tag_, features, head, token.dep_)
