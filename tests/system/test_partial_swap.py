"""Only the shortfall moves, and one job's way out overlaps the other's way in."""

import itertools
import os
import random
import signal
import time

import pytest

from harness import MIB, is_gone, until
from parking import IDLE, KERNEL_BYTES, entry, order
from test_cap import card_use

CAPACITY_MIB = 2000


@pytest.fixture
def card(machine):
    """Each context takes 518 MiB of it."""
    machine.add_cards(4000)
    machine.settle("reserve_factor = 0.5\n")
    return machine


def server(card, name="job", size="900M", pieces=8, options=IDLE, **more):
    """With pieces of 4 MiB that are not zero."""
    client = card.client(size, *options, "--name", name, **more)
    for _ in range(pieces):
        assert client.ask("keep", "alloc", 4 * MIB) == 0
    return client


def size_that_lacks(card, mib, name="job"):
    """For a waiter that is this much short of fitting beside what the job uses."""
    return f"{CAPACITY_MIB - entry(card, name)['actual_bytes'] // MIB + mib}M"


def warm_up(card, name="job"):
    """The first swap loads the fingerprint's kernel, which takes 2 MiB of the card."""
    order(card, "park", name), order(card, "wake", name)


def test_a_waiter_takes_what_it_lacks_and_the_next_takes_more(card):
    use, job = card_use(card), server(card)
    warm_up(card)
    awake = use()
    card.hold(size_that_lacks(card, 7))
    found = until(lambda: (found := entry(card))["parked_bytes"] == 8 * MIB and found)
    assert (found["state"], found["swapped_bytes"], use()) == ("parked", 8 * MIB, awake - 8 * MIB)
    card.hold("13M")
    assert entry(card)["swapped_bytes"] == 20 * MIB
    assert "32 MiB is in host RAM" in order(card, "park")
    assert (job.finish(), job.said()) == (0, "")


def test_what_a_first_swap_takes_of_the_card_is_charged_before_the_waiter_counts_on_it(card):
    faults = card.folder / "faults"
    job = server(card, env={"FAKE_GPU_FAULTS": str(faults)})
    assert job.ask("take", "alloc", 64 * MIB) == 0
    before = entry(card)["actual_bytes"]
    faults.write_text("s")
    waiter = card.submit(f"{CAPACITY_MIB - 520}M")
    until(lambda: "S" in faults.read_text())
    tables_bytes = 2 * MIB
    until(lambda: entry(card)["actual_bytes"] == before - 64 * MIB + KERNEL_BYTES + tables_bytes)
    faults.write_text("")
    assert waiter.line()
    assert card.device()["reserved_bytes"] == CAPACITY_MIB * MIB


def test_an_unused_promise_goes_with_no_move(card):
    job = server(card)
    waiter = card.hold(size_that_lacks(card, -100))
    found = entry(card)
    assert (found["state"], found["swapped_bytes"], found["parked_bytes"]) == ("parked", 0, 0)
    job.tell("check")
    assert not job.has_spoken(0.4)
    assert (waiter.finish(), job.line()) == (0, "0")


def test_zeros_take_no_host_ram(card):
    job = server(card)
    assert job.ask("take", "alloc", 200 * MIB) == 0
    assert "232 MiB is off the card, with 32 MiB in host RAM." in order(card, "park")
    assert entry(card)["notes"] == ["232 MiB off the card, with 32 MiB in host RAM, until woken"]


def test_what_has_not_changed_is_not_copied_out(card):
    faults = card.folder / "faults"
    job = server(card, env={"FAKE_GPU_FAULTS": str(faults)})
    warm_up(card)
    assert job.ask("verify") == 0
    faults.write_text("s")  # which stalls each large copy
    order(card, "park")
    faults.write_text("")
    order(card, "wake")
    assert job.ask("check") == 0
    faults.write_text("s")
    parker = card.start(card.vramlet, "park", "job")
    until(lambda: "S" in faults.read_text())
    faults.write_text("")
    assert (parker.wait(), "woke" in order(card, "wake"), job.ask("check")) == (0, True, 0)


def test_a_wake_fills_the_room_that_has_come_free_while_the_rest_is_still_on_its_way(card):
    first = server(card, "first", "1000M", options=(*IDLE, "--priority", 1))
    assert first.ask("take", "alloc", 410 * MIB) == 0
    order(card, "park", "first")
    faults = card.folder / "faults"
    second = server(card, "second", "1000M", env={"FAKE_GPU_FAULTS": str(faults)})
    assert second.ask("keep", "alloc", 2 * MIB, 3) == 0
    assert second.ask("take", "alloc", 400 * MIB) == 0
    card.hold("440M")
    faults.write_text("s")
    waker = card.start(card.vramlet, "wake", "first")
    until(lambda: "S" in faults.read_text())
    until(lambda: entry(card, "first")["actual_bytes"] > 880 * MIB)
    assert entry(card, "first")["state"] == "parked"
    assert card.device()["reserved_bytes"] <= CAPACITY_MIB * MIB
    faults.write_text("")
    assert (waker.wait(), first.ask("check")) == (0, 0)


