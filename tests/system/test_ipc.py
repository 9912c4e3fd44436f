"""Legacy CUDA IPC in parkable jobs. Much also runs on a real card."""

import itertools
import os
import random
import signal
import time

import pytest

from harness import MIB, NOBODY, is_gone, needs_root, until
from parking import IDLE, await_state, entry, order
from test_cap import WAYS, card_use

real_too = pytest.mark.real_too
real_beside_others = pytest.mark.real_beside_others
INVALID_VALUE, OUT_OF_MEMORY, NOT_SUPPORTED = 1, 2, 801
NEEDS_VRAMLET = "a process that opens one needs vramlet too"


class Job:
    """A parkable job, to which a test adds processes."""

    def __init__(self, machine, *options, size="3G", name="job"):
        self.machine = machine
        self.shell = machine.hold(size, "--parkable", "--name", name, *options)
        self.env = machine.environment_of(self.shell)

    def process(self, **more):
        return self.machine.client(env=self.env, **more)


@pytest.fixture
def share(machine):
    """Has a process allocate, fill with seed 1, and write the handle to the file that it gives."""
    numbers = itertools.count()

    def make(owner, size_bytes):
        path = machine.folder / f"handle{next(numbers)}"
        assert owner.ask("ipc_share", path, size_bytes, 1) == 0, owner.said()
        return path

    return make


def pass_on(path, writer, reader, seed):
    assert (writer.ask("ipc_write", path, seed), reader.ask("ipc_read", path, seed)) == (0, 0)


def opened(importer, path, seed=1):
    assert importer.ask("ipc_open", path) == 0, importer.said()
    assert importer.ask("ipc_read", path, seed) == 0
    return importer


def charged(machine, name="job"):
    return entry(machine, name)["actual_bytes"]


@real_beside_others
@pytest.mark.parametrize("way", WAYS)
def test_what_a_job_shares_moves_with_all_of_its_mappings(gpu, share, way):
    job = Job(gpu)
    first, second = job.process(way=way), job.process(way=way)
    shared = [(first, second, share(first, size)) for size in (1000, 3000, 5 * MIB + 1)]
    shared.append((second, first, share(second, 4 * MIB)))
    for _, importer, path in shared:
        opened(importer, path)
    for seed in (2, 4):
        assert order(gpu, "park").endswith(": 12 MiB is in host RAM.\n")
        order(gpu, "wake")
        for owner, importer, path in shared:
            assert importer.ask("ipc_read", path, seed - 1) == 0
            pass_on(path, importer, owner, seed)
            pass_on(path, owner, importer, seed + 1)
    assert [importer.ask("ipc_close", path) for _, importer, path in shared] == [0] * 4
    assert (first.finish(), second.finish(), first.said() + second.said()) == (0, 0, "")


def test_an_importers_change_counts_in_a_partial_swap_though_the_owner_did_nothing(gpu, share):
    job = Job(gpu)
    owner, importer = job.process(), job.process()
    paths = [share(owner, 4 * MIB) for _ in range(4)]
    for path in paths:
        opened(importer, path)
    order(gpu, "park"), order(gpu, "wake")
    size = gpu.device()["capacity_bytes"] - charged(gpu) + 8 * MIB
    for seed in (2, 3):
        assert [importer.ask("ipc_write", path, seed) for path in paths] == [0] * 4
        waiter = gpu.hold(f"{size}B", "--priority", 1)
        assert (entry(gpu)["swapped_bytes"], waiter.finish()) == (8 * MIB, 0)
        for reader in (owner, importer):
            assert [reader.ask("ipc_read", path, seed) for path in paths] == [0] * 4


