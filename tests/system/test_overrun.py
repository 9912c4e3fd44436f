"""A job that escapes its cap may use spare room, but none that a neighbour was promised."""

import signal
import time

import pytest

from harness import CARDS, GIB, MIB, PROGRAMS, is_gone, until
from parking import KERNEL_BYTES, entry, order

GRAPHICS = PROGRAMS / "graphics_client"
READINGS_SECONDS = 3  # six of the supervisor's


def escaped(machine, size, *options, mode="", command=None):
    job = machine.launch(size, *options, command=command or [GRAPHICS, mode])
    job.program_pid = int(job.line())
    return job


@pytest.mark.parametrize("size", ["1G", "1G..10G"])
def test_it_is_ended_when_its_excess_takes_promised_room_and_not_before(gpu, size):
    neighbour = gpu.client("8G", "--name", "neighbour")
    job = escaped(gpu, size)
    assert job.ask(0, 7 * GIB) == 0  # above the capacity, but the card has the room
    time.sleep(READINGS_SECONDS)
    assert (job.poll(), job.said()) == (None, "")
    assert job.ask(0, 2 * GIB) == 0
    assert job.wait() == -signal.SIGTERM
    assert f"uses 9 GiB of {CARDS[0]}, where its budget is 1 GiB" in job.said()
    assert 'promised to "neighbour"' in job.said()
    assert neighbour.ask("take alloc", 7 * GIB) == 0


@pytest.mark.real_too
@pytest.mark.parametrize("route", ["alloc", "create", "async"])
def test_a_neighbour_that_allocates_meanwhile_gets_its_memory(gpu, route):
    neighbour = gpu.client("8G")
    job = gpu.launch("1G", command=[PROGRAMS / "without_preload", PROGRAMS / "gpu_client"])
    assert (job.line(), job.ask("context")) == ("0", 0)
    assert job.ask("take alloc", job.ask("info")[1] - 2 * GIB) == 0
    assert neighbour.ask("take", route, 6 * GIB) == 0
    assert job.wait() == -signal.SIGTERM
    assert (neighbour.finish(), neighbour.said()) == (0, "")


def test_a_worker_that_ignores_the_signal_is_killed_before_the_lease_ends(gpu):
    neighbour = gpu.client("8G")
    job = escaped(gpu, "1G", command=["sh", "-c", '"$0" stubborn; true', GRAPHICS])
    assert job.ask(0, 14 * GIB) == 0
    until(lambda: "being ended" in job.said())
    assert not is_gone(job.program_pid)
    assert neighbour.ask("take alloc", 6 * GIB) == 0
    assert job.wait() == -signal.SIGTERM
    assert is_gone(job.program_pid)


@pytest.mark.parametrize("device", ["0", "host:8G"])
def test_so_it_is_on_a_card_that_is_not_the_jobs(machine, device):
    machine.add_cards(16384, 16384)
    job = escaped(machine, "1G", "--gpu", device, mode="vulkan")
    machine.hold("8G", "--gpu", 1)
    assert job.ask(1, 9 * GIB) == 0
    assert job.wait() == -signal.SIGTERM
    assert f"of {CARDS[1]}, where its budget is 0 B" in job.said()


def test_of_two_such_jobs_only_the_worse_is_ended_if_that_is_enough(gpu):
    gpu.hold("8G")
    lesser, worse = escaped(gpu, "1G"), escaped(gpu, "1G")
    assert (lesser.ask(0, 3 * GIB), worse.ask(0, 6 * GIB)) == (0, 0)
    assert worse.wait() == -signal.SIGTERM
    time.sleep(READINGS_SECONDS)
    assert lesser.poll() is None


def test_nobody_is_ended_for_what_a_program_with_no_lease_takes(gpu):
    gpu.hold("8G")
    within, alone = escaped(gpu, "2G"), gpu.client()
    assert (within.ask(0, 2 * GIB + 32 * MIB), alone.ask("take alloc", 12 * GIB)) == (0, 0)
    time.sleep(READINGS_SECONDS)
    assert within.poll() is None


def test_nor_when_it_has_the_card_to_itself(gpu):
    job = escaped(gpu, "1G")
    assert job.ask(0, 15 * GIB) == 0
    time.sleep(READINGS_SECONDS)
    assert (job.finish(), job.said()) == (0, "")


def test_nor_for_a_lease_that_it_took_beside_its_own(gpu):
    gpu.hold("4G")
    inner = ["env", "VRAMLET_JOB=", gpu.vramlet, "run", "--vram", "4G", GRAPHICS]
    job = escaped(gpu, "1G", command=inner)
    assert (job.ask(0, 4 * GIB), gpu.client().ask("take alloc", 10 * GIB)) == (0, 0)
    time.sleep(READINGS_SECONDS)
    assert job.poll() is None


@pytest.mark.parametrize("mode", ["opengl", "vulkan"])
def test_a_graphics_helper_is_charged_but_does_not_keep_its_job_from_parking(gpu, mode):
    script = '(echo 0 268435456; sleep 60) | "$0" "$1" & exec "$2"'
    command = ["sh", "-c", script, GRAPHICS, mode, PROGRAMS / "gpu_client"]
    job = gpu.launch("4G", "--parkable", "--name", "job", command=command)
    assert sorted(int(job.line()) for _ in range(3))[:2] == [0, 0]
    assert (job.ask("context"), job.ask("keep alloc", 16 * MIB)) == (0, 0)
    assert "16 MiB is in host RAM" in gpu.call("park", "job").stdout
    until(lambda: gpu.device()["reserved_bytes"] == (518 + 256) * MIB + KERNEL_BYTES)
    assert gpu.call("wake", "job").returncode == 0
    assert job.ask("check") == 0


@pytest.mark.parametrize("size", ["9G", "all"])
def test_a_parked_job_may_keep_what_it_could_not_move_but_has_no_budget_to_grow_in(gpu, size):
    job = escaped(gpu, size, "--parkable", "--name", "job")
    assert job.ask(0, GIB) == 0
    order(gpu, "park")
    until(lambda: entry(gpu)["actual_bytes"] == GIB)
    neighbour = gpu.client("12G")
    outsider = gpu.client()
    assert outsider.ask("take alloc", 4 * GIB) == 0
    time.sleep(READINGS_SECONDS)
    assert (job.poll(), outsider.finish()) == (None, 0)
    assert (job.ask(0, 7 * GIB), job.wait()) == (0, -signal.SIGTERM)
    assert f"uses 8 GiB of {CARDS[0]} while it is parked" in job.said()
    assert neighbour.ask("take alloc", 10 * GIB) == 0
