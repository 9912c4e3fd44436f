"""What it costs to be watched: the server under load, and the allocators' publishing.

Usage: watching.py [PART...]. `load` needs wrk. Neither part needs a GPU.
"""

import json
import os
import re
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import BUILD, MIB, VRAMLET, report, run_parts, under_run
from heap import TRACES, text_of

LEASES = 100
CONNECTIONS = 16
SECONDS = int(os.environ.get("LOAD_SECONDS", "10"))
ROUNDS = 25

# Each lease has a heap, since published figures make a lease dearer to read.
HOLDER = f"""
import sys, vramlet
leases = [vramlet.lease("64M", task=f"job{{number}}") for number in range({LEASES})]
buffers = [vramlet.Heap(lease=each).alloc("8M") for each in leases]
print(flush=True)
sys.stdin.read()
"""

# wrk counts an error only by its status, and rounds what it prints.
WRK_SCRIPT = """
function done(summary, latency)
  local failed = 0
  for _, count in pairs(summary.errors) do failed = failed + count end
  print(summary.requests, summary.duration, summary.bytes, latency:percentile(99), failed)
end
"""


@contextmanager
def serving() -> Iterator[tuple[int, str]]:
    """The server's PID and address."""
    holder = subprocess.Popen(
        [sys.executable, "-B", "-c", HOLDER],
        env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    command = [VRAMLET, "serve", "--listen", "127.0.0.1:0"]
    with holder, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not (holder.stdout and holder.stdout.readline()):
                sys.exit("the leases could not be taken")
            address = next(line for line in server.stderr or () if "serving on" in line)
            yield server.pid, address.split()[-1].rstrip("/")
        finally:
            server.terminate()


def resident_bytes(pid: int) -> int:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) << 10


def load(folder: Path) -> None:
    os.environ["VRAMLET_DEVICE"] = "host:16G"
    script = folder / "summary.lua"
    script.write_text(WRK_SCRIPT)
    cases = [("/v1/status", "keep-alive"), ("/metrics", "keep-alive"), ("/healthz", "close")]

    def ask(url: str, connection: str, seconds: int) -> list[int]:
        options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", f"-HConnection: {connection}"]
        output = subprocess.check_output(["wrk", *options, "-s", str(script), url], text=True)
        return [int(word) for word in output.splitlines()[-1].split()]

    with serving() as (pid, address):
        for path, connection in cases:
            ask(address + path, connection, 2)
        warm_bytes = resident_bytes(pid)
        for path, connection in cases:
            requests, microseconds, size, p99, errors = ask(address + path, connection, SECONDS)
            figure = (
                f"{path}, {connection}: {requests * 1e6 / microseconds:,.0f} a second of "
                f"{size / requests / 1024:.1f} KiB, p99 {p99 / 1000:.1f} ms; "
                f"{errors} errors in {requests:,}"
            )
            report(figure, "no error", errors == 0)
        end_bytes = resident_bytes(pid)
        figure = f"resident: {warm_bytes / MIB:.1f} MiB once warm, then {end_bytes / MIB:.1f} MiB"
        report(figure, "under 1 MiB more", end_bytes - warm_bytes < MIB)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        leases = json.load(direct.open(f"{address}/v1/status"))["devices"][0]["leases"]
        shown = sum(each["live_bytes"] == 8 * MIB for each in leases)
        report(f"{shown} leases shown with their figures", f"all {LEASES}", shown == LEASES)


def publishing(folder: Path) -> None:
    """A replay publishes only inside a job. It makes no pause, so this is the worst case."""
    os.environ["VRAMLET_DEVICE"] = "host:200G"
    for name, trace in TRACES.items():
        (folder / name).write_text(text_of(trace))
        plain = [VRAMLET, "replay", "heap", str(folder / name), "--json"]
        rounds = [
            [
                json.loads(subprocess.check_output(command))["warm_ns_per_pair"]
                for command in (plain, under_run("all", *plain))
            ]
            for _ in range(ROUNDS)
        ]
        alone, leased = map(min, zip(*rounds, strict=True))
        figure = f"{name}: {alone:.1f} ns a pair with no lease, {leased:.1f} ns publishing"
        report(figure, "at most 15% more", leased <= 1.15 * alone)


if __name__ == "__main__":
    run_parts(load, publishing)
