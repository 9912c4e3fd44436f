"""The ledger and the command, on the host device. Usage: ledger.py [PART...]"""

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import BUILD, ratios, report, run_parts, spread, under_run

STAMP = str(BUILD / "bench/stamp")
QUIET = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]


def flock(folder: Path, program: str) -> list[str]:
    return [shutil.which("flock") or "flock", str(folder / "lock"), program]


def seconds_to_run(command: list[str], environment: dict[str, str]) -> float:
    began = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(command[0], command, environment, file_actions=QUIET), 0)
    if status != 0:
        raise ChildProcessError(command)
    return time.perf_counter() - began


def start_up(folder: Path) -> None:
    commands = [under_run("1G", "true"), flock(folder, "true")]
    environment = dict(os.environ)
    rounds = [[seconds_to_run(each, environment) for each in commands] for _ in range(1000)]
    ours, peer = zip(*rounds, strict=True)
    ratio = statistics.median(ours) / statistics.median(peer)
    figure = (
        f"run -- true: {spread(ours, '.2f', 'ms', 1000)}; "
        f"flock FILE true: {spread(peer, '.2f', 'ms', 1000)}; {ratio:.2f} x"
    )
    report(figure, "at most 4 x", ratio <= 4)


class Queue:
    """Jobs that each need the whole device. One byte of input ends the one that is running."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.jobs: list[subprocess.Popen[bytes]] = []
        self.job_input, self.orders = os.pipe()
        stamps, self.job_output = os.pipe()
        self.stamps = os.fdopen(stamps)

    def add(self) -> None:
        self.jobs.append(
            subprocess.Popen(
                self.command,
                stdin=self.job_input,
                stdout=self.job_output,
                stderr=subprocess.DEVNULL,
            )
        )

    def hand_over_ms(self) -> float:
        """From the last instruction of one job to the first of the next."""
        os.write(self.orders, b".")
        ended, started = int(self.stamps.readline()), int(self.stamps.readline())
        return (started - ended) / 1e6


@contextmanager
def queue_of(command: list[str], waiting: int) -> Iterator[Queue]:
    queue = Queue(command)
    try:
        queue.add()
        queue.stamps.readline()
        for _ in range(waiting):
            queue.add()
        time.sleep(1)
        yield queue
    finally:
        os.close(queue.orders)
        for job in queue.jobs:
            job.wait()


def hand_over_times(command: list[str], waiting: int) -> list[float]:
    times = []
    with queue_of(command, waiting) as queue:
        for _ in range(100):
            times.append(queue.hand_over_ms())
            queue.add()
            time.sleep(0.03)
    return sorted(times)


def hand_over(folder: Path) -> None:
    for waiting in (1, 300):
        ours = hand_over_times(under_run("100%", STAMP), waiting)
        peer = hand_over_times(flock(folder, STAMP), waiting)
        figure = (
            f"{waiting} waiting: {spread(ours, '.2f', 'ms')}; flock: {spread(peer, '.2f', 'ms')}"
        )
        report(figure, "median within 10 ms", ours[50] <= 10)


def cpu_ns(job: subprocess.Popen[bytes]) -> int:
    return int(Path(f"/proc/{job.pid}/schedstat").read_text().split()[0])


def idle_cost(_: Path) -> None:
    seconds = 15
    for waiting in (1, 300):
        with queue_of(under_run("100%", STAMP), waiting) as queue:
            before = [cpu_ns(job) for job in queue.jobs]
            time.sleep(seconds)
            holder, *waiters = (
                (cpu_ns(job) - earlier) / (seconds * 1e7)
                for job, earlier in zip(queue.jobs, before, strict=True)
            )
        figure = (
            f"{waiting} waiting: median {statistics.median(waiters):.3f}% of a core, "
            f"highest {max(waiters):.3f}%; the running job's wrapper {holder:.3f}%"
        )
        report(figure, "every waiter under 0.1%", 0 < max(waiters) < 0.1)


def scaling(folder: Path) -> None:
    counts = (16, 160, 1600)
    costs: dict[int, list[float]] = {count: [] for count in counts}
    for _ in range(15):
        for count in counts:
            result = subprocess.run(
                [BUILD / "bench/lease_cost", str(count), str(100 + 20000 // count)],
                env=os.environ | {"VRAMLET_DIR": str(folder / str(count))},
                capture_output=True,
                text=True,
                check=True,
            )
            costs[count].append(int(result.stdout) / 1000)
    for fewer, count in zip((0, *counts), counts, strict=False):
        figure = (
            f"reserve and release among {count} leases: {spread(costs[count], '.2f', 'ms', 1e-3)}"
        )
        if fewer:
            growth = ratios(costs[count], costs[fewer])
            figure += f"; {spread(growth, '.1f', 'x')}"
            report(figure, "at most 10 x", statistics.median(growth) <= 10)
        else:
            report(figure)


def plan(_: Path) -> None:
    def cost_ns(waiters: int) -> float:
        return float(subprocess.check_output([BUILD / "bench/plan_cost", str(waiters)]))

    few, many = zip(*((cost_ns(1000), cost_ns(10000)) for _ in range(15)), strict=True)
    growth = ratios(many, few)
    figure = (
        f"a plan for 1,000 waiters: {spread(few, '.2f', 'ms', 1e-6)}; "
        f"for 10,000: {spread(many, '.2f', 'ms', 1e-6)}; {spread(growth, '.1f', 'x')}"
    )
    report(figure, "about 10 x", statistics.median(growth) <= 12)


def torture(folder: Path) -> None:
    (folder / "settings").write_text("patience = 20ms\n")
    result = subprocess.run(
        [BUILD / "tests/torture", "100001", "2"],
        env=os.environ | {"VRAMLET_CONFIG": str(folder / "settings")},
        stdout=subprocess.PIPE,
    )
    figures = json.loads(result.stdout or "{}")
    figure = ", ".join(f"{name} {value}" for name, value in figures.items())
    report(figure, "no overcommit, stall or starvation", result.returncode == 0)


if __name__ == "__main__":
    os.environ["VRAMLET_DEVICE"] = "host:8G"
    run_parts(start_up, hand_over, idle_cost, scaling, plan, torture)
