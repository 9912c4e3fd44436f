"""Whatever fails or dies while a job parks or wakes, no byte is lost and no room given twice."""

import fcntl
import itertools
import os
import random
import shutil
import signal
import time

import pytest

from harness import GIB, MIB, PATIENCE_SECONDS, is_gone, process_state, until
from parking import IDLE, await_state, entry, loaded, order, refusal, start_cache
from test_cap import card_use

WRITE_LOCK_OFFSET = 1024


def small_job(gpu):
    client = gpu.client("2G", "--parkable", "--name", "job")
    for kind in ("alloc", "twice", "sealed"):
        assert client.ask("keep", kind, 4 * MIB) == 0
    return client


def test_a_failure_at_any_step_of_a_park_leaves_the_job_running_and_whole(gpu):
    use, client = card_use(gpu), small_job(gpu)
    order(gpu, "park"), order(gpu, "wake")  # which loads the fingerprint's kernel
    refusals = 0
    for step in itertools.count(1):
        awake, failed_unmaps = use(), client.ask("failed_unmaps")
        client.ask("fail", step)
        result = gpu.call("park", "job")
        has_fired = client.ask("fired")
        assert has_fired or result.returncode == 0, result.stderr
        refusals += result.returncode
        if result.returncode == 0:
            order(gpu, "wake")
        assert client.ask("check") == 0, (step, result.stderr)
        assert gpu.device()["reserved_bytes"] == 2 * GIB
        # A park goes on past a window that the driver would not unmap.
        kept_a_window = result.returncode == 0 and client.ask("failed_unmaps") > failed_unmaps
        assert use() - awake <= (4 * MIB if kept_a_window else 0), step
        if not has_fired:
            break
    assert refusals > 20


def test_a_failure_at_any_step_of_a_wake_only_delays_it(gpu):
    client = small_job(gpu)
    for step in itertools.count(1):
        order(gpu, "park")
        client.ask("fail", step)
        order(gpu, "wake")
        has_fired = client.ask("fired")
        assert client.ask("check") == 0, step
        if not has_fired:
            break
    assert client.said().count("cannot wake yet") > 15


def test_a_wake_waits_for_memory_that_an_outsider_took_behind_the_ledgers_back(gpu):
    client = loaded(gpu)
    order(gpu, "park")
    outsider = gpu.client()
    assert outsider.ask("take", "alloc", outsider.ask("info")[1] - 4 * MIB) == 0
    waker = gpu.start(gpu.vramlet, "wake", "job")
    until(lambda: "outside the ledger" in waker.said())
    outsider.finish()
    assert (waker.wait(), client.ask("check")) == (0, 0)


@pytest.mark.parametrize("seed", range(6))
def test_a_process_that_is_killed_in_mid_park_takes_only_its_own_memory_along(gpu, seed):
    job = gpu.hold("4G", "--parkable", "--name", "job")
    victim, survivor = (gpu.client(env=gpu.environment_of(job)) for _ in range(2))
    assert survivor.ask("keep", "twice", 8 * MIB) == victim.ask("take", "alloc", 200 * MIB) == 0
    parker = gpu.start(gpu.vramlet, "park", "job")
    time.sleep(random.Random(seed).random() * 0.2)
    victim.kill()
    if parker.wait() == 0:
        until(lambda: entry(gpu)["parked_bytes"] == 8 * MIB)
    order(gpu, "wake")
    assert survivor.ask("check") == 0


@pytest.mark.parametrize("seed", range(6))
def test_a_job_whose_run_is_killed_in_mid_park_wakes_by_itself(gpu, seed):
    client = loaded(gpu, "8G")
    assert client.ask("take", "alloc", 200 * MIB) == 0
    gpu.start(gpu.vramlet, "park", "job")
    time.sleep(random.Random(seed).random() * 0.3)
    client.kill()
    assert (client.ask("check"), client.ask("drop")) == (0, 0)
    assert gpu.device()["reserved_bytes"] == 8 * GIB


def test_with_no_run_it_still_waits_for_room(gpu):
    client = loaded(gpu, "8G")
    order(gpu, "park")
    client.kill()
    client.wait()
    trainer = gpu.hold("8G")
    assert "can only wake by itself" in refusal(gpu, "wake", "job")
    client.tell("check")
    assert not client.has_spoken(0.5)
    trainer.finish()
    assert client.line() == "0"
    assert (entry(gpu)["state"], gpu.device()["reserved_bytes"]) == ("running", 8 * GIB)


