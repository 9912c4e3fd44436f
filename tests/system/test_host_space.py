"""All jobs share one account of host RAM, and what RAM cannot hold goes to disk."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import GIB, MIB, is_gone, until
from parking import IDLE, entry, loaded, order, refusal

MARGIN = 16 * MIB  # of a machine with 512 MiB
NO_DISK = "swap_limit = 0\n"


class Ram:
    """A /proc/meminfo of our own, for the jobs that are started with `prefix`."""

    def __init__(self, machine):
        self.path = machine.folder / "meminfo"
        self.path.touch()
        self.leave(400 * MIB)
        mount = f'mount --bind {self.path} /proc/meminfo; exec "$@"'
        self.prefix = ["unshare", "--mount", "sh", "-ec", mount, "sh"]
        if subprocess.run([*self.prefix, "true"], capture_output=True).returncode:
            pytest.skip("it needs a mount namespace")

    def leave(self, room_bytes):
        text = f"MemTotal: 524288 kB\nMemAvailable: {(MARGIN + room_bytes) // 1024:12} kB\n"
        with self.path.open("r+") as file:
            file.write(text)


@pytest.fixture
def ram(gpu):
    return Ram(gpu)


def copies(gpu, name="job"):
    found = entry(gpu, name)
    return found["parked_bytes"] // MIB, found["disk_bytes"] // MIB


def swap_files(pid):
    links = Path(f"/proc/{pid}/fd").iterdir()
    return [each for each in links if each.is_file() and each.stat().st_nlink == 0]


def test_jobs_that_park_at_once_do_not_count_the_same_room(gpu, ram):
    gpu.settle(NO_DISK)
    faults = gpu.folder / "faults"
    job = gpu.hold("4G", "--parkable", "--name", "job")
    environment = gpu.environment_of(job) | {"FAKE_GPU_FAULTS": str(faults)}
    stalled = gpu.client(env=environment, prefix=ram.prefix)
    assert stalled.ask("keep", "alloc", 2 * MIB - 4096, 20) == 0
    second = loaded(gpu, name="second", prefix=ram.prefix)
    ram.leave(40 * MIB)
    faults.write_text("s")
    parker = gpu.start(gpu.vramlet, "park", "job")
    until(lambda: "S" in faults.read_text())
    assert "other jobs have claimed the RAM" in refusal(gpu, "park", "second")
    faults.write_text("")
    assert (parker.wait(), second.ask("check")) == (0, 0)


def test_spare_copies_go_back_when_ram_runs_short(gpu, ram):
    job = loaded(gpu, prefix=ram.prefix)
    order(gpu, "park"), order(gpu, "wake")
    assert (job.ask("spin"), copies(gpu)) == (0, (18, 0))
    ram.leave(0)
    until(lambda: copies(gpu) == (0, 0))
    assert (job.ask("halt"), job.ask("check")) == (0, 0)


def test_and_when_another_job_claims_their_room(gpu, ram):
    loaded(gpu, prefix=ram.prefix)
    order(gpu, "park"), order(gpu, "wake")
    second = loaded(gpu, name="second", prefix=ram.prefix)
    assert second.ask("keep", "alloc", 40 * MIB) == 0
    ram.leave(50 * MIB)
    order(gpu, "park", "second")
    until(lambda: copies(gpu) == (0, 0))


def test_what_ram_cannot_hold_goes_to_a_file_that_has_no_name(gpu, ram):
    job = loaded(gpu, prefix=ram.prefix)
    pid = job.ask("pid")
    ram.leave(8 * MIB)
    assert "18 MiB is off the card, with 8 MiB in host RAM and 10 MiB on disk" in order(gpu, "park")
    assert copies(gpu) == (8, 10)
    assert [each.stat().st_mode & 0o777 for each in swap_files(pid)] == [0o600]
    order(gpu, "wake")
    assert job.ask("check") == 0
    order(gpu, "park")
    os.killpg(job.pid, signal.SIGKILL)
    until(lambda: is_gone(pid) and not gpu.device()["leases"])


def test_a_parked_job_moves_to_disk_when_ram_runs_short(gpu, ram):
    job = loaded(gpu, prefix=ram.prefix)
    order(gpu, "park")
    ram.leave(-10 * MIB)
    until(lambda: copies(gpu) == (0, 18))
    order(gpu, "wake")
    assert job.ask("check") == 0


def test_a_damaged_piece_is_an_error_and_never_data(gpu, ram):
    job = loaded(gpu, prefix=ram.prefix)
    ram.leave(0)
    order(gpu, "park")
    with swap_files(job.ask("pid"))[0].open("r+b", buffering=0) as file:
        byte = os.pread(file.fileno(), 1, 5000)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), 5000)
        waker = gpu.start(gpu.vramlet, "wake", "job")
        job.tell("check")
        until(lambda: "cannot wake yet" in job.said())
        assert not job.has_spoken(0.3)
        os.pwrite(file.fileno(), byte, 5000)
    assert (job.line(), waker.wait()) == ("0", 0)


def test_swap_limit_is_for_all_jobs_and_spare_copies_on_disk_give_way(gpu, ram):
    gpu.settle("swap_limit = 30M\n")
    first, second = (loaded(gpu, name=name, prefix=ram.prefix) for name in ("first", "second"))
    ram.leave(0)
    order(gpu, "park", "first")
    assert "swap_limit and the disk leave only 12 MiB" in refusal(gpu, "park", "second")
    order(gpu, "wake", "first")
    assert copies(gpu, "first") == (0, 18)
    order(gpu, "park", "second")
    order(gpu, "wake", "second")
    assert (first.ask("check"), second.ask("check")) == (0, 0)


def test_with_no_disk_two_that_ram_cannot_hold_do_not_take_turns(gpu, ram):
    gpu.settle(NO_DISK)
    first = loaded(gpu, "7G", *IDLE, name="first", prefix=ram.prefix)
    order(gpu, "park", "first")
    ram.leave(MIB)
    second = loaded(gpu, "1G", *IDLE, name="second", prefix=ram.prefix)
    beside_first = gpu.device()["capacity_bytes"] - 7 * GIB
    gpu.hold(f"{beside_first - entry(gpu, 'second')['actual_bytes'] + 8 * MIB}B")
    refusal(gpu, "wake", "first", "--timeout", "1s")
    until(lambda: entry(gpu, "second")["hindrance"] == "turns")
    assert "so they cannot take turns" in second.said()
    assert (second.ask("check"), second.finish(), first.ask("check")) == (0, 0, 0)


def test_a_job_stays_within_its_cgroup(in_256_mib, gpu):
    """On the test driver the card's memory counts in the cgroup too."""
    gpu.settle(NO_DISK)
    job = loaded(gpu, prefix=in_256_mib)
    for _ in range(16):
        assert job.ask("keep", "alloc", 8 * MIB) == 0
    assert "memory cgroup's limit of 256 MiB" in refusal(gpu, "park", "job")
    gpu.settle("")
    assert "on disk" in order(gpu, "park")
    assert job.finish() == 0
