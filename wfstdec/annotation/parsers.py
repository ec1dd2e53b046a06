"""The interface of a parser, and the choice of one by its name."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from wfstdec.errors import WfstdecError
from wfstdec.syntax.sentences import Sentence
from wfstdec.syntax.trees import Tree
from wfstdec.text.languages import base_language

NO_PARSER = "none"
_SPACY_MODELS = {
    "en": "en_core_web_sm",
    "ja": "ja_ginza",
    "no": "nb_core_news_sm",
    "zh": "zh_core_web_sm",
}


class Word(NamedTuple):
    """A row of CoNLL-U. The head counts from 1, and is 0 for a root."""

    form: str
    lemma: str | None
    upos: str | None
    xpos: str | None
    feats: str | None
    head: int
    deprel: str | None


class Parser(ABC):
    """Each method gives one sentence for each that it is given, which is never empty."""

    # Whether its sentences have a constituency tree, beside their dependencies.
    has_trees = False

    @abstractmethod
    def parse_text(self, lines: Sequence[str]) -> list[Sentence]:
        """Tokenises and parses lines whose words are parted by single spaces, if by any."""

    @abstractmethod
    def parse_words(self, lines: Sequence[Sequence[str]]) -> list[Sentence]:
        """Parses tokenised lines, and neither splits nor joins their words."""


def default_parser(language: str) -> str:
    """Names spaCy's small model for a language, or GiNZA's for Japanese."""
    code = base_language(language)
    return f"spacy:{_SPACY_MODELS.get(code, f'{code}_core_news_sm')}"


def load_parser(name: str) -> Parser:
    """Loads `spacy:MODEL` or `stanza:LANGUAGE`."""
    tool, _, model = name.partition(":")
    tool = tool.lower()
    if tool not in ("spacy", "stanza") or not model:
        raise WfstdecError(f"{name!r} is not a parser: write spacy:MODEL or stanza:LANGUAGE")
    try:
        if tool == "spacy":
            from wfstdec.annotation.spacy_parser import SpacyParser

            return SpacyParser(model)
        from wfstdec.annotation.stanza_parser import StanzaParser

        return StanzaParser(model)
    except ModuleNotFoundError as error:
        raise WfstdecError(f"{name} needs {error.name}: install wfstdec's extra {tool}") from None


def sentence_of(words: Sequence[Word], tree: Tree | None = None) -> Sentence:
    """Makes one sentence of a line. If the parser saw several, later roots hang from the first."""
    words = _split_at_spaces(words)
    roots = [number for number, word in enumerate(words, 1) if not word.head]
    for root in roots[1:]:
        words[root - 1] = words[root - 1]._replace(head=roots[0], deprel="parataxis")
    columns = {
        name: ["_".join((getattr(word, name) or "").split()) or "_" for word in words]
        for name in ("lemma", "upos", "xpos", "feats", "deprel")
    }
    return Sentence([word.form for word in words], columns, [word.head for word in words], tree)


def _split_at_spaces(words: Sequence[Word]) -> list[Word]:
    """GiNZA has "New York" as one word, which a file of tokens cannot hold."""
    # This maps a head's old number to its new one.
    numbers = [0, *itertools.accumulate((len(word.form.split()) for word in words), initial=1)]
    result = []
    for number, word in enumerate(words, 1):
        first, *rest = word.form.split()
        result.append(word._replace(form=first, head=numbers[word.head]))
        for part in rest:
            result.append(word._replace(form=part, lemma=None, head=numbers[number], deprel="flat"))
    return result