@pytest.mark.parametrize("other", ["cache", "idle server"])
def test_with_no_run_others_still_give_way_to_it(gpu, other):
    client = loaded(gpu, "9G")
    order(gpu, "park")
    client.kill()
    start_cache(gpu) if other == "cache" else loaded(gpu, "9G", *IDLE, name="server")
    assert client.ask("check") == 0
    assert gpu.device()["queue"] == []


def park_two_workers(gpu, size):
    job = gpu.hold(size, "--parkable", "--name", "job")
    workers = [gpu.client(env=gpu.environment_of(job)) for _ in range(2)]
    assert [worker.ask("take alloc", 64 * MIB) for worker in workers] == [0, 0]
    order(gpu, "park")
    job.kill()
    return workers


def test_with_no_run_a_range_keeps_the_room_of_all_until_each_has_woken(gpu):
    first, second = park_two_workers(gpu, "1G..12G")
    awake_bytes = gpu.device()["reserved_bytes"] + 128 * MIB
    assert (first.ask("work", 1), first.ask("free")) == (0, 0)
    until(lambda: entry(gpu)["swapped_bytes"] == 64 * MIB)
    assert gpu.device()["reserved_bytes"] == awake_bytes
    assert (second.ask("work", 1), second.ask("free")) == (0, 0)
    until(lambda: gpu.device()["reserved_bytes"] == awake_bytes - 128 * MIB)


def test_with_no_run_a_process_that_is_stopped_in_the_queue_holds_up_no_sibling(gpu):
    first, second = park_two_workers(gpu, "9G")
    blocker = gpu.hold("9G")
    first.tell("work", 1)
    until(lambda: gpu.device()["queue"])
    (record,) = gpu.ledger.glob(f"lease.{entry(gpu)['id']}.*")
    with record.open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 1, WRITE_LOCK_OFFSET)  # or it could stop within one look
        first.send_signal(signal.SIGSTOP)
        until(lambda: process_state(first.pid) == "T")
    assert (blocker.finish(), second.ask("work", 1)) == (0, 0)


def test_a_job_whose_memory_will_not_come_back_gives_up_its_room_and_wakes_later(gpu):
    faults = gpu.folder / "faults"
    training = loaded(gpu, "9G", env={"FAKE_GPU_FAULTS": str(faults)})
    assert training.ask("take", "alloc", 6 * GIB) == 0
    faults.write_text("m")
    server = loaded(gpu, "9G", *IDLE, "--priority", 1, name="server")
    until(lambda: "cannot wake" in training.said())
    assert server.ask("check") == 0
    faults.write_text("")
    assert training.ask("check") == 0
    assert len(training.said().splitlines()) == 1


def test_a_whole_job_that_is_killed_while_parked_leaves_nothing(gpu):
    client = loaded(gpu, "8G")
    pid = client.ask("pid")
    order(gpu, "park")
    os.killpg(client.pid, signal.SIGKILL)
    until(lambda: is_gone(pid) and not gpu.device()["leases"])
    assert not list(gpu.ledger.iterdir())


def test_a_stopped_process_is_not_parked(gpu):
    client = loaded(gpu)
    pid = client.ask("pid")
    os.kill(pid, signal.SIGSTOP)
    assert "is stopped" in refusal(gpu, "park", "job")
    os.kill(pid, signal.SIGCONT)
    assert (client.ask("check"), entry(gpu)["state"]) == (0, "running")


def park_slowly(gpu, size_bytes):
    """It returns once the copy has begun, which goes on until the file is emptied."""
    faults = gpu.folder / "faults"
    client = gpu.client("4G", "--parkable", "--name", "job", env={"FAKE_GPU_FAULTS": str(faults)})
    assert client.ask("take alloc", size_bytes) == client.ask("keep alloc", 2 * MIB) == 0
    faults.write_text("s")
    command = gpu.start(gpu.vramlet, "park", "job")
    until(lambda: "S" in faults.read_text())
    return client, command, faults


def test_a_slow_copy_on_a_busy_machine_still_parks(gpu):
    _, command, faults = park_slowly(gpu, 256 * MIB)
    time.sleep(10)
    faults.write_text("")
    assert (command.wait(), command.said()) == (0, "")


def test_a_process_that_is_stopped_in_a_long_copy_is_noticed_long_before_its_end(gpu):
    client, command, _ = park_slowly(gpu, GIB)
    os.kill(client.ask("pid"), signal.SIGSTOP)
    assert command.wait(PATIENCE_SECONDS) == 1
    assert "is stopped" in command.said()


