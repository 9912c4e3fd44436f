"""Jobs for the tests of parking."""

import os
import signal

from harness import GIB, MIB, until

IDLE = ("--park-when-idle", "200ms")
KERNEL_BYTES = 2 * MIB  # the fingerprint's, which a process keeps from its first swap on
# That, and page tables for host copies. A swap takes both unasked, beyond the capacity if need be.
SWAP_BYTES = KERNEL_BYTES + 2 * MIB
KINDS = {"alloc": 5 * MIB + 1, "pitch": 3 * MIB, "twice": 4 * MIB, "sealed": 2 * MIB}


def loaded(machine, size="2G", *options, name="job", **more):
    """A parkable client with memory of each kind that moves."""
    client = machine.client(size, "--parkable", "--name", name, *options, **more)
    for kind, size_bytes in KINDS.items():
        assert client.ask("keep", kind, size_bytes) == 0
    assert client.ask("keep", "alloc", 1, 40) == 0
    return client


def start_cache(machine, floor=GIB):
    """An elastic holder that has taken all that was spare."""
    cache = machine.library()
    assert cache.ask("elastic", floor) == 0
    until(lambda: machine.device()["available_bytes"] == 0)
    return cache


def entry(machine, name="job"):
    leases = machine.device()["leases"]
    return next(each for each in leases if each["task"] == name)


def await_state(machine, state, name="job"):
    return until(lambda: (found := entry(machine, name))["state"] == state and found)


def lapse(machine, job):
    """Stops the job until its lease has expired. SIGCONT for its group lets it go on."""
    os.killpg(job.pid, signal.SIGSTOP)
    await_state(machine, "expired")


def order(machine, verb, name="job"):
    result = machine.call(verb, name)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(machine, verb, *arguments, **more):
    result = machine.call(verb, *arguments, **more)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def complaints_of(job):
    """What vramlet has said, but for the news of a pause, which a busy machine may bring."""
    lines = job.said().splitlines()
    return [each for each in lines if "vramlet:" in each and "the job is paused" not in each]
