"""With no size, a program has the card to itself."""

import os
import signal
import sys

import pytest

from harness import CARDS, GIB, MIB, NO_SIZE, PROGRAMS, is_gone, until
from no_size import (
    CONTEXT,
    LARGE,
    OUT_OF_MEMORY,
    QUICK,
    await_entry,
    await_progress,
    start,
    start_busy,
    start_framework,
)
from parking import await_state, entry, order, start_cache

TOTAL = 16 * GIB


@pytest.fixture(autouse=True)
def quick(machine):
    machine.settle(QUICK)


def test_it_starts_at_once_on_a_full_card_and_holds_nothing(gpu):
    gpu.hold("all")
    gpu.hold(NO_SIZE, "--name", "job")
    found = entry(gpu)
    assert (found["state"], found["no_size"], found["reserved_bytes"]) == ("running", True, 0)
    result = gpu.run(NO_SIZE, command=("sh", "-c", "exit 7"))
    assert (result.returncode, result.stderr) == (7, "")


def test_it_sees_the_real_card_and_can_have_all_that_it_sees_free(gpu):
    plain = gpu.client()
    _, plain_free, plain_total, _ = plain.ask("info")
    assert plain.finish() == 0
    job = gpu.client(NO_SIZE, "--name", "job")
    _, free, total, device_total = job.ask("info")
    assert (total, device_total) == (plain_total, plain_total)
    assert plain_free - 2 * MIB <= free <= plain_free
    assert job.ask("take", "alloc", free) == 0, job.said()
    assert entry(gpu)["actual_bytes"] > gpu.device()["capacity_bytes"]
    assert job.ask("take", "alloc", GIB) == OUT_OF_MEMORY
    assert "the card has only 16 GiB" in job.fail()


def test_it_is_charged_as_it_allocates_and_run_gives_the_peak(gpu):
    job = start(gpu, "job", 2 * GIB)
    assert (
        gpu.device()["reserved_bytes"] == entry(gpu)["actual_bytes"] == 2 * GIB + CONTEXT + 8 * MIB
    )
    assert job.ask("free") == 0
    assert gpu.device()["reserved_bytes"] < GIB
    assert job.finish() == 0
    assert job.said().startswith("vramlet: peak use was 2.51 GiB, and it was paused for 0.")


@pytest.mark.parametrize("route", ["alloc", "pitch", "async", "create", "mapped", "array"])
def test_each_kind_of_allocation_makes_an_idle_job_give_way(gpu, route):
    idle, job = start(gpu, "idle", 12 * GIB), start(gpu, "job")
    assert job.ask("take", route, 2 * GIB) == 0, job.said()
    assert until(lambda: entry(gpu, "idle")["swapped_bytes"]) < 3 * GIB
    assert job.finish() == 0
    assert idle.ask("check") == 0


def test_what_it_sees_free_includes_what_others_would_give_up(gpu):
    start(gpu, "idle", 12 * GIB)
    await_entry(gpu, "idle", notes=["idle, no size"])
    assert start(gpu, "job").ask("info")[1] > 14 * GIB


def test_it_waits_for_a_sized_job_which_keeps_its_promise_and_says_so_once(gpu):
    sized = gpu.client("10G", "--name", "sized")
    job = start(gpu, "job", 2 * GIB)
    job.tell("take", "alloc", 4 * GIB)
    found = await_entry(gpu, "job", paused=True)
    assert (found["state"], found["obstacle"]) == ("waiting", "leases")
    assert gpu.device()["queue"] == []
    until(lambda: "the job is paused" in job.said())
    assert "held by sized" in job.said()
    assert sized.ask("take", "alloc", sized.ask("info")[1]) == 0
    assert sized.finish() == 0
    assert job.line() == "0"
    assert entry(gpu)["paused_ms"] >= 3000
    assert job.said().count("\n") == 1


def test_a_job_above_the_capacity_waits_until_it_is_alone(gpu):
    sized, other = gpu.hold("100M"), start(gpu, "other", GIB)
    job = start(gpu, "job")
    job.tell("take", "alloc", 14 * GIB)
    await_entry(gpu, "job", obstacle="leases", paused=True)
    sized.finish()
    assert job.line() == "0", job.said()
    assert entry(gpu, "other")["actual_bytes"] < CONTEXT + 64 * MIB
    assert (other.ask("check"), job.ask("check"), other.ask("check")) == (0, 0, 0)


def test_what_can_never_fit_beside_a_service_fails_and_the_job_goes_on(gpu):
    gpu.hold("8G", "--service")
    job = start(gpu, "job")
    assert job.ask("take", "alloc", 6 * GIB) == OUT_OF_MEMORY
    assert job.ask("take", "alloc", 4 * GIB) == 0
    assert job.ask("take", "alloc", 5 * GIB) == OUT_OF_MEMORY
    assert "will never fit beside what cannot leave the card" in job.fail()


