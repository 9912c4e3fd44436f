"""vramlet cancel by name, for all and with a grace, and vramlet priority."""

import os
import signal
import subprocess

import pytest

from harness import GIB, NOBODY, needs_root, until
from parking import await_state, entry, loaded, refusal
from submitting import (
    NEVER_RAN,
    await_reason,
    fields,
    history,
    log_of,
    release,
    running,
    submit,
    submit_gated,
    wait,
)


def queue_of(machine):
    return [(each["task"], each["priority"]) for each in machine.device()["queue"]]


def set_priority(machine, job, priority):
    result = machine.call("priority", job, priority)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_cancel_finds_a_job_by_name_wherever_it_waits(host):
    for name in ("runs", "also"):
        submit_gated(host, name)
    await_reason(host, submit_gated(host, "admitted next"), "batch jobs")
    submit_gated(host, "after", "--after", "runs")
    for name in ("in the ledger", "behind it"):
        submit_gated(host, name, "--vram", "10G")
    until(lambda: queue_of(host))
    for name in ("behind it", "in the ledger", "after", "admitted next", "runs"):
        assert host.call("cancel", name).returncode == 0
        assert wait(host, name) == (128 + signal.SIGTERM if name == "runs" else NEVER_RAN)
    assert [each["state"] for each in history(host).values()] == ["cancelled"] * 5
    assert running(host) == ["also"]
    assert "no job of yours that waits or runs" in refusal(host, "cancel", "runs")


def test_cancel_for_all_starts_none_in_anothers_place(host):
    other = host.hold("1G", "--name", "other")
    lines = "echo; exec sleep 100\n" * 30
    ids = submit(host, "--vram", "9G", "--name", "sweep", "--file", "-", input=lines)
    until(lambda: log_of(host, ids[0]))
    assert "30 jobs are called" in refusal(host, "cancel", "sweep")
    assert host.call("cancel", "sweep", "--all").returncode == 0
    jobs = history(host)
    assert [bool(jobs[each]["start_time"]) for each in ids] == [True] + [False] * 29
    assert running(host) == ["other"]
    waiter = host.enqueue("10G")
    for _ in range(2):
        assert host.call("cancel", "--all").returncode == 0
    assert (other.wait(), waiter.wait()) == (-signal.SIGTERM, NEVER_RAN)
    assert {each["state"] for each in history(host).values()} == {"cancelled"}


def test_a_grace_can_be_long_and_a_second_cancel_can_shorten_it(host):
    script = "trap 'echo saving' TERM; echo ready; while :; do sleep 0.02 & wait; done"
    job = host.launch("1G", "--name", "job", command=("sh", "-c", script))
    assert job.line() == "ready"
    patient = host.start(host.vramlet, "cancel", "job", "--grace", "1h")
    assert job.line() == "saving"
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(11)
    assert host.call("cancel", "--grace=0", "job").returncode == patient.wait() == 0
    assert (job.wait(), job.stdout.read()) == (-signal.SIGKILL, b"")
    assert fields(history(host).popitem()[1], "state", "signal") == ("cancelled", signal.SIGKILL)


def test_a_waiters_priority_changes_its_place_but_not_its_arrival(host):
    holder = host.hold("10G")
    waiters = {name: host.enqueue("6G", "--name", name) for name in "abc"}
    set_priority(host, "c", 1)
    set_priority(host, waiters["a"].id, -1)
    assert queue_of(host) == [("c", 1), ("b", 0), ("a", -1)]
    set_priority(host, "a", 0)
    assert queue_of(host) == [("c", 1), ("a", 0), ("b", 0)]
    holder.finish()
    for name in "cab":
        assert waiters[name].line() and waiters[name].finish() == 0


def test_a_submitted_jobs_priority_changes_wherever_it_waits(host):
    holder = host.hold("10G")
    lines = "".join(f"echo {n} >> order\n" for n in range(6))
    ids = submit(host, "--vram", "6G", "--file", "-", input=lines, cwd=host.folder)
    until(lambda: queue_of(host))
    for n, priority in ((0, -1), (4, 2), (2, -2)):
        set_priority(host, ids[n], priority)
    until(lambda: {("stdin:5", 2), ("stdin:1", -1)} <= set(queue_of(host)))
    assert holder.finish() == wait(host, "--all") == 0
    order = (host.folder / "order").read_text().split()
    assert (order[0], order[-1]) == ("4", "2") and [n for n in order if n in "135"] == [*"135"]


def test_a_batch_job_starts_at_once_with_a_higher_priority(gpu):
    jobs = [submit_gated(gpu, name) for name in "abcd"]
    await_reason(gpu, jobs[2], "batch jobs")
    set_priority(gpu, "d", 1)
    set_priority(gpu, "c", 2)
    until(lambda: running(gpu) == ["c", "d", "a", "b"])
    release(gpu, *"abcd")


def test_a_running_jobs_priority_decides_who_parks(gpu):
    job = loaded(gpu, "8G")
    waiter = gpu.enqueue("8G", "--name", "waiter")
    set_priority(gpu, "job", -1)
    assert waiter.line() and entry(gpu)["priority"] == -1
    await_state(gpu, "parked")
    later = gpu.enqueue("8G", "--name", "later")
    assert queue_of(gpu) == [("later", 0), ("job", -1)]
    set_priority(gpu, "job", 3)
    until(lambda: queue_of(gpu) == [("job", 3), ("later", 0)])
    waiter.finish()
    assert job.ask("check") == 0 and not later.has_spoken()
    assert gpu.run("2G", "--no-wait", "--priority=1").returncode == 0


def test_a_range_grows_with_its_new_priority_also_after_its_record_is_deleted(gpu):
    loaded(gpu, "8G")
    grower = gpu.client("1G..10G", "--name", "grower")
    assert grower.ask("take", "alloc", 7 * GIB) != 0
    set_priority(gpu, "grower", 1)
    for record in gpu.ledger.glob(f"lease.{entry(gpu, 'grower')['id']}.*"):
        record.unlink()
    until(lambda: [each["priority"] for each in gpu.device()["leases"]] == [1, 0])
    assert grower.ask("take", "alloc", 7 * GIB) == 0


def test_priority_says_why_it_cannot(host):
    library = host.library()
    assert library.ask("try", GIB) == 0
    assert "took its lease by itself" in refusal(host, "priority", host.lease()["id"], 1)
    assert "no lease or waiter has the id 5" in refusal(host, "priority", 5, 1)
    for arguments in ([], [5], [5, "high"], [5, 1000001]):
        assert host.call("priority", *arguments).returncode == 2


@needs_root
def test_other_users_jobs_are_out_of_reach(host):
    host.settle("reserve_factor = 0.5\nmax_priority = 1\n")
    host.open_to_all_users()
    host.hold("1G", "--name", "roots")
    roots, theirs = host.lease()["id"], host.hold("1G", "--name", "theirs", user=NOBODY)
    assert "belongs to root" in refusal(host, "priority", roots, 1, user=NOBODY)
    assert "is for root only" in refusal(host, "priority", "theirs", 2, user=NOBODY)
    assert "no job of yours" in refusal(host, "cancel", "roots", user=NOBODY)
    set_priority(host, entry(host, "theirs")["id"], 2)
    assert host.call("cancel", "--all").returncode == 0
    assert running(host) == ["theirs"]
    os.kill(theirs.job_pid, 0)
