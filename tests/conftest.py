import contextlib
import functools
import os
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "viewers")

from harness import IS_REAL, IS_SANITIZED, MIB, Machine, output_of, until  # noqa: E402

pytest_plugins = ["skip_summary"]

SLACK = 64 * MIB  # far less than one context


def pytest_sessionstart():
    """`make test &` and nohup leave these ignored, which the jobs under test would inherit."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # a handler ends with exec


@functools.cache
def driver_bytes(uuid):
    """What the driver keeps of an idle card. It differs from one model to the next."""
    query = ["--query-gpu=memory.reserved", "--format=csv,noheader,nounits"]
    return int(output_of("nvidia-smi", "-i", uuid, *query)) * MIB


def is_idle(device):
    return not device["outside"] and device["outside_bytes"] < driver_bytes(device["uuid"]) + SLACK


def await_idle_card(machine):
    """The last test's memory is on its way back. If it never comes, each later test would wait."""
    try:
        until(lambda: is_idle(machine.device()))
    except AssertionError:
        pytest.exit(f"the card is not idle: {machine.device()}", returncode=1)


@pytest.fixture
def machine():
    """It has no GPU until cards are added."""
    with tempfile.TemporaryDirectory(prefix="vramlet-") as folder:
        own = Machine(Path(folder))
        yield own
        own.close()


@pytest.fixture
def host(machine):
    """A host device whose capacity is 10 GiB."""
    machine.settle("reserve_factor = 0.5\n")
    machine.env["VRAMLET_DEVICE"] = "host:20G"
    return machine


@pytest.fixture
def small(host):
    """A host device whose capacity is 256 MiB."""
    host.env["VRAMLET_DEVICE"] = "host:512M"
    return host


@pytest.fixture
def gpu(machine, request):
    """One card: the test driver's, of 16 GiB, or the first real one."""
    if IS_REAL:
        machine.env["VRAMLET_DEVICE"] = "0"
        if not request.node.get_closest_marker("real_beside_others"):
            await_idle_card(machine)
    else:
        machine.add_cards(16384)
    return machine


@pytest.fixture
def inside(host, monkeypatch):
    """The same host device, for the package in this very process."""
    for name in ("VRAMLET_DIR", "VRAMLET_CONFIG", "VRAMLET_DEVICE", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, host.env[name])
    return host


@pytest.fixture
def anywhere(inside, monkeypatch):
    """The same, but the real card if there is one."""
    if IS_REAL:
        monkeypatch.setenv("VRAMLET_DEVICE", "0")
    return inside


@pytest.fixture
def in_256_mib():
    """A command prefix for a new memory cgroup, below this process's own."""
    if IS_SANITIZED:
        pytest.skip("a sanitizer's own memory would fill the cgroup")
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    parent, limit, no_swap = (
        (f"/sys/fs/cgroup/memory{groups['memory']}", "limit_in_bytes", "swappiness")
        if "memory" in groups
        else (f"/sys/fs/cgroup{groups.get('')}", "max", "swap.max")
    )
    group = Path(parent, f"vramlet-test-{os.getpid()}")
    try:
        group.mkdir()
        (group / f"memory.{limit}").write_text(str(256 * MIB))
        (group / f"memory.{no_swap}").write_text("0")
    except OSError as error:
        with contextlib.suppress(OSError):
            group.rmdir()
        pytest.skip(f"no memory cgroup can be made here: {error}")
    yield ["sh", "-ec", f'echo $$ > {group}/cgroup.procs; exec "$@"', "sh"]
    until(lambda: not (group / "cgroup.procs").read_text())
    group.rmdir()
