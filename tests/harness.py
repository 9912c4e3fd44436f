"""A machine of the test's own: a ledger folder, settings, cards, and the processes on them."""

import contextlib
import importlib
import itertools
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("VRAMLET_BUILD", ROOT / "build")).resolve()
PROGRAMS = BUILD / "tests"
IS_REAL = os.environ.get("VRAMLET_TEST_GPU") == "1"
IS_SANITIZED = "VRAMLET_SANITIZED" in os.environ

MIB = 1 << 20
GIB = 1 << 30
NO_SIZE = object()
NOBODY = 65534
DAEMON = 1
PATIENCE_SECONDS = 30
# Only a guard against hangs: the thread sanitizer stretches a sound program to minutes.
HANG_SECONDS = 900 if IS_SANITIZED else 300

# The test driver's cards, in CUDA's order.
CARDS = [f"GPU-a{i}000000-0000-0000-0000-000000000000" for i in range(4)]

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be other users")


def import_package(name="vramlet"):
    """From the build."""
    if IS_SANITIZED:
        pytest.skip("Python cannot load a sanitized extension", allow_module_level=True)
    sys.path.insert(0, str(BUILD / "python"))
    return importlib.import_module(name)


def until(condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def process_state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def is_gone(pid):
    return process_state(pid) in "XZ"


def output_of(*command, **options):
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=HANG_SECONDS, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def size_options(size):
    return () if size is NO_SIZE else ("--vram", size)


def budgets(machine, uuid=None):
    return sorted(lease["budget_bytes"] for lease in machine.device(uuid)["leases"])


def unshared(*flags):
    """A command prefix for new namespaces. It skips the test where those are not allowed."""
    prefix = ["unshare", "--fork", "--kill-child", *flags]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip(f"unshare {' '.join(flags)} is not allowed here")
    return prefix


class Process(subprocess.Popen):
    """Talks in lines. Its standard error goes to a file, so that it can be read at any time."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as errors:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            super().__init__(command, bufsize=0, start_new_session=True, **streams | options)

    def wait(self, timeout=None):
        """Never for ever, so that a job which will not end fails its test."""
        return super().wait(4 * PATIENCE_SECONDS if timeout is None else timeout)

    def has_spoken(self, seconds=0.0):
        return bool(select.select([self.stdout], [], [], seconds)[0])

    def line(self):
        assert self.has_spoken(PATIENCE_SECONDS), f"no answer; it said: {self.said()}"
        return self.stdout.readline().decode().strip()

    def tell(self, *words):
        self.stdin.write(" ".join(map(str, words)).encode() + b"\n")

    def ask(self, *words):
        self.tell(*words)
        numbers = [int(word) for word in self.line().split()]
        assert numbers, f"it ended; it said: {self.said()}"
        return numbers[0] if len(numbers) == 1 else numbers

    def said(self):
        return self.log.read_text(errors="replace")

    def fail(self):
        """Has a gpu_client exit with an error, and returns all that was said."""
        self.tell("exit 1")
        assert self.wait(PATIENCE_SECONDS) == 1
        return self.said()

    def finish(self):
        self.stdin.close()
        return self.wait(PATIENCE_SECONDS)


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.ledger = folder / "ledger"
        self.vramlet = BUILD / "vramlet"
        self.processes = []
        self.has_submitted = False
        self.log_numbers = itertools.count()
        dropped = ("VRAMLET_", "FAKE_GPU_", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_MEMORY_")
        dropped += ("LINES", "COLUMNS")  # from pytest's readline; curses would never resize
        self.env = {name: text for name, text in os.environ.items() if not name.startswith(dropped)}
        self.env |= {"VRAMLET_DIR": str(self.ledger), "VRAMLET_CONFIG": str(folder / "settings")}
        self.env["XDG_STATE_HOME"] = str(folder / "state")
        self.settle("")
        if not IS_REAL:
            self.env["LD_LIBRARY_PATH"] = str(PROGRAMS / "driver")

    def settle(self, text):
        (self.folder / "settings").write_text(text)

    def add_cards(self, *sizes_mib, **switches):
        self.env["FAKE_GPU_BOOKS"] = str(self.folder / "books")
        self.env["FAKE_GPU_CARDS"] = ",".join(map(str, sizes_mib))
        self.env |= {f"FAKE_GPU_{name.upper()}": str(value) for name, value in switches.items()}

    def open_to_all_users(self):
        """The checkout may be in a folder that other users cannot enter."""
        self.folder.chmod(0o1777)
        (self.folder / "settings").chmod(0o644)
        self.vramlet = shutil.copy(self.vramlet, self.folder)

    def start(self, *command, env=None, **options):
        log = self.folder / f"log{next(self.log_numbers)}"
        command = [str(word) if isinstance(word, Path | int) else word for word in command]
        process = Process(command, log, env=self.env | (env or {}), **options)
        self.processes.append(process)
        return process

    def call(self, *arguments, env=None, **options):
        self.has_submitted |= arguments[:1] in (("submit",), ("rerun",))
        return subprocess.run(
            [self.vramlet, *map(str, arguments)],
            env=self.env | (env or {}),
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=4 * PATIENCE_SECONDS,
            **options,
        )

    def run(self, size, *options, command=("true",), **more):
        return self.call("run", *size_options(size), *options, "--", *command, **more)

    def launch(self, size, *options, command, prefix=(), **more):
        return self.start(
            *prefix, self.vramlet, "run", *size_options(size), *options, "--", *command, **more
        )

    def submit(self, size, *options, **more):
        """A job that prints its PID when it starts, and ends when its input does."""
        return self.launch(size, *options, command=("sh", "-c", "echo $$; exec cat"), **more)

    def hold(self, size, *options, **more):
        job = self.submit(size, *options, **more)
        job.job_pid = int(job.line())
        return job

    def enqueue(self, size, *options, **more):
        job = self.submit(size, *options, **more)
        job.id = int(until(lambda: job.said().partition("waiting as ")[2].partition(",")[0]))
        return job

    def client(self, size=None, *options, way="resolved_resolver", context=True, **more):
        """tests/programs/gpu_client.c, under `vramlet run` if a size is given."""
        command = (PROGRAMS / ("gpu_client_linked" if way == "linked" else "gpu_client"), way)
        if size:
            client = self.launch(size, *options, command=command, **more)
        else:
            client = self.start(*more.pop("prefix", ()), *command, **more)
        assert client.line() == "0", client.said()
        if context:
            assert client.ask("context") == 0, client.said()
        return client

    def library(self, prefix=(), **more):
        """tests/programs/ledger_client.c."""
        client = self.start(*prefix, PROGRAMS / "ledger_client", **more)
        assert client.line() == "0"
        return client

    def start_cache(self, low="16M", high="1G", segment="8M"):
        """examples/expert_cache.c, which is elastic."""
        options = ("--min", low, "--max", high, "--segment", segment)
        cache = self.start(BUILD / "examples/expert_cache", *options)
        assert "grew to" in cache.line(), cache.said()
        return cache

    def stop_cache(self, cache):
        cache.terminate()
        lines = cache.stdout.read().decode().splitlines()
        assert cache.wait() == 0, cache.said()
        assert lines[-1].endswith(" 0 wrong answers")
        return lines[:-1]

    def python(self, *arguments, prefix=(), **more):
        """It has the build's package."""
        path = {"PYTHONPATH": str(BUILD / "python")}
        return self.start(*prefix, sys.executable, "-u", *arguments, env=path, **more)

    def environment_of(self, job):
        """With it, a process is one more of that job."""
        job.tell("echo")  # once it answers, it is past its last exec
        job.line()
        text = Path(f"/proc/{job.job_pid}/environ").read_text()
        return dict(pair.split("=", 1) for pair in text.split("\0") if "=" in pair)

    def devices(self, **more):
        result = self.call("status", "--json", **more)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["devices"]

    def device(self, uuid=None):
        return next(each for each in self.devices() if uuid in (None, each["uuid"]))

    def lease(self):
        (lease,) = self.device()["leases"]
        return lease

    def find_processes(self, part, text):
        """The PIDs of those started here that have the text in that file of /proc."""
        mark = f"VRAMLET_CONFIG={self.env.get('VRAMLET_CONFIG')}\0".encode()
        found = []
        for each in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if text in (each / part).read_bytes():
                    found += [int(each.name)] * (mark in (each / "environ").read_bytes())
        return found

    def supervisors(self):
        """Those that the preload has started, and their children."""
        return self.find_processes("cmdline", b"\0--supervise\0")

    def late_writers(self):
        """What `run` leaves behind while the history is locked."""
        keepers = self.find_processes("comm", b"vramlet-keeper")
        return keepers and set(keepers) & set(self.find_processes("cmdline", b"vramlet\0run\0"))

    def close(self):
        # Submitted jobs are in no process group of ours.
        if self.has_submitted:
            self.call("cancel", "--all", "--grace=0")
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with process:
                assert "Sanitizer" not in process.said(), process.said()
                assert "runtime error" not in process.said(), process.said()
        until(lambda: not (self.supervisors() or self.late_writers()))  # they write to the folder
