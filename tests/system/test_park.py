"""Parking by hand, and what happens to each kind of memory. Much also runs on a real card."""

import os
import random
import re
import signal
import time

import pytest

from harness import GIB, MIB, NOBODY, PROGRAMS, needs_root, until
from parking import KERNEL_BYTES, await_state, entry, loaded, order, refusal
from test_cap import ROUTES, WAYS, card_use, check_route

real_too = pytest.mark.real_too
real_beside_others = pytest.mark.real_beside_others
BESIDE_CONTEXT = 128 * MIB  # the most that a parked job may hold


@real_too
@pytest.mark.parametrize("way", WAYS)
def test_a_parked_job_returns_its_vram_and_its_lease_and_wakes_whole(gpu, way):
    use = card_use(gpu)
    gpu.client()
    context_bytes = use()  # it differs from one model to the next
    use = card_use(gpu)
    client = loaded(gpu, way=way)
    assert client.ask("take", "alloc", 300 * MIB) == 0
    awake, shown = use(), client.ask("info")
    said = r"\d+ parked in \d+ ms: 318 MiB is off the card, with 18 MiB in host RAM.\n"
    assert re.fullmatch(said, order(gpu, "park"))
    assert use() <= min(awake - 318 * MIB + 2 * KERNEL_BYTES, context_bytes + BESIDE_CONTEXT)
    parked = entry(gpu)
    assert parked["state"] == "parked"
    assert (parked["swapped_bytes"], parked["parked_bytes"]) == (318 * MIB, 18 * MIB)
    assert (
        gpu.device()["reserved_bytes"] == parked["actual_bytes"] <= context_bytes + BESIDE_CONTEXT
    )
    assert "with 18 MiB in host RAM, until woken" in gpu.call("status").stdout

    assert client.ask("poll") == 0
    assert client.ask("info") == pytest.approx(shown, abs=8 * MIB)
    client.tell("check")
    assert not client.has_spoken(0.4)
    assert "is parked" in order(gpu, "park")
    assert "woke in" in order(gpu, "wake")
    assert client.line() == "0"
    assert (entry(gpu)["state"], gpu.device()["reserved_bytes"]) == ("running", 2 * GIB)
    assert "is awake" in order(gpu, "wake")
    assert (client.ask("drop"), client.finish(), client.said()) == (0, 0, "")
    assert not list(gpu.ledger.iterdir())


@real_beside_others
def test_parks_at_random_moments_lose_nothing(gpu):
    client = loaded(gpu, "3G")
    assert (client.ask("keep", "context", MIB), client.ask("spin")) == (0, 0)
    rng = random.Random(1)
    for _ in range(25):
        time.sleep(rng.random() * 0.05)
        order(gpu, "park")
        order(gpu, "wake")
    assert client.ask("rounds") > 1
    assert (client.ask("halt"), client.ask("check")) == (0, 0)


@pytest.mark.parametrize("route", ROUTES)
def test_the_cap_holds_behind_the_gate(gpu, route):
    check_route(gpu.client("2G", "--parkable"), route)


@real_beside_others
def test_small_allocations_share_segments_and_reuse_their_gaps(gpu):
    client = gpu.client("2G", "--parkable", "--name", "job")
    for _ in range(3):
        assert (client.ask("keep", "alloc", 100, 1500), client.ask("drop", 2)) == (0, 0)
    assert ": 4 MiB is in host RAM" in order(gpu, "park")
    order(gpu, "wake")
    assert (client.ask("check"), client.ask("drop")) == (0, 0)
    assert ": 0 B is in host RAM" in order(gpu, "park")


@real_beside_others
def test_a_parked_job_frees_and_ends_without_waking(gpu):
    client = loaded(gpu)
    order(gpu, "park")
    assert client.ask("drop", 2) == 0
    until(lambda: entry(gpu)["parked_bytes"] == 8 * MIB)
    order(gpu, "wake")
    assert client.ask("check") == 0
    order(gpu, "park")
    assert (client.ask("drop"), client.ask("reset"), client.finish()) == (0, 0, 0)


