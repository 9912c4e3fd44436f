"""Jobs of the last release and of this build count each other in one ledger, both ways round.

They may write records of different formats, which the other then charges by name. test_fixtures.py
shows one of the two ways without the release's programs.
"""

import os
from pathlib import Path

import pytest

from harness import BUILD, GIB, MIB
from no_size import start_busy

RELEASE = Path(os.environ.get("VRAMLET_BASELINE", "")).resolve()
NO_ROOM = 124
OUT_OF_MEMORY = 2

pytestmark = pytest.mark.skipif(
    "VRAMLET_BASELINE" not in os.environ,
    reason="it needs the last release in VRAMLET_BASELINE; see make test-release",
)


@pytest.fixture(params=[(RELEASE, BUILD), (BUILD, RELEASE)], ids=["release first", "ours first"])
def builds(request):
    return request.param


@pytest.fixture(params=["host", "gpu"])
def device(request):
    return request.getfixturevalue(request.param)


def using(machine, build):
    machine.vramlet = build / "vramlet"
    return machine


def assert_leaves_only(machine, left_bytes):
    assert machine.run(f"{left_bytes + 1}B", "--no-wait").returncode == NO_ROOM
    assert machine.run(f"{left_bytes}B", "--no-wait").returncode == 0


def test_a_newcomer_gets_exactly_what_a_job_leaves(device, builds):
    capacity = device.device()["capacity_bytes"]
    using(device, builds[0]).hold("6G")
    assert using(device, builds[1]).device()["reserved_bytes"] == 6 * GIB
    assert_leaves_only(device, capacity - 6 * GIB)


def test_a_lease_that_has_grown_counts_at_its_new_size(host, builds):
    holder = host.start(builds[0] / "tests/ledger_client")
    assert (holder.line(), holder.ask("try", GIB), holder.ask("resize", 7 * GIB)) == ("0", 0, 0)
    assert_leaves_only(using(host, builds[1]), 3 * GIB)


@pytest.mark.parametrize("ending", ["finish", "terminate"])
def test_a_waiter_starts_when_the_other_job_ends(device, builds, ending):
    holder = using(device, builds[0]).hold("60%")
    waiter = using(device, builds[1]).enqueue("60%")
    assert not waiter.has_spoken(0.5)
    getattr(holder, ending)()
    assert int(waiter.line()) > 0


def test_a_newcomer_cannot_have_what_a_range_has_grown_into(gpu, builds):
    capacity = gpu.device()["capacity_bytes"]
    ranged = using(gpu, builds[0]).client("1G..8G")
    assert ranged.ask("take", "alloc", 6 * GIB) == 0
    assert using(gpu, builds[1]).run(f"{capacity - 6 * GIB}B", "--no-wait").returncode == NO_ROOM
    assert gpu.run(f"{capacity - 8 * GIB}B", "--no-wait").returncode == 0


def test_a_range_cannot_grow_into_the_other_job(gpu, builds):
    capacity = gpu.device()["capacity_bytes"]
    using(gpu, builds[0]).hold(f"{capacity - 4 * GIB}B")
    ranged = using(gpu, builds[1]).client("1G..8G")
    assert ranged.ask("take", "alloc", 4 * GIB + 2 * MIB) == OUT_OF_MEMORY
    assert ranged.ask("take", "alloc", 2 * GIB) == 0


def test_an_idle_job_parks_for_the_other_and_wakes_whole(gpu, builds):
    capacity = gpu.device()["capacity_bytes"]
    server = using(gpu, builds[0]).client("4G", "--park-when-idle", "200ms")
    assert server.ask("keep", "alloc", 8 * MIB, 4) == 0
    waiter = using(gpu, builds[1]).hold(f"{capacity - 530 * MIB}B")  # a context takes 518
    assert gpu.device()["reserved_bytes"] <= capacity
    assert any(each["parked_bytes"] for each in gpu.device()["leases"])
    assert (waiter.finish(), server.ask("check")) == (0, 0)


def test_jobs_that_arrive_together_run_one_at_a_time(device):
    """mkdir fails in a job that overlaps another."""
    command = ("sh", "-ec", 'mkdir "$0"; sleep 0.05; rmdir "$0"', device.folder / "running")
    jobs = [using(device, each).launch("60%", command=command) for each in (RELEASE, BUILD) * 8]
    assert [job.wait() for job in jobs] == [0] * len(jobs)


def test_the_release_counts_a_job_with_no_size_and_is_given_its_room_once_it_is_idle(gpu):
    capacity = gpu.device()["capacity_bytes"]
    job = start_busy(gpu, "job", 6 * GIB)
    size = f"{capacity - 4 * GIB}B"
    assert using(gpu, RELEASE).run(size, "--no-wait").returncode == NO_ROOM
    assert job.ask("halt") == 0
    waiter = gpu.hold(size)
    assert gpu.device()["reserved_bytes"] <= capacity
    assert (waiter.finish(), job.ask("check")) == (0, 0)
