"""What the tests of `explain` share: a reader of pages, and small systems."""

import json
import math
import re
from functools import cache
from html import unescape
from html.parser import HTMLParser

from wfstdec import Decoder, PrefixPredictor, Vocabulary

SOURCE, OUTPUT = "彼は医者です。", "he is a doctor ."
PLAIN, SYNTAX = "plain=nmt:demo-plain", "syntax=nmt:demo-derivation"


class Parsed(HTMLParser):
    """A page's elements, the text of those that have an id, and its data."""

    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.texts = {}
        self._open = None
        self._html = html
        self.feed(html)
        self.data = json.loads(self.texts["data"])
        self.steps = [step["nodes"] for step in self.data["beam"]["steps"]]

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._open = dict(attributes).get("id")

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, text):
        self.texts[self._open] = self.texts.get(self._open, "") + text

    def text_of(self, start, end):
        """Returns the words of the page between two strings of its source."""
        fragment = self._html[self._html.index(start) :].partition(end)[0]
        return " ".join(unescape(re.sub("<[^>]*>", " ", fragment)).split())

    def marked(self, mark):
        return [node for step in self.steps for node in step if mark in node["marks"]]


class Listed(PrefixPredictor):
    """Gives the next word's probabilities after each prefix, and otherwise ends."""

    def __init__(self, table):
        self.vocabulary, self._table = Vocabulary.of_words(["a", "b", "c", "<b>"]), table

    def log_probs(self, source, prefix):
        probabilities = self._table.get(
            " ".join(self.vocabulary.tokens[t] for t in prefix), {"</s>": 1}
        )
        return [math.log(probabilities.get(token, 1e-9)) for token in self.vocabulary.tokens]

    def encode(self, text):
        return [self.vocabulary.ids.get(word, self.vocabulary.unk) for word in text.split()]


# The best output is `b`, and a greedy search takes `a`.
GARDEN_PATH = {"": {"a": 0.5, "b": 0.4, "c": 0.1}, "a": {"a": 0.4, "b": 0.35, "c": 0.25}}


@cache
def decoder_of(predictors):
    return Decoder(predictors, beam=2, inner_beam=2, max_length=8, max_nonterminals=8)
