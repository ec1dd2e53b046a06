"""The automaton of a term that may take any of its forms, or be a part of a longer word."""

from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

from wfstdec.errors import WfstdecError
from wfstdec.fsts.runtime.automata.phrases import RequiredPhrases
from wfstdec.fsts.runtime.byte_table import ByteTable, StateInfo
from wfstdec.fsts.runtime.marks import symbols_of
from wfstdec.fsts.runtime.phrase_tables import Forms, term_table

# A key is a state of the table, and the first bytes of a character that is not yet whole.
_Key = tuple[int, bytes]


class InflectedTerm(RequiredPhrases):
    """Requires a term in any of its forms.

    Its table defines it. The methods here walk that table, for a search on the host.
    """

    def __init__(self, forms: Forms, count: int = 1) -> None:
        self.phrases = forms.proposed
        self.count = count
        self.table = _table(forms, count)
        self.start_key = self.table.start, b""
        self.room = count * (max(len(form.encode()) for form in forms.proposed) + 1)
        self._forms = forms

    def times(self, count: int) -> "InflectedTerm":
        return InflectedTerm(self._forms, count)

    def move(self, key: _Key, byte: int) -> tuple[_Key, float]:
        state, partial = key
        partial += bytes([byte])
        character = partial.decode(errors="ignore")
        symbol = symbols_of(character[-1])[-1] if character else byte
        target = self.table.targets.item(state, self.table.classes[symbol])
        # No character has more than four bytes, so any before the last three are invalid.
        return (target, b"" if character else partial[-3:]), 0.0

    def final(self, key: _Key) -> float:
        return self._info(key).final

    def distance(self, key: _Key) -> float:
        return self._info(key).distance

    def begun(self, key: _Key) -> float:
        return self._info(key).begun

    def advancing(self, key: _Key) -> Collection[int]:
        state, _ = key
        return _first_bytes(self.table).get(state, ())

    @property
    def accepted(self) -> Collection[str]:
        return self._forms.every

    def _info(self, key: _Key) -> StateInfo:
        state, _ = key
        return StateInfo(*self.table.info[state].tolist())


@lru_cache(maxsize=1024)
def _table(forms: Forms, count: int) -> ByteTable:
    table = term_table(forms, count)
    if table is None:
        raise WfstdecError(f"{min(forms.proposed)[:30]!r}... is too long to inflect: shorten it")
    return table


@lru_cache(maxsize=1024)
def _first_bytes(table: ByteTable) -> dict[int, set[int]]:
    bytes_by_state = defaultdict(set)
    for completion in table.completions or ():
        bytes_by_state[completion.state].add(completion.text[0])
    return bytes_by_state
