"""Submitted jobs and the history, on the host device. Usage: submit.py [PART...]

The peer is task-spooler, which has a daemon and keeps nothing across a reboot.
"""

import os
import shutil
import subprocess
import time
from pathlib import Path

from common import MIB, VRAMLET, report, run_parts, spread, under_run

JOBS = 1000
KIB = 1024


def call(*arguments: str, lines: str = "") -> str:
    return subprocess.check_output([VRAMLET, *arguments], input=lines, text=True)


def own_keepers() -> list[Path]:
    """With the `run` of the one that is first."""
    mark = f"XDG_STATE_HOME={os.environ['XDG_STATE_HOME']}\0".encode()
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if b"\0submit\0" in (process / "cmdline").read_bytes():
                found += [process] * (mark in (process / "environ").read_bytes())
        except OSError:
            continue
    return found


def memory_bytes(process: Path) -> int:
    """Its share of the pages that it maps, and its page tables."""
    lines = ((process / "smaps_rollup").read_text() + (process / "status").read_text()).splitlines()
    return KIB * sum(int(each.split()[1]) for each in lines if each.startswith(("Pss:", "VmPTE:")))


def cpu_ns(processes: list[Path]) -> int:
    return sum(int((each / "schedstat").read_text().split()[0]) for each in processes)


def waiting_cost(_: Path) -> None:
    seconds = 15
    for way in ("one file", "a submit each"):
        holder = subprocess.Popen(under_run("100%", "sleep", "1000"), stderr=subprocess.DEVNULL)
        time.sleep(0.5)
        if way == "one file":
            call("submit", "--vram=1G", "--file=-", lines="true\n" * JOBS)
        else:
            for _job in range(JOBS):
                call("submit", "--vram=1G", "true")
        time.sleep(1)
        keepers = own_keepers()
        before = cpu_ns(keepers)
        time.sleep(seconds)
        share = (cpu_ns(keepers) - before) / seconds / 1e9
        memory = sum(map(memory_bytes, keepers))
        began = time.perf_counter()
        call("cancel", "--all")
        holder.wait()
        figure = (
            f"{JOBS} waiting, from {way}: {memory / MIB:.0f} MiB and {share:.3%} of a core in all; "
            f"cancel --all takes {time.perf_counter() - began:.1f} s"
        )
        is_met = len(keepers) > JOBS and memory <= JOBS * MIB / 2 and share < 0.002
        report(figure, "half a MiB each, and 0.2% in all", is_met)


def seconds_in_shell(script: str) -> float:
    began = time.perf_counter()
    subprocess.run(["sh", "-ec", script, VRAMLET], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def throughput(folder: Path) -> None:
    """From the first submission to the last end, two jobs at a time."""
    count = 200
    each_job = f"for n in $(seq {count}); do"
    scripts = {
        "submit --file": f'yes true | head -{count} | "$0" submit --file -; "$0" wait --all',
        "a submit each": f'{each_job} "$0" submit true; done; "$0" wait --all',
    }
    if shutil.which("tsp"):
        os.environ |= {"TS_SOCKET": f"{folder}/socket", "TMPDIR": str(folder)}
        scripts["task-spooler"] = f"tsp -S 2; {each_job} tsp true; done; tsp -w; tsp -K"
    else:
        report("task-spooler is left out, since there is no tsp")
    rounds = [[seconds_in_shell(each) for each in scripts.values()] for _ in range(7)]
    for name, times in zip(scripts, zip(*rounds, strict=True), strict=True):
        report(f"{name}: {spread(times, '.2f', 'ms a job', 1000 / count)}")


if __name__ == "__main__":
    os.environ["VRAMLET_DEVICE"] = "host:8G"
    run_parts(waiting_cost, throughput)
