"""The programs that the GPU benchmarks start, and talk to in lines."""

import os
import subprocess
import sys
import time
from pathlib import Path

from common import under_run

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
    """All take their first step at once, since that is mostly loading."""
    for job in jobs:
        job.tell(line)
    return [job.hear() for job in jobs]


def workload(name: str, argument: str, budget: str | None) -> list[str]:
    command = [sys.executable, str(WORKLOADS / name), argument]
    return under_run(budget, *command) if budget else command
