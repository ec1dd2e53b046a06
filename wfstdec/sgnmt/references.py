"""`forced`, `forcedlst` and `bow`: predictors that allow only what `--trg_test` gives."""

import re
from collections import defaultdict
from collections.abc import Mapping

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.errors import WfstdecError
from wfstdec.sgnmt.automata import Lister, Listing, Loader
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import AlignedFile, id_array, parse_ids, parse_number, required_path, rows

_Tokens = tuple[int, ...]


def forced(flags: Flags, kind: str) -> Loader:
    references = AlignedFile(required_path(flags, "trg_test", kind), parse_ids)
    return lambda line: _Forced(_without_marks(references[line], flags), flags)


def bags(flags: Flags, kind: str) -> Loader:
    references = AlignedFile(required_path(flags, "trg_test", kind), parse_ids)
    return lambda line: _Bag(_without_marks(references[line], flags), flags)


def nbest_lists(flags: Flags, kind: str) -> Loader:
    path = required_path(flags, "trg_test", kind)
    lists: dict[int, dict[_Tokens, float]] = defaultdict(dict)
    for place, row in rows(path, "line"):
        number, *fields = row.split("|||")
        if not (fields and number.strip().isdecimal() and len(number) < 20):
            raise WfstdecError(f"{place}: expected `sentence ||| ids ||| features ||| score`")
        score = _listed_score(fields[1:], flags, place) if flags.use_nbest_weights else 0.0
        lists[int(number)][_without_marks(parse_ids(fields[0], place), flags)] = score
    feature = flags.forcedlst_sparse_feat
    if (
        feature
        and flags.use_nbest_weights
        and not any(f"{feature}=" in r for _, r in rows(path, "line"))
    ):
        raise WfstdecError(f"{path}: no line has the feature {feature!r}")

    def load(line: int) -> _List:
        if line not in lists:
            raise WfstdecError(f"{path} lists nothing for sentence {line}, counting from 0")
        return _List(lists[line], flags)

    return load


def _listed_score(fields: list[str], flags: Flags, place: str) -> float:
    if feature := flags.forcedlst_sparse_feat:
        found = re.search(rf"(?<!\S){re.escape(feature)}=\s*(\S+)", " ".join(fields))
        return parse_number(found[1], place) if found else 0.0
    return parse_number(fields[-1], place) if fields else 0.0


def _without_marks(tokens: _Tokens, flags: Flags) -> _Tokens:
    bos, eos, _ = flags.reserved
    tokens = tokens[1:] if tokens[:1] == (bos,) else tokens
    return tokens[:-1] if tokens[-1:] == (eos,) else tokens


class _Forced(Lister):
    """A state is the number of tokens matched."""

    start = 0

    def __init__(self, reference: _Tokens, flags: Flags) -> None:
        _, self._eos, self._unk = flags.reserved
        self._tokens = (*reference, self._eos)
        self._spurious = {token for token in flags.forced_spurious if token >= 0} - {self._eos}
        self.ids = id_array([*self._tokens, *self._spurious])

    def after(self, state: int, token: int) -> int:
        is_spurious = token in self._spurious and token != self._tokens[state]
        return min(state + (not is_spurious), len(self._tokens) - 1)

    def listing(self, state: int) -> Listing:
        allowed = dict.fromkeys([self._tokens[state], *self._spurious], 0.0)
        if self._tokens[state] == self._unk:
            return Listing.of(allowed | {self._eos: FORBIDDEN}, 0.0)
        return Listing.of(allowed)


class _List(Lister):
    """A state is the length of the prefix, and the entries that match it."""

    def __init__(self, entries: Mapping[_Tokens, float], flags: Flags) -> None:
        self._eos = flags.reserved.eos
        self._wildcard = flags.reserved.unk if flags.forcedlst_match_unk else None
        self._entries = [(*tokens, self._eos) for tokens in entries]
        self._scores = list(entries.values())
        self.start = 0, tuple(range(len(entries)))
        self.ids = id_array(token for entry in self._entries for token in entry)
        self.step_range = min(0.0, *self._scores), max(0.0, *self._scores)

    def after(self, state: tuple[int, _Tokens], token: int) -> tuple[int, _Tokens]:
        length, matching = state
        if token == self._eos:
            return length, ()
        matches = token, self._wildcard
        return length + 1, tuple(n for n in matching if self._entries[n][length] in matches)

    def listing(self, state: tuple[int, _Tokens]) -> Listing:
        length, matching = state
        scores = {}
        for number in matching:
            token = self._entries[number][length]
            scores[token] = self._scores[number] if token == self._eos else 0.0
        if self._wildcard in scores:
            return Listing.of({self._eos: FORBIDDEN} | scores, 0.0)
        return Listing.of(scores)


class _Bag(Lister):
    """A state is the tokens that are still unused, ascending."""

    def __init__(self, bag: _Tokens, flags: Flags) -> None:
        self._eos, self._may_stop = flags.reserved.eos, flags.bow_accept_subsets
        self._reusable = bag if flags.bow_accept_duplicates else ()
        self.start = tuple(sorted(set(self._reusable) or bag))
        self.ids = id_array([*bag, self._eos])

    def after(self, state: _Tokens, token: int) -> _Tokens:
        if token not in state:
            return state
        used = state.index(token)
        return state[:used] + state[used + 1 :]

    def listing(self, state: _Tokens) -> Listing:
        ending = [self._eos] if self._may_stop or not state else []
        return Listing.of(dict.fromkeys([*state, *self._reusable, *ending], 0.0))
