"""The task of a secondary decoder, which predicts the target words' tags and then an end."""

from torch import Tensor
from torch.nn import functional as F

from wfstdec.models.networks.syntax.features import FIRST_VALUE, NO_VALUE, Inventories
from wfstdec.models.training.batches import Batch

TAGS = "target tags"  # the name of their inventory
END = NO_VALUE  # it follows the last tag, and is also read before the first


def tag_count(inventories: Inventories) -> int:
    return FIRST_VALUE + len(inventories[TAGS])


def previous_tags(batch: Batch) -> Tensor:
    """Returns the decoder's (B, T) input, which is the tag before each position."""
    assert batch.tags is not None
    return F.pad(batch.tags[:, :-1].clamp(min=0), (1, 0), value=END)


def tag_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Returns the cross-entropy of (B, T, tags) logits, summed over all but the padding."""
    assert batch.tags is not None
    return F.cross_entropy(
        logits.flatten(0, 1).float(), batch.tags.flatten(), ignore_index=-1, reduction="sum"
    )
