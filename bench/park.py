"""Parking, on an idle 80 GB card with 128 GiB of RAM. Usage: park.py [PART...]

It needs PyTorch. Times are those of whole commands and requests.
"""

import os
import random
import statistics
import subprocess
import time
from pathlib import Path

from common import GIB, IS_CHECK, VRAMLET, report, require, run_parts, spread, under_run
from jobs import Job, end_all, share_cores, warm_up, workload


def server(folder: Path, gib: int, *options: str) -> Job:
    command = workload("serve.py", str(gib), None)
    return Job(folder, under_run(f"{gib + 2}G", *command, options=options), {})


def ask(job: Job, line: str) -> str:
    job.tell(line)
    return job.hear()


def seconds_to(verb: str) -> float:
    began = time.perf_counter()
    subprocess.run([VRAMLET, verb, "server"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def park_rates(folder: Path) -> None:
    size = 16 * GIB
    ours = server(folder, 16, "--parkable", "--name=server")
    plain = [] if IS_CHECK else [Job(folder, workload("serve.py", "16", None), {})]
    checksum = warm_up([ours, *plain], "sum")[0]

    def park_and_wake(request: str) -> tuple[float, float]:
        ask(ours, request)
        return seconds_to("park"), seconds_to("wake")

    first, *rounds = (park_and_wake("negate") for _ in range(4))
    unchanged = [park_and_wake("sum")[0] for _ in range(3)]
    report(f"the first park of 16 GiB, which pins new RAM: {first[0]:.2f} s")
    report(f"a park with nothing changed: {spread(unchanged, '.3f', 's')}")
    require("its checksum after 7 parks", "the same", ask(ours, "sum") == checksum)
    for job in plain:
        links = map(float, ask(job, "link").split())
        bounces = [[*map(float, ask(job, "bounce").split())] for _ in rounds]
        for way, (name, peer, least) in enumerate(
            [("parking", ".cpu()", 8), ("waking", ".cuda()", 3)]
        ):
            times, peer_times = ([each[way] for each in side] for side in (rounds, bounces))
            took, link = statistics.median(times), next(links)
            gain = statistics.median(peer_times) / took
            figure = (
                f"{name} 16 GiB: {spread(times, '.2f', 's')}, {size / took / link:.0%} of "
                f"{link / 1e9:.1f} GB/s; {peer} {spread(peer_times, '.2f', 's')}, {gain:.1f} x"
            )
            report(figure, f"{least} x", gain >= least)
    end_all([ours, *plain])


def gate_cost(folder: Path) -> None:
    """Each kind has six processes, since processes differ. All take turns on one core."""
    kinds = {
        "plain": [Job(folder, workload("serve.py", "0", None), {}) for _ in range(6)],
        "parkable": [server(folder, 0, "--parkable") for _ in range(6)],
    }
    jobs = [job for each in kinds.values() for job in each]
    warm_up(jobs, "launch")
    share_cores(jobs, 1)
    times: dict[Job, list[float]] = {job: [] for job in jobs}
    shuffler = random.Random(0)
    for _ in range(25):
        for job in shuffler.sample(jobs, len(jobs)):
            times[job].append(float(ask(job, "launch")) / 2000 * 1e9)
    launches = {name: [statistics.median(times[job]) for job in kinds[name]] for name in kinds}
    for name, each in launches.items():
        report(f"a launch from PyTorch, {name}: {spread(each, '.0f', 'ns')}")
    cost = sum(launches["parkable"]) / sum(launches["plain"]) - 1
    by_process = (each / statistics.mean(launches["plain"]) - 1 for each in launches["parkable"])
    report(
        f"the gate adds {cost:+.2%}, by process {spread(by_process, '+.2%')}", "2%", cost <= 0.02
    )
    end_all(jobs)


if __name__ == "__main__":
    os.environ.setdefault("VRAMLET_DEVICE", "0")
    run_parts(park_rates, gate_cost)
