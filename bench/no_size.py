"""Unmodified programs under `vramlet run` with no size. Usage: no_size.py [PART...]

It needs an idle 80 GB card, 128 GiB of RAM and PyTorch. Each part measures its own baseline.
"""

import itertools
import json
import os
import random
import shlex
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import (
    GIB,
    MIB,
    NO_SIZE,
    VRAMLET,
    changes,
    report,
    require,
    run_parts,
    spread,
    under_run,
)
from jobs import Job, ask, card_status, end_all, share_cores, time_turns, warm_up, workload

SWEEP_GIB = (12, 40, 5, 22, 9, 29, 4, 18, 14, 7)
ALONE_SECONDS = 10
LARGE_GIB = "47"
REQUESTS = 6
NOT_YET = 124
NOTEBOOK = """
import torch
live, cached = (torch.rand(gib << 28, device="cuda") for gib in (1, 30))
del cached
while input():
    print(live.sum().item(), flush=True)
"""


def start(folder: Path, name: str, argument: str, *options: str) -> Job:
    command = workload(name, argument, None)
    return Job(folder, under_run(NO_SIZE, *command, options=options), {})


def lease_of(job: Job) -> Any:
    children = job.child_pids()
    return next(each for each in card_status()["leases"] if each["pid"] in children)


def train_alone(folder: Path) -> list[list[str]]:
    """Each one's steps, digest and bytes."""
    jobs = [Job(folder, workload("learn.py", str(gib), None), {}) for gib in SWEEP_GIB]
    results = []
    for job in jobs:
        results.append(ask(job, f"for {ALONE_SECONDS}").split())
        end_all([job])
    return results


def train_at_once(folder: Path, sizes: list[str], alone: list[list[str]]) -> tuple[float, int]:
    """From the first start to the last result; and how many have the losses that they had alone."""
    began = time.monotonic()
    jobs = [
        Job(folder, workload("learn.py", str(gib), size), {})
        for gib, size in zip(SWEEP_GIB, sizes, strict=True)
    ]
    for job, (steps, _, _) in zip(jobs, alone, strict=True):
        job.tell(f"steps {steps}")
    same = sum(job.hear().split()[1] == each[1] for job, each in zip(jobs, alone, strict=True))
    seconds = time.monotonic() - began
    for gib, job in zip(SWEEP_GIB, jobs, strict=True):
        same -= job.finish() != 0
        if sizes[0] == NO_SIZE:
            report(f"  {gib} GiB: {job.log.read_text().splitlines()[-1]}")
    return seconds, same


def train_by_submit(alone: list[list[str]]) -> tuple[float, int, int]:
    """As train_at_once(), and how many jobs were ever seen with memory off the card."""
    lines = "".join(
        f"echo steps {steps} | {shlex.join(workload('learn.py', str(gib), None))}\n"
        for gib, (steps, _, _) in zip(SWEEP_GIB, alone, strict=True)
    )
    began = time.monotonic()
    ids = subprocess.check_output([VRAMLET, "submit", "--file=-"], input=lines, text=True).split()
    swapped: set[int] = set()
    while (
        subprocess.run([VRAMLET, "wait", "--timeout=250ms", *ids], capture_output=True).returncode
        == NOT_YET
    ):
        swapped |= {
            each["id"]
            for each in card_status()["leases"]
            if each["switches"] or each["swapped_bytes"]
        }
    seconds = time.monotonic() - began
    logs = [subprocess.check_output([VRAMLET, "logs", each], text=True) for each in ids]
    for job in json.loads(subprocess.check_output([VRAMLET, "history", "--json", "--last=10"]))[
        "jobs"
    ]:
        times = ", ".join(
            f"{each} {job[f'{each}_ms'] / 1000:.1f} s" for each in ("waiting", "running", "paused")
        )
        report(f"  {job['task']} {job['state']}: {job['peak_bytes'] / GIB:.1f} GiB, {times}")
    return seconds, sum(each[1] in log for each, log in zip(alone, logs, strict=True)), len(swapped)


