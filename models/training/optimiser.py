"""One delayed SGD update (Saunders et al., 2018, section 2.1), and the optimiser's state."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel

from wfstdec.core.devices import is_out_of_memory
from wfstdec.core.processes import SINGLE_PROCESS, Team
from wfstdec.errors import WfstdecError
from wfstdec.models.folder import Network, WithSyntax
from wfstdec.models.recipe import Precision, Training
from wfstdec.models.training.batches import Batch


class _Losses(nn.Module):
    """One module for all that has a gradient, as `DistributedDataParallel` needs."""

    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        super().__init__()
        self.network = network
        self._dtype = dtype

    def forward(self, batch: Batch, smoothing: float) -> tuple[Tensor, Tensor | float]:
        """Returns the summed loss of the translation, and that of any other tasks."""
        network = self.network
        is_mixed = self._dtype != torch.float32
        kind = batch.source.device.type
        # On a CPU, fused attention's gradient in 16 bits takes as long as all the rest.
        attention = sdpa_kernel(SDPBackend.MATH) if is_mixed and kind == "cpu" else nullcontext()
        with torch.autocast(kind, self._dtype, enabled=is_mixed), attention:
            if isinstance(network, WithSyntax):
                states, auxiliary = network.with_auxiliary_loss(batch)
            else:
                states, auxiliary = network(batch.source, batch.source_mask, batch.previous), 0.0
            logits = network.logits(states[batch.target_mask])
        translation = F.cross_entropy(
            logits.float(), batch.targets, reduction="sum", label_smoothing=smoothing
        )
        return translation, auxiliary


class Optimiser:
    """AdamW with warm-up, clipping and mixed precision."""

    def __init__(self, network: Network, settings: Training, device: torch.device) -> None:
        self._network = network
        self._settings = settings
        self._device = device
        self.dtype = _compute_dtype(settings.precision, device)
        self._losses = _Losses(network, self.dtype)
        self._team = SINGLE_PROCESS
        self._shared: DistributedDataParallel | None = None
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        parameters = list(network.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.dim() > 1]},
            {"params": [p for p in parameters if p.dim() <= 1], "weight_decay": 0.0},
        ]
        self._adam = torch.optim.AdamW(
            groups, betas=settings.betas, weight_decay=settings.weight_decay, fused=True
        )

    def share_with(self, team: Team) -> None:
        """Each process will have some of an update's batches. All get the leader's weights."""
        if team.size > 1:
            self._team = team
            self._shared = DistributedDataParallel(self._losses)

    def accumulate(self, batches: Sequence[Batch], tokens: int | None = None) -> float:
        """Sets the gradient to that of the mean loss over all the batches' tokens.

        In a team, `tokens` counts those of all processes. Returns this one's part of the mean.
        """
        self._network.zero_grad()
        tokens = tokens or sum(len(batch.targets) for batch in batches)
        mean = torch.zeros((), device=self._device)
        shared = self._shared
        losses = shared or self._losses
        for number, batch in enumerate(batches, 1):
            # The processes exchange their gradients only after the last batch.
            with shared.no_sync() if shared and number < len(batches) else nullcontext():
                translation, auxiliary = losses(batch, self._settings.label_smoothing)
                share = (translation + auxiliary) / tokens
                # The processes' gradients are averaged, and should be summed.
                self._scaler.scale(share * self._team.size).backward()
            mean += share.detach()
        return mean.item()

    def _accumulate_in_memory(self, batches: Sequence[Batch], tokens: int | None) -> float:
        """Halves the batches until they fit. A team could not agree to start again."""
        while True:
            try:
                return self.accumulate(batches, tokens)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if self._shared or all(len(batch.source) == 1 for batch in batches):
                raise WfstdecError(
                    f"{self._device} ran out of memory: lower training.batch_tokens and raise "
                    "training.batches_per_update to match, or lower max_tokens"
                )
            batches = [half for batch in batches for half in batch.halves()]

    def update(
        self, batches: Sequence[Batch], learning_rate: float, tokens: int | None = None
    ) -> float:
        """Takes one step, and returns what `accumulate` does."""
        self._network.train()
        loss = self._accumulate_in_memory(batches, tokens)
        self._scaler.unscale_(self._adam)
        if self._settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self._network.parameters(), self._settings.clip_norm)
        for group in self._adam.param_groups:
            group["lr"] = learning_rate
        self._scaler.step(self._adam)
        self._scaler.update()
        return loss

    @torch.no_grad()
    def cross_entropy(self, batches: Iterable[Batch]) -> float:
        """Measures nats per token, without dropout or smoothing."""
        self._network.eval()
        sums = [(self._losses(batch, 0.0)[0].item(), len(batch.targets)) for batch in batches]
        return sum(loss for loss, _ in sums) / sum(tokens for _, tokens in sums)

    def state(self) -> dict[str, Tensor]:
        """Returns all that a resumed run needs beside the weights."""
        tensors = {"random/cpu": torch.get_rng_state()}
        kind = self._device.type
        if kind != "cpu":
            tensors[f"random/{kind}"] = torch.get_device_module(kind).get_rng_state(self._device)
        if scaler := self._scaler.state_dict():
            tensors["scaler"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        for name, parameter in self._network.named_parameters():
            for key, value in self._adam.state[parameter].items():
                tensors[f"adam/{name}/{key}"] = value.cpu()
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        torch.set_rng_state(tensors["random/cpu"])
        kind = self._device.type
        if kind != "cpu" and f"random/{kind}" in tensors:
            torch.get_device_module(kind).set_rng_state(tensors[f"random/{kind}"], self._device)
        if self._scaler.is_enabled() and "scaler" in tensors:
            scale, growth = tensors["scaler"].tolist()
            saved = {"scale": scale, "_growth_tracker": int(growth)}
            self._scaler.load_state_dict(self._scaler.state_dict() | saved)
        parameters = dict(self._network.named_parameters())
        for path, value in tensors.items():
            if path.startswith("adam/"):
                _, name, key = path.split("/")
                self._adam.state[parameters[name]][key] = value.to(self._device, copy=True)


def learning_rate(settings: Training, update: int, last_update: int) -> float:
    """Returns the rate of the 1-based `update`. A linear one reaches zero after `last_update`."""
    warmup = settings.warmup
    if update <= warmup:
        share = update / warmup
    elif settings.schedule == "linear":
        share = (last_update + 1 - update) / (last_update + 1 - warmup)
    elif settings.schedule == "inverse-sqrt":
        share = (max(warmup, 1) / update) ** 0.5
    else:
        share = 1.0
    return settings.learning_rate * share


def _compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    if device.type == "cuda" and precision in ("auto", "bfloat16"):
        with torch.cuda.device(device):
            if torch.cuda.is_bf16_supported(including_emulation=precision != "auto"):
                return torch.bfloat16
        if precision != "auto":
            raise WfstdecError(f"{device} has no bfloat16: set training.precision to float16")
        return torch.float16
    if precision != "auto":
        return getattr(torch, precision)
    # Emulated bfloat16 is many times slower than float32.
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32
