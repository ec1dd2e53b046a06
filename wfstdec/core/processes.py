"""The processes that torchrun starts for one job. Without torchrun, a team of one."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import distributed
from torch.distributed.rendezvous import rendezvous

from wfstdec.errors import WfstdecError

Value = TypeVar("Value")

# One process may learn subwords or decode for hours while the rest wait. A dead one is noticed
# by its closed connection.
_PATIENCE = timedelta(days=30)


def is_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def restarts() -> int:
    """How often torchrun has started the job again."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def led(self, work: Callable[[], Value]) -> Value:
        """Only the leader works. All get its answer, or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = work()
            except (WfstdecError, OSError) as error:
                outcome[1] = error
        distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
        if outcome[1]:
            raise outcome[1]
        return outcome[0]

    def sum(self, value: float) -> float:
        """Waits for all."""
        if self.size == 1:
            return value
        distributed.all_reduce(total := torch.tensor(value, dtype=torch.float64, device="cpu"))
        return total.item()


ALONE = Team()


@contextmanager
def joined(backend: str = "gloo") -> Iterator[Team]:
    if not is_launched() or os.environ.get("WORLD_SIZE") == "1":
        yield ALONE
        return
    # Imported later, as AdamW would, this keeps the group in its default arguments. Gloo's
    # threads then outlive the job, and can abort the interpreter as it exits.
    import_module("torch.distributed.nn.functional")
    store, rank, size = next(rendezvous("env://", timeout=_PATIENCE))
    # The store outlives a restart, and still holds the addresses of the dead processes.
    own = distributed.PrefixStore(f"attempt{restarts()}", store)  # type: ignore[attr-defined]
    distributed.init_process_group(
        backend, store=own, rank=rank, world_size=size, timeout=_PATIENCE
    )
    try:
        yield Team(rank, size)
    except RuntimeError as error:
        # Gloo raises no type of its own.
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error):
            raise
        raise WfstdecError("another process of the job has stopped") from None
    finally:
        gc.collect()  # A finished `DistributedDataParallel` keeps the group too, in a cycle.
        distributed.destroy_process_group()
