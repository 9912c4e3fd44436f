"""Programs in a shell that has had `vramlet env`. Usage: no_prefix.py [PART...]

`plain_start` needs no GPU. The others need what no_size.py does, and ipykernel.
"""

import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from common import GIB, VRAMLET, report, require, run_parts, spread
from jobs import Job, ask, card_status, end_all, workload
from ledger import seconds_to_run
from no_size import await_steps, follow_steps

LARGE_GIB = 50
CELLS = 3


def sharing() -> dict[str, str]:
    lines = subprocess.check_output([VRAMLET, "env", "--shell=none"], text=True).splitlines()
    return dict(each.split("=", 1) for each in lines)


def start_plainly(folder: Path, command: list[str], **variables: str) -> Job:
    """In a process group of its own, as from an interactive shell."""
    return Job(folder, ["setsid", *command], sharing() | variables)


def lease_named(part: str) -> Any:
    (found,) = [each for each in card_status()["leases"] if part in each["task"]]
    return found


def plain_start(_: Path) -> None:
    command = [shutil.which("true") or "true"]
    environments = [dict(os.environ), os.environ | sharing()]
    rounds = [[seconds_to_run(command, each) for each in environments] for _ in range(1000)]
    more = [ours - plain for plain, ours in rounds]
    plain = spread((each[0] for each in rounds), ".2f", "ms", 1000)
    figure = f"true takes {plain}, and {spread(more, '.2f', 'ms', 1000)} more with sharing on"
    report(figure, "under 1 ms more", statistics.median(more) < 0.001)


def run_cell(client: Any, code: str) -> str:
    said: list[str] = []
    reply = client.execute_interactive(
        code, timeout=120, output_hook=lambda each: said.append(each["content"].get("text", ""))
    )
    if reply["content"]["status"] != "ok":
        raise ChildProcessError(reply["content"])
    return "".join(said).splitlines()[-1]


def notebook(folder: Path) -> None:
    from jupyter_client import KernelManager

    training = start_plainly(folder, workload("learn.py", str(LARGE_GIB + 1), None))
    kernel = KernelManager(transport="ipc", ip=str(folder / "kernel"))
    kernel.start_kernel(env=os.environ | sharing())
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(120)
        cell = "print(sum(int(each.sum()) for each in held))"
        fill = f"held = [torch.randint(1 << 30, (1 << 27,), device=0) for _ in range({LARGE_GIB})]"
        checksum = run_cell(client, f"import torch; {fill}; {cell}")
        steps = follow_steps(training)
        times, sums = [], set()
        for _ in range(CELLS):
            await_steps(training, steps, len(steps) + 5)
            idle, busy = lease_named("ipykernel"), lease_named("learn.py")
            began = time.monotonic()
            sums.add(run_cell(client, cell))
            times.append(time.monotonic() - began)
        await_steps(training, steps, len(steps) + 5)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
        end_all([training])
    held, swapped = idle["actual_bytes"] + idle["swapped_bytes"], idle["swapped_bytes"]
    figure = (
        f"a kernel of {held / GIB:.1f} GiB has {swapped / GIB:.1f} swapped, "
        f"for a training of {busy['actual_bytes'] / GIB:.1f} GiB"
    )
    require(figure, "both work", sums == {checksum} and swapped > 0)
    figure = f"its next cell is answered after {' '.join(f'{each:.2f}' for each in times)} s"
    report(figure, "each within 3 s", max(times) < 3)


def two_ranks(folder: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        place = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *place]
    script = [*workload("ranks.py", str(LARGE_GIB // 2), None)[1:], str(folder / "end")]
    ranks = start_plainly(folder, [*launcher, *script], GLOO_SOCKET_IFNAME="lo")
    server = start_plainly(folder, workload("serve.py", str(LARGE_GIB), None), VRAMLET_PRIORITY="1")
    sums = {ranks.hear()}
    ask(server, "answer 3")
    paused = lease_named("ranks.py")
    server.hear()
    (folder / "end").touch()
    sums |= set(ranks.process.communicate()[0].split())
    server.finish()
    time.sleep(0.5)
    jobs = json.loads(subprocess.check_output([VRAMLET, "history", "--json"]))["jobs"]
    states = [each["state"] for each in jobs if "ranks.py" in each["task"]]
    swapped = paused["swapped_bytes"]
    figure = f"two ranks of {LARGE_GIB // 2} GiB have {swapped / GIB:.1f} GiB swapped; {states}"
    # More than one rank has, so both have moved.
    is_met = swapped > (LARGE_GIB // 2 + 1) * GIB and len(sums) == 1 and states == ["succeeded"]
    require(figure, "one job, with the same sums", is_met and ranks.process.returncode == 0)


if __name__ == "__main__":
    run_parts(plain_start, notebook, two_ranks)
