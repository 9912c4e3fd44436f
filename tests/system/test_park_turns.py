"""When jobs park and wake by themselves, on a card whose capacity is 13.6 GiB."""

import os
import signal
import time

import pytest

from harness import GIB, MIB, until
from parking import await_state, entry, loaded, order, refusal

IDLE = ("--park-when-idle", "300ms")


def test_an_idle_job_parks_only_for_a_waiter_that_it_lets_start(gpu):
    server = loaded(gpu, "8G", *IDLE)
    gpu.hold("4G", "--service")
    hopeless = gpu.enqueue("13G")
    until(lambda: "idle, parkable" in entry(gpu)["notes"])
    gpu.hold("1G").finish()
    time.sleep(0.6)
    assert entry(gpu)["state"] == "running"
    hopeless.kill()

    trainer = gpu.hold("8G")
    assert (entry(gpu)["state"], server.ask("poll")) == ("parked", 0)
    assert trainer.finish() == 0
    time.sleep(0.4)
    assert entry(gpu)["state"] == "parked"
    assert server.ask("check") == 0
    await_state(gpu, "running")


def test_polling_is_not_work_but_a_launch_is(gpu):
    server = loaded(gpu, "8G", "--park-when-idle", "1s")
    trainer = gpu.enqueue("8G")
    for _ in range(40):
        assert (server.ask("work", 0), trainer.has_spoken(0.05)) == (0, False)
    until(lambda: server.ask("poll") == 0 and trainer.has_spoken())


def test_a_long_kernel_is_not_idleness(gpu):
    server = loaded(gpu, "8G", *IDLE)
    assert server.ask("work", 2000) == 0
    trainer = gpu.enqueue("8G")
    assert not trainer.has_spoken(1.2)
    assert trainer.line()
    assert server.said() == ""


def test_a_call_waits_its_turn_on_a_full_card_and_nobody_deadlocks(gpu):
    """The first waiter wants even the room of the parked job's context."""
    gpu.settle("patience = 0s\n")
    server = loaded(gpu, "8G", *IDLE)
    trainer = gpu.hold("13G")
    greedy = gpu.enqueue("100%")
    server.tell("check")
    until(lambda: [each["waking"] for each in gpu.device()["queue"]] == [False, True])
    assert not server.has_spoken(0.3)
    assert trainer.finish() == 0
    assert server.line() == "0"
    assert not greedy.has_spoken(0.6)
    assert server.finish() == 0
    assert greedy.line()


def test_two_servers_that_do_not_fit_together_take_turns(gpu):
    servers = {name: loaded(gpu, "10G", *IDLE, "--service", name=name) for name in "ab"}
    for name, other in ("ab", "ba") * 4:
        assert servers[name].ask("check") == 0
        await_state(gpu, "running", name)
        assert entry(gpu, other)["state"] == "parked"
    for server in (*servers.values(),) * 3:
        server.tell("check")
    assert [each.line() for each in (*servers.values(),) * 3] == ["0"] * 6
    time.sleep(0.8)
    settled = [entry(gpu, name)["state"] for name in servers]
    for _ in range(8):
        time.sleep(0.1)
        assert [entry(gpu, name)["state"] for name in servers] == settled


def test_as_many_park_as_the_waiter_needs_and_the_longest_idle_first(gpu):
    for name in "abc":
        loaded(gpu, "4G", *IDLE, name=name)
        until(lambda name=name: "idle, parkable" in entry(gpu, name)["notes"])
    gpu.hold("7G")
    time.sleep(0.4)
    assert [entry(gpu, name)["state"] for name in "abc"] == ["parked", "parked", "running"]


def test_a_busy_job_yields_only_to_a_higher_priority_and_resumes_before_its_equals(gpu):
    trainer = loaded(gpu, "10G")
    assert trainer.ask("spin") == 0
    equal = gpu.enqueue("10G")
    assert not equal.has_spoken(0.6)
    urgent = gpu.hold("10G", "--priority", 1)
    assert entry(gpu)["state"] == "parked"
    until(lambda: len(gpu.device()["queue"]) == 2)
    rounds = trainer.ask("rounds")
    assert urgent.finish() == 0
    until(lambda: trainer.ask("rounds") > rounds + 1)
    assert (trainer.ask("halt"), equal.has_spoken()) == (0, False)


def test_a_request_need_not_wait_for_the_training_to_end(gpu):
    server = loaded(gpu, "10G", *IDLE, "--priority", 1, "--service", name="server")
    trainer = loaded(gpu, "10G")
    assert trainer.ask("spin") == 0
    for _ in range(3):
        await_state(gpu, "parked", "server")
        rounds = trainer.ask("rounds")
        until(lambda rounds=rounds: trainer.ask("rounds") > rounds + 1)
        assert server.ask("check") == 0
    assert trainer.ask("halt") == 0


def test_keep_free_parks_an_idle_job(gpu):
    server = loaded(gpu, "8G", *IDLE)
    assert server.ask("take", "alloc", 400 * MIB) == 0
    order(gpu, "park"), order(gpu, "wake")  # so that no idleness from before that call still shows
    until(lambda: "idle, parkable" in entry(gpu)["notes"])
    assert gpu.call("keep-free", "4G").returncode == 0
    assert entry(gpu)["state"] == "running"
    result = gpu.call("keep-free", "15200M")
    assert (result.returncode, result.stdout[:13]) == (0, "Freed 256 MiB"), result.stderr
    server.tell("check")
    assert not server.has_spoken(0.5)
    gpu.call("keep-free", "default")
    assert server.line() == "0"


# The driver's own share is outside use too, and counts once the job has seen it for 2 seconds.
@pytest.mark.parametrize("delay", [0, 1.2])
def test_a_dead_jobs_memory_parks_nobody(machine, delay):
    machine.add_cards(16384, late_free_ms=1000)
    loaded(machine, "6G", *IDLE)
    dying = machine.client("6G")
    assert dying.ask("take", "alloc", 5 * GIB) == 0
    until(lambda: "idle, parkable" in entry(machine)["notes"])
    time.sleep(delay)
    os.kill(dying.ask("pid"), signal.SIGKILL)
    dying.wait()
    assert "outside the ledger" in machine.hold("7G").said()
    assert entry(machine)["state"] == "running"


def test_a_wake_that_must_wait_says_why_and_can_be_given_up(gpu):
    server = loaded(gpu, "8G")
    order(gpu, "park")
    trainer = gpu.hold("8G", "--name", "trainer")
    waker = gpu.start(gpu.vramlet, "wake", "job")
    assert "waiting: " in until(lambda: "held by trainer" in waker.said() and waker.said())
    waker.kill()
    (request,) = gpu.device()["queue"]
    assert (request["id"], request["waking"]) == (entry(gpu)["id"], True)
    assert len(gpu.device()["leases"]) == 2
    order(gpu, "park")
    assert "until woken" in entry(gpu)["notes"][0]
    assert gpu.device()["queue"] == []
    refusal(gpu, "wake", "job", "--timeout", "200ms")
    trainer.finish()
    await_state(gpu, "running")
    assert server.ask("check") == 0


def test_a_job_that_waits_to_wake_can_be_cancelled(gpu):
    server = loaded(gpu, "8G", *IDLE)
    gpu.hold("8G")
    server.tell("check")
    until(lambda: gpu.device()["queue"])
    assert gpu.call("cancel", entry(gpu)["id"]).returncode == 0
    assert (len(gpu.device()["leases"]), gpu.device()["queue"]) == (1, [])
