"""Walks tokens through tables of deterministic automata, a byte at a time.

A first transducer turns each byte into a symbol, or into -1 for none, and all the automata read
that. Shapes: N rows, A automata of each, V tokens, S states, W classes, T tables.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core import devices
from wfstdec.core.kernels.backends import kernels_for


class Spellings(NamedTuple):
    starts: Tensor  # (V + 1,): where each token starts in `text`
    text: Tensor  # bytes
    symbols: Tensor  # (contexts, 256): the first transducer's outputs
    contexts: Tensor  # (contexts, 256): its next states
    longest: int


class Transitions(NamedTuple):
    tables: Tensor  # (S,): the table that each state is of
    classes: Tensor  # (T, symbols)
    targets: Tensor  # (S, W)
    scores: Tensor  # (S, W), or (0, W) if all are 0


def walk(
    spellings: Spellings, transitions: Transitions, states: Tensor, tokens: Tensor
) -> tuple[Tensor, Tensor]:
    """The states after one token each, and the (N,) sums of the arcs' scores.

    `states` is (N, 1 + A): the first transducer's, and then each automaton's.
    """
    if not (kernels := kernels_for(states.device)):
        return portable_walk(spellings, transitions, states, tokens)
    states = states.clone(memory_format=torch.contiguous_format)
    scores = torch.zeros(len(states))
    tensors = *spellings[:4], *transitions, states, tokens.contiguous(), scores
    kernels.walk(*(tensor.numpy() for tensor in tensors))
    return states, scores


def portable_walk(
    spellings: Spellings, transitions: Transitions, states: Tensor, tokens: Tensor
) -> tuple[Tensor, Tensor]:
    states = states.clone()
    scores = torch.zeros(len(states), device=states.device)
    offsets = spellings.starts[tokens]
    ends = spellings.starts[tokens + 1]
    rows = torch.arange(len(states), device=states.device)
    for _ in range(spellings.longest):
        if not devices.keeps_shapes(states.device):
            rows = rows[offsets[rows] < ends[rows]]
            if not len(rows):
                break
        context, current = states[rows].split([1, states.shape[1] - 1], 1)
        has_byte = (offsets < ends)[rows, None]
        byte = spellings.text[offsets[rows, None].clamp(max=len(spellings.text) - 1)].long()
        symbol = spellings.symbols[context, byte]
        is_read = has_byte & (symbol >= 0)
        number = transitions.classes[transitions.tables[current], symbol].long()
        if len(transitions.scores):
            scores.index_add_(0, rows, (transitions.scores[current, number] * is_read).sum(1))
        current = transitions.targets[current, number].where(is_read, current)
        context = spellings.contexts[context, byte].where(has_byte, context)
        states.index_copy_(0, rows, torch.cat([context, current], 1))
        offsets += 1
    return states, scores
