"""Says which checkpoints run on the project's own Transformer, and builds it from their tensors.

None of transformers' model code is imported for these.
"""

from collections.abc import Sequence

from wfstdec.models.inference.causal import CausalNetwork
from wfstdec.models.inference.linear import Placement
from wfstdec.models.inference.network import Network
from wfstdec.models.pretrained.bart import Bart
from wfstdec.models.pretrained.llama import Llama
from wfstdec.models.pretrained.loading import Checkpoint
from wfstdec.models.pretrained.parts import ACTIVATIONS
from wfstdec.models.pretrained.t5 import T5

_FAMILIES: dict[str, type[T5 | Bart]] = {
    "t5": T5,
    "mt5": T5,
    "marian": Bart,
    "bart": Bart,
    "mbart": Bart,
    "m2m_100": Bart,
}
_CAUSAL_FAMILIES = ("llama", "mistral", "qwen2")


def is_native(checkpoint: Checkpoint) -> bool:
    config = checkpoint.config
    if config.model_type in _CAUSAL_FAMILIES:
        return Llama.suits(config) and checkpoint.has_plain_weights
    if not config.is_encoder_decoder or config.model_type not in _FAMILIES:
        return False
    is_t5 = _FAMILIES[config.model_type] is T5
    activation = config.dense_act_fn if is_t5 else config.activation_function
    return activation in ACTIVATIONS and checkpoint.has_plain_weights


def load(
    checkpoint: Checkpoint, placement: Placement, excluded: Sequence[int]
) -> Network | CausalNetwork:
    """The `excluded` tokens are left out of the softmax."""
    family = _FAMILIES.get(checkpoint.config.model_type, Llama)
    with checkpoint.weights() as weights:
        return family(checkpoint.config, weights, placement).network(excluded)
