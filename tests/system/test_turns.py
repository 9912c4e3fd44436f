"""Jobs with no size that do not fit together take turns."""

import re
import time

import pytest

from harness import GIB, MIB, NO_SIZE, until
from no_size import (
    CONTEXT,
    LARGE,
    OUT_OF_MEMORY,
    QUICK,
    await_entry,
    await_progress,
    start,
    start_busy,
)
from parking import SWAP_BYTES, entry, order
from test_host_space import NO_DISK, Ram
from viewers import Server

LONG_TURNS = "idle_time = 500ms\nturn = 10m\n"


@pytest.fixture(autouse=True)
def quick(machine):
    machine.settle(QUICK)


def test_jobs_that_fit_together_run_together(gpu):
    jobs = [start_busy(gpu, name, 3 * GIB) for name in "abc"]
    time.sleep(2)
    for job in jobs:
        await_progress(job)
    assert [(each["state"], each["switches"]) for each in gpu.device()["leases"]] == [
        ("running", 0)
    ] * 3


def test_busy_jobs_take_turns_and_keep_their_memory(gpu):
    jobs = {name: start_busy(gpu, name, LARGE) for name in "abc"}
    for name in jobs:
        until(lambda name=name: entry(gpu, name)["switches"] >= 2)
        assert gpu.device()["reserved_bytes"] <= gpu.device()["capacity_bytes"] + SWAP_BYTES
    assert [(job.ask("halt"), job.ask("check"), job.finish()) for job in jobs.values()] == [
        (0, 0, 0)
    ] * 3
    assert all(job.said().count("the job is paused") <= 1 for job in jobs.values()), [
        job.said() for job in jobs.values()
    ]


def test_every_view_shows_who_has_the_turn_and_who_waits_for_it(gpu):
    gpu.settle("idle_time = 10m\nturn = 10m")
    second = start(gpu, "second", LARGE)
    order(gpu, "park", "second")
    start_busy(gpu, "first", LARGE)
    order(gpu, "wake", "second")  # one that has woken goes before one that has begun
    assert second.ask("spin") == 0
    paused = await_entry(gpu, "first", obstacle="turn", state="parked")
    running = entry(gpu, "second")
    assert (running["has_turn"], paused["has_turn"], running["paused"]) == (True, False, False)
    assert paused["waits_for"] == running["id"] and paused["swapped_bytes"] >= GIB
    assert 0 < running["switching_ms"] <= running["paused_ms"] and running["switches"] == 1
    table = gpu.call("status").stdout
    assert re.search(r"second\n +pid \d+ \[has the turn\]", table)
    assert "[paused: for its turn, after second]" in table
    metrics = Server(gpu).ask("/metrics").text
    for name, task, value in ("turn_leases", "second", 1), ("paused_leases", "first", 1):
        assert (
            f'task="{task}"}} {value}\n'
            in metrics.split(f"# TYPE vramlet_task_{name}")[1].split("#")[0]
        )
    assert 'obstacle="turn"} 1\n' in metrics and "vramlet_task_switching_seconds_total{" in metrics


def test_a_pause_is_shown_with_its_switches_if_it_had_any(gpu):
    holder = gpu.hold("10G")
    job = start(gpu, "job", GIB)
    job.tell("take", "alloc", 8 * GIB)

    def pauses():
        return [each for each in entry(gpu, "job")["notes"] if " in all" in each]

    assert re.fullmatch(r"paused \S+ in all", until(pauses)[0])
    assert (holder.finish(), job.line()) == (0, "0")
    order(gpu, "park", "job")
    order(gpu, "wake", "job")
    until(lambda: re.fullmatch(r"paused \S+ in all, \S+ of it in 1 switch", pauses()[0]))


def test_a_woken_server_of_higher_priority_answers_and_the_training_goes_on_between(gpu):
    gpu.settle(LONG_TURNS)
    server = start(gpu, "server", LARGE, "--priority", 1, "--service")
    training = start_busy(gpu, "training", LARGE)
    for _ in range(2):
        assert server.ask("check") == 0
        await_entry(gpu, "server", state="parked")
        await_progress(training)


def test_two_servers_with_steady_requests_both_answer(gpu):
    gpu.settle(LONG_TURNS)
    servers = [start(gpu, name, LARGE, "--service") for name in "ab"]
    assert [server.ask("spin") for server in servers] == [0, 0]
    for server in servers * 2:
        await_progress(server)


