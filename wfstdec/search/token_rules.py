"""What no output may do, whatever the predictors say.

The rules are a small automaton over tokens, whose state is called a *phase*. A hypothesis is either
complete, or after a bare space and in need of a word, or part of the way through a UTF-8 character.
What it may do next depends only on that and on how near it is to its limits, so the rules come to a
small table of masks.

Shapes: N rows, P phases, M masks, V tokens.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from wfstdec.core.capture import upload
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.tensors import true_indices
from wfstdec.text.utf8 import CONTINUATION_COUNTS
from wfstdec.text.vocabulary import Vocabulary

# The range of each byte that a character still needs.
_Expected = tuple[tuple[int, int], ...]
_LEAD_BYTES = [byte for byte, count in CONTINUATION_COUNTS.items() if count]
_CONTINUATION = (0x80, 0xBF)
# These narrower ranges rule out overlong forms, surrogates, and code points above U+10FFFF.
_SECOND_BYTES = {0xE0: (0xA0, 0xBF), 0xED: (0x80, 0x9F), 0xF0: (0x90, 0xBF), 0xF4: (0x80, 0x8F)}

_INVALID = -1
_COMPLETE = 0
_AFTER_BLANK = 1
_FIRST_IN_CHARACTER = 2
# An invalid token is said to need this much room, which no mask allows.
_ENDLESS_ROOM = 100


def _expected_after(lead: int) -> _Expected:
    second = _SECOND_BYTES.get(lead, _CONTINUATION)
    later = [_CONTINUATION] * (CONTINUATION_COUNTS[lead] - 1)
    return second, *later


# The bytes that each phase expects.
_PHASES: list[_Expected] = [(), (), *dict.fromkeys(map(_expected_after, _LEAD_BYTES))]


class TokenRules:
    """Forbids unknown and control tokens, bad UTF-8, a trailing space, and breaking a limit."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        is_nonterminal = torch.zeros(len(vocabulary), dtype=torch.bool)
        is_nonterminal[list(vocabulary.nonterminals)] = True
        next_phase = _next_phases(vocabulary, is_nonterminal)
        masks = _masks(next_phase, is_nonterminal, vocabulary.eos)
        self._most_room = masks.shape[1] - 1
        self.is_nonterminal = is_nonterminal.to(device)
        self.nonterminals = true_indices(is_nonterminal).to(device)
        self.has_nonterminals = bool(vocabulary.nonterminals)
        self.next_phase = next_phase.to(device)  # (P, V): negative where a token is invalid
        self.masks = masks.flatten(0, 3).to(device)  # (M, V): true where a token is forbidden
        self._suppressing: dict[tuple[int, ...], Tensor] = {(): self.masks}
        # Nearly every row is between words, and far from its limits.
        mask_ids = torch.arange(len(self.masks)).view(masks.shape[:-1])
        self._usual_mask = int(mask_ids[_COMPLETE, -1, -1, -1])
        self._usually_forbidden = true_indices(masks[_COMPLETE, -1, -1, -1]).to(device)

    def mask_ids(
        self, phase: Tensor, *, may_end: Tensor, text_left: Tensor, nonterminals_left: Tensor
    ) -> Tensor:
        """Returns each hypothesis's row in `masks`, which flattens the first axes of `_masks`."""
        room = text_left.clamp(0, self._most_room)
        return ((phase * (self._most_room + 1) + room) * 2 + may_end) * 2 + (nonterminals_left > 0)

    def masks_suppressing(self, tokens: Sequence[int]) -> Tensor:
        """Returns the masks, with some more tokens forbidden in all of them."""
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
        rows = true_indices(mask_ids != self._usual_mask)
        unusual = scores.index_select(0, rows).masked_fill_(self.masks[mask_ids[rows]], FORBIDDEN)
        scores.index_fill_(1, self._usually_forbidden, FORBIDDEN)
        scores.index_copy_(0, rows, unusual)

    def forbid(self, scores: Tensor, phase: Tensor, **limits: Tensor) -> None:
        """Applies the masks that `mask_ids` gives."""
        self.apply(scores, self.mask_ids(phase, **limits))


def _next_phases(vocabulary: Vocabulary, is_nonterminal: Tensor) -> Tensor:
    spellings = vocabulary.spellings
    between_characters = [_phase_after((), spelling) for spelling in spellings]
    rows = [between_characters, between_characters]  # for `_COMPLETE` and `_AFTER_BLANK`
    # Only a vocabulary that splits characters needs the other phases.
    if max(between_characters) >= _FIRST_IN_CHARACTER:
        for expected in _PHASES[_FIRST_IN_CHARACTER:]:
            rows.append([_phase_after(expected, spelling) for spelling in spellings])
    next_phase = torch.tensor(rows)
    # Two spaces print as one, so the second would only waste a slot in the beam.
    spaced = [token for token, spelling in enumerate(spellings) if spelling[:1].isspace()]
    next_phase[_AFTER_BLANK, spaced] = _INVALID
    next_phase[_COMPLETE, is_nonterminal] = _COMPLETE
    next_phase[_AFTER_BLANK, is_nonterminal] = _AFTER_BLANK
    next_phase[_COMPLETE, vocabulary.eos] = _COMPLETE
    return next_phase


def _masks(next_phase: Tensor, is_nonterminal: Tensor, eos: int) -> Tensor:
    """The axes are phase, room for text, may end, has room for a non-terminal, and token."""
    # To be complete, a phase needs a word after a blank, or up to a token for each missing byte.
    tokens_needed = [len(expected) for expected in _PHASES[: len(next_phase)]]
    tokens_needed[_AFTER_BLANK] = 1
    is_text = ~is_nonterminal
    is_text[eos] = False
    # A token takes room for itself and for those. `_INVALID` indexes the last entry.
    taken = torch.tensor([*tokens_needed, _ENDLESS_ROOM])[next_phase] + is_text  # (P, V)
    room = torch.arange(max(tokens_needed) + 2)
    too_long = taken[:, None] > room[:, None]
    masks = too_long[:, :, None, None].repeat(1, 1, 2, 2, 1)
    masks[:, :, 0, :, eos] = True
    masks[:, :, :, 0] |= is_nonterminal
    return masks


def _phase_after(expected: _Expected, spelling: bytes) -> int:
    if not spelling or b"\n" in spelling:
        return _INVALID
    if not expected and spelling.isascii():
        return _AFTER_BLANK if spelling.isspace() else _COMPLETE
    for byte in spelling:
        if expected and expected[0][0] <= byte <= expected[0][1]:
            expected = expected[1:]
        elif not expected and CONTINUATION_COUNTS.get(byte):
            expected = _expected_after(byte)
        elif expected or byte >= 0x80:
            return _INVALID
    return _PHASES.index(expected)


# Decoders and batches with one vocabulary share its rules, which take a while to make.
token_rules = lru_cache(maxsize=8)(TokenRules)
