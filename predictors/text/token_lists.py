"""Lists the tokens that an automaton allows at a node, or that lead towards its end.

It walks the automaton and a trie of the tokens side by side, and keeps the lists on the node.
"""

import math
from collections.abc import Callable, Collection, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.base import Node
from wfstdec.predictors.text.positions import after_word, cached, within_word
from wfstdec.predictors.text.token_tries import SPACED, Trie, TrieNode

# A walk gives up after this much work, and a search then asks about the tokens that it wants.
_ALLOWED_BUDGET = 3000
_ADVANCING_BUDGET = 300

# A token, its score, the node after it, and whether it closes its word.
_Reached = tuple[int, float, Node, bool]


class TokenList(NamedTuple):
    tokens: Array
    values: Array  # one for each token


def allowed(node: Node, trie: Trie, at_any_cost: bool) -> TokenList | None:
    """Lists the tokens that can be read from here with their scores, unless that takes too long."""
    if trie not in node.cache or (at_any_cost and node.cache[trie] is None):
        node.cache[trie] = _list_allowed(node, trie, at_any_cost)
    return node.cache[trie]


def advancing(node: Node, trie: Trie) -> TokenList:
    """Lists the tokens that lead towards an end or a reward, with `bytes_to_goal` after each."""
    keys = node.automaton.split_for_advancing(node.key)
    lists = [_advancing_from(node.at(key), trie) for key in keys]
    if len(lists) == 1:
        return lists[0]
    tokens, values = zip(*lists, strict=True)
    return TokenList(np.concatenate(tokens), np.concatenate(values))


def is_open(node: Node) -> bool:
    """Whether most bytes may follow."""
    return _next_bytes(node) is None


def _list_allowed(node: Node, trie: Trie, at_any_cost: bool) -> TokenList | None:
    # If no token runs over a word's end, the automaton's next words are quicker than a walk.
    if trie.words or trie.has_parts_of_words:
        words = node.automaton.next_words(node.key)
        if words is not None:
            return _starting_words(words, trie)
    if not at_any_cost and is_open(node):
        return None
    budget = math.inf if at_any_cost else _ALLOWED_BUDGET
    reached, is_complete = _walk(node, trie, _next_bytes, budget)
    if not is_complete:
        return None
    return _token_list([(token, score) for token, score, _, _ in reached])


def _advancing_from(node: Node, trie: Trie) -> TokenList:
    def list_tokens() -> TokenList:
        # Any of a long list of rewards may be the one that the model has a use for.
        is_reward_list = node.automaton.has_rewards and not node.automaton.prescribes_text
        budget = math.inf if is_reward_list else _ADVANCING_BUDGET
        reached, _ = _walk(node, trie, _advancing_bytes, budget)
        # A bare space is of no use if nothing after it makes progress.
        if trie.side == SPACED and not _advancing_bytes(node):
            reached = []
        pairs = []
        for token, _, last_node, closes in reached:
            position = after_word(last_node)[0] if closes else within_word(last_node)
            if position:
                pairs.append((token, position.bytes_to_goal))
        return _token_list(pairs)

    return cached(node, ("advancing", trie), list_tokens)


def _starting_words(words: Mapping[bytes, float], trie: Trie) -> TokenList:
    """Lists the tokens that start any of the words, each with the score of its best word."""
    if trie.words:
        spelled = [(trie.words[word], score) for word, score in words.items() if word in trie.words]
        return _token_list(spelled)
    best_first = sorted(words, key=words.__getitem__, reverse=True)
    tokens_by_word = list(map(trie.prefix_tokens, best_first))
    word_scores = np.array([words[word] for word in best_first], np.float32)
    all_tokens = np.fromiter(chain.from_iterable(tokens_by_word), np.int64)
    all_scores = word_scores.repeat(list(map(len, tokens_by_word)))
    tokens, firsts = np.unique(all_tokens, return_index=True)
    return TokenList(tokens, all_scores[firsts])


def _walk(
    start: Node, trie: Trie, next_bytes: Callable[[Node], Collection[int] | None], budget: float
) -> tuple[list[_Reached], bool]:
    """Follows `next_bytes`, breadth first. Also returns whether the budget was enough."""
    reached = []
    queue: list[tuple[TrieNode, Node, float]] = [(trie, start, 0.0)]
    for trie_node, node, score in queue:
        for token, closes in trie_node.tokens:
            total = score + after_word(node)[1] if closes else score
            if total > FORBIDDEN:
                reached.append((token, total, node, closes))
        children = trie_node.children
        if not children:
            continue
        wanted = next_bytes(node)
        following = children.keys() if wanted is None else children.keys() & wanted
        budget -= len(following) * node.automaton.size(node.key)
        if budget < 0:
            return reached, False
        for byte in following:
            if arc := node.step(byte):
                next_node, arc_score = arc
                queue.append((children[byte], next_node, score + arc_score))
    return reached, True


def _next_bytes(node: Node) -> Collection[int] | None:
    return cached(node, "next", lambda: node.automaton.next_bytes(node.key))


def _advancing_bytes(node: Node) -> Collection[int]:
    return cached(node, "advancing", lambda: node.automaton.advancing(node.key))


def _token_list(pairs: list[tuple[int, float]]) -> TokenList:
    tokens, values = zip(*pairs, strict=True) if pairs else ((), ())
    return TokenList(np.array(tokens, np.int64), np.array(values, np.float32))