def test_a_remainder_gives_way_to_a_lower_priority_and_to_outside_use(card):
    job = server(card, options=(*IDLE, "--priority", 5))
    assert job.ask("take", "alloc", 300 * MIB) == 0
    card.hold(size_that_lacks(card, -4))
    card.hold("64M", "--priority", -5)
    assert entry(card)["swapped_bytes"] == 64 * MIB
    outsider = card.client()
    assert outsider.ask("take", "alloc", 1580 * MIB) == 0
    until(lambda: entry(card)["swapped_bytes"] > 64 * MIB)


def test_a_range_asks_for_the_same_room_however_much_of_it_is_out(card):
    job = server(card, size="600M..1500M")
    assert job.ask("take", "alloc", 400 * MIB) == 0
    warm_up(card)
    whole = entry(card)["actual_bytes"]
    waiter = card.hold(size_that_lacks(card, 100))
    job.tell("check")
    assert until(lambda: card.device()["queue"])[0]["budget_bytes"] == whole
    assert (waiter.finish(), job.line()) == (0, "0")


def test_the_shortfall_is_taken_from_as_many_processes_as_it_needs(card):
    job = card.hold("1700M", *IDLE, "--name", "job")
    workers = [card.client(env=card.environment_of(job)) for _ in range(3)]
    for worker in workers * 2:
        assert worker.ask("keep", "alloc", 4 * MIB) == 0
    warm_up(card)
    waiter = card.hold(size_that_lacks(card, 12))
    assert entry(card)["swapped_bytes"] == 12 * MIB
    assert (waiter.finish(), [worker.ask("check") for worker in workers]) == (0, [0, 0, 0])


def test_a_dead_contexts_memory_is_released_with_no_copy(card):
    job = server(card)
    job.ask("crash")
    waiter = card.hold("1480M")
    found = entry(card)
    assert (found["parked_bytes"], found["actual_bytes"]) == (0, 518 * MIB)
    assert waiter.finish() == 0
    assert job.ask("check") not in (0, -2)  # the driver's error, and never wrong bytes
    assert entry(card)["actual_bytes"] == 518 * MIB


def test_what_cannot_move_is_named_in_status(card):
    job = server(card)
    assert job.ask("keep", "managed", 6 * MIB) == 0
    until(lambda: "6 MiB cannot move, since it is managed" in entry(card)["notes"])
    assert entry(card)["immovable_bytes"] == 6 * MIB
    assert job.ask("drop") == 0
    until(lambda: entry(card)["immovable_bytes"] == 0)


def test_the_copies_of_freed_memory_go_back(card):
    job = server(card)
    warm_up(card)
    assert entry(card)["parked_bytes"] == 32 * MIB
    assert job.ask("drop", 2) == 0
    until(lambda: entry(card)["parked_bytes"] == 16 * MIB)


def test_a_failure_at_any_step_of_a_partial_swap_only_delays_the_waiter(card):
    job = server(card, pieces=3, options=("--parkable",))
    warm_up(card)
    size = size_that_lacks(card, 8)
    for step in itertools.count(1):
        assert job.ask("check") == 0, step
        job.ask("fail", step)
        waiter = card.submit(size, "--priority", 1)
        until(lambda waiter=waiter: waiter.has_spoken() or entry(card)["hindrance"])
        assert card.device()["reserved_bytes"] <= CAPACITY_MIB * MIB
        has_fired = job.ask("fired")
        waiter.terminate()
        waiter.wait()
        if not has_fired:
            break
        warm_up(card)  # which ends the back-off
    assert (step > 20, job.ask("check")) == (True, 0)


@pytest.mark.parametrize("victim", ["leaving", "coming", "leaving's run", "coming's run"])
@pytest.mark.parametrize("seed", range(3))
def test_a_kill_in_the_middle_of_a_switch_costs_the_other_job_nothing(card, victim, seed):
    jobs = {"coming": server(card, "coming", "1000M")}
    assert jobs["coming"].ask("take", "alloc", 420 * MIB) == 0
    jobs["leaving"] = server(card, "leaving", "1460M", options=("--parkable", "--priority", -1))
    assert jobs["leaving"].ask("take", "alloc", 860 * MIB) == 0
    name = victim.split("'")[0]
    pid = jobs[name].ask("pid")
    jobs["coming"].tell("check")
    # On a busy machine the whole switch, and the one back, may fall between two looks.
    until(lambda: entry(card, "leaving")["state"] == "parked" or jobs["coming"].has_spoken())
    time.sleep(random.Random(seed).random() * 0.05)
    os.kill(pid if name == victim else jobs[name].pid, signal.SIGKILL)
    assert card.device()["reserved_bytes"] <= CAPACITY_MIB * MIB
    if name == victim:
        until(lambda: is_gone(pid))
    if victim == "leaving's run" and not jobs["coming"].has_spoken(1):
        jobs["leaving"].stdin.close()  # nobody is left to take the rest of its memory
    if victim != "coming":
        assert jobs["coming"].line() == "0"
        jobs["coming"].stdin.close()
    if name == "coming":
        assert jobs["leaving"].ask("check") == 0
