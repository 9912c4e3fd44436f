"""Parking, on an idle 80 GB card with 128 GiB of RAM. Usage: park.py [PART...]

It needs PyTorch. Times are those of whole commands and requests.
"""

import os
import random
import re
import statistics
import subprocess
import time
from pathlib import Path

from common import GIB, IS_CHECK, MIB, VRAMLET, report, require, run_parts, spread, under_run
from jobs import Job, ask, card_status, end_all, rss_bytes, share_cores, warm_up, workload


def server(folder: Path, gib: int, *options: str) -> Job:
    command = workload("serve.py", str(gib), None)
    return Job(folder, under_run(f"{gib + 2}G", *command, options=options), {})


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


def spare_copies(folder: Path) -> None:
    """The job sees a /proc/meminfo of ours, so that the machine need not really run short."""
    meminfo, real = folder / "meminfo", Path("/proc/meminfo").read_text()
    meminfo.write_text(real)
    prefix = ["unshare", "--mount", "sh", "-ec", f'mount --bind {meminfo} /proc/meminfo; exec "$@"']
    command = workload("serve.py", "16", None)
    job = Job(
        folder,
        [*prefix, "sh", *under_run("18G", *command, options=("--parkable", "--name=server"))],
        {},
    )
    checksum = ask(job, "sum")
    seconds_to("park")
    seconds_to("wake")
    pid = card_status()["leases"][0]["pid"]
    without_copies = rss_bytes(pid) - 16 * GIB
    with meminfo.open("r+") as file:  # in place, so that no reader finds it cut short
        file.write(re.sub(r"(MemAvailable: +)(\d+)", lambda m: m[1] + "0" * len(m[2]), real))
    began = time.perf_counter()
    while (took := time.perf_counter() - began) < 10 and rss_bytes(pid) > without_copies + 32 * MIB:
        time.sleep(0.005)
    report(f"16 GiB of spare copies went back in {took:.2f} s", "within 1 s", took <= 1)
    report("its checksum", "the same", ask(job, "sum") == checksum)
    end_all([job])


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
    run_parts(park_rates, spare_copies, gate_cost)