def test_a_wake_that_is_ordered_during_a_slow_park_stands(gpu):
    client, command, faults = park_slowly(gpu, 16 * MIB)
    assert gpu.call("wake", "job", "--timeout", "200ms").returncode == 1
    faults.write_text("")
    assert (command.wait(), client.ask("take alloc", MIB)) == (0, 0)


def test_an_order_stands_if_the_command_gives_up_before_it_is_heard(gpu):
    client = loaded(gpu)
    for verb, state in (("park", "parked"), ("wake", "running")):
        client.send_signal(signal.SIGSTOP)
        os.waitpid(client.pid, os.WUNTRACED)
        for _ in range(2):
            assert "will go on trying" in refusal(gpu, verb, "job", "--timeout", "0")
        client.send_signal(signal.SIGCONT)
        await_state(gpu, state)
    assert client.ask("check") == 0


def test_it_outlives_its_folder_its_descriptors_and_a_fork(gpu):
    client = loaded(gpu)
    assert client.ask("fork") > 0
    order(gpu, "park")
    shutil.rmtree(gpu.ledger, ignore_errors=True)  # the job may be writing in it again already
    until(lambda: list(gpu.ledger.glob("park.*")) and list(gpu.ledger.glob("lease.*")))
    assert client.ask("close_descriptors") == 0
    await_state(gpu, "parked")
    order(gpu, "wake")
    assert client.ask("check") == 0
    until(lambda: "18 MiB is in host RAM" in gpu.call("park", "job").stdout)


def test_a_parked_lease_that_lapses_gets_no_promise_back(gpu):
    client = loaded(gpu, "8G", "--lease-length", "1s")
    order(gpu, "park")
    os.killpg(client.pid, signal.SIGSTOP)
    time.sleep(1.2)
    os.killpg(client.pid, signal.SIGCONT)
    time.sleep(0.6)
    assert gpu.device()["reserved_bytes"] < GIB


@pytest.mark.parametrize("moment", ["queued", "copying"])
@pytest.mark.parametrize("ending", ["exit", "signal"])
def test_a_process_that_ends_while_it_wakes_gets_no_word_of_a_failed_wake(gpu, moment, ending):
    faults = gpu.folder / "faults"
    client = loaded(gpu, "8G", env={"FAKE_GPU_FAULTS": str(faults)})
    pid = client.ask("pid")
    order(gpu, "park")
    if moment == "queued":
        gpu.hold("8G")
    faults.write_text("s")
    gpu.start(gpu.vramlet, "wake", "job")
    until(lambda: gpu.device()["queue"] if moment == "queued" else "S" in faults.read_text())
    if ending == "exit":
        client.tell("exit 0")
        time.sleep(0.1)
    else:
        os.kill(pid, signal.SIGTERM)
    faults.write_text("")
    assert (client.wait() == 0, client.said()) == (ending == "exit", "")


def start_slow_to_exit(gpu):
    """A job of two processes. The first dies of any call to the driver during its exit."""
    faults = gpu.folder / "faults"
    faults.write_text("x")
    env = gpu.environment_of(gpu.hold("4G", "--parkable", "--name", "job"))
    workers = gpu.client(env=env | {"FAKE_GPU_FAULTS": str(faults)}), gpu.client(env=env)
    assert [worker.ask("keep alloc", 4 * MIB) for worker in workers] == [0, 0]
    return *workers, faults


def test_a_process_that_exits_once_a_park_has_begun_is_left_alone(gpu):
    ending, other, faults = start_slow_to_exit(gpu)
    assert other.ask("capture") == 0  # which holds the park up
    command = gpu.start(gpu.vramlet, "park", "job")
    assert not command.has_spoken(0.5)
    ending.tell("exit 0")
    until(lambda: "X" in faults.read_text())
    assert other.ask("end_capture") == 0
    assert ending.wait() == 0
    command.wait()
    order(gpu, "wake")
    assert other.ask("check") == 0


def test_a_parked_process_that_exits_is_not_woken(gpu):
    ending, other, faults = start_slow_to_exit(gpu)
    order(gpu, "park")
    ending.tell("exit 0")
    until(lambda: "X" in faults.read_text())
    order(gpu, "wake")
    assert (ending.wait(), other.ask("check")) == (0, 0)
