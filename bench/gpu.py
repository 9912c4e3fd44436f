"""The cap on a real, otherwise idle card. Usage: gpu.py [PART...]

It needs PyTorch, CuPy, JAX and nvidia-ml-py, and its sizes suit an 80 GB card.
"""

import contextlib
import os
import statistics
import threading
import time
from collections import defaultdict
from pathlib import Path

import pynvml

from common import (
    BUILD,
    GIB,
    IS_CHECK,
    MIB,
    await_card,
    changes,
    report,
    require,
    run_parts,
    spread,
    under_run,
)
from jobs import (
    TORCH_ALLOCATORS,
    Job,
    end_all,
    share_cores,
    time_driver_pairs,
    time_turns,
    warm_up,
    workload,
)

H100_BYTES = 81559 << 20  # a larger card is given the capacity of this one
# Processes of each kind, and rounds. With cudaMallocAsync a step waits for the CPU, and is noisier.
STEP_SAMPLES = {"default": (2, 10), "expandable segments": (2, 10), "cudaMallocAsync": (4, 16)}
BUDGETS_GIB = (2, 10)


class UsageSampler(threading.Thread):
    """NVML's figure for each job under `vramlet run`, sampled from outside each millisecond."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.card = pynvml.nvmlDeviceGetHandleByIndex(0)
        self.peaks: dict[int, int] = defaultdict(int)
        self.latest: dict[int, int] = {}
        self.parents: dict[int, int] = {}
        self.samples = 0
        self.is_over = threading.Event()
        self.start()

    def run(self) -> None:
        while not self.is_over.wait(0.001):
            for each in pynvml.nvmlDeviceGetComputeRunningProcesses(self.card):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has ended
                    self.record(each.pid, each.usedGpuMemory or 0)
            self.samples += 1

    def record(self, pid: int, used_bytes: int) -> None:
        if pid not in self.parents:
            stat = Path(f"/proc/{pid}/stat").read_text()
            self.parents[pid] = int(stat.rpartition(")")[2].split()[1])
        wrapper = self.parents[pid]
        self.latest[wrapper] = used_bytes
        self.peaks[wrapper] = max(self.peaks[wrapper], used_bytes)

    def await_sample(self) -> None:
        """One that began after this call."""
        wanted = self.samples + 2
        while self.samples < wanted:
            if not self.is_alive():
                raise RuntimeError("the sampler has failed")
            time.sleep(0.001)

    def use_of(self, job: Job) -> int:
        self.await_sample()
        return self.latest[job.process.pid]

    def peak_of(self, job: Job) -> int:
        self.await_sample()
        return self.peaks[job.process.pid]


def budgets(folder: Path) -> None:
    cases = [(f"PyTorch, {name}", "torch", extra) for name, extra in TORCH_ALLOCATORS.items()]
    cases += [("CuPy", "cupy", {}), ("JAX", "jax", {})]
    jobs = [
        (name, gib * GIB, Job(folder, workload("fill.py", framework, f"{gib}G"), extra))
        for name, framework, extra in cases
        for gib in BUDGETS_GIB
    ]
    warm_up([job for _, _, job in jobs], "")
    sampler = UsageSampler()
    contexts = [sampler.use_of(job) for _, _, job in jobs]
    for _, _, job in jobs:
        job.tell()
    for (name, budget, job), context in zip(jobs, contexts, strict=True):
        usable, shown = map(int, job.hear().split())
        peak = sampler.peak_of(job)
        unusable = (budget - context - usable) / budget
        figure = (
            f"{name}, {budget // GIB} GiB: peak {(peak - budget) // MIB:+} MiB; context "
            f"{context // MIB} MiB, arrays {usable // MIB} MiB, unusable {unusable:.1%}; "
            f"it saw {shown // MIB} MiB"
        )
        is_met = 0 < peak <= budget + 64 * MIB and unusable <= 0.05
        require(figure, "at most +64 MiB and 5%", is_met and shown <= budget)
        job.tell()
    sampler.is_over.set()
    if any([job.process.wait() for _, _, job in jobs]):
        raise ChildProcessError("a job failed as it ended")


def six_jobs(folder: Path) -> None:
    """A check leaves out the plain jobs, since they die only if they overlap in time."""
    jobs, plain_jobs = (
        [Job(folder, workload("train.py", "large", budget), {}) for _ in range(count)]
        for budget, count in (("33G", 6), (None, 0 if IS_CHECK else 6))
    )
    await_card()
    sampler = UsageSampler()
    total = min(pynvml.nvmlDeviceGetMemoryInfo(sampler.card).total, H100_BYTES)
    began = time.monotonic()
    for job in jobs:
        job.tell()
    finished = sum(job.finish() == 0 for job in jobs)
    need = sum(map(sampler.peak_of, jobs)) / total
    figure = f"under run: {finished} of 6 finish; they need {need:.2f} x an 80 GB card"
    require(figure, "all, at 2 x", finished == 6 and need >= 2)
    report(f"together they take {spread([time.monotonic() - began], '.0f', 's')}")
    sampler.is_over.set()

    for job in plain_jobs:
        job.tell()
    dead = sum(job.finish() != 0 and "out of memory" in job.log.read_text() for job in plain_jobs)
    report(f"without it: {dead} of 6 die out of memory", "some die", dead > 0)


def step_time(folder: Path) -> None:
    """Half of the plain processes against the other half show what noise alone does."""
    groups = {
        name: [
            Job(folder, workload("train.py", "steps", budget), extra)
            for budget in (None, "8G")
            for _ in range(STEP_SAMPLES[name][0])
        ]
        for name, extra in TORCH_ALLOCATORS.items()
    }
    for name, jobs in groups.items():
        count, rounds = STEP_SAMPLES[name]
        warm_up(jobs, "")
        share_cores(jobs, 2)
        step_ms = time_turns(jobs, rounds)
        end_all(jobs)
        plain, capped, half, other_half = (
            [*map(statistics.mean, zip(*(step_ms[job] for job in some), strict=True))]
            for some in (jobs[:count], jobs[count:], jobs[: count // 2], jobs[count // 2 : count])
        )
        change, control = changes(capped, plain), changes(half, other_half)
        figure = (
            f"{name}: plain {spread(plain, '.2f', 'ms')}, capped {spread(change, '+.2%')}; "
            f"control {spread(control, '+.2%')}"
        )
        report(figure, "within 1%", statistics.median(change) <= 0.01)


def call_cost(folder: Path) -> None:
    client = str(BUILD / "tests/gpu_client")
    for name, times in time_driver_pairs(folder, [[client], under_run("4G", client)]):
        plain, capped = (spread(each, ".2f", "us", 1e-3) for each in times)
        report(f"{name}: plain {plain}, capped {capped}")


if __name__ == "__main__":
    pynvml.nvmlInit()
    os.environ["VRAMLET_DEVICE"] = "0"
    run_parts(budgets, six_jobs, step_time, call_cost)
