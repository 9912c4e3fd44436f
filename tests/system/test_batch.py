"""When submitted jobs with no size start, and in what order they run."""

import pytest

from harness import CARDS, GIB, NO_SIZE, until
from no_size import LARGE, await_entry, await_progress, start_busy
from parking import entry
from submitting import (
    NO_ROOM,
    await_reason,
    history,
    log_of,
    release,
    running,
    sql,
    submit,
    submit_client,
    submit_gated,
    wait,
)

TAKE_LARGE = [f"take alloc {GIB}"] * (LARGE // GIB)


def set_estimate(machine, name, size_bytes, *options):
    """As if the gated job of that name had run, and had had that peak."""
    release(machine, name)
    job = submit_gated(machine, name, *options)
    assert wait(machine, job) == 0
    sql(machine, "UPDATE jobs SET peak_bytes = ? WHERE id = ?", size_bytes, job)
    (machine.folder / name).unlink()


def test_two_start_at_a_time_on_each_card(machine):
    machine.add_cards(16384, 16384)
    jobs = [submit_gated(machine, name) for name in "abcdef"]
    await_reason(machine, jobs[4], "2 batch jobs are starting, growing or paused")
    assert running(machine) == ["a", "c", "b", "d"]
    assert wait(machine, submit(machine, "--timeout", "100ms", "true")) == NO_ROOM
    assert wait(machine, submit(machine, "--priority", "1", "true")) == 0
    assert wait(machine, submit(machine, "--service", "true")) == 0
    release(machine, "b")
    until(lambda: running(machine) == ["a", "c", "d", "e"])


def test_one_that_has_stopped_growing_lets_the_next_start(gpu):
    for name in "ab":
        submit_client(gpu, name, "spin")
    submit_gated(gpu, "c")
    until(lambda: running(gpu) == ["a", "b", "c"])


def test_they_run_in_rank_order_and_share_one_turn(gpu):
    gpu.settle("idle_time = 1m\nturn = 1s\n")  # a crowded CPU must not make one idle
    first = submit_client(gpu, "first", *TAKE_LARGE, "spin")
    until(lambda: len(log_of(gpu, first).split()) == len(TAKE_LARGE) + 3)
    second = submit_client(gpu, "second", *TAKE_LARGE, "spin")
    until(lambda: "second" in running(gpu))
    await_entry(gpu, "second", waits_for=first)
    other = start_busy(gpu, "other", LARGE)
    switches = entry(gpu, "second")["switches"]
    until(lambda: entry(gpu, "other")["switches"] >= 2)
    await_progress(other)
    assert (entry(gpu, "second")["paused"], entry(gpu, "second")["switches"]) == (True, switches)

    assert other.ask("halt") == other.finish() == 0
    assert gpu.call("priority", "second", "1").returncode == 0
    await_entry(gpu, "first", waits_for=second)
    release(gpu, "first", "second")
    assert wait(gpu, "--all") == 0
    assert min(history(gpu)[each]["paused_ms"] for each in (first, second)) > 0


def test_with_its_last_peak_a_job_waits_until_it_fits_and_is_not_capped(gpu):
    def submit_both():
        return [submit_client(gpu, name, *TAKE_LARGE) for name in "ab"]

    release(gpu, "a", "b")
    assert wait(gpu, *submit_both()) == 0
    for name in "ab":
        (gpu.folder / name).unlink()
    jobs = submit_both()
    await_reason(gpu, jobs[1], "it last needed 7.5")
    assert running(gpu) == ["a"]
    release(gpu, "a", "b")
    assert wait(gpu, *jobs) == 0

    sql(gpu, "UPDATE jobs SET peak_bytes = 1")
    jobs = submit_both()
    assert wait(gpu, *jobs) == 0
    assert min(history(gpu)[each]["peak_bytes"] for each in jobs) > LARGE


def test_an_estimate_above_the_card_keeps_no_job_from_starting(gpu):
    set_estimate(gpu, "a", 100 * GIB)
    submit_gated(gpu, "a")
    until(lambda: running(gpu) == ["a"])


def test_the_estimate_picks_the_card_for_run_too(machine):
    machine.add_cards(16384, 8192)
    set_estimate(machine, "a", 10 * GIB)
    machine.hold("9G", "--gpu", "0")
    release(machine, "a")
    command = history(machine).popitem()[1]["command"]
    assert machine.run(NO_SIZE, command=command).returncode == 0
    assert machine.run(NO_SIZE, command=(*command, "other")).returncode == 0
    assert [each["cards"] for each in history(machine).values()][1:] == [CARDS[:1], CARDS[1:2]]


@pytest.mark.parametrize("estimate", [0, GIB])
def test_where_nothing_can_swap_only_estimates_let_jobs_run_together(machine, estimate):
    machine.add_cards(16384, unified=1)
    for name in "ab":
        set_estimate(machine, name, estimate)
    jobs = [submit_gated(machine, name) for name in "ab"]
    if not estimate:
        await_reason(machine, jobs[1], "cannot swap")
    until(lambda: running(machine) == ["a", "b"][: 1 + bool(estimate)])
