"""What no output may do, whatever the predictors say.

A hypothesis has a *phase*, which says whether it is owed a word, or part of a character. What
it may do next depends only on that and on how near it is to its limits, so the rules are a small
table of masks. Shapes: N rows, P phases, M masks, V tokens.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from wfstdec.core.capture import upload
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
        is_nonterminal = torch.zeros(len(vocabulary), dtype=torch.bool)
        is_nonterminal[list(vocabulary.nonterminals)] = True
        next_phase = _next_phases(vocabulary, is_nonterminal)
        masks = _masks(next_phase, is_nonterminal, vocabulary.eos)
        self._most_room = masks.shape[1] - 1
        self.is_nonterminal = is_nonterminal.to(device)
        self.nonterminals = where(is_nonterminal).to(device)
        self.next_phase = next_phase.to(device)  # (P, V)
        self.masks = masks.flatten(0, 3).to(device)  # (M, V): true where a token is forbidden
        self._suppressing: dict[tuple[int, ...], Tensor] = {(): self.masks}
        # Nearly every row is between words, and far from its limits.
        self._usual_mask = 4 * self._most_room + 3
        self._usually_forbidden = where(masks[_COMPLETE, -1, -1, -1]).to(device)

    def mask_ids(
        self, phase: Tensor, *, may_end: Tensor, text_left: Tensor, nonterminals_left: Tensor
    ) -> Tensor:
        """The mask of each of N hypotheses."""
        room = text_left.clamp(0, self._most_room)
        return ((phase * (self._most_room + 1) + room) * 2 + may_end) * 2 + (nonterminals_left > 0)

    def masks_suppressing(self, tokens: Sequence[int]) -> Tensor:
        """The masks, with some more tokens forbidden in all of them."""
        key = tuple(tokens)
        if key not in self._suppressing:
            columns = upload(tokens, self.masks.device)
            self._suppressing[key] = self.masks.index_fill(1, columns, True)
        return self._suppressing[key]

    def apply(self, scores: Tensor, mask_ids: Tensor, *, may_wait: bool = True) -> None:
        """Masks (N, V) scores in place. Finding the few unusual rows saves work, but is a wait."""
        if not may_wait:
            scores.masked_fill_(self.masks[mask_ids], FORBIDDEN)
            return
        rows = where(mask_ids != self._usual_mask)
        unusual = scores.index_select(0, rows).masked_fill_(self.masks[mask_ids[rows]], FORBIDDEN)
        scores.index_fill_(1, self._usually_forbidden, FORBIDDEN)
        scores.index_copy_(0, rows, unusual)

    def forbid(self, scores: Tensor, phase: Tensor, **limits: Tensor) -> None:
        """Applies the masks that `mask_ids` gives."""
        self.apply(scores, self.mask_ids(phase, **limits))


def _next_phases(vocabulary: Vocabulary, is_nonterminal: Tensor) -> Tensor:
    spellings = vocabulary.spellings
    first = [_phase_after((), spelling) for spelling in spellings]
    splits_characters = max(first) > _AFTER_BLANK
    others = _PHASES[2:] if splits_characters else []
    later = [[_phase_after(owed, spelling) for spelling in spellings] for owed in others]
    next_phase = torch.tensor([first, first, *later])
    # Two spaces print as one, so the second would only waste a place in the beam.
    spaced = [token for token, spelling in enumerate(spellings) if spelling[:1].isspace()]
    next_phase[_AFTER_BLANK, spaced] = _INVALID
    next_phase[_COMPLETE, is_nonterminal] = _COMPLETE
    next_phase[_AFTER_BLANK, is_nonterminal] = _AFTER_BLANK
    next_phase[_COMPLETE, vocabulary.eos] = _COMPLETE
    return next_phase


def _masks(next_phase: Tensor, is_nonterminal: Tensor, eos: int) -> Tensor:
    """By phase, room for text, whether the sentence may end, and whether a non-terminal fits."""
    owed = [0, 1, *map(len, _PHASES[2 : len(next_phase)])]
    is_text = ~is_nonterminal
    is_text[eos] = False
    # A token takes room for itself, and for the tokens that it leaves owing.
    taken = torch.tensor([*owed, _NEVER])[next_phase] + is_text  # (P, V)
    room = torch.arange(max(owed) + 2)
    too_long = taken[:, None] > room[:, None]
    masks = too_long[:, :, None, None].repeat(1, 1, 2, 2, 1)
    masks[:, :, 0, :, eos] = True
    masks[:, :, :, 0] |= is_nonterminal
    return masks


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


# Decoders and batches with one vocabulary share its rules, which take a while to make.
token_rules = lru_cache(maxsize=8)(TokenRules)
