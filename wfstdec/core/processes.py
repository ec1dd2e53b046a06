"""Joins the processes that torchrun starts for one job. Without torchrun, there is only one."""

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
_TIMEOUT = timedelta(days=30)
_POLL_SECONDS = 0.05


def is_launched() -> bool:
    """Whether torchrun started this process."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def _restarts() -> int:
    """How often torchrun has seen a worker of this node fail. Other nodes count otherwise."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


@dataclass(frozen=True)
class Team:
    """The process group of a job, as one of its processes sees it. Rank 0 is the leader."""

    rank: int = 0
    size: int = 1
    # Whether torchrun has started the job again. All processes agree on it.
    is_restarted: bool = False

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def on_leader(self, work: Callable[[], Value]) -> Value:
        """Runs `work` on the leader alone. Every process returns its result or raises its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.is_leader:
            try:
                outcome = [work(), None]
            except (WfstdecError, OSError) as error:
                outcome = [None, error]
        distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
        result, failure = outcome
        if failure:
            raise failure
        return result

    def sum(self, value: float) -> float:
        """Adds up a value from every process, and so waits for them all."""
        if self.size == 1:
            return value
        total = torch.tensor(value, dtype=torch.float64, device="cpu")
        distributed.all_reduce(total)
        return total.item()

    def barrier(self) -> None:
        """Waits for every process. A sum stays on the CPU, whichever device the job trains on."""
        self.sum(0)


SINGLE_PROCESS = Team()


@contextmanager
def joined(backend: str = "gloo") -> Iterator[Team]:
    """Joins the job's process group for the length of the block."""
    if not is_launched() or os.environ.get("WORLD_SIZE") == "1":
        yield Team(is_restarted=_restarts() > 0)
        return
    # AdamW imports this module. If that came after the group was made, the module would keep the
    # group in its default arguments, and Gloo's threads could abort the interpreter as it exits.
    import_module("torch.distributed.nn.functional")
    store, rank, size = next(rendezvous("env://", timeout=_TIMEOUT))
    # The store outlives a restart, and still holds the addresses of the dead processes.
    attempt = _open_attempt(store, size) if rank == 0 else _join_attempt(store, rank, size)
    attempt_store = distributed.PrefixStore(f"attempt{attempt}", store)  # type: ignore[attr-defined]
    distributed.init_process_group(
        backend, store=attempt_store, rank=rank, world_size=size, timeout=_TIMEOUT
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
