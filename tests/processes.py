"""Runs commands in processes of their own, to be killed or joined by torchrun."""

import multiprocessing
import os
import subprocess
import sys

from wfstdec.cli import main
from wfstdec.decoding.solver import Solver

_forks = multiprocessing.get_context("forkserver")
# AdamW imports the compiler when it is first made.
_forks.set_forkserver_preload(
    ["wfstdec.commands.jobs.files", "wfstdec.models.training.trainer", "torch._dynamo"]
)


def forked(*arguments, log=os.devnull):
    """Starts a command with its imports made. It appends the id of each line searched to `log`."""
    process = _forks.Process(target=_run, args=(list(map(str, arguments)), log, dict(os.environ)))
    process.start()
    return process


def _run(arguments, log, environment):
    def logged(self, tasks, constraints):
        with open(log, "a") as stream:  # noqa: PTH123
            stream.write("".join(f"{task.source.line}\n" for task in tasks))
        return solve(self, tasks, constraints)

    os.environ.update(environment)
    solve, Solver.solve = Solver.solve, logged
    main(arguments)


def started(*arguments, **keys):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-m", "wfstdec", *map(str, arguments)]
    return subprocess.Popen(command, **pipes | keys)


def torchrun(*arguments, restarts=0, program=("-m", "wfstdec")):
    """Two processes, on the loopback address. Port 0 is any that is free."""
    launcher = ["--nnodes=1", "--nproc-per-node=2", f"--max-restarts={restarts}"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", *launcher, *program]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    keys = {"env": environment, "capture_output": True, "text": True, "timeout": 300}
    return subprocess.run([*command, *map(str, arguments), "--device", "cpu"], **keys)
