"""The task of a secondary decoder: the target words' tags in turn, and then an end."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional as F

from wfstdec.models.networks.syntax.features import FIRST_VALUE, NO_VALUE, Inventories
from wfstdec.models.training.batches import Batch

TAGS = "target tags"  # the name of their inventory
END = NO_VALUE


def tag_count(inventories: Inventories) -> int:
    return FIRST_VALUE + len(inventories[TAGS])


def tag_loss(logits_after: Callable[[Tensor], Tensor], batch: Batch) -> Tensor:
    """The summed cross-entropy. `logits_after` takes the (B, T) tags before each position."""
    assert batch.tags is not None
    logits = logits_after(F.pad(batch.tags[:, :-1].clamp(min=0), (1, 0), value=END))
    flat = logits.flatten(0, 1).float(), batch.tags.flatten()
    return F.cross_entropy(*flat, ignore_index=-1, reduction="sum")
