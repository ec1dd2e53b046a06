"""Which sequences of non-terminals and words are valid trees, derivations and POS sequences.

The grammars read kinds of token, not tokens, so that outputs share their configurations. They
are pushdown automata: no finite transducer can match brackets.
"""

from enum import IntEnum
from typing import NamedTuple

from wfstdec.limits import TREE_DEPTH
from wfstdec.syntax.linearise import CLOSE, END_OF_RULE, JOINER, OPEN, Form, Labels
from wfstdec.syntax.trees import ROOT

NEVER = 2**20


class Kind(IntEnum):
    WORD_START = 0
    BARE_WORD_START = 1  # a space and nothing else
    WORD_REST = 2
    TAG = 3
    PHRASE = 4
    EITHER = 5  # a label seen over both words and nodes
    LAST_TAG = 6  # these three end a rule
    LAST_PHRASE = 7
    LAST_EITHER = 8
    ROOT = 9
    JOINER = 10
    CLOSE = 11
    END = 12
    OTHER = 13


_LABELS = (Kind.TAG, Kind.PHRASE, Kind.EITHER)
_LAST = dict(zip((Kind.LAST_TAG, Kind.LAST_PHRASE, Kind.LAST_EITHER), _LABELS, strict=True))
_TAKES_WORD = (Kind.TAG, Kind.EITHER)
_TAKES_NODES = (Kind.PHRASE, Kind.EITHER)
_IN_WORD = (Kind.WORD_START, Kind.WORD_REST)


class Configuration(NamedTuple):
    last: Kind | None = None
    depth: int = 0  # of a tree's open brackets
    pending: tuple[Kind, ...] = (Kind.PHRASE,)  # a derivation's unexpanded labels, next first
    rule: tuple[Kind, ...] = ()  # a derivation's unfinished right-hand side


class Needs(NamedTuple):
    """The shortest ways on from a configuration. `NEVER` marks one that does not exist."""

    nonterminals_to_end: int  # with no more text
    nonterminals_to_text: int
    text_tokens: int  # until the end, if there is to be any more text


def nonterminal_kinds(form: Form, labels: Labels) -> dict[str, Kind]:
    kinds = dict.fromkeys(labels.tags, Kind.TAG)
    if form == "pos":
        return kinds
    kinds |= {label: Kind.EITHER if label in kinds else Kind.PHRASE for label in labels.phrases}
    if form == "tree":
        opening = {OPEN + label: kind for label, kind in kinds.items()}
        return opening | {OPEN + ROOT: Kind.ROOT, CLOSE: Kind.CLOSE}
    last = {label: kind for kind, label in _LAST.items()}
    kinds |= {label + END_OF_RULE: last[kind] for label, kind in kinds.items()}
    if labels.attaches_words:
        kinds[JOINER] = Kind.JOINER
    return kinds


def successor(
    form: Form, now: Configuration, kind: Kind, attaches_words: bool = False
) -> Configuration | None:
    """Returns the configuration after a token of this kind, or None if it may not come next.

    With `attaches_words`, a piece that spells no space starts a word if it follows a non-terminal.
    """
    if kind == Kind.WORD_REST:
        if now.last in (*_IN_WORD, Kind.BARE_WORD_START):
            return now._replace(last=kind)
        if not attaches_words:
            return None
    elif now.last in (Kind.BARE_WORD_START, Kind.JOINER):
        return None
    if now.last == Kind.END:
        return None
    starts_word = kind in (*_IN_WORD, Kind.BARE_WORD_START)
    if form == "derivation":
        return _derivation_successor(now, kind, starts_word)
    if starts_word:
        return now._replace(last=kind) if now.last in _TAKES_WORD else None
    if form == "tree":
        return _tree_successor(now, kind)
    return _pos_successor(now, kind)


def needs(form: Form, now: Configuration, max_run: int) -> Needs:
    """Says what it takes to finish, if no more than `max_run` brackets can close in a row."""
    if now.last == Kind.END:
        return Needs(0, NEVER, NEVER)
    unfinished_word = now.last == Kind.BARE_WORD_START
    in_word = now.last in _IN_WORD
    if form == "derivation":
        # Each label still to be expanded takes a word, as does the end of an unfinished rule.
        words = len(now.pending) + len(now.rule) + bool(now.rule) + unfinished_word
        if in_word or unfinished_word:
            return Needs(NEVER if words else 0, 0, max(words, 1))
        first = (now.rule or now.pending)[0]
        return Needs(NEVER, bool(now.rule) + (first == Kind.PHRASE), words)
    if in_word or unfinished_word or now.last in _TAKES_WORD:
        fits = now.depth <= min(max_run, TREE_DEPTH.value)
        return Needs(now.depth if in_word else NEVER, 0 if fits else NEVER, 1)
    has_room = 0 < now.depth < min(max_run, TREE_DEPTH.value)
    return Needs(now.depth if now.last == Kind.CLOSE else NEVER, 1 if has_room else NEVER, 1)


def _pos_successor(now: Configuration, kind: Kind) -> Configuration | None:
    ends_word = kind in (Kind.TAG, Kind.END) and now.last in _IN_WORD
    is_first_tag = kind == Kind.TAG and now.last is None
    return now._replace(last=kind) if ends_word or is_first_tag else None


def _tree_successor(now: Configuration, kind: Kind) -> Configuration | None:
    if now.last is None:
        return Configuration(kind, 1) if kind == Kind.ROOT else None
    if now.depth == 0:
        return Configuration(kind) if kind == Kind.END else None
    if kind == Kind.CLOSE and now.last in (*_IN_WORD, Kind.CLOSE):
        return Configuration(kind, now.depth - 1)
    if kind in _LABELS and now.last in (*_TAKES_NODES, Kind.ROOT, Kind.CLOSE):
        return Configuration(kind, now.depth + 1)
    return None


def _derivation_successor(
    now: Configuration, kind: Kind, starts_word: bool
) -> Configuration | None:
    pending = now.pending
    if kind == Kind.JOINER:
        is_between_words = now.last in _IN_WORD and pending and pending[0] in _TAKES_WORD
        return now._replace(last=kind) if is_between_words else None
    if not now.rule:
        if not pending:
            return now._replace(last=kind) if kind == Kind.END else None
        if pending[0] not in (_TAKES_WORD if starts_word else _TAKES_NODES):
            return None
        pending = pending[1:]
        if starts_word:
            return Configuration(kind, pending=pending)
    if kind in _LABELS:
        return Configuration(kind, pending=pending, rule=(*now.rule, kind))
    if kind in _LAST:
        return Configuration(kind, pending=(*now.rule, _LAST[kind], *pending))
    return None