def sweep(folder: Path) -> None:
    alone = train_alone(folder)
    used = [int(each[2]) for each in alone]
    extent = f"{min(used) / GIB:.1f} to {max(used) / GIB:.1f} GiB, {sum(used) / GIB:.0f} in all"
    report(f"10 trainings of {ALONE_SECONDS} s alone: {extent}")
    # With the cap's headroom.
    exact, _ = train_at_once(folder, [f"{each + 300 * MIB}B" for each in used], alone)
    for which in ("first", "second"):
        took, same, swapped = train_by_submit(alone)
        figure = f"{which} submit: {took:.1f} s, {took / exact:.2f} x; {same} have the same losses"
        report(figure, "at most 1.15 x, and all", took <= 1.15 * exact and same == len(used))
        report(f"{swapped} were swapped", "none" if which == "second" else "", swapped == 0)
    took, same = train_at_once(folder, [NO_SIZE] * len(used), alone)
    report(f"{same} of {len(used)} finish with the same losses", "all", same == len(used))
    figure = f"no sizes {took:.1f} s, exact sizes {exact:.1f} s: {took / exact:.2f} x"
    report(figure, "at most 1.25 x", took <= 1.25 * exact)


def steps_a_second_alone(folder: Path) -> float:
    plain = Job(folder, workload("learn.py", LARGE_GIB, None), {})
    plain.tell("ever")
    times = [float(plain.hear()) for _ in range(18)][2:]
    end_all([plain])
    return (len(times) - 1) / (times[-1] - times[0])


def follow_steps(training: Job) -> list[float]:
    """The list grows as it trains."""
    times: list[float] = []
    training.tell("ever")
    lines = training.process.stdout or ()
    threading.Thread(target=lambda: times.extend(map(float, lines)), daemon=True).start()
    return times


def check_alive(job: Job) -> None:
    if job.process.poll() is not None:
        raise ChildProcessError(job.log.read_text()[-1500:])


def await_steps(training: Job, times: list[float], count: int) -> None:
    while len(times) < count:
        check_alive(training)
        time.sleep(0.05)


def request(server: Job, work_seconds: float, checksum: str) -> float:
    """Gives the time to the start of the answer."""
    began = time.monotonic()
    first = ask(server, f"answer {work_seconds}")
    seconds = time.monotonic() - began
    if (first, server.hear()) != (checksum, checksum):
        raise ChildProcessError("a server's memory has changed")
    return seconds


def server_and_training(folder: Path) -> None:
    server = start(folder, "serve.py", LARGE_GIB, "--priority=1", "--service")
    training = start(folder, "learn.py", LARGE_GIB)
    plain_rate = steps_a_second_alone(folder)
    checksum = ask(server, "sum")
    steps = follow_steps(training)
    await_steps(training, steps, 5)
    sizes = [lease_of(job)["budget_bytes"] / GIB for job in (server, training)]
    report(f"a server of {sizes[0]:.1f} GiB and a training of {sizes[1]:.1f} GiB")
    dice = random.Random(0)
    for name, offsets in [
        ("every 10 s", [10.0 * index for index in range(REQUESTS)]),
        ("at random times", sorted(dice.uniform(0, 10 * REQUESTS - 5) for _ in range(REQUESTS))),
    ]:
        began, waits = time.monotonic(), []
        for offset in offsets:
            time.sleep(max(0, began + offset - time.monotonic()))
            waits.append(request(server, 2, checksum))
        time.sleep(max(0, began + 10 * REQUESTS - time.monotonic()))
        done = [each for each in steps if each > began]
        share = len(done) / (time.monotonic() - began) / plain_rate
        pauses = [b - a - 1 / plain_rate for a, b in itertools.pairwise(done) if b - a > 2]
        figure = f"{name}: answers begin after {' '.join(f'{each:.2f}' for each in waits)} s"
        report(figure, "each within 2 s", max(waits) <= 2)
        figure = f"the training keeps {share:.1%}; it pauses for {spread(pauses, '.2f', 's')}"
        report(figure, "at least 55%", share >= 0.55)
    end_all([server, training])


def two_servers(folder: Path) -> None:
    """Each has its next request as soon as it has answered."""
    servers = [start(folder, "serve.py", LARGE_GIB, "--service") for _ in range(2)]
    checksums = [ask(server, "sum") for server in servers]
    end = time.monotonic() + 30

    def keep_asking(index: int) -> list[float]:
        times = []
        while (began := time.monotonic()) < end:
            request(servers[index], 0.2, checksums[index])
            times.append(time.monotonic() - began)
        return times

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(keep_asking, range(2)))
    end_all(servers)
    for times in answers:
        figure = f"{len(times)} answers in 30 s, the slowest in {max(times):.1f} s"
        report(figure, "within 10 s", max(times) <= 10)


