"""Caches go before anything is copied. tests/gpu/test_no_size.py has the real frameworks."""

import sys

import pytest

from harness import BUILD, GIB, IS_SANITIZED, MIB, NO_SIZE, until
from no_size import CONTEXT, QUICK, await_entry, start, start_framework
from parking import entry, order

KINDS = pytest.mark.parametrize("kind", ["torch", "cupy"])
WITH_HEAP = """
import sys, vramlet
heap = vramlet.Heap()
live, cached = heap.alloc(64 << 20), heap.alloc(8 << 30)
cached.free()
print(0, flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def quick(machine):
    machine.settle(QUICK)


def with_cache(machine, name, kind, *size_and_options):
    """It has 1 GiB live and 8 GiB cached."""
    job = start_framework(machine, name, kind, *size_and_options)
    assert (job.ask("take", GIB), job.ask("take", 8 * GIB), job.ask("free")) == (0, 0, 0)
    return job


def is_untouched(machine, name):
    found = entry(machine, name)
    return (found["state"], found["swapped_bytes"], found["parked_bytes"]) == ("running", 0, 0)


@KINDS
def test_an_idle_program_gives_up_its_cache_and_nobody_is_swapped(gpu, kind):
    start(gpu, "idle for longer", 2 * GIB)
    notebook = with_cache(gpu, "notebook", kind)
    start(gpu, "job", 6 * GIB)
    assert is_untouched(gpu, "notebook") and is_untouched(gpu, "idle for longer")
    assert entry(gpu, "notebook")["actual_bytes"] == GIB + CONTEXT
    assert (notebook.ask("check"), notebook.finish()) == (0, 0)


def test_a_cache_that_goes_slowly_is_not_copied_meanwhile(gpu):
    """PyTorch frees expandable segments one by one, which can take seconds."""
    notebook = start_framework(gpu, "notebook")
    assert [notebook.ask("take", 256 * MIB) for _ in range(36)] == [0] * 36
    assert [notebook.ask("free") for _ in range(32)] == [0] * 32
    assert notebook.ask("slow_frees", 70) == 0
    await_entry(gpu, "notebook", notes=["idle, no size"])
    assert gpu.run("11G").returncode == 0
    assert is_untouched(gpu, "notebook")


def test_a_cache_that_does_not_go_is_copied(gpu):
    notebook = with_cache(gpu, "notebook", "torch")
    assert notebook.ask("slow", 600) == 0
    assert gpu.run("10G").returncode == 0
    assert entry(gpu, "notebook")["swapped_bytes"] > 0


@KINDS
def test_a_program_does_not_shut_python_down_while_its_cache_is_dropped(gpu, kind):
    """Inside the real PyTorch, that would abort it."""
    notebook = with_cache(gpu, "notebook", kind)
    assert notebook.ask("slow", 1) == 0
    gpu.submit("10G")
    assert notebook.line() == "begun"
    assert (notebook.finish(), notebook.line()) == (0, "ended")


def test_a_busy_program_is_asked_once(gpu):
    training = with_cache(gpu, "training", "torch")
    assert training.ask("spin") == 0
    assert gpu.run("10G", "--priority", 1).returncode == 0
    assert is_untouched(gpu, "training")
    assert training.ask("take", 8 * GIB) == 0
    assert gpu.run("10G", "--priority", 1).returncode == 0
    assert (training.ask("drops"), training.ask("check")) == (1, 0)


@KINDS
def test_a_program_that_grows_gives_up_its_own_cache_first(gpu, kind):
    start(gpu, "other", 2 * GIB)
    job = with_cache(gpu, "job", kind)
    assert job.ask("take", 4 * GIB) == 0
    assert job.ask("refusals") == (kind == "torch")
    assert is_untouched(gpu, "other")


def test_pytorch_is_refused_only_once_and_then_others_give_way(gpu):
    start(gpu, "other", 6 * GIB)
    job = start_framework(gpu, "job")
    assert (job.ask("take", 8 * GIB), job.ask("take", GIB), job.ask("refusals")) == (0, 0, 1)
    assert entry(gpu, "other")["state"] == "parked"


def test_pytorch_is_not_refused_where_it_would_not_ask_again(gpu):
    start(gpu, "other", 6 * GIB)
    job = start_framework(gpu, "job")
    assert (job.ask("pool"), job.ask("take", 8 * GIB), job.ask("refusals")) == (0, 0, 0)


def test_a_sized_job_drops_its_cache_before_it_parks(gpu):
    job = with_cache(gpu, "job", "torch", "10G", "--parkable")
    order(gpu, "park")
    assert entry(gpu)["swapped_bytes"] == GIB
    order(gpu, "wake")
    assert job.ask("check") == 0


def test_a_range_can_fill_its_cache_again(gpu):
    job = with_cache(gpu, "job", "torch", "1G..12G", "--park-when-idle", "200ms")
    sized = gpu.hold("8G")
    assert entry(gpu)["swapped_bytes"] == 0
    job.tell("take", 8 * GIB)
    assert not job.has_spoken(1)
    sized.finish()
    assert job.line() == "0"


def test_the_heaps_free_memory_goes(gpu):
    if IS_SANITIZED:
        pytest.skip("Python cannot load a sanitized extension")
    command, path = (sys.executable, "-c", WITH_HEAP), {"PYTHONPATH": str(BUILD / "python")}
    job = gpu.launch(NO_SIZE, "--name", "heap", command=command, env=path)
    assert job.line() == "0", job.said()
    assert await_entry(gpu, "heap", notes=["idle, no size"])["actual_bytes"] > 8 * GIB
    start(gpu, "job", 8 * GIB)
    until(lambda: entry(gpu, "heap")["actual_bytes"] < CONTEXT + 128 * MIB)
    assert is_untouched(gpu, "heap") and job.finish() == 0
