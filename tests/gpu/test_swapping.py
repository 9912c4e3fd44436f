"""Unmodified programs give the same bits through partial swaps at random moments, on a real card.

Each test has a ledger of its own with a small capacity, so that all run side by side.
"""

import importlib.util
import os
import random
import re
import signal
import sys
import time
from pathlib import Path

import pynvml
import pytest

from harness import BUILD, GIB, MIB, unshared
from parking import entry, order

PROGRAM = Path(__file__).with_name("parked_program.py")
KINDS = ["ranks", "shared", "diffusers", "compile", "heap", "generation"]  # the slowest first
KINDS += ["native", "expandable", "async", "graph", "cupy", "jax"]
ALLOCATORS = {"expandable": "expandable_segments:True", "async": "backend:cudaMallocAsync"}
SWAPS = 100
DISK_SWAPS = 4
WARM_UP_STEPS = 12
CAPACITY = 5 * GIB


def first_card():
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByIndex(0)


def use_of(pid):
    users = pynvml.nvmlDeviceGetComputeRunningProcesses(first_card())
    return next(each.usedGpuMemory for each in users if each.pid == pid)


class MockRam:
    """A /proc/meminfo for the commands that start with `prefix`."""

    def __init__(self, folder):
        self.path, self.real = folder / "meminfo", Path("/proc/meminfo").read_text()
        self.path.write_text(self.real)
        script = f'mount --bind {self.path} /proc/meminfo; exec "$@"'
        self.prefix = [*unshared("--mount"), "sh", "-ec", script, "sh"]

    def set_full(self, is_full):
        """In place and at the same length, so that no reader finds it cut short."""
        zeroed = re.sub(r"(MemAvailable: +)(\d+)", lambda m: m[1] + "0" * len(m[2]), self.real)
        with self.path.open("r+") as file:
            file.write(zeroed if is_full else self.real)


class Pair:
    """The job, and a process with no vramlet that takes each step too and compares."""

    def __init__(self, gpu, kind, prefix):
        env = {"PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS.get(kind, "backend:native")}
        paths = [BUILD / "python", *filter(None, [os.environ.get("PYTHONPATH")])]
        env["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        heap = ("-m", "vramlet.torch") if kind == "heap" else ()
        command = [sys.executable, *heap, PROGRAM, kind]
        options = ("--parkable", "--name", "job")
        self.job = gpu.launch("4G", *options, command=command, prefix=prefix, env=env)
        self.plain = gpu.start(*command, "check", env=env)
        self.steps = 0

    def relay(self):
        """Passes on the digests of the steps that the job has taken."""
        while self.job.has_spoken():
            digest = self.job.line()
            assert digest, self.job.said()
            assert self.plain.poll() is None, self.plain.said()
            self.plain.tell(digest)
            self.steps += 1

    def await_step(self, seconds=60):
        assert self.job.has_spoken(seconds), self.job.said()
        self.relay()

    def finish(self):
        """Gives what the plain process holds of the card beside its allocator's memory."""
        assert "vramlet:" not in self.job.said()
        os.killpg(self.job.pid, signal.SIGKILL)
        self.plain.stdin.close()
        lines = [self.plain.has_spoken(150) and self.plain.line() for _ in range(2)]
        assert all(lines), self.plain.said()
        compared, context_bytes = map(int, lines[1].split())
        assert compared == self.steps
        return context_bytes


def swap_for_a_short_job(gpu, pair, size_bytes):
    """Gives the job's lease as it was meanwhile."""
    intruder = gpu.hold(f"{size_bytes}B", "--priority", 1)
    lease = entry(gpu)
    pair.relay()
    assert intruder.finish() == 0
    pair.await_step()
    return lease


@pytest.mark.parametrize("kind", KINDS)
def test_results_are_bit_identical_through_100_partial_swaps(gpu, kind):
    if kind == "diffusers" and not importlib.util.find_spec("diffusers"):
        pytest.skip("it needs diffusers")
    total_bytes = pynvml.nvmlDeviceGetMemoryInfo(first_card()).total
    gpu.settle(f"reserve_factor = {CAPACITY / total_bytes:.6f}\n")
    ram = MockRam(gpu.folder)
    pair = Pair(gpu, kind, ram.prefix)
    while pair.steps < WARM_UP_STEPS:
        pair.await_step(150)

    order(gpu, "park")
    parked = entry(gpu)
    parked_use = use_of(parked["pid"])
    order(gpu, "wake")
    movable, fixed = parked["swapped_bytes"], parked["reserved_bytes"]
    room = gpu.device()["capacity_bytes"] - fixed

    rng, partial, on_disk, tries, began = random.Random(0), [], 0, 0, time.monotonic()
    while len(partial) < SWAPS:
        tries += 1
        assert tries <= 3 * SWAPS, f"only {len(partial)} swaps were partial"
        ram.set_full(len(partial) >= SWAPS // 2 and on_disk < DISK_SWAPS)
        time.sleep(rng.random() * 0.04)
        lease = swap_for_a_short_job(gpu, pair, room - rng.randrange(movable))
        if 0 < lease["swapped_bytes"] < movable and lease["reserved_bytes"] > fixed:
            partial.append(lease["swapped_bytes"] // MIB)
            on_disk += lease["disk_bytes"] > 0
    for _ in range(2):  # the second began after the last swap
        pair.await_step()
    seconds = time.monotonic() - began

    context_bytes = pair.finish()
    print(
        f"{kind}: {pair.steps} steps; {len(partial)} partial swaps of {tries} in {seconds:.0f} s, "
        f"{min(partial)} to {max(partial)} of {movable // MIB} MiB, {on_disk} by disk; "
        f"parked {parked_use // MIB} MiB, context {context_bytes // MIB}"
    )
    assert on_disk >= DISK_SWAPS
    assert parked_use <= context_bytes + 128 * MIB
