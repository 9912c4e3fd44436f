"""Real frameworks with no size, in a capacity of about 8 GiB."""

import os
import signal
import sys

import pytest

from harness import GIB, NO_SIZE, output_of, until
from no_size import await_entry
from parking import entry

PROGRAM = """
import contextlib, sys
kind, arrays, scope = sys.argv[1], [], contextlib.ExitStack()
if kind == "torch":
    import torch
    make = lambda gib: torch.ones(gib << 28, dtype=torch.int32, device="cuda")
    retries = lambda: torch.cuda.memory_stats()["num_alloc_retries"]
elif kind == "cupy":
    import cupy
    make = lambda gib: cupy.ones(gib << 28, cupy.int32)
else:
    import jax.numpy
    make = lambda gib: jax.numpy.ones(gib << 28, "int32").block_until_ready()
verbs = {
    "take": lambda gib: arrays.append(make(int(gib))),
    "free": lambda: arrays.pop() is None,
    "check": lambda: sum(int(each.min()) != 1 or int(each.max()) != 1 for each in arrays),
    "pool": lambda: scope.enter_context(torch.cuda.use_mem_pool(torch.cuda.MemPool())),
    "retries": lambda: retries(),
}
try:
    for line in sys.stdin:
        verb, *words = line.split()
        print(int(verbs[verb](*words) or 0), flush=True)
except KeyboardInterrupt:
    sys.exit(3)
"""
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
CACHING = pytest.mark.parametrize(
    ("kind", "env"),
    [("torch", {}), ("torch", EXPANDABLE), ("cupy", {})],
    ids=["torch", "expandable", "cupy"],
)


@pytest.fixture(autouse=True)
def small_capacity(gpu):
    query = ["--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    gpu.settle(f"reserve_factor = {8192 / int(output_of('nvidia-smi', '-i', '0', *query)):.4f}")


def start(gpu, name, kind="torch", env=None):
    return gpu.launch(
        NO_SIZE, "--name", name, command=(sys.executable, "-c", PROGRAM, kind), env=env
    )


def has_copied(gpu, name):
    found = entry(gpu, name)
    return found["swapped_bytes"] + found["parked_bytes"] > 0


@CACHING
def test_an_idle_program_gives_up_its_cache(gpu, kind, env):
    notebook, job = start(gpu, "notebook", kind, env), start(gpu, "job")
    assert [notebook.ask(each) for each in ("take 1", "take 5", "free")] == [0, 0, 0]
    await_entry(gpu, "notebook", notes=["idle, no size"])
    assert job.ask("take 5") == 0, job.said()
    # The job goes on as soon as enough of the cache has gone.
    until(lambda: entry(gpu, "notebook")["actual_bytes"] < 2 * GIB)
    assert not has_copied(gpu, "notebook")
    assert (notebook.ask("check"), notebook.finish()) == (0, 0), notebook.said()


@CACHING
def test_a_program_that_grows_gives_up_its_own_cache_first(gpu, kind, env):
    job, other = start(gpu, "job", kind, env), start(gpu, "other")
    assert other.ask("take 2") == 0
    lines = ("take 2", "take 1", "take 1", "free", "free", "free", "take 4")
    if env:  # freed memory is reused whole, unless it is of the other pool or stream
        lines = ("take 3", "take 3", "check")
    assert [job.ask(each) for each in lines] == [0] * len(lines), job.said()
    assert has_copied(gpu, "other") == bool(env)
    assert kind != "torch" or job.ask("retries") == 1
    assert (job.ask("check"), other.ask("check")) == (0, 0)


def test_pytorch_is_not_refused_in_a_private_pool(gpu):
    job, other = start(gpu, "job"), start(gpu, "other")
    assert other.ask("take 4") == 0
    assert [job.ask(each) for each in ("pool", "take 4", "retries")] == [0, 0, 0], job.said()


@pytest.mark.parametrize("kind", ["jax", "torch"])
def test_two_that_do_not_fit_keep_their_arrays(gpu, kind):
    env = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    jobs = [start(gpu, name, kind, env) for name in "ab"]
    assert [job.ask("take 4") for job in jobs] == [0, 0], jobs[1].said()
    assert entry(gpu, "b")["actual_bytes"] < 10 * GIB and has_copied(gpu, "a")
    assert [job.ask("check") for job in jobs * 2] == [0] * 4


def test_ctrl_c_ends_a_paused_python(gpu):
    job = start(gpu, "job")
    assert job.ask("take 4") == 0
    gpu.hold("6G")
    job.tell("check")
    await_entry(gpu, "job", paused=True)
    os.killpg(job.pid, signal.SIGINT)
    assert job.wait(10) == -signal.SIGINT
