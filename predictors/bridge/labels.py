"""The sequence of a transducer's output labels that each outer token stands for."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wfstdec.text.vocabulary import BYTES, Vocabulary

# Printed text has single spaces between words and none at its ends. So whether a token writes a
# space depends on the *gap* before it, and a space that ends a token waits until a word follows.
WORD_MAY_START, _IN_WORD, _SPACE_WAITS = range(3)


@dataclass(frozen=True, eq=False)
class TokenLabels:
    """Token t writes the `sizes[t]` labels before `ends[t]`, and perhaps the space before those."""

    labels: Tensor
    sizes: Tensor
    ends: Tensor
    takes_space: Tensor  # (gaps, tokens)
    next_gaps: Tensor  # after tokens that write something

    @staticmethod
    def of_tokens(is_transparent: Tensor) -> "TokenLabels":
        """Each token is its own label, or has none if it would change nothing."""
        tokens = torch.arange(len(is_transparent), device=is_transparent.device)
        takes_space = torch.zeros_like(is_transparent)[None]
        next_gaps = torch.full_like(tokens, WORD_MAY_START)
        return TokenLabels(tokens, (~is_transparent).long(), tokens + 1, takes_space, next_gaps)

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
        takes_space[_SPACE_WAITS] = starts_with_space | (sizes > 0)
        next_gaps = torch.where(ends_with_space, _SPACE_WAITS, _IN_WORD)
        next_gaps[sizes == 0] = WORD_MAY_START

        sizes[vocabulary.eos] = 1
        ends[vocabulary.eos] = len(labels)
        takes_space[:, vocabulary.eos] = False
        columns = labels, sizes, ends, takes_space, next_gaps
        return TokenLabels(*(column.to(device) for column in columns))

    def span(self, gaps: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Where each token's labels start and end in `labels`."""
        ends = self.ends[tokens]
        return ends - self.sizes[tokens] - self.takes_space[gaps, tokens].long(), ends

    def gaps_after(self, gaps: Tensor, tokens: Tensor) -> Tensor:
        starts, ends = self.span(gaps, tokens)
        return self.next_gaps[tokens].where(starts < ends, gaps)