def test_of_two_that_each_need_the_others_context_to_go_only_one_fails(gpu):
    first, second = start(gpu, "first"), start(gpu, "second")
    for job in first, second:
        assert job.ask("begin_take", "alloc", TOTAL - 1200 * MIB) == 0
    until(lambda: second.ask("taken") != -1 or first.ask("taken") != -1)
    results = {job.ask("taken"): job for job in (first, second)}
    assert results.keys() == {-1, OUT_OF_MEMORY}
    assert results[OUT_OF_MEMORY].finish() == 0
    until(lambda: results[-1].ask("taken") == 0)


def test_a_quota_holds_and_a_users_jobs_take_turns_within_it(gpu):
    gpu.settle(QUICK + "user_quota = 50%")
    first, second = start(gpu, "first", 4 * GIB), start(gpu, "second", 4 * GIB)
    assert gpu.device()["reserved_bytes"] <= gpu.device()["capacity_bytes"] / 2
    assert (first.ask("check"), second.ask("check")) == (0, 0)
    assert second.ask("take", "alloc", 3 * GIB) == OUT_OF_MEMORY
    assert "the user_quota setting allows each user 6.8 GiB" in second.fail()


def test_an_elastic_cache_gives_before_any_job_is_swapped(gpu):
    start(gpu, "idle", 4 * GIB)
    start_cache(gpu)
    start(gpu, "job", 6 * GIB)
    assert entry(gpu, "idle")["state"] == "running"


def test_a_sized_waiter_takes_an_idle_jobs_room_but_only_a_higher_one_a_busy_jobs(gpu):
    job = start_busy(gpu, "job", LARGE)
    assert gpu.run("10G", "--timeout", "1s").returncode == 124
    assert gpu.run("10G", "--priority", 1).returncode == 0
    assert job.ask("halt") == 0
    assert gpu.run("10G").returncode == 0
    assert job.ask("check") == 0


def test_keep_free_makes_room_from_a_busy_job(gpu):
    job = start_busy(gpu, "job", LARGE)
    result = gpu.call("keep-free", "12G")
    assert result.returncode == 0, result.stderr
    assert gpu.device()["free_bytes"] >= 12 * GIB
    await_entry(gpu, "job", obstacle="keep_free")
    assert gpu.call("keep-free", "default").returncode == 0
    await_progress(job)


def test_it_makes_way_when_a_program_with_no_lease_takes_a_promised_room(gpu):
    sized, job = gpu.client("6G"), start_busy(gpu, "job", 6 * GIB)
    outsider = gpu.client()
    assert outsider.ask("take", "alloc", 6 * GIB) == 0
    await_entry(gpu, "job", obstacle="outside", state="parked")
    until(lambda: gpu.device()["deficit_bytes"] == 0)
    assert sized.ask("take", "alloc", 5 * GIB) == 0
    assert outsider.finish() == 0
    await_progress(job)


def test_an_allocation_waits_for_a_program_with_no_lease(gpu):
    outsider = gpu.client()
    assert outsider.ask("take", "alloc", 10 * GIB) == 0
    job = start(gpu, "job")
    job.tell("take", "alloc", 8 * GIB)
    until(lambda: "is in use outside the ledger" in job.said())
    assert not job.has_spoken(3)
    assert outsider.finish() == 0
    assert job.line() == "0"


@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
def test_a_context_has_room_on_a_card_whose_margin_is_taken(machine, is_busy):
    """The driver's own share is more than this card's margin, and a context is over 512 MiB."""
    machine.add_cards(3072)
    jobs = [start(machine, name) for name in ("first", "second")]
    for job in jobs:
        assert job.ask("take", "alloc", 512 * MIB) == 0
        assert not is_busy or job.ask("spin") == 0
    assert start(machine, "third").ask("check") == 0


def test_a_refusal_by_the_driver_is_tried_again_if_the_card_has_the_room_by_then(gpu):
    sized, job = gpu.client("2G"), start(gpu, "job")
    for each, result in (sized, OUT_OF_MEMORY), (job, 0):
        assert each.ask("refuse", 1) == 0
        assert (each.ask("take", "create", GIB), each.ask("fired")) == (result, 1)


def test_it_parks_and_wakes_by_hand(gpu):
    job = start_busy(gpu, "job", GIB)
    order(gpu, "park")
    until(lambda: "parked by hand" in job.said())
    assert gpu.device()["reserved_bytes"] < GIB
    order(gpu, "wake")
    await_progress(job)


@pytest.mark.parametrize("option", [("--timeout", "500ms"), ("--no-wait",)])
@pytest.mark.parametrize(("size", "line"), [("all", "context"), ("10G", f"take alloc {LARGE}")])
def test_a_timeout_ends_a_wait_for_memory(gpu, option, size, line):
    gpu.hold(size, "--name", "sized")
    job = gpu.client(NO_SIZE, *option, context=line != "context")
    job.tell(line)
    assert job.wait() == 124
    assert "no room came in time" in job.said() and "held by sized" in job.said()


