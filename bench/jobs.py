"""The programs that the benchmarks start, and talk to in lines."""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import BUILD, MIB, VRAMLET, await_card, under_run

WORKLOADS = Path(__file__).with_name("workloads")
TORCH_ALLOCATORS = {
    "default": {},
    "expandable segments": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "cudaMallocAsync": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
}
# What it is called, gpu_client's route, the largest size, and the pairs in one timing.
DRIVER_PAIRS = [
    ("cuMemAlloc and free, 16 to 64 MiB", "alloc", 64 * MIB, 200),
    ("cuMemCreate, map and release, 24 to 96 MiB", "mapped", 96 * MIB, 200),
    ("cuMemAllocAsync and free, up to 1 MiB", "async", MIB, 20000),
    ("cuMemAllocAsync and free, 64 to 256 MiB", "async", 256 * MIB, 20000),
]
DRIVER_PAIR_ROUNDS = 21
STEPS_A_TURN = 3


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

    def child_pids(self) -> list[int]:
        pid = self.process.pid
        return [*map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]

    def finish(self) -> int:
        self.process.communicate("\n")
        return self.process.returncode


def card_status() -> Any:
    return json.loads(subprocess.check_output([VRAMLET, "status", "--json"]))["devices"][0]


def rss_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def ask(job: Job, line: str) -> str:
    job.tell(line)
    return job.hear()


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
        for process in (job.process.pid, *job.child_pids()):
            for thread in os.listdir(f"/proc/{process}/task"):
                os.sched_setaffinity(int(thread), cores)


def time_turns(jobs: list[Job], rounds: int) -> dict[Job, list[float]]:
    """Short turns in random order, since the card's clock moves with its power and heat."""
    shuffler = random.Random(0)
    step_ms: dict[Job, list[float]] = {job: [] for job in jobs}
    for _ in range(rounds):
        for job in shuffler.sample(jobs, len(jobs)):
            for _ in range(STEPS_A_TURN):
                job.tell()
            step_ms[job].append(
                statistics.mean(1000 * float(job.hear()) for _ in range(STEPS_A_TURN))
            )
    return step_ms


def end_all(jobs: list[Job]) -> None:
    """By a signal and at once, since each would take a second to tidy up."""
    for job in jobs:
        job.process.terminate()
    for job in jobs:
        job.process.wait()


def seconds_to_start(size: str, build: Path = BUILD) -> float:
    """From before `vramlet run` is started to the first instruction of its command."""
    command = under_run(size, BUILD / "bench/stamp", build=build)
    began_ns = time.monotonic_ns()
    stamp = subprocess.run(command, input=b"", capture_output=True, check=True).stdout
    return (int(stamp.split()[0]) - began_ns) / 1e9


def time_driver_pairs(
    folder: Path, commands: list[list[str]]
) -> Iterator[tuple[str, list[list[float]]]]:
    """Each command runs a gpu_client. They take turns on one core. For each kind of call it gives
    each client's nanoseconds per pair."""

    def time_ns(job: Job, order: str) -> int:
        began_ns = time.perf_counter_ns()
        job.tell(order)
        if job.hear() != "0":
            raise ChildProcessError(f"{order}: {job.log.read_text()}")
        return time.perf_counter_ns() - began_ns

    jobs = [Job(folder, command, {}) for command in commands]
    for job in jobs:
        job.hear()
        time_ns(job, "context")
        time_ns(job, "keep_pool")
    share_cores(jobs, 1)
    for name, route, size, count in DRIVER_PAIRS:
        order = f"churn {route} {size} {count} 1"
        rounds = [[time_ns(job, order) / count for job in jobs] for _ in range(DRIVER_PAIR_ROUNDS)]
        yield name, [list(each) for each in zip(*rounds, strict=True)]
    for job in jobs:
        job.finish()


def workload(name: str, argument: str, budget: str | None) -> list[str]:
    command = [sys.executable, str(WORKLOADS / name), argument]
    return under_run(budget, *command) if budget else command
