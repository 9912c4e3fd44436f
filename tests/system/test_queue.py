"""Waiting, passing, cancelling, and sharing one queue between users and namespaces."""

import os
import resource
import signal
import subprocess

import pytest

from harness import DAEMON, GIB, IS_SANITIZED, NOBODY, is_gone, needs_root, unshared, until


def obstacles(machine):
    return [each["obstacle"] for each in machine.device()["queue"]]


def test_a_waiter_shows_its_place_and_who_is_in_the_way(host):
    holder = host.hold("8G", "--name", "trainer")
    first = host.enqueue("5G")
    second = host.enqueue("6G")
    assert "place 1 " in first.said()
    assert "place 2 " in second.said()
    assert "held by trainer (" in second.said()
    holder.finish()
    assert first.line()
    assert not second.has_spoken(0.1)
    first.finish()
    assert second.line()


@pytest.mark.parametrize("option", ["--no-wait", "--timeout=200ms", "--timeout=0"])
def test_it_exits_with_124_when_no_room_comes(host, option):
    host.hold("8G", "--name", "trainer")
    result = host.run("3G", option, command=["echo", "ran"])
    assert (result.returncode, result.stdout) == (124, "")
    assert "trainer" in result.stderr
    assert host.run("2G", option).returncode == 0


def test_priority_goes_first_and_then_arrival(host):
    holder = host.hold("10G")
    jobs = [host.enqueue("10G", "--priority", rank) for rank in (0, -1, 5, 0, 5)]
    holder.finish()
    for index in (2, 4, 0, 3, 1):
        assert jobs[index].line()
        jobs[index].finish()


def test_a_small_job_deep_in_the_queue_fills_a_gap(host):
    host.hold("8G")
    small_holder = host.hold("2G")
    for size in range(20):
        host.enqueue(f"{9000 - 100 * size}M")
    small = host.enqueue("1G")
    small_holder.finish()
    assert small.line()


def test_once_patience_ends_small_jobs_wait_for_the_large_one(host):
    host.settle("reserve_factor = 0.5\npatience = 1s\n")
    holder = host.hold("6G")
    large = host.enqueue("9G", "--name", "large")
    assert host.run("2G", "--no-wait").returncode == 0
    until(lambda: "earlier waiter large" in host.run("2G", "--no-wait").stderr)
    assert host.run("1G", "--no-wait").returncode == 0
    small = host.enqueue("2G")
    assert obstacles(host) == ["leases", "queue"]
    holder.finish()
    assert large.line()
    assert not small.has_spoken(0.1)


def test_a_stopped_waiter_is_passed_and_keeps_its_place(host):
    holder = host.hold("10G")
    first, second, third = (host.enqueue("10G") for _ in range(3))
    first.send_signal(signal.SIGSTOP)
    holder.finish()
    assert second.line()
    assert obstacles(host)[0] == "stopped"
    first.send_signal(signal.SIGCONT)
    until(lambda: obstacles(host)[0] == "leases")
    second.finish()
    assert first.line()
    assert not third.has_spoken()


def test_the_queue_closes_up_behind_killed_waiters(host):
    holder = host.hold("10G")
    *doomed, last = (host.enqueue("10G") for _ in range(4))
    for waiter in doomed:
        waiter.kill()
    holder.finish()
    assert last.line()
    assert last.finish() == 0
    assert list(host.ledger.iterdir()) == []


def test_a_waiter_that_cannot_fit_beside_a_service_blocks_nobody(host):
    host.settle("reserve_factor = 0.5\npatience = 0\n")
    service = host.hold("4G", "--service")
    large = host.enqueue("8G")
    assert host.run("6G", "--no-wait").returncode == 0
    assert obstacles(host) == ["services"]
    assert "beside services" in host.call("status").stdout
    service.finish()
    assert large.line()


def test_a_waiter_polls_where_inotify_is_refused(host):
    refuse = 'echo 0 >/proc/sys/user/max_inotify_instances && exec "$@"'
    prefix = [*unshared("--user", "--map-root-user"), "sh", "-c", refuse, "sh"]
    holder = host.hold("10G")
    waiter = host.enqueue("10G", prefix=prefix)
    holder.finish()
    assert waiter.line()


def test_300_jobs_started_at_once_all_run_and_never_more_than_fit(host):
    count = 60 if IS_SANITIZED else 300
    log = host.folder / "order"
    job = f"echo + >>{log}; sleep 0.02; echo - >>{log}"
    jobs = [
        host.launch("2G", command=["sh", "-c", job], stdin=subprocess.DEVNULL, stdout=None)
        for _ in range(count)
    ]
    assert [each.wait(120) for each in jobs] == [0] * count
    running = most = 0
    for mark in log.read_text().split():
        running += 1 if mark == "+" else -1
        most = max(most, running)
    assert log.read_text().count("+") == count
    assert 2 <= most <= 5


def test_running_out_of_descriptors_is_an_error_and_not_an_empty_ledger(host):
    host.hold("10G")
    codes = {
        host.run(
            "1G",
            "--no-wait",
            preexec_fn=lambda n=limit: resource.setrlimit(resource.RLIMIT_NOFILE, (n, n)),
        ).returncode
        for limit in range(4, 9)
    }
    assert 0 not in codes
    assert 125 in codes