@real_too
def test_shared_memory_is_charged_once_and_leaves_the_card(gpu, share):
    job = Job(gpu, size="4G")
    owner, importer = job.process(), job.process()
    use, contexts = card_use(gpu), charged(gpu)
    path = share(owner, 130 * MIB)
    descriptors = len(os.listdir(f"/proc/{importer.pid}/fd"))
    opened(importer, path)
    assert len(os.listdir(f"/proc/{importer.pid}/fd")) <= descriptors + 1
    assert importer.ask("take", "alloc", 2 * MIB) == 0
    assert charged(gpu) - contexts == pytest.approx(132 * MIB, abs=16 * MIB)
    order(gpu, "park")
    assert max(use(), charged(gpu) - contexts) < 64 * MIB
    order(gpu, "wake")
    assert importer.ask("ipc_read", path, 1) == 0
    pass_on(path, importer, owner, 2)


@real_beside_others
def test_a_handle_that_is_opened_twice_needs_two_closes(gpu, share):
    job = Job(gpu)
    owner, importer = job.process(), job.process()
    path = share(owner, MIB)
    opened(importer, path)
    assert (importer.ask("ipc_open", path, 1), importer.ask("ipc_close", path)) == (0, 0)
    pass_on(path, owner, importer, 2)
    assert importer.ask("ipc_close", path) == 0
    assert importer.ask("ipc_close", path) != 0
    opened(importer, path, 2)


@real_beside_others
@pytest.mark.parametrize("ending", ["ipc_close", "kill", "reset"])
@pytest.mark.parametrize("options", [(), ("--parkable",)])
def test_what_an_outsider_has_open_stays_until_it_lets_go(gpu, share, options, ending):
    owner = Job(gpu).process()
    path, _ = share(owner, 4 * MIB), share(owner, 6 * MIB)
    outsider = opened(gpu.client("1G", "--name", "other", *options), path)
    assert order(gpu, "park").endswith(
        "6 MiB is in host RAM; 4 MiB cannot move, since it is shared with other processes.\n"
    )
    assert outsider.ask("ipc_write", path, 2) == 0
    if options:
        order(gpu, "park", "other")
        order(gpu, "wake", "other")
    order(gpu, "wake")
    assert owner.ask("ipc_read", path, 2) == 0
    pass_on(path, owner, outsider, 3)
    child = outsider.ask("fork")
    if ending == "kill":
        os.kill(outsider.ask("pid"), signal.SIGKILL)
    else:
        assert outsider.ask(ending, path) == 0
    until(lambda: (order(gpu, "park"), order(gpu, "wake"))[0].endswith("10 MiB is in host RAM.\n"))
    assert owner.ask("ipc_read", path, 3) == 0
    assert not is_gone(child)


@real_beside_others
def test_an_importer_without_vramlet_gets_an_error_and_the_exporter_says_why(gpu, share):
    owner, importer = gpu.client("1G", "--parkable"), gpu.client()
    for size in (1000, MIB, 4 * MIB) * 20:
        assert importer.ask("ipc_open", share(owner, size)) == INVALID_VALUE
    assert (importer.ask("keep", "alloc", MIB), importer.ask("check")) == (0, 0)
    assert owner.finish() == 0
    (line,) = owner.said().splitlines()
    assert NEEDS_VRAMLET in line


def test_so_does_an_exporter_that_goes_on_waiting(gpu, share):
    owner = gpu.client("1G", "--parkable")
    share(owner, MIB)
    until(lambda: NEEDS_VRAMLET in owner.said(), 120)
    assert (owner.finish(), len(owner.said().splitlines())) == (0, 1)


@real_beside_others
@pytest.mark.parametrize("options", [(), ("--parkable",)])
def test_the_drivers_own_handles_pass_through(gpu, share, options):
    importer = gpu.client("1G", *options)
    for owner in (gpu.client(), gpu.client("1G")):
        path = share(owner, MIB)
        assert b"vramlet" not in path.read_bytes()
        assert (importer.ask("ipc_open", path), importer.ask("ipc_close", path)) == (0, 0)
    assert importer.said() == ""


@real_beside_others
def test_a_freed_allocation_cannot_be_opened_though_its_address_is_in_use_again(gpu, share):
    job = Job(gpu)
    owner, importer = job.process(), job.process()
    neighbour, freed = share(owner, 1000), share(owner, 1000)
    assert owner.ask("ipc_free", freed) == 0
    successor = share(owner, 1000)
    assert importer.ask("ipc_open", freed) == INVALID_VALUE
    assert "its memory has been freed" in importer.said()
    opened(opened(importer, neighbour), successor)


