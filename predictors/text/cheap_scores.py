"""What an automaton that has no table can tell of all tokens at once, without reading each.

At a position, the tokens of each trie are scored in one of three ways:

- If the automaton scores only spaces and refuses no byte, all get the score of their entry.
- If it allows few of them, those are listed with their exact scores, and the rest are forbidden.
- Otherwise they are left *unread*. They get the score of their entry, and `Guide.remainder` gives
  the rest for those that a search shortlists.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.base import Automaton, Node
from wfstdec.predictors.text.positions import Position
from wfstdec.predictors.text.stand_ins import Tokens
from wfstdec.predictors.text.token_lists import TokenList, allowed, is_open
from wfstdec.predictors.text.token_tries import Trie


class CheapScores(NamedTuple):
    defaults: list[float]  # by trie, for the tokens that are not listed
    is_unread: list[bool]  # by trie
    listed: list[TokenList]


class CheapScorer:
    """The tokens of the `always_listed` automata are listed however long that takes."""

    def __init__(self, tokens: Tokens, weight: float, always_listed: Collection[Automaton]) -> None:
        self._tokens = tokens
        self._weight = weight
        self._always_listed = always_listed
        self._textless_tokens = np.flatnonzero(tokens.trie_numbers == len(tokens.tries))

    def at(self, position: Position) -> CheapScores:
        scores = CheapScores([], [], [])
        for trie in self._tokens.tries:
            default = FORBIDDEN
            is_unread = False
            if entry := position.entries[trie.side]:
                node, entry_score = entry
                if self._scores_entry_only(node.automaton):
                    default = entry_score
                elif listed := allowed(node, trie, self._must_list(node, trie)):
                    if entry_score:
                        listed = listed._replace(values=listed.values + entry_score)
                    scores.listed.append(listed)
                else:
                    default = entry_score
                    is_unread = True
            scores.defaults.append(default)
            scores.is_unread.append(is_unread)
        return scores

    def dense(self, scores: CheapScores) -> Array | None:
        """Returns the weighted scores of the whole vocabulary, or None if they are all 0."""
        if not scores.listed and not any(scores.defaults):
            return None
        # The last is for the tokens that spell nothing, and so are in no trie.
        defaults = self.weighted(np.array([*scores.defaults, 0], np.float32))
        if len(set(scores.defaults)) > 1:
            dense = defaults.take(self._tokens.trie_numbers)
        else:
            dense = np.full(len(self._tokens.forms), defaults[0])
            dense[self._textless_tokens] = 0
        for tokens, values in scores.listed:
            dense[tokens] = self.weighted(values)
        return dense

    def weighted(self, scores: Array) -> Array:
        """A forbidden token stays forbidden at any weight."""
        if self._weight == 1:
            return scores
        return np.multiply(scores, self._weight, out=scores.copy(), where=scores > FORBIDDEN)

    def _scores_entry_only(self, automaton: Automaton) -> bool:
        scores_within_token = self._tokens.most_word_ends and any(automaton.space_range)
        return automaton.scores_only_word_ends and not scores_within_token

    def _must_list(self, node: Node, trie: Trie) -> bool:
        if node.automaton in self._always_listed:
            return True
        return trie in self._tokens.stand_in_tries and not is_open(node)
