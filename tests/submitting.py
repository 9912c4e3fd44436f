"""For the tests of submitted jobs and the history."""

import contextlib
import json
import os
import sqlite3
from pathlib import Path

from harness import PROGRAMS, until

NEVER_RAN = 125
NO_ROOM = 124
# It runs until the file that is its argument exists.
GATED = ("sh", "-c", 'until [ -e "$0" ]; do sleep 0.02; done')


def submit(machine, *arguments, **more):
    result = machine.call("submit", *arguments, **more)
    assert (result.returncode, result.stderr) == (0, "")
    ids = [int(line) for line in result.stdout.splitlines()]
    return ids if "--file" in arguments else ids[0]


def submit_gated(machine, name, *options):
    return submit(machine, "--name", name, *options, "--", *GATED, machine.folder / name)


def submit_client(machine, name, *orders, options=()):
    """A gpu_client that takes those orders, and ends as a gated job does."""
    lines = "".join(f"echo {each}; " for each in ("context", *orders))
    client = f"{PROGRAMS / 'gpu_client'} resolved_resolver"
    script = f"{{ {lines}{GATED[2]}; }} | {client}"
    return submit(machine, "--name", name, *options, "sh", "-c", script, machine.folder / name)


def release(machine, *names):
    for name in names:
        (machine.folder / name).touch()


def wait(machine, *arguments):
    return machine.call("wait", *arguments).returncode


def log_of(machine, job):
    result = machine.call("logs", job)
    assert result.returncode == 0, result.stderr
    return result.stdout


def history(machine, **more):
    """By id, in the order of their ends."""
    result = machine.call("history", "--json", **more)
    assert (result.returncode, result.stderr) == (0, "")
    whole = json.loads(result.stdout)
    assert whole["schema"] == 1
    return {job["id"]: job for job in whole["jobs"]}


def fields(job, *names):
    return tuple(job[name] for name in names)


def state_folder(machine):
    return Path(machine.env["XDG_STATE_HOME"], "vramlet", os.uname().nodename)


def sql(machine, statement, *values):
    path = state_folder(machine) / "history.sqlite"
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as database, database:
        return database.execute(statement, values).fetchall()


@contextlib.contextmanager
def locked_history(machine, mode="EXCLUSIVE"):
    """As by a process that was stopped. With the mode NORMAL, others can still read."""
    with contextlib.closing(sqlite3.connect(state_folder(machine) / "history.sqlite")) as database:
        database.executescript(f"PRAGMA locking_mode = {mode}; BEGIN EXCLUSIVE")
        yield


def running(machine):
    return [lease["task"] for device in machine.devices() for lease in device["leases"]]


def await_reason(machine, job, part):
    """Why a batch job that is first in its queue does not start."""
    until(lambda: part in (sql(machine, "SELECT reason FROM jobs WHERE id = ?", job)[0][0] or ""))


def keeper_of(machine, job):
    """The PID of a submitted job's keeper."""
    pipe = state_folder(machine) / "live" / str(job)
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_text() != "vramlet-keeper\n":
                continue
            for link in (process / "fd").iterdir():
                flags = (process / "fdinfo" / link.name).read_text().split()[3]
                if link.readlink() == pipe and int(flags, 8) & os.O_RDWR:
                    return int(process.name)
    return None