def ends_of_turns(first: list[float], second: list[float]) -> list[float]:
    """A run of a few steps is no turn. What it costs counts as lost."""
    both = sorted([(each, 0) for each in first] + [(each, 1) for each in second])
    runs = [[at for at, _ in run] for _, run in itertools.groupby(both, key=lambda each: each[1])]
    return [run[-1] for run in runs[:-1] if run[-1] - run[0] >= ALONE_SECONDS]


def two_trainings(folder: Path) -> None:
    """From the end of the first turn to that of the third."""
    jobs = [start(folder, "learn.py", LARGE_GIB) for _ in range(2)]
    plain_rate = steps_a_second_alone(folder)
    first = follow_steps(jobs[0])
    await_steps(jobs[0], first, 2)
    second = follow_steps(jobs[1])
    while len(ends := ends_of_turns(first, second)) < 3:
        for job in jobs:
            check_alive(job)
        time.sleep(0.2)
    leases = [lease_of(job) for job in jobs]
    end_all(jobs)
    began, ended = ends[0], ends[2]
    counts = [sum(began < each <= ended for each in times) for times in (first, second)]
    lost = 1 - sum(counts) / (ended - began) / plain_rate
    report(f"two turns take {ended - began:.1f} s; status: {'; '.join(leases[0]['notes'])}")
    report(f"{lost:.1%} of the plain speed is lost", "at most 10%", lost <= 0.1)
    figure = f"{counts[0]} and {counts[1]} steps"
    report(figure, "even, within 10%", min(counts) >= 0.9 * max(counts))


def idle_notebook(folder: Path) -> None:
    notebook = Job(folder, under_run(NO_SIZE, sys.executable, "-c", NOTEBOOK), {})
    server = start(folder, "serve.py", LARGE_GIB)
    answer = ask(notebook, "sum")
    before = lease_of(notebook)["actual_bytes"]
    ask(server, "sum")
    after = lease_of(notebook)
    is_same = ask(notebook, "sum") == answer
    end_all([notebook, server])
    copied = after["parked_bytes"] + after["disk_bytes"]
    figure = (
        f"a notebook with 1 GiB live goes from {before / GIB:.1f} to "
        f"{after['actual_bytes'] / GIB:.1f} GiB, and {copied // MIB} MiB are copied"
    )
    require(figure, "at most 1 GiB", is_same and copied <= GIB and before > 30 * GIB)


def above_capacity(folder: Path) -> None:
    other, large = start(folder, "serve.py", "2"), start(folder, "serve.py", "74")
    sums = [ask(job, "sum") for job in (other, large)]
    used, capacity = lease_of(large)["actual_bytes"], card_status()["capacity_bytes"]
    is_same = [ask(job, "sum") for job in (other, large)] == sums
    end_all([other, large])
    figure = f"a job has {used / GIB:.1f} GiB, where the capacity is {capacity / GIB:.1f}"
    require(figure, "it runs, in turn with another", is_same and used > max(capacity, 74 * GIB))


def alone_speed(folder: Path) -> None:
    jobs = [Job(folder, workload("train.py", "steps", each), {}) for each in (None, NO_SIZE) * 2]
    warm_up(jobs, "")
    share_cores(jobs, 2)
    step_ms = time_turns(jobs, 12)
    end_all(jobs)
    plain, ours = (
        [*map(statistics.mean, zip(*(step_ms[job] for job in jobs[at::2]), strict=True))]
        for at in (0, 1)
    )
    change = changes(ours, plain)
    figure = f"a step: plain {spread(plain, '.2f', 'ms')}, with no size {spread(change, '+.2%')}"
    report(figure, "within 3%", statistics.median(change) <= 0.03)


if __name__ == "__main__":
    os.environ.setdefault("VRAMLET_DEVICE", "0")
    run_parts(
        sweep,
        server_and_training,
        two_servers,
        two_trainings,
        idle_notebook,
        above_capacity,
        alone_speed,
    )