def test_ctrl_c_gives_a_paused_job_the_turn_so_that_it_can_act_on_it(gpu):
    gpu.settle("turn = 3650d\nidle_time = 10m")  # longer than the machine has been up
    start_busy(gpu, "other", LARGE)
    job = start_framework(gpu, "job")
    job.tell("take", LARGE)
    await_entry(gpu, "job", obstacle="turn")
    os.killpg(job.pid, signal.SIGINT)
    assert (job.line(), job.wait()) == ("interrupted", 3), job.said()


def test_ctrl_c_ends_a_paused_job_that_cannot_have_the_card(gpu):
    job = start_framework(gpu, "job")
    assert job.ask("take", LARGE) == 0
    gpu.hold("10G")
    job.tell("check")
    pid = await_entry(gpu, "job", paused=True)["pid"]
    os.killpg(job.pid, signal.SIGINT)
    assert job.wait(10) == -signal.SIGINT
    assert "cannot act on Ctrl-C" in job.said() and is_gone(pid)


def test_it_wakes_and_waits_its_turn_by_itself_once_run_is_killed(gpu):
    job = start(gpu, "job", LARGE)
    sized = gpu.hold("10G")
    job.kill()
    job.tell("check")
    assert not job.has_spoken(1)
    sized.finish()
    assert job.line() == "0"
    sized = gpu.hold("4G")
    job.tell("take", "alloc", 4 * GIB)
    until(lambda: "waiting as" in job.said())
    sized.finish()
    assert job.line() == "0"


def test_jobs_that_start_together_spread_over_the_cards(machine):
    machine.add_cards(16384, 16384)
    jobs = [machine.submit(NO_SIZE) for _ in range(4)]
    assert all(job.line() for job in jobs)
    assert [len(machine.device(card)["leases"]) for card in CARDS[:2]] == [2, 2]


def test_a_job_on_two_cards_pauses_for_either(machine):
    machine.add_cards(16384, 16384)
    job = start(machine, "job", LARGE, "--gpus", 2)
    assert (job.ask("device", 1), job.ask("context")) == (0, 0)
    assert job.ask("take", "alloc", LARGE) == 0
    await_entry(machine, "job", notes=["idle, no size"])
    other = start(machine, "other", LARGE, "--gpu", 1)
    until(lambda: machine.device(CARDS[1])["leases"][0]["swapped_bytes"])
    assert machine.device(CARDS[0])["leases"][0]["swapped_bytes"] == 0
    assert (job.ask("take", "alloc", GIB), other.ask("check")) == (0, 0)


@pytest.mark.parametrize("outer", [NO_SIZE, "10G"], ids=["no size", "sized"])
@pytest.mark.parametrize("inner", [(), ("--vram", "3G")], ids=["no size", "sized"])
def test_jobs_nest(gpu, outer, inner):
    command = (gpu.vramlet, "run", *inner, "--", PROGRAMS / "gpu_client")
    job = gpu.launch(outer, "--name", "job", command=command)
    assert job.line() == "0", job.said()
    assert (job.ask("context"), job.ask("keep", "alloc", 2 * MIB)) == (0, 0), job.said()
    assert job.ask("take", "alloc", 2 * GIB) == 0, job.said()
    if outer is NO_SIZE:
        assert gpu.run("12G").returncode == 0
        await_state(gpu, "parked")
    assert (job.ask("check"), job.finish()) == (0, 0)


@pytest.mark.parametrize(
    ("size", "options", "given", "seen"),
    [
        (NO_SIZE, (), None, "false"),
        (NO_SIZE, (), "true", "true"),
        ("2G", ("--parkable",), None, "false"),
        ("2G", (), None, ""),
    ],
)
def test_jax_takes_memory_as_it_needs_it(gpu, size, options, given, seen):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    result = gpu.run(
        size, *options, command=("sh", "-c", f"echo ${name}"), env={name: given} if given else {}
    )
    assert result.stdout.strip() == seen


def test_on_the_host_device_it_is_a_range(host):
    job = host.hold(NO_SIZE, "--name", "job")
    assert (entry(host)["floor_bytes"], entry(host)["ceiling_bytes"]) == (MIB, 10 * GIB)
    assert host.run("9G").returncode == 0
    assert job.finish() == 0


def test_on_unified_memory_it_is_a_range(machine):
    machine.add_cards(16384, unified=1)
    job = start(machine, "job")
    assert (entry(machine)["floor_bytes"], entry(machine)["parkable"]) == (MIB, False)
    assert (job.finish(), job.said()) == (0, "")


@pytest.mark.parametrize("line", ["turn = 10ms", "idle_time = 0s", "turn = soon"])
def test_a_bad_time_in_the_settings_is_named(gpu, line):
    gpu.settle(line)
    result = gpu.run(NO_SIZE, command=(sys.executable, "-V"))
    assert (result.returncode, result.stdout) == (125, "")
    assert f"line 1: {line.split()[0]}: " in result.stderr