def test_no_damaged_ticket_opens(gpu, share):
    job = Job(gpu)
    owner, importer = job.process(), job.process()
    path = share(owner, MIB)
    sound = path.read_bytes()
    for at in range(64):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 2]) + sound[at + 1 :])
        assert importer.ask("ipc_open", path) == (NOT_SUPPORTED if 12 <= at < 16 else INVALID_VALUE)
    assert "it is of version 3, and this vramlet knows 1" in importer.said()
    path.write_bytes(sound)
    opened(importer, path)


@real_beside_others
def test_what_its_owner_frees_first_is_charged_and_moves_until_it_is_closed(gpu, share):
    job = Job(gpu)
    owner, importer = job.process(), job.process()
    path = share(owner, 64 * MIB)
    opened(importer, path)
    before = charged(gpu)
    assert owner.ask("ipc_free", path) == 0
    assert charged(gpu) == pytest.approx(before, abs=16 * MIB)
    assert "64 MiB is in host RAM" in order(gpu, "park")
    order(gpu, "wake")
    assert importer.ask("ipc_read", path, 1) == 0
    before = charged(gpu)
    assert importer.ask("ipc_close", path) == 0
    until(lambda: charged(gpu) <= before - 48 * MIB)


@real_beside_others
def test_what_a_dead_owner_leaves_stays_and_is_charged_to_the_importer(gpu, share):
    job = Job(gpu)
    owner, importer = job.process(), job.process()
    path, unopened = share(owner, 64 * MIB), share(owner, MIB)
    assert opened(importer, path).ask("keep", "alloc", 2 * MIB) == 0
    owner.kill()
    owner.wait()
    assert importer.ask("ipc_open", unopened) == INVALID_VALUE
    assert "its owner has ended" in importer.said()
    assert order(gpu, "park").endswith(
        "2 MiB is in host RAM; 64 MiB cannot move, since it is shared with other processes.\n"
    )
    order(gpu, "wake")
    assert importer.ask("ipc_read", path, 1) == 0
    before = charged(gpu)
    assert importer.ask("ipc_close", path) == 0
    assert charged(gpu) == before - 64 * MIB


@pytest.mark.parametrize("victim", [0, 1])
def test_the_job_wakes_though_one_end_died_while_it_was_parked(gpu, share, victim):
    job = Job(gpu)
    ends = owner, importer = job.process(), job.process()
    path = share(owner, 4 * MIB)
    opened(importer, path)
    order(gpu, "park")
    ends[victim].kill()
    ends[victim].wait()
    order(gpu, "wake")
    if victim:
        assert owner.ask("ipc_read", path, 1) == 0
        assert "4 MiB is in host RAM" in order(gpu, "park")
    else:
        assert importer.ask("ipc_read", path, 1) == INVALID_VALUE
        assert "4 MiB that this process has open by CUDA IPC is gone" in importer.said()
        assert importer.ask("ipc_close", path) == 0


@real_beside_others
def test_a_parked_job_closes_and_frees_without_waking(gpu, share):
    job = Job(gpu)
    owner, importer = job.process(), job.process()
    path = share(owner, 4 * MIB)
    opened(importer, path)
    order(gpu, "park")
    assert (importer.ask("ipc_close", path), owner.ask("ipc_free", path)) == (0, 0)
    order(gpu, "wake")
    assert ": 0 B is in host RAM" in order(gpu, "park")


@real_beside_others
def test_opens_at_random_moments_of_parks_lose_nothing(gpu, share):
    job = Job(gpu, size="4G")
    owner = job.process()
    importers = {share(owner, 3 * MIB): job.process(), share(owner, 1000): gpu.client("1G")}
    share(owner, 2 * MIB)
    for path, importer in importers.items():
        importer.tell("ipc_reopen", path, 1)
    rng = random.Random(1)
    for _ in range(25):
        time.sleep(rng.random() * 0.05)
        order(gpu, "park")
        order(gpu, "wake")
    for path, importer in importers.items():
        path.unlink()
        seed = int(importer.line())
        assert seed > 1, importer.said()
        assert owner.ask("ipc_read", path, seed) == 0