@real_beside_others
def test_it_never_parks_during_a_capture(gpu):
    client = loaded(gpu)
    assert client.ask("capture") == 0
    parker = gpu.start(gpu.vramlet, "park", "job")
    assert not parker.has_spoken(0.5)
    assert client.ask("take", "alloc", 64 * MIB) == 0
    assert (client.ask("free"), client.ask("end_capture")) == (0, 0)
    assert ": 18 MiB is in host RAM" in parker.line()


@pytest.mark.parametrize(
    ("verb", "words"), [("capture", "a graph capture did not end"), ("work 7000", "did not end")]
)
def test_a_job_that_does_not_come_to_rest_goes_on_running(gpu, verb, words):
    client = loaded(gpu)
    assert client.ask(verb) == 0
    assert words in refusal(gpu, "park", "job")
    assert client.ask("check") == 0
    until(lambda: (entry(gpu)["state"], entry(gpu)["hindrance"]) == ("running", "busy"))


@real_beside_others
def test_memory_that_cannot_move_stays_and_is_named(gpu):
    client = loaded(gpu)
    assert client.ask("keep", "shared", 8 * MIB) == 0
    assert client.ask("keep", "managed", 16 * MIB) == 0
    assert client.ask("pool", "exportable_pool", 32 * MIB) == 0
    assert order(gpu, "park").endswith(
        "18 MiB is in host RAM; 56 MiB cannot move, since it is shared with other processes or "
        "managed or in the driver's pools, graphs or arrays.\n"
    )
    order(gpu, "wake")
    assert client.ask("check") == 0


def test_a_job_with_nothing_that_can_move_is_refused(gpu):
    client = gpu.client("2G", "--parkable", "--name", "job")
    assert client.ask("keep", "managed", 16 * MIB) == 0
    assert "its 16 MiB cannot move, since it is managed" in refusal(gpu, "park", "job")
    assert client.ask("check") == 0


def test_so_is_one_on_a_card_that_cannot_map_memory(machine):
    machine.add_cards(16384, no_virtual_memory=1)
    client = machine.client("2G", "--parkable", "--name", "job")
    assert client.ask("keep", "alloc", 16 * MIB) == 0
    assert "its 16 MiB cannot move" in refusal(machine, "park", "job")


def test_on_unified_memory_it_says_that_parking_frees_nothing(machine):
    machine.add_cards(16384, unified=1)
    client = machine.client("1G", "--parkable", "--name", "job")
    assert "parking frees nothing" in client.said()
    assert "parking frees nothing" in refusal(machine, "park", "job")
    until(lambda: entry(machine)["hindrance"] == "unified")


def test_every_process_and_card_parks_and_a_new_process_waits(machine):
    machine.add_cards(16384, 16384)
    job = machine.hold("4G", "--parkable", "--name", "job", "--gpus", 2)
    env = machine.environment_of(job)
    clients = [machine.client(env=env, context=False) for _ in range(3)]
    for index, client in enumerate(clients):
        for words in (f"device {index % 2}", "context", f"keep alloc {4 * MIB}"):
            assert client.ask(words) == 0
    assert "12 MiB is in host RAM" in order(machine, "park")
    leases = [device["leases"][0] for device in machine.devices()]
    assert sorted(each["parked_bytes"] for each in leases) == [4 * MIB, 8 * MIB]
    late = machine.client(env=env, context=False)
    late.tell("context")
    assert not late.has_spoken(0.4)
    order(machine, "wake")
    assert [late.line(), *(each.ask("check") for each in clients)] == ["0", 0, 0, 0]


def test_a_process_with_no_gate_prevents_parking(gpu):
    job = gpu.hold("4G", "--parkable", "--name", "job")
    env = gpu.environment_of(job)
    gpu.client(env=env | {"LD_PRELOAD": env["LD_PRELOAD"].replace("-park", "-preload")})
    assert "with no gate" in refusal(gpu, "park", "job")


