"""The sequence of a transducer's output labels that each outer token stands for."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wfstdec.text.vocabulary import BYTES, Vocabulary

# Printed text has single spaces between words and none at its ends. So whether a token writes a
# space depends on the *spacing* that the tokens before it have left:
# - WORD_MAY_START: the text is empty or its last space is written, so the token adds no space.
# - _IN_WORD: the token writes a space if its spelling starts with one.
# - _SPACE_PENDING: the last token ended in a space, which is held back until more text follows.
WORD_MAY_START, _IN_WORD, _SPACE_PENDING = range(3)


@dataclass(frozen=True, eq=False)
class TokenLabels:
    """The labels of all outer tokens, laid end to end.

    Token t writes the `sizes[t]` labels before `ends[t]`, and perhaps the space before those.

    For the bytes of `▁a` and `bc`, `labels` holds " a bc", `sizes` is [1, 2] and `ends` is [2, 5].
    """

    labels: Tensor
    sizes: Tensor
    ends: Tensor
    takes_space: Tensor  # (spacings, tokens)
    next_spacings: Tensor  # the spacing that each token leaves, if it writes anything

    @staticmethod
    def of_tokens(is_transparent: Tensor) -> "TokenLabels":
        """Each token is its own label, or has none if it would change nothing."""
        tokens = torch.arange(len(is_transparent), device=is_transparent.device)
        takes_space = torch.zeros_like(is_transparent)[None]
        next_spacings = torch.full_like(tokens, WORD_MAY_START)
        return TokenLabels(tokens, (~is_transparent).long(), tokens + 1, takes_space, next_spacings)

    @staticmethod
    def of_bytes(vocabulary: Vocabulary, device: torch.device) -> "TokenLabels":
        """Each token's labels are the bytes that it adds to the printed text."""
        spellings = vocabulary.spellings
        texts = [b" ".join(spelling.split()) for spelling in spellings]
        labels = torch.tensor([*b"".join(b" " + text for text in texts), BYTES.eos])
        sizes = torch.tensor([len(text) for text in texts])
        ends = (sizes + 1).cumsum(0)
        starts_with_space = torch.tensor([spelling[:1].isspace() for spelling in spellings])
        ends_with_space = torch.tensor([spelling[-1:].isspace() for spelling in spellings])

        takes_space = torch.zeros(3, len(vocabulary), dtype=torch.bool)
        takes_space[_IN_WORD] = starts_with_space
        takes_space[_SPACE_PENDING] = starts_with_space | (sizes > 0)
        next_spacings = torch.where(ends_with_space, _SPACE_PENDING, _IN_WORD)
        next_spacings[sizes == 0] = WORD_MAY_START

        # The end of sentence writes the last label, and never a space.
        sizes[vocabulary.eos] = 1
        ends[vocabulary.eos] = len(labels)
        takes_space[:, vocabulary.eos] = False
        columns = labels, sizes, ends, takes_space, next_spacings
        return TokenLabels(*(column.to(device) for column in columns))

    def span(self, spacings: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Returns where each token's labels start and end in `labels`."""
        ends = self.ends[tokens]
        return ends - self.sizes[tokens] - self.takes_space[spacings, tokens].long(), ends

    def spacings_after(self, spacings: Tensor, tokens: Tensor) -> Tensor:
        """A token that writes nothing leaves the spacing as it was."""
        starts, ends = self.span(spacings, tokens)
        return self.next_spacings[tokens].where(starts < ends, spacings)
