"""Ranks whose kernels wait for each other, as NCCL's do, come to rest together."""

import ctypes
import mmap
import os
import signal

import pytest

from harness import until
from parking import entry, order, refusal

real_too = pytest.mark.real_too
PARKS = 20


class Barrier:
    """The words that gpu_kernels.c shares: begin, stop, and the round of each rank."""

    def __init__(self, machine, count, *options):
        self.count = count
        # The driver cannot pin a page of an ordinary file. conda's Python has no os.memfd_create.
        fd = ctypes.CDLL(None).memfd_create(b"barrier", 1)  # MFD_CLOEXEC
        self.path = f"/proc/{os.getpid()}/fd/{fd}"
        os.ftruncate(fd, 4096)
        self.words = memoryview(mmap.mmap(fd, 4096)).cast("I")
        self.machine = machine
        self.job = machine.hold("4G", "--parkable", "--name", "job", *options)
        self.clients = []

    def add_process(self):
        env = self.machine.environment_of(self.job)
        self.clients.append(self.machine.client(env=env))
        return self.clients[-1]

    def add_ranks(self, client, index, driven=1):
        assert client.ask("ranks", self.path, index, self.count, driven) == 0

    def rounds(self):
        return min(self.words[2 : 2 + self.count])

    def go_on(self):
        self.words[0] = 1
        before = self.rounds()
        until(lambda: self.rounds() > before + 1)

    def park_and_wake(self, parks):
        for _ in range(parks):
            self.go_on()
            print(order(self.machine, "park"), end="")
            assert len(set(self.words[2 : 2 + self.count])) == 1
            order(self.machine, "wake")
        self.end()

    def end(self):
        self.go_on()
        self.words[1] = 1
        assert [each.ask("join") for each in self.clients] == [0] * len(self.clients)


@real_too
@pytest.mark.parametrize("count", [2, 4])
def test_processes_rest_together(gpu, count):
    barrier = Barrier(gpu, count)
    for index in range(count):
        barrier.add_ranks(barrier.add_process(), index)
    barrier.park_and_wake(PARKS)


@real_too
def test_so_do_threads_with_a_stream_each(gpu):
    barrier = Barrier(gpu, 3)
    client = barrier.add_process()
    for index in range(3):
        barrier.add_ranks(client, index)
    barrier.park_and_wake(PARKS)


def test_and_threads_with_a_card_each(machine):
    machine.add_cards(16384, 16384)
    barrier = Barrier(machine, 2, "--gpus", 2)
    client = barrier.add_process()
    for index in range(2):
        assert (client.ask("device", index), client.ask("context")) == (0, 0)
        barrier.add_ranks(client, index)
    barrier.park_and_wake(PARKS)


@real_too
def test_and_one_thread_that_adds_to_a_waiting_stream_before_it_turns_to_the_next(gpu):
    barrier = Barrier(gpu, 3)
    barrier.add_ranks(barrier.add_process(), 0, driven=3)
    barrier.park_and_wake(5)


def test_ranks_go_on_when_the_one_that_they_wait_for_is_late(gpu):
    barrier = Barrier(gpu, 2)
    first, late = barrier.add_process(), barrier.add_process()
    barrier.add_ranks(first, 0)
    barrier.words[0] = 1
    until(lambda: barrier.words[2] == 1)
    assert "its work on the card did not end in 5" in refusal(gpu, "park", "job")
    until(lambda: (entry(gpu)["state"], entry(gpu)["hindrance"]) == ("running", "busy"))
    barrier.add_ranks(late, 1)
    barrier.park_and_wake(1)


def test_ranks_go_on_when_their_run_is_killed_between_rounds(gpu):
    barrier = Barrier(gpu, 2)
    first, late = barrier.add_process(), barrier.add_process()
    barrier.add_ranks(first, 0)
    barrier.words[0] = 1
    until(lambda: barrier.words[2] == 1)
    assert not gpu.start(gpu.vramlet, "park", "job").has_spoken(1.5)
    os.kill(barrier.job.pid, signal.SIGKILL)
    barrier.add_ranks(late, 1)
    barrier.end()
