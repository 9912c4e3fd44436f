"""Jobs for the tests of `vramlet run` with no size."""

import sys

import pytest

from harness import GIB, IS_SANITIZED, MIB, NO_SIZE, PROGRAMS, ROOT, until
from parking import entry

CONTEXT = 518 * MIB
OUT_OF_MEMORY = 2
QUICK = "idle_time = 500ms\nturn = 1s\n"
# Of the 13.6 GiB that the 16 GiB card may lease, two such jobs do not fit.
LARGE = 7 * GIB


def start(machine, name, size_bytes=0, *options, **more):
    """A client with that much, of which only a little is not zero."""
    client = machine.client(NO_SIZE, "--name", name, *options, **more)
    assert client.ask("keep", "alloc", 3 * MIB, 2) == 0, client.said()
    for _ in range(size_bytes // GIB):
        assert client.ask("take", "alloc", GIB) == 0, client.said()
    return client


def start_busy(machine, name, size_bytes, *options, **more):
    client = start(machine, name, size_bytes, *options, **more)
    assert client.ask("spin") == 0
    return client


def start_framework(machine, name, kind="torch", size=NO_SIZE, *options):
    if IS_SANITIZED:
        pytest.skip("Python cannot load a sanitized library")
    program = (ROOT / "tests/programs/framework.py", kind, PROGRAMS / "libc10_cuda.so")
    job = machine.launch(size, "--name", name, *options, command=(sys.executable, *program))
    assert job.line() == "0", job.said()
    return job


def await_entry(machine, name, **fields):
    return until(lambda: fields.items() <= (found := entry(machine, name)).items() and found)


def await_progress(job):
    """It has done a whole round of its work."""
    rounds = job.ask("rounds")
    until(lambda: job.ask("rounds") > rounds + 1)
