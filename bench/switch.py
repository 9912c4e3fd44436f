"""Two servers that do not fit on the card together answer in turn. Usage: switch.py [PART...]

It needs an idle 80 GB card, 128 GiB of RAM and PyTorch. `first_switch` needs an earlier build in
VRAMLET_BASELINE, and `llama_switch` the path of a llama-server for CUDA in VRAMLET_LLAMA_SERVER.
A switch is timed from the request to the answer.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from common import BUILD, GIB, IS_CHECK, MIB, report, require, run_parts, spread, under_run
from jobs import Job, ask, card_status, end_all, rss_bytes, workload
from llama import LlamaServer, context_tokens, write_model

SERVER_GIB = 47
OPTIONS = ("--park-when-idle=300ms", "--service")
PAUSE_SECONDS = 1.0  # before each request, so that the other server counts as idle
SWITCHES = 2 if IS_CHECK else 5


@dataclass
class Switch:
    seconds: float
    is_right: bool
    swapped_bytes: int  # of the server that made room
    disk_bytes: int
    rss_bytes: int


def budget_bytes() -> int:
    return (SERVER_GIB + 1) * GIB  # a context too


def as_server(command: list[str], build: Path = BUILD) -> list[str]:
    return under_run(f"{budget_bytes()}B", *command, options=OPTIONS, build=build)


def take_turns(is_answered: Callable[[int], bool], count: int, first: int = 0) -> Iterator[Switch]:
    """Asks servers 0 and 1 in turn. `first` is the one that is swapped out now."""
    time.sleep(PAUSE_SECONDS)
    for turn in range(first, first + count):
        began = time.perf_counter()
        is_right = is_answered(turn % 2)
        seconds = time.perf_counter() - began
        time.sleep(PAUSE_SECONDS)
        (out,) = (each for each in card_status()["leases"] if each["state"] == "parked")
        yield Switch(
            seconds, is_right, out["swapped_bytes"], out["disk_bytes"], rss_bytes(out["pid"])
        )


def show(name: str, switches: list[Switch]) -> float:
    """Gives the median time."""
    times = " ".join(f"{each.seconds:.3f}" for each in switches)
    swapped = spread((each.swapped_bytes / GIB for each in switches), ".2f", "GiB")
    on_disk = max(each.disk_bytes for each in switches) / GIB
    report(f"{name}: {times} s; swapped {swapped}, at most {on_disk:.2f} GiB on disk")
    return statistics.median(each.seconds for each in switches)


def start_torch_server(folder: Path, build: Path = BUILD, **environment: str) -> Job:
    return Job(folder, as_server(workload("serve.py", str(SERVER_GIB), None), build), environment)


def measure_plain_process(folder: Path) -> tuple[int, float, float]:
    """A server's RSS without vramlet, and the link's bytes a second: in, and each way at once."""
    plain = Job(folder, workload("serve.py", "1", None), {})
    ask(plain, "negate")
    rss = rss_bytes(plain.process.pid)
    out, into, both = map(float, ask(plain, "link").split())
    end_all([plain])
    report(f"the link, GB/s: {into / 1e9:.1f} in, {out / 1e9:.1f} out, {both / 1e9:.1f} both ways")
    return rss, into, both


def torch_switch(folder: Path) -> None:
    servers = [start_torch_server(folder)]
    plain_rss, one_way, both_ways = measure_plain_process(folder)
    sums = [int(ask(servers[0], "sum"))]
    servers.append(start_torch_server(folder))
    sums.append(int(ask(servers[1], "sum")))
    shortfall = 2 * budget_bytes() - card_status()["capacity_bytes"]
    report(f"two servers of {SERVER_GIB} GiB, whose budgets are {shortfall / GIB:.2f} GiB too much")

    def reads(index: int) -> bool:
        return int(ask(servers[index], "sum")) == sums[index]

    def writes(index: int) -> bool:
        sums[index] = -sums[index]
        return int(ask(servers[index], "negate")) == sums[index]

    switches: list[Switch] = []
    for name, request, leading, rate, most in [
        ("nothing changed", reads, "the first switch", one_way, 1.4),
        ("all changed", writes, "the first that changes all", both_ways, 1.3),
    ]:
        first, *rest = take_turns(request, 1 + SWITCHES, len(switches))
        switches += [first, *rest]
        show(leading, [first])
        took, link = show(name, rest), shortfall / rate
        figure = f"{name}: {took:.3f} s, {took / link:.2f} x the link's {link:.3f} s"
        report(figure, f"at most {most} x", took <= most * link)
    end_all(servers)

    require(f"{len(switches)} switches", "right answers", all(each.is_right for each in switches))
    excess = max(each.swapped_bytes for each in switches) - shortfall
    require(f"swapped: the shortfall {excess // MIB:+} MiB", "at most +256", excess <= 256 * MIB)
    share = max((each.rss_bytes - plain_rss) / each.swapped_bytes for each in switches)
    figure = f"a swapped server's RSS, less a plain one's: up to {share:.3f} x what moved"
    require(figure, "at most 1.05 x", share <= 1.05)


def time_first_switch(folder: Path, build: Path) -> float:
    ledger = tempfile.mkdtemp(dir=folder)
    servers, sums = [], []
    for _ in range(2):
        servers.append(start_torch_server(folder, build, VRAMLET_DIR=ledger))
        sums.append(ask(servers[-1], "sum"))
    time.sleep(PAUSE_SECONDS)
    began = time.perf_counter()
    answer = ask(servers[0], "sum")
    seconds = time.perf_counter() - began
    end_all(servers)
    if answer != sums[0]:
        raise ChildProcessError(f"under {build} a server's memory changed")
    report(f"{build}: {seconds:.3f} s")
    return seconds


def first_switch(folder: Path) -> None:
    """The baseline goes before and after, since RAM that was never used is slower to touch."""
    baseline = Path(os.environ["VRAMLET_BASELINE"]).resolve()
    before, ours, after = (time_first_switch(folder, each) for each in (baseline, BUILD, baseline))
    best = min(before, after)
    report(f"the first switch: {ours:.3f} s, the baseline {best:.3f} s", "no slower", ours <= best)


def time_restarts(start: Callable[[], LlamaServer]) -> tuple[list[float], list[int]]:
    """From killing a server to the next one's first token. It also gives their tokens."""
    server, times = start(), []
    tokens = server.complete(32)
    for _ in range(3):
        began = time.perf_counter()
        server.job.process.kill()
        server.job.process.wait()
        server = start()
        server.complete(1)
        times.append(time.perf_counter() - began)
    end_all([server.job])
    return times, tokens


