"""Running a program on several ranks."""

import os
import subprocess
import sys
from subprocess import PIPE

import psutil

from tests.support.commands import Result


def torchrun(ranks, *arguments, **environment):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    # Gloo and OpenBLAS wait by yielding in a loop. With more ranks than cores, that can starve the awaited thread.
    # The batch policy lets it finish before its waiter wakes, and OpenBLAS gets no threads to wait with.
    environment |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OPENBLAS_NUM_THREADS": "1"}
    command = list(map(str, [*launcher, *loopback, *arguments, "--device", "cpu"]))
    with subprocess.Popen(command, env=os.environ | environment, stdout=PIPE, stderr=PIPE, text=True) as job:
        if hasattr(os, "SCHED_BATCH"):
            os.sched_setscheduler(job.pid, os.SCHED_BATCH, os.sched_param(0))
        try:
            out, err = job.communicate(timeout=180)
        except BaseException:
            # Each rank has a session of its own, and would outlive torchrun.
            for process in [*psutil.Process(job.pid).children(recursive=True), job]:
                process.kill()
            raise
    return Result(job.returncode, out, err)
