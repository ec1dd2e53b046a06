"""The processes that torchrun starts for one job. Without torchrun, a team of one."""

import gc
import os
import time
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
_POLL_SECONDS = 0.05


def is_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _restarts() -> int:
    """How often torchrun has seen a worker of this node fail. Other nodes count otherwise."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    # Whether torchrun has started the job again. All processes agree on it.
    is_restarted: bool = False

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
        yield Team(is_restarted=_restarts() > 0)
        return
    # Imported later, as AdamW would, this keeps the group in its default arguments. Gloo's
    # threads then outlive the job, and can abort the interpreter as it exits.
    import_module("torch.distributed.nn.functional")
    store, rank, size = next(rendezvous("env://", timeout=_PATIENCE))
    # The store outlives a restart, and still holds the addresses of the dead processes.
    attempt = _open_attempt(store, size) if rank == 0 else _join_attempt(store, rank, size)
    own = distributed.PrefixStore(f"attempt{attempt}", store)  # type: ignore[attr-defined]
    distributed.init_process_group(
        backend, store=own, rank=rank, world_size=size, timeout=_PATIENCE
    )
    try:
        # Some launchers make a new store for each attempt, and then only the counts can tell.
        failures = Team(rank, size).sum(_restarts())
        yield Team(rank, size, is_restarted=attempt > 1 or failures > 0)
    except RuntimeError as error:
        # Gloo raises no type of its own.
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error):
            raise
        raise WfstdecError("another process of the job has stopped") from None
    finally:
        gc.collect()  # A finished `DistributedDataParallel` keeps the group too, in a cycle.
        distributed.destroy_process_group()


def _open_attempt(store: Any, size: int) -> int:
    """The leader numbers this start of the job, and waits until all have learnt the number."""
    attempt: int = store.add("attempts", 1)
    store.wait([f"joined/{attempt}/{rank}" for rank in range(1, size)])
    store.set(f"complete/{attempt}/{size}", "")
    return attempt


def _join_attempt(store: Any, rank: int, size: int) -> int:
    """Learns the leader's number. Until the leader is up, the store shows the last attempt's."""
    joined_attempt = None
    while True:
        attempt: int = store.add("attempts", 0)
        # An old attempt either has this rank already, or will never be complete.
        if store.add(f"joined/{attempt}/{rank}", 1) == 1:
            joined_attempt = attempt
        if attempt == joined_attempt and store.check([f"complete/{attempt}/{size}"]):
            return attempt
        time.sleep(_POLL_SECONDS)