def llama_switch(folder: Path) -> None:
    """A restart and a switch are both timed to the first token."""
    model = folder / "model.gguf"
    write_model(model)
    context = context_tokens(SERVER_GIB * GIB - model.stat().st_size - 640 * MIB)

    def start(wrap: Callable[[list[str]], list[str]] = list) -> LlamaServer:
        return LlamaServer(folder, os.environ["VRAMLET_LLAMA_SERVER"], model, context, wrap)

    restarts, tokens = time_restarts(start)
    kinds = len(set(tokens))
    report(f"{kinds} of its {len(tokens)} tokens differ", "at least half", 2 * kinds >= len(tokens))
    servers, answers = [], []
    for _ in range(2):
        servers.append(start(as_server))
        answers.append(servers[-1].complete(len(tokens)))
    used = max(each["actual_bytes"] for each in card_status()["leases"])
    report(f"each holds {used / GIB:.1f} GiB; the model is {model.stat().st_size / 1e9:.1f} GB")

    first, *rest = take_turns(lambda index: servers[index].complete(1) == tokens[:1], 1 + SWITCHES)
    answers += [server.complete(len(tokens)) for server in servers]
    end_all([server.job for server in servers])
    is_same = all(each.is_right for each in (first, *rest)) and answers == [tokens] * 4
    report("their tokens, beside a plain server's", "the same", is_same)
    show("the first switch", [first])
    gain = statistics.median(restarts) / show("later ones", rest)
    figure = f"a restart takes {spread(restarts, '.2f', 's')}, {gain:.1f} x a switch"
    report(figure, "at least 4 x", gain >= 4)


if __name__ == "__main__":
    os.environ.setdefault("VRAMLET_DEVICE", "0")
    run_parts(torch_switch, first_switch, llama_switch)
