"""Copies and pinning. Usage: transfer.py [PART...]

`huge_pages` needs no GPU. The others need an idle card, and `tensors` PyTorch too.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import BUILD, GIB, MIB, await_card, report, run_parts

Race = tuple[str, int, float, float]  # the direction, bytes, our seconds and the driver's


def races(part: str) -> dict[str, list[Race]]:
    found: dict[str, list[Race]] = {}
    for line in subprocess.check_output([BUILD / "bench/copy_rates", part], text=True).splitlines():
        name, way, size, ours, drivers = line.split()
        found.setdefault(name, []).append((way, int(size), float(ours), float(drivers)))
    return found


def describe(name: str, race: Race) -> str:
    way, size, ours, drivers = race
    amount = f"{size >> 20} MiB" if size >= MIB else f"{size >> 10} KiB"
    if size < MIB:
        figures = f"{ours * 1e6:.1f} us, driver {drivers * 1e6:.1f}"
    else:
        figures = f"{size / ours / 1e9:.1f} GB/s, driver {size / drivers / 1e9:.1f}"
    return f"{name} {amount} {way}: {figures}, {drivers / ours:.2f} x"


def judge(name: str, race: Race, least: float) -> None:
    report(describe(name, race), f"{least:.2f} x", race[3] / race[2] >= least)


def copy_rates(folder: Path) -> None:
    found = races("pinned") | races("ordinary")
    (_, size, ours, drivers), (_, held, _, _) = found["pinning"]
    figure = (
        f"pinning 4 GiB: {ours * 1e3:.0f} ms, driver {drivers * 1e3:.0f}, {drivers / ours:.1f} x"
    )
    report(figure, "5 x", drivers >= 5 * ours)
    report(f"it holds {held / size:.3f} x", "1.02 x", held <= 1.02 * size)
    for race in found["pinned"]:
        judge("pinned", race, 0.97 if race[1] >= MIB else 1 / 1.1)
    for race in found["scattered"]:
        judge("32 KiB blocks,", race, 2.5)
    link = {way: size / drivers for way, size, _, drivers in found["pinned"]}
    for race in found["ordinary"]:
        way, size, ours, _ = race
        share = (
            f"ordinary ({size / ours / link[way]:.0%} of the link)" if size >= GIB else "ordinary"
        )
        judge(share, race, 3 if way == "in" and size >= GIB else 1 / 1.1)
    staging = found["staging"][0][1]
    report(f"staging pins {staging // MIB} MiB", "256 MiB", staging <= 256 * MIB)


def tensors(folder: Path) -> None:
    """Each call allocates its result, as a program's would. Freeing it is not timed."""
    import torch

    sys.path.insert(0, str(BUILD / "python"))
    from vramlet.torch import to_device, to_host

    def seconds_for(move: Callable[[Any], Any], source: Any, rounds: int) -> float:
        times = []
        for _ in range(rounds):
            began = time.perf_counter()
            result = move(source)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - began)
            del result
        return statistics.median(times)

    def each_of(move: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda state: {name: move(tensor) for name, tensor in state.items()}

    await_card()
    whole = torch.randn(GIB, device="cuda")
    shapes = [(2048, 2048)] * 4 + [(5632, 2048)] * 3 + [(2048,)] * 2
    state = {i: torch.randn(shape, device="cuda").bfloat16() for i, shape in enumerate(shapes * 22)}
    for name, there, size, cuda, cpu in [
        ("one tensor,", whole, whole.nbytes, torch.Tensor.cuda, torch.Tensor.cpu),
        (
            f"a state dict of {len(state)},",
            state,
            sum(each.nbytes for each in state.values()),
            each_of(torch.Tensor.cuda),
            each_of(torch.Tensor.cpu),
        ),
    ]:
        began = time.perf_counter()
        here = cpu(there)
        by_cpu = time.perf_counter() - began
        by_us = seconds_for(to_device, here, 5)
        judge(name, ("to_device", size, by_us, seconds_for(cuda, here, 3)), 3)
        judge(name, ("to_host", size, seconds_for(to_host, there, 3), by_cpu), 8)


def huge_pages(folder: Path) -> None:
    names = {"small": "pinned, small pages", "huge": "pinned, huge pages", "region": "a region"}
    for line in subprocess.check_output([BUILD / "bench/random_access"], text=True).splitlines():
        name, dependent, independent, share = line.split()
        report(
            f"{names[name]}: a dependent read {dependent} ns, an independent one {independent} ns; "
            f"{float(share):.0%} in huge pages"
        )


if __name__ == "__main__":
    run_parts(copy_rates, tensors, huge_pages)