def test_cancel_drops_a_waiter_even_a_stopped_one(host):
    host.hold("10G")
    awake, stopped = host.enqueue("1G"), host.enqueue("1G")
    stopped.send_signal(signal.SIGSTOP)
    assert host.call("cancel", awake.id, stopped.id).returncode == 0
    assert host.device()["queue"] == []
    stopped.send_signal(signal.SIGCONT)
    for waiter in (awake, stopped):
        assert waiter.wait(5) == 125
        assert "cancelled" in waiter.said()


@pytest.mark.parametrize("wrapper_fate", [0, signal.SIGKILL, signal.SIGSTOP])
def test_cancel_ends_the_whole_job_whatever_became_of_its_wrapper(host, wrapper_fate):
    job = host.launch("1G", command=["sh", "-c", "setsid sleep 60 & echo $!; wait"])
    grandchild = int(job.line())
    os.kill(job.pid, wrapper_fate)
    assert host.call("cancel", host.lease()["id"]).returncode == 0
    assert host.device()["leases"] == []
    until(lambda: is_gone(grandchild))
    assert job.wait(5) == -(signal.SIGKILL if wrapper_fate == signal.SIGKILL else signal.SIGTERM)


def test_cancel_kills_a_job_that_ignores_it(host):
    job = host.launch("1G", command=["sh", "-c", "trap '' TERM; echo; exec cat"])
    job.line()
    assert host.call("cancel", host.lease()["id"]).returncode == 0
    assert job.wait(5) == -signal.SIGKILL


def test_cancel_reaches_a_program_that_uses_the_library(host):
    holder, waiter = host.library(), host.library()
    assert holder.ask("try", 10 * GIB) == 0
    waiter.tell("wait", GIB)
    assert host.call("cancel", until(lambda: host.device()["queue"])[0]["id"]).returncode == 0
    assert waiter.line() == "12"
    assert host.call("cancel", host.lease()["id"]).returncode == 0
    assert holder.wait(5) == -signal.SIGTERM


@pytest.mark.parametrize(("arguments", "code"), [([12345], 1), ([], 2)])
def test_cancel_refuses_what_is_not_a_lease(host, arguments, code):
    result = host.call("cancel", *arguments)
    assert result.returncode == code
    assert "id" in result.stderr


@needs_root
def test_two_users_share_one_queue_and_cannot_touch_each_others_leases(host):
    host.open_to_all_users()
    holder = host.hold("6G", user=NOBODY, umask=0o077)
    waiter = host.enqueue("6G", user=DAEMON, umask=0o077)
    assert (host.lease()["user"], host.device()["queue"][0]["user"]) == ("nobody", "daemon")
    for intruder, target in [(DAEMON, host.lease()["id"]), (NOBODY, waiter.id)]:
        refused = host.call("cancel", target, user=intruder)
        assert refused.returncode == 1
        assert "only its owner or root" in refused.stderr
    (record,) = host.ledger.glob("lease.*")
    for change in (["truncate", "-s0"], ["rm", "-f"]):
        assert host.start(*change, record, user=DAEMON).wait() != 0
    os.killpg(holder.pid, signal.SIGKILL)
    assert waiter.line()
    assert host.call("cancel", waiter.id).returncode == 0


@needs_root
def test_a_record_that_others_cannot_open_is_still_charged(host):
    host.open_to_all_users()
    holder = host.hold("6G", user=NOBODY)
    holder.send_signal(signal.SIGSTOP)
    next(host.ledger.glob("lease.*")).chmod(0)
    assert host.run("6G", "--no-wait", user=DAEMON).returncode == 124
    os.killpg(holder.pid, signal.SIGKILL)
    assert host.run("6G", user=DAEMON).returncode == 0


@needs_root
def test_quota_and_priority_settings(host):
    host.open_to_all_users()
    host.settle("reserve_factor = 0.5\nuser_quota = 0.5\nmax_priority = 2\n")
    first = host.hold("4G", "--priority", 2, user=NOBODY)
    second = host.enqueue("4G", user=NOBODY)
    assert obstacles(host) == ["quota"]
    assert host.run("5G", "--no-wait", user=DAEMON).returncode == 0
    for options, setting in [(["6G"], "user_quota"), (["1G", "--priority", 3], "max_priority")]:
        refused = host.run(*options, user=DAEMON)
        assert refused.returncode == 125
        assert setting in refused.stderr
    assert host.run("1G", "--priority", 3).returncode == 0
    first.finish()
    assert second.line()


def test_two_holders_that_are_both_pid_1_both_count(host):
    prefix = unshared("--pid", "--mount-proc")
    holders = [host.library(prefix=prefix) for _ in range(2)]
    assert [each.ask("try", size * GIB) for each, size in zip(holders, (3, 4), strict=True)] == [
        0,
        0,
    ]
    assert [each["pid"] for each in host.device()["leases"]] == [1, 1]
    assert host.device()["reserved_bytes"] == 7 * GIB
    holders[0].kill()
    until(lambda: host.device()["reserved_bytes"] == 4 * GIB)


def test_cancel_works_from_another_pid_namespace(host):
    job = host.hold("1G")
    prefix = unshared("--pid", "--mount-proc")
    assert host.start(*prefix, host.vramlet, "cancel", host.lease()["id"]).wait(10) == 0
    assert job.wait(5) == -signal.SIGTERM


def test_a_shifted_clock_does_not_expire_other_leases(host):
    prefix = unshared("--time", "--monotonic", str(3 * 86400))
    host.hold("6G")
    assert host.launch("6G", "--no-wait", command=["true"], prefix=prefix).wait(10) == 124
