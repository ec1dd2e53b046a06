"""Walks tokens through tables of deterministic automata, a byte at a time.

A first transducer turns each byte into a symbol, or into -1 for none, and all the automata read
that. Its states are called contexts. A table groups the symbols that it treats alike in classes.
Shapes: N rows, A automata of each, V tokens, S states, W classes, T tables.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core import devices
from wfstdec.core.kernels.backends import kernels_for


class Spellings(NamedTuple):
    """The bytes of all tokens, and the transducer that turns them into symbols."""

    starts: Tensor  # (V + 1,): where each token starts in `text`
    text: Tensor  # bytes
    symbols: Tensor  # (contexts, 256): the first transducer's outputs
    contexts: Tensor  # (contexts, 256): its next states
    longest: int  # the most bytes in a token


class Transitions(NamedTuple):
    """The arcs of several automata, whose states are numbered together."""

    tables: Tensor  # (S,): the table that each state belongs to
    classes: Tensor  # (T, symbols)
    targets: Tensor  # (S, W)
    scores: Tensor  # (S, W), or (0, W) if all are 0


def walk(
    spellings: Spellings, transitions: Transitions, states: Tensor, tokens: Tensor
) -> tuple[Tensor, Tensor]:
    """The states after one token each, and the (N,) sums of the arcs' scores.

    `states` is (N, 1 + A): the first transducer's, and then each automaton's.
    """
    kernels = kernels_for(states.device)
    if not kernels:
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
        context, automata = states[rows].split([1, states.shape[1] - 1], 1)
        has_byte = (offsets < ends)[rows, None]
        byte = spellings.text[offsets[rows, None].clamp(max=len(spellings.text) - 1)].long()
        symbol = spellings.symbols[context, byte]
        is_read = has_byte & (symbol >= 0)
        symbol_class = transitions.classes[transitions.tables[automata], symbol].long()
        if len(transitions.scores):
            arc_scores = transitions.scores[automata, symbol_class] * is_read
            scores.index_add_(0, rows, arc_scores.sum(1))
        automata = transitions.targets[automata, symbol_class].where(is_read, automata)
        context = spellings.contexts[context, byte].where(has_byte, context)
        states.index_copy_(0, rows, torch.cat([context, automata], 1))
        offsets += 1
    return states, scores