def test_so_does_one_with_no_preload_from_its_start_to_its_end(gpu):
    script = 'read; "$0" "$1"; echo gone; cat'
    command = ["bash", "-c", script, PROGRAMS / "without_preload", PROGRAMS / "gpu_client"]
    job = gpu.launch("4G", "--parkable", "--name", "job", command=command)
    assert (job.ask(), job.ask("context")) == (0, 0)
    assert "with no gate" in refusal(gpu, "park", "job")
    time.sleep(1.2)  # two of the supervisor's readings
    os.kill(job.ask("pid"), signal.SIGTERM)
    assert job.line() == "gone"
    assert "parked in" in order(gpu, "park")


def test_a_context_that_was_slow_to_come_does_not_prevent_it(machine):
    machine.add_cards(16384, busy_ms=1300)
    loaded(machine)
    assert ": 18 MiB is in host RAM" in order(machine, "park")


def test_nor_does_a_process_that_is_slow_to_go(machine):
    machine.add_cards(16384, busy_ms=2500)
    never_reaps = ["sh", "-c", 'exec 3<&0; "$0" <&3 & exec sleep 60', PROGRAMS / "gpu_client"]
    job = machine.launch("4G", "--parkable", "--name", "job", command=never_reaps)
    assert (job.line(), job.ask("context")) == ("0", 0)
    os.kill(job.ask("pid"), signal.SIGKILL)
    time.sleep(1.2)
    assert "parked in" in order(machine, "park")


def test_only_a_parkable_job_has_a_gate_or_a_thread(gpu):
    def names(client):
        pid = client.ask("pid")
        threads = gpu.start("sh", "-c", f"cat /proc/{pid}/task/*/comm /proc/{pid}/maps")
        return set(re.findall(r"\S*vramlet-\w+(?:\.so)?$", threads.stdout.read().decode(), re.M))

    assert [name.rpartition("/")[2] for name in names(gpu.client("2G"))] == [
        "libvramlet-preload.so"
    ]
    assert "vramlet-park" in names(loaded(gpu))


def test_a_parkable_job_inside_a_plain_one_and_the_reverse(gpu):
    inner = ("--vram", "2G", "--name", "job", "--", PROGRAMS / "gpu_client")
    for outer_options, inner_options in (((), ("--parkable",)), (("--parkable",), ())):
        command = (gpu.vramlet, "run", *inner_options, *inner)
        client = gpu.launch("4G", "--name", "job", *outer_options, command=command)
        assert (client.line(), client.ask("context")) == ("0", 0)
        assert client.ask("keep", "alloc", 4 * MIB) == 0
        assert ": 4 MiB is in host RAM" in order(gpu, "park")
        order(gpu, "wake")
        assert (client.ask("check"), client.finish()) == (0, 0)
    both = gpu.run("4G", "--parkable", command=(gpu.vramlet, "run", "--parkable", *inner))
    assert (both.returncode, "leave out --parkable" in both.stderr) == (125, True)


def test_what_cannot_be_parked_is_named(gpu):
    gpu.hold("1G", "--name", "plain")
    for _ in range(2):
        gpu.hold("1G", "--name", "twin", "--parkable")
    assert "start it with vramlet run --parkable" in refusal(gpu, "park", "plain")
    assert "2 jobs are called" in refusal(gpu, "wake", "twin")
    assert '"\\x1b[2J"' in refusal(gpu, "park", "\x1b[2J")
    assert "parked" in order(gpu, "park", entry(gpu, "twin")["id"])
    for arguments in ((), ("a", "b"), ("--timeout", "soon", "a")):
        assert gpu.call("park", *arguments).returncode == 2
    for options in (("--park-when-idle", "0"), ("--parkable", "--gpu", "host:8G")):
        assert gpu.run("1G", *options).returncode == 125


@needs_root
def test_only_the_owner_and_root_may_park(gpu):
    loaded(gpu)
    gpu.open_to_all_users()
    for verb in ("park", "wake"):
        assert "only its owner or root" in refusal(gpu, verb, "job", user=NOBODY)
    (socket,) = gpu.ledger.glob("park.*")
    assert socket.stat().st_mode & 0o777 == 0o600
    await_state(gpu, "running")
