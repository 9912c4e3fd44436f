"""The programs that the GPU benchmarks start, and talk to in lines."""

import os
import subprocess
import sys
import time
from pathlib import Path

from common import await_card, under_run

WORKLOADS = Path(__file__).with_name("workloads")
TORCH_ALLOCATORS = {
    "default": {},
    "expandable segments": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "cudaMallocAsync": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
}


class Job:
    def __init__(self, folder: Path, command: list[str], environment: dict[str, str]) -> None:
        self.log = folder / f"{time.monotonic_ns()}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                env=os.environ | environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                bufsize=1,
            )

    def tell(self, line: str = "") -> None:
        print(line, file=self.process.stdin)

    def hear(self) -> str:
        line = self.process.stdout.readline() if self.process.stdout else ""
        if not line:
            raise ChildProcessError(f"{self.process.args!r}: {self.log.read_text()[-1500:]}")
        return line.strip()

    def finish(self) -> int:
        self.process.communicate("\n")
        return self.process.returncode


def warm_up(jobs: list[Job], line: str) -> list[str]:
    """All take their first step at once, since that is mostly loading. Until then they have only
    imported their frameworks."""
    await_card()
    for job in jobs:
        job.tell(line)
    return [job.hear() for job in jobs]


def share_cores(jobs: list[Job], count: int) -> None:
    """Puts every thread of the jobs on the same few cores, since cores differ."""
    cores = sorted(os.sched_getaffinity(0))[-count:]
    for job in jobs:
        pid = job.process.pid
        for process in (pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
            for thread in os.listdir(f"/proc/{process}/task"):
                os.sched_setaffinity(int(thread), cores)


def end_all(jobs: list[Job]) -> None:
    """By a signal and at once, since each would take a second to tidy up."""
    for job in jobs:
        job.process.terminate()
    for job in jobs:
        job.process.wait()


def workload(name: str, argument: str, budget: str | None) -> list[str]:
    command = [sys.executable, str(WORKLOADS / name), argument]
    return under_run(budget, *command) if budget else command
