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
from parking import complaints_of, entry, order

FOLDER = Path(__file__).parent
KINDS = ["ranks", "shared", "diffusers", "compile", "heap", "generation"]  # the slowest first
KINDS += ["native", "expandable", "graph", "cupy", "jax"]
KINDS += ["async-default", "async-graph", "async-cupy", "async-jax"]
SWAPS = 100
DISK_SWAPS = 4
WARM_UP_STEPS = 12
LONGEST_DELAY_SECONDS = 0.03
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
        env = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{kind == 'expandable'}"}
        paths = [BUILD / "python", *filter(None, [os.environ.get("PYTHONPATH")])]
        env["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        heap = ("-m", "vramlet.torch") if kind == "heap" else ()
        program = "pool_program.py" if kind.startswith("async-") else "parked_program.py"
        command = [sys.executable, *heap, FOLDER / program, kind.removeprefix("async-")]
        options = ("--parkable", "--name", "job")
        self.job = gpu.launch("4G", *options, command=command, prefix=prefix, env=env)
        self.plain = gpu.start(*command, "check", env=env)
        self.steps = 0

    def begin_steps(self):
        self.job.tell("go")

    def end_steps(self):
        self.job.tell("stop")

    def relay(self):
        """Passes on the job's digests, until it is idle."""
        while (digest := self.job.has_spoken(150) and self.job.line()) != "idle":
            assert digest, self.job.said()
            assert self.plain.poll() is None, self.plain.said()
            self.plain.tell(digest)
            self.steps += 1

    def step(self):
        self.begin_steps()
        self.end_steps()
        self.relay()

    def finish(self):
        """Gives what the plain process holds of the card beside its allocator's memory."""
        assert complaints_of(self.job) == []
        os.killpg(self.job.pid, signal.SIGKILL)
        self.plain.stdin.close()
        lines = [self.plain.has_spoken(150) and self.plain.line() for _ in range(2)]
        assert all(lines), self.plain.said()
        compared, context_bytes = map(int, lines[1].split())
        assert compared == self.steps
        return context_bytes


def swap_while_it_works(gpu, pair, intruder, size_bytes, delay_seconds):
    """Gives the job's lease as it was meanwhile."""
    pair.begin_steps()
    time.sleep(delay_seconds)
    intruder.tell("wait", size_bytes, 1)
    assert intruder.has_spoken(30), pair.job.said() + gpu.call("status").stdout
    assert intruder.line() == "0"
    lease = entry(gpu)
    pair.end_steps()
    assert intruder.ask("release") == 0
    pair.relay()
    return lease


@pytest.mark.parametrize("kind", KINDS)
def test_results_are_bit_identical_through_100_partial_swaps(gpu, kind):
    if kind == "diffusers" and not importlib.util.find_spec("diffusers"):
        pytest.skip("it needs diffusers")
    total_bytes = pynvml.nvmlDeviceGetMemoryInfo(first_card()).total
    gpu.settle(f"reserve_factor = {CAPACITY / total_bytes:.6f}\n")
    ram = MockRam(gpu.folder)
    pair = Pair(gpu, kind, ram.prefix)
    intruder = gpu.library()
    while pair.steps < WARM_UP_STEPS:
        pair.step()
    # A busy job drops its caches only at its first park. The later ones move them too.
    order(gpu, "park")
    order(gpu, "wake")
    for _ in range(WARM_UP_STEPS):
        pair.step()

    order(gpu, "park")
    parked = entry(gpu)
    parked_use = use_of(parked["pid"])
    order(gpu, "wake")
    movable, fixed = parked["swapped_bytes"], parked["reserved_bytes"]
    room = gpu.device()["capacity_bytes"] - fixed

    rng, partial, on_disk, tries, began = random.Random(0), [], 0, 0, time.monotonic()
    while len(partial) < SWAPS:
        tries += 1
        # JAX's segments are so large that most of its swaps take all.
        assert tries <= 8 * SWAPS, f"only {len(partial)} swaps were partial"
        ram.set_full(len(partial) >= SWAPS // 2 and on_disk < DISK_SWAPS)
        size_bytes, delay = room - rng.randrange(movable), rng.random() * LONGEST_DELAY_SECONDS
        lease = swap_while_it_works(gpu, pair, intruder, size_bytes, delay)
        if 0 < lease["swapped_bytes"] < movable and lease["reserved_bytes"] > fixed:
            partial.append(lease["swapped_bytes"] // MIB)
            on_disk += lease["disk_bytes"] > 0
    pair.step()
    seconds = time.monotonic() - began

    context_bytes = pair.finish()
    print(
        f"{kind}: {pair.steps} steps; {len(partial)} partial swaps of {tries} in {seconds:.0f} s, "
        f"{min(partial)} to {max(partial)} of {movable // MIB} MiB, {on_disk} by disk; "
        f"parked {parked_use // MIB} MiB, context {context_bytes // MIB}, "
        f"immovable {parked['immovable_bytes'] // MIB}"
    )
    assert on_disk >= DISK_SWAPS
    assert parked["immovable_bytes"] == 0 or kind == "async-graph"  # a graph's own memory stays
    assert parked_use <= context_bytes + 128 * MIB
