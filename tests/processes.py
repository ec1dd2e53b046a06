"""Runs commands in processes of their own, to be killed or joined by torchrun."""

import multiprocessing
import os
import socket
import subprocess
import sys

from wfstdec.cli import main
from wfstdec.decoding.batch_search import BatchSearcher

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
    solve, BatchSearcher.solve = BatchSearcher.solve, logged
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
    keys = {"env": _on_loopback(), "capture_output": True, "text": True, "timeout": 300}
    return subprocess.run([*command, *map(str, arguments), "--device", "cpu"], **keys)


def two_agents(*arguments, log):
    """Two nodes of one process each, both on this machine. Returns their exit statuses."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["--nnodes=2", "--nproc-per-node=1", "--max-restarts=3", "--rdzv-id=job"]
    launcher += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *launcher, "--local-addr=127.0.0.1"]
    command += ["-m", "wfstdec", *map(str, arguments), "--device", "cpu"]
    with log.open("w") as stream:
        agents = [subprocess.Popen(command, env=_on_loopback(), stderr=stream) for _ in range(2)]
    try:
        return [agent.wait(timeout=200) for agent in agents]
    finally:
        for agent in agents:
            agent.terminate()


def _on_loopback():
    return os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