def test_an_outsiders_open_wakes_an_idle_job_and_waits_for_one_parked_by_hand(gpu, share):
    owner = gpu.client("9G", "--name", "job", *IDLE)
    path, second = share(owner, 4 * MIB), share(owner, 4 * MIB)
    assert gpu.run("9G").returncode == 0
    await_state(gpu, "parked")
    outsider = opened(gpu.client("1G"), path)
    order(gpu, "park")
    outsider.tell("ipc_open", second)
    assert not outsider.has_spoken(0.4)
    order(gpu, "wake")
    assert (outsider.line(), outsider.ask("ipc_read", second, 1)) == ("0", 0)


def test_a_job_parks_while_it_waits_for_anothers_memory(gpu, share):
    path = share(Job(gpu).process(), 4 * MIB)
    outsider = gpu.client("1G", "--parkable", "--name", "other")
    order(gpu, "park")
    outsider.tell("ipc_open", path)
    assert not outsider.has_spoken(0.2)
    for verb, name in (("park", "other"), ("wake", "job"), ("wake", "other")):
        order(gpu, verb, name)
    assert (outsider.line(), outsider.ask("ipc_read", path, 1)) == ("0", 0)


def test_without_its_supervisor_an_importers_call_wakes_the_owner_too(gpu, share):
    job = Job(gpu)
    owner, importer = job.process(), job.process()
    path = share(owner, 4 * MIB)
    opened(importer, path)
    order(gpu, "park")
    job.shell.kill()
    assert importer.ask("ipc_read", path, 1) == 0
    pass_on(path, importer, owner, 2)


@pytest.mark.parametrize("verb", ["park", "wake"])
@pytest.mark.parametrize("failing", [0, 1])
def test_both_ends_have_the_same_memory_whichever_call_of_a_move_fails(gpu, share, verb, failing):
    job = Job(gpu)
    ends = owner, importer = job.process(), job.process()
    path = share(owner, 2 * MIB)
    opened(importer, path)
    for nth in itertools.count(1):
        if verb == "wake":
            order(gpu, "park")
        assert ends[failing].ask("fail", nth) == 0
        gpu.call(verb, "job")
        has_fired = ends[failing].ask("fired")
        order(gpu, "wake")
        assert importer.ask("ipc_read", path, nth) == 0
        pass_on(path, importer, owner, nth + 1)
        if not has_fired:
            break
    assert nth > 3


def test_the_importer_may_be_on_a_card_that_reaches_the_owners(machine, share):
    machine.add_cards(4096, 4096)
    job = Job(machine, "--gpus", 2, size="2G")
    owner, importer = job.process(), job.process(context=False)
    assert (importer.ask("device", 1), importer.ask("context")) == (0, 0)
    path = share(owner, 4 * MIB)
    opened(importer, path)
    order(machine, "park")
    order(machine, "wake")
    pass_on(path, importer, owner, 2)


@needs_root
@pytest.mark.parametrize(("owner_uid", "importer_uid"), [(NOBODY, 0), (0, NOBODY), (NOBODY, 1)])
def test_only_the_owners_user_and_root_may_open(gpu, share, owner_uid, importer_uid):
    gpu.folder.chmod(0o1777)
    owner, importer = gpu.client("1G", "--parkable"), gpu.client("1G")
    (gpu.folder / "books").chmod(0o666)
    assert (owner.ask("setuid", owner_uid), importer.ask("setuid", importer_uid)) == (0, 0)
    path = share(owner, MIB)
    assert importer.ask("ipc_open", path) == (INVALID_VALUE if importer_uid else 0)
    assert ("is another user" in importer.said()) == bool(importer_uid)
