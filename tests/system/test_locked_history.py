"""A process that is stopped while it writes the history holds up no job of `run`."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import NO_SIZE, until
from submitting import fields, history, locked_history, sql, state_folder

MODES = pytest.mark.parametrize("mode", ["NORMAL", "EXCLUSIVE"])


@pytest.fixture(autouse=True)
def has_history(host):
    assert host.run("1G", "--name", "first").returncode == 0


def ends(machine):
    return {job["task"]: fields(job, "state", "exit_code") for job in history(machine).values()}


def test_a_job_starts_and_is_shown(host):
    with locked_history(host):
        host.hold(NO_SIZE)
        shown = json.loads(host.start(host.vramlet, "status", "--json").line())
    assert [each["command"] for each in shown["devices"][0]["leases"]] == [None]
    until(lambda: host.lease()["command"])


@MODES
def test_jobs_wait_start_and_end_and_their_rows_follow(host, mode):
    holder = host.hold("10G", "--name", "holder")
    until(lambda: host.lease()["command"])
    with locked_history(host, mode):
        waiter = host.enqueue("10G", "--name", "waiter")
        assert holder.finish() == 0
        assert waiter.line()
        assert (waiter.finish(), waiter.stdout.read()) == (0, b"")
        assert len(host.late_writers()) == 2
    until(lambda: not host.late_writers())
    assert ends(host) == dict.fromkeys(("first", "holder", "waiter"), ("succeeded", 0))
    assert list((state_folder(host) / "live").iterdir()) == []


def test_a_waiter_gets_its_row_once_the_lock_is_free(host):
    host.hold("10G")
    with locked_history(host):
        waiter = host.enqueue("10G")
    until(lambda: sql(host, "SELECT 1 FROM jobs WHERE id = ?", waiter.id))


def test_ctrl_z_stops_a_command_only_once_it_has_closed_the_history(host):
    def has_history_open():
        links = Path(f"/proc/{command.pid}/fd").iterdir()
        return any("history.sqlite" in os.path.realpath(each) for each in links)

    with locked_history(host):
        # In a session of its own, the kernel would drop the signal.
        words = (host.vramlet, "history")
        command = subprocess.Popen(words, env=host.env, preexec_fn=os.setpgrp)
        until(has_history_open)
        command.send_signal(signal.SIGTSTP)
    try:
        assert os.WIFSTOPPED(os.waitpid(command.pid, os.WUNTRACED)[1])
        assert not has_history_open()
    finally:
        command.kill()
        command.wait()
