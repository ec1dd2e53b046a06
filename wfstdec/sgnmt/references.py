"""`forced`, `forcedlst` and `bow`: predictors that allow only what `--trg_test` gives."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.errors import WfstdecError
from wfstdec.sgnmt.automata import Loader, Posterior, SparseAutomaton
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import (
    AlignedFile,
    id_array,
    located_lines,
    parse_ids,
    parse_number,
    required_path,
)

_Tokens = tuple[int, ...]


def forced(flags: Flags, kind: str) -> Loader:
    references = AlignedFile(required_path(flags, "trg_test", kind), parse_ids)
    return lambda line: _Forced(_strip_bos_and_eos(references[line], flags), flags)


def bags(flags: Flags, kind: str) -> Loader:
    references = AlignedFile(required_path(flags, "trg_test", kind), parse_ids)
    return lambda line: _Bag(_strip_bos_and_eos(references[line], flags), flags)


def nbest_lists(flags: Flags, kind: str) -> Loader:
    path = required_path(flags, "trg_test", kind)
    lists: dict[int, dict[_Tokens, float]] = defaultdict(dict)
    feature = flags.forcedlst_sparse_feat
    has_feature = False
    for location, row in located_lines(path, "line"):
        number, *fields = row.split("|||")
        if not (fields and number.strip().isdecimal() and len(number) < 20):
            raise WfstdecError(f"{location}: expected `sentence ||| ids ||| features ||| score`")
        score = _listed_score(fields[1:], flags, location) if flags.use_nbest_weights else 0.0
        tokens = _strip_bos_and_eos(parse_ids(fields[0], location), flags)
        lists[int(number)][tokens] = score
        has_feature = has_feature or f"{feature}=" in row
    if feature and flags.use_nbest_weights and not has_feature:
        raise WfstdecError(f"{path}: no line has the feature {feature!r}")

    def load(line: int) -> _NbestList:
        if line not in lists:
            raise WfstdecError(f"{path} lists nothing for sentence {line}, counting from 0")
        return _NbestList(lists[line], flags)

    return load


def _listed_score(fields: list[str], flags: Flags, location: str) -> float:
    """Returns the value of the chosen feature, or else the last field."""
    if feature := flags.forcedlst_sparse_feat:
        match = re.search(rf"(?<!\S){re.escape(feature)}=\s*(\S+)", " ".join(fields))
        return parse_number(match[1], location) if match else 0.0
    return parse_number(fields[-1], location) if fields else 0.0


def _strip_bos_and_eos(tokens: _Tokens, flags: Flags) -> _Tokens:
    bos, eos, _ = flags.reserved
    if tokens[:1] == (bos,):
        tokens = tokens[1:]
    if tokens[-1:] == (eos,):
        tokens = tokens[:-1]
    return tokens


class _Forced(SparseAutomaton):
    """A state is the number of tokens matched. UNK in the reference matches any token but EOS."""

    start = 0

    def __init__(self, reference: _Tokens, flags: Flags) -> None:
        _, self._eos, self._unk = flags.reserved
        self._tokens = (*reference, self._eos)
        self._spurious = {token for token in flags.forced_spurious if token >= 0} - {self._eos}
        self.ids = id_array([*self._tokens, *self._spurious])

    def next_state(self, state: int, token: int) -> int:
        is_spurious = token in self._spurious and token != self._tokens[state]
        if is_spurious:
            return state
        return min(state + 1, len(self._tokens) - 1)

    def posterior(self, state: int) -> Posterior:
        allowed = dict.fromkeys([self._tokens[state], *self._spurious], 0.0)
        if self._tokens[state] == self._unk:
            return Posterior.of(allowed | {self._eos: FORBIDDEN}, 0.0)
        return Posterior.of(allowed)


class _NbestList(SparseAutomaton):
    """A state is the length of the prefix, and the indices of the entries that match it.

    An entry's whole score is paid at its EOS.
    """

    def __init__(self, entries: Mapping[_Tokens, float], flags: Flags) -> None:
        self._eos = flags.reserved.eos
        self._wildcard = flags.reserved.unk if flags.forcedlst_match_unk else None
        self._entries = [(*tokens, self._eos) for tokens in entries]
        self._scores = list(entries.values())
        self.start = 0, tuple(range(len(entries)))
        self.ids = id_array(itertools.chain.from_iterable(self._entries))
        self.step_range = min(0.0, *self._scores), max(0.0, *self._scores)

    def next_state(self, state: tuple[int, _Tokens], token: int) -> tuple[int, _Tokens]:
        length, matching = state
        if token == self._eos:
            return length, ()
        labels = token, self._wildcard
        still_matching = (index for index in matching if self._entries[index][length] in labels)
        return length + 1, tuple(still_matching)

    def posterior(self, state: tuple[int, _Tokens]) -> Posterior:
        length, matching = state
        scores = {}
        for index in matching:
            token = self._entries[index][length]
            scores[token] = self._scores[index] if token == self._eos else 0.0
        if self._wildcard in scores:
            return Posterior.of({self._eos: FORBIDDEN} | scores, 0.0)
        return Posterior.of(scores)


class _Bag(SparseAutomaton):
    """A state is the tokens that are still unused, ascending."""

    def __init__(self, bag: _Tokens, flags: Flags) -> None:
        self._eos = flags.reserved.eos
        self._accepts_subsets = flags.bow_accept_subsets
        self._reusable: _Tokens = ()
        self.start = tuple(sorted(bag))
        if flags.bow_accept_duplicates:
            self._reusable = bag
            self.start = tuple(sorted(set(bag)))
        self.ids = id_array([*bag, self._eos])

    def next_state(self, state: _Tokens, token: int) -> _Tokens:
        if token not in state:
            return state
        index = state.index(token)
        return state[:index] + state[index + 1 :]

    def posterior(self, state: _Tokens) -> Posterior:
        ending = [self._eos] if self._accepts_subsets or not state else []
        return Posterior.of(dict.fromkeys([*state, *self._reusable, *ending], 0.0))