def test_a_server_with_tiny_requests_stops_giving_way_between_them(gpu):
    gpu.settle("idle_time = 300ms")
    server = start(gpu, "server", LARGE, "--priority", 1, "--service")
    start_busy(gpu, "training", LARGE)
    for _ in range(12):
        assert server.ask("check") == 0
        time.sleep(0.5)
    assert entry(gpu, "server")["switches"] <= 4


def test_a_job_that_is_blocked_in_an_allocation_is_not_idle_and_keeps_its_place(gpu):
    sized = gpu.hold("8G")
    job = start(gpu, "job", GIB)
    job.tell("take", "alloc", 9 * GIB)
    await_entry(gpu, "job", paused=True)
    time.sleep(1)
    assert "idle, no size" not in entry(gpu)["notes"]
    later = gpu.enqueue("4G")
    assert "the room is kept for the earlier job job" in later.said()
    assert gpu.run("1G").returncode == 0
    sized.finish()
    assert job.line() == "0"


def test_a_blocked_job_lends_its_memory_and_wakes_only_with_room_for_its_allocation(gpu):
    sized = gpu.hold("6G")
    job = start(gpu, "job", 4 * GIB)
    job.tell("take", "alloc", 6 * GIB)
    other = start_busy(gpu, "other", 4 * GIB)
    time.sleep(4)  # longer than a request lasts with no heartbeat
    assert (entry(gpu)["state"], entry(gpu)["switches"]) == ("parked", 0)
    assert entry(gpu, "other")["switches"] == 0
    sized.finish()
    assert (job.line(), job.ask("check"), other.ask("halt")) == ("0", 0, 0)


def test_a_job_that_waits_for_a_long_kernel_is_not_idle(gpu):
    job = start(gpu, "job")
    assert job.ask("work", 3000) == 0
    job.tell("sync")
    time.sleep(1.5)
    assert entry(gpu)["notes"] == ["no size"]
    assert job.line() == "0"
    await_entry(gpu, "job", notes=["idle, no size"])


def test_forty_jobs_at_once_all_finish_and_their_contexts_do_not_fill_the_card(gpu):
    jobs = [gpu.client(NO_SIZE, context=False) for _ in range(40)]
    for job in jobs:
        job.stdin.write(f"context\ntake alloc {4 * GIB}\nwork 200\nsync\n".encode())
        job.stdin.close()
    most_contexts = 0
    while any(job.poll() is None for job in jobs):
        leases = gpu.device()["leases"]
        most_contexts = max(most_contexts, sum(each["actual_bytes"] > 0 for each in leases))
    assert [(job.stdout.read().split(), job.wait()) for job in jobs] == [([b"0"] * 4, 0)] * 40
    assert 0 < most_contexts * CONTEXT < gpu.device()["capacity_bytes"] / 3


def test_turns_stop_when_host_ram_would_not_hold_them(gpu):
    gpu.settle("idle_time = 5s\nturn = 1s")  # a busy machine must not make the first seem idle
    ram = Ram(gpu)
    first = start_busy(gpu, "first", LARGE, prefix=ram.prefix)
    second = start(gpu, "second", 0, prefix=ram.prefix)
    assert second.ask("spin") == 0
    second.tell("take", "alloc", 8 * GIB)
    await_entry(gpu, "second", obstacle="host_ram")
    time.sleep(3)
    assert [each["switches"] for each in gpu.device()["leases"]] == [0, 0]
    assert entry(gpu, "first")["has_turn"] and first.ask("halt") == 0
    assert second.line() == "0"


def test_with_no_room_on_the_host_a_job_waits_for_a_busy_one_and_fails_beside_an_idle_one(gpu):
    gpu.settle(QUICK + NO_DISK)
    ram = Ram(gpu)
    ram.leave(0)
    gpu.hold("12500M", "--service")
    first = gpu.client(NO_SIZE, "--name", "first", prefix=ram.prefix)
    job = gpu.client(NO_SIZE, "--name", "job", prefix=ram.prefix)
    assert (first.ask("keep", "alloc", 200 * MIB), first.ask("spin")) == (0, 0)
    job.tell("take", "alloc", 300 * MIB)
    assert not job.has_spoken(7)
    assert first.ask("halt") == 0
    assert job.line() == str(OUT_OF_MEMORY)
    assert first.ask("check") == 0
