"""What no output may do, whatever the predictors say.

A hypothesis has a *phase*, which says whether it is owed a word, or part of a character.
Shapes: N rows, P phases, V tokens.
"""

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.tensors import where
from wfstdec.text.vocabulary import Vocabulary

# The ranges of the bytes that a phase owes. The second phase owes a word after a blank token.
_ANY = (0x80, 0xBF)
_SECOND_BYTES = {0xE0: (0xA0, 0xBF), 0xED: (0x80, 0x9F), 0xF0: (0x90, 0xBF), 0xF4: (0x80, 0x8F)}
_Owed = tuple[tuple[int, int], ...]
_COMPLETE, _AFTER_BLANK, _INVALID = 0, 1, -1
_NEVER = 100


def _owed_after(first: int) -> _Owed:
    return (_SECOND_BYTES.get(first, _ANY), *[_ANY] * ((first >= 0xE0) + (first >= 0xF0)))


_PHASES: list[_Owed] = [(), (), *dict.fromkeys(map(_owed_after, range(0xC2, 0xF5)))]


class TokenRules:
    """No unknown or control token, no invalid UTF-8, no ending in mid-word, and nothing past
    the limits."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        self._eos = vocabulary.eos
        self.is_nonterminal = torch.zeros(len(vocabulary), dtype=torch.bool, device=device)
        self.is_nonterminal[list(vocabulary.nonterminals)] = True
        self.nonterminals = where(self.is_nonterminal)
        first = [_phase_after((), own) for own in vocabulary.spellings]
        others = _PHASES[2:] if max(first) > _AFTER_BLANK else []
        rows = [first, first, *([_phase_after(o, s) for s in vocabulary.spellings] for o in others)]
        self.next_phase = torch.tensor(rows, device=device)  # (P, V)
        # Two spaces print as one, so the second would only waste a place in the beam.
        spaced = [token for token, own in enumerate(vocabulary.spellings) if own[:1].isspace()]
        self.next_phase[_AFTER_BLANK, spaced] = _INVALID
        self.next_phase[_COMPLETE, self.is_nonterminal] = _COMPLETE
        self.next_phase[_AFTER_BLANK, self.is_nonterminal] = _AFTER_BLANK
        self.next_phase[_COMPLETE, self._eos] = _COMPLETE
        # The tokens that spell text which each token takes, with those that it leaves owing.
        owing = self.next_phase.new_tensor([0, 1, *map(len, others), _NEVER])
        is_text = ~self.is_nonterminal
        is_text[self._eos] = False
        self._takes = (owing[self.next_phase] + is_text).to(torch.int8)  # (P, V)
        self._never = where(self.next_phase[_COMPLETE] == _INVALID)
        self._most_taken = int(owing[:-1].max()) + 1

    def forbid(
        self,
        scores: Tensor,
        phase: Tensor,
        *,
        may_end: Tensor,
        text_left: Tensor,
        nonterminals_left: Tensor,
    ) -> None:
        """Masks (N, V) scores in place. The other arguments are (N,)."""
        is_special = (phase != _COMPLETE) | (text_left < self._most_taken)
        if len(rows := where(is_special)):
            room = text_left[rows, None].clamp(max=self._most_taken).to(torch.int8)
            too_long = self._takes.index_select(0, phase[rows]) > room
            special = scores.index_select(0, rows).masked_fill_(too_long, FORBIDDEN)
        scores.index_fill_(1, self._never, FORBIDDEN)
        if len(rows):
            scores.index_copy_(0, rows, special)
        scores[:, self._eos].masked_fill_(~may_end | (phase != _COMPLETE), FORBIDDEN)
        if len(self.nonterminals) and len(rows := where(nonterminals_left <= 0)):
            scores[rows] = scores[rows].masked_fill_(self.is_nonterminal, FORBIDDEN)


def _phase_after(owed: _Owed, spelling: bytes) -> int:
    if not spelling or b"\n" in spelling:
        return _INVALID
    if not owed and spelling.isascii():
        return _AFTER_BLANK if spelling.isspace() else _COMPLETE
    for byte in spelling:
        if owed and owed[0][0] <= byte <= owed[0][1]:
            owed = owed[1:]
        elif not owed and 0xC2 <= byte < 0xF5:
            owed = _owed_after(byte)
        elif owed or byte >= 0x80:
            return _INVALID
    return _PHASES.index(owed)
