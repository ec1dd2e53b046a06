"""Stanza's dependency parsers, with its constituency parser where a language has one."""

from collections.abc import Sequence
from typing import Any

import stanza
from stanza.pipeline.core import UnsupportedProcessorError

from wfstdec.annotation.parsers import Parser, Word, sentence_of
from wfstdec.errors import WfstdecError
from wfstdec.syntax.sentences import Sentence
from wfstdec.syntax.trees import parse_tree

_DEPENDENCIES = "tokenize,pos,lemma,depparse"


class StanzaParser(Parser):
    """Stanza, as a `Parser`.

    It tokenises and parses in two pipelines. One would expand "zum" into "zu dem", and the words
    would no longer spell the text.
    """

    def __init__(self, language: str) -> None:
        self._language = language
        self._tokenizer = self._load("tokenize", tokenize_no_ssplit=True)
        try:
            self._parser = self._load(f"{_DEPENDENCIES},constituency", tokenize_pretokenized=True)
            self.has_trees = True
        except WfstdecError as error:
            if not isinstance(error.__cause__, UnsupportedProcessorError):
                raise
            self._parser = self._load(_DEPENDENCIES, tokenize_pretokenized=True)

    def parse_text(self, lines: Sequence[str]) -> list[Sentence]:
        tokenised = []
        for document in self._tokenizer.bulk_process(list(lines)):
            tokens = [token.text for sentence in document.sentences for token in sentence.tokens]
            # A token may hold spaces, as Vietnamese words do.
            tokenised.append(" ".join(tokens).split())
        return self.parse_words(tokenised)

    def parse_words(self, lines: Sequence[Sequence[str]]) -> list[Sentence]:
        document = self._parser([list(words) for words in lines])
        return [self._sentence(sentence) for sentence in document.sentences]

    def _load(self, processors: str, **options: object) -> Any:
        # Once its models are there, it then needs no network.
        options["download_method"] = "reuse_resources"
        try:
            return stanza.Pipeline(self._language, processors=processors, verbose=False, **options)
        except (OSError, ValueError) as error:
            raise WfstdecError(f"cannot load Stanza for {self._language!r}: {error}") from error

    def _sentence(self, parsed: Any) -> Sentence:
        words = [
            Word(word.text, word.lemma, word.upos, word.xpos, word.feats, word.head, word.deprel)
            for word in parsed.words
        ]
        if not self.has_trees:
            return sentence_of(words)
        tree = parse_tree(str(parsed.constituency))
        # Reading the tree has made a bracket of any word "-LRB-".
        leaves = [node for node in tree.nodes() if node.word is not None]
        for leaf, word in zip(leaves, words, strict=True):
            leaf.word = word.form
        return sentence_of(words, tree)
