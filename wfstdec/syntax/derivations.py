"""Telling words from labels in a printed derivation, which does not mark them.

A label is followed by a word if it is a tag, and by a rule's right-hand side if it is a phrase.
Knowing the tags therefore settles every token, even the word `.` under the tag `.`.
"""

from collections import deque
from collections.abc import Callable, Collection, Sequence

from wfstdec.syntax.linearise import END_OF_RULE, Symbol
from wfstdec.syntax.trees import ROOT

_PENN_TAGS = """
    CC CD DT EX FW IN JJ JJR JJS LS MD NN NNP NNPS NNS PDT POS PRP PRP$ RB RBR RBS RP SYM TO UH
    VB VBD VBG VBN VBP VBZ WDT WP WP$ WRB # $ , . : `` '' -LRB- -RRB-
    ADD AFX AUX AUXG CODE GW HYPH NFP SU XX
"""
# `X` and `INTJ` are left to be guessed, since Universal Dependencies has them as tags.
_PENN_PHRASES = """
    ADJP ADVP CONJP EDITED FRAG LST NAC NML NP NX PP PRN PRT QP RRC S SBAR SBARQ SINV SQ UCP VP
    WHADJP WHADVP WHNP WHPP
"""
PENN_TAGS = frozenset(_PENN_TAGS.split())
_PHRASES = frozenset([ROOT, *_PENN_PHRASES.split()])
_MAX_GUESSES = 256


def derivation_symbols(tokens: Sequence[str], tags: Collection[str]) -> list[Symbol]:
    """Marks the words among `tokens`.

    Labels outside `tags` are phrases if that gives a whole tree, and are guessed if not. Where
    no guess gives one either, the result is ill-formed, and `delinearise` says why.
    """
    words, is_whole = _word_positions(tokens, lambda label, _: label in tags)
    if not is_whole:
        words = _guessed_word_positions(tokens, tags) or words
    return [Symbol(token, position in words) for position, token in enumerate(tokens)]


def _word_positions(
    tokens: Sequence[str], is_tag: Callable[[str, int], bool]
) -> tuple[set[int], bool]:
    """Where the words are, and whether the tokens make exactly one tree when read that way."""
    words: set[int] = set()
    pending = [ROOT]
    rule: list[str] = []
    for position, token in enumerate(tokens):
        ends_rule = token.endswith(END_OF_RULE)
        if not rule:
            if not pending:
                return words, False
            label = pending.pop()
            if not ends_rule and is_tag(label, position):
                words.add(position)
                continue
        rule.append(token.removesuffix(END_OF_RULE))
        if ends_rule:
            pending += reversed(rule)
            rule = []
    return words, not pending and not rule


def _guessed_word_positions(tokens: Sequence[str], tags: Collection[str]) -> set[int] | None:
    """The whole tree that departs least from how the tokens look, if one is found."""
    trials: deque[dict[str, bool]] = deque([{}])
    guesses: dict[str, bool] = {}
    looks_like_rule = _rule_starts(tokens, tags)

    def is_tag(label: str, position: int) -> bool:
        if label in tags or label in _PHRASES:
            return label in tags
        if label not in guesses:
            guess = not looks_like_rule[position]
            if len(trials) < _MAX_GUESSES:
                trials.append({**guesses, label: not guess})
            guesses[label] = guess
        return guesses[label]

    for _ in range(_MAX_GUESSES):
        if not trials:
            break
        guesses = trials.popleft()
        words, is_whole = _word_positions(tokens, is_tag)
        if is_whole:
            return words
    return None


def _rule_starts(tokens: Sequence[str], tags: Collection[str]) -> list[bool]:
    """For each position, whether only likely labels lie between it and the end of a rule."""
    found = [False]
    for token in reversed(tokens):
        is_label = token in tags or token.isupper()
        found.append(token.endswith(END_OF_RULE) or (is_label and found[-1]))
    return found[::-1]
