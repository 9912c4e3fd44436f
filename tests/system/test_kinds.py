"""Every kind of lease beside every other, on a card whose capacity is 13.6 GiB."""

import os
import shutil
import signal
import sys
import time

import pytest

from harness import BUILD, GIB, IS_REAL, IS_SANITIZED, MIB, NOBODY, PROGRAMS, needs_root, until
from parking import IDLE, KERNEL_BYTES, await_state, entry, lapse, loaded, start_cache

OUT_OF_MEMORY = 2
NO_ROOM = 124
PENDING = -1
CONTEXT = 518 * MIB
BUSY = ("--park-when-idle", "1h")

# Each holder has, and each waiter wants, at least 9 GiB, so one must give way or the other wait.
JOBS = {
    "rigid": ("9G",),
    "range": ("9G..12G",),
    "all": ("all",),
    "parkable": ("9G", "--parkable"),
    "parkable all": ("all", "--parkable"),
    "busy server": ("9G", *BUSY),
    "idle server": ("9G", *IDLE),
}
WAITERS = [*JOBS.keys() - {"busy server"}, "elastic", "growing range"]
# The lowest priority of a waiter to which a holder of priority 0 gives way.
GIVES_WAY_FROM = {
    "rigid": None,
    "range": None,
    "grown range": None,
    "all": None,
    "elastic": 0,
    "parkable": 1,
    "parkable all": 1,
    "busy server": 1,
    "idle server": 0,
}


@pytest.fixture(autouse=True)
def same_capacity(gpu):
    if IS_REAL:
        gpu.settle(f"reserve_factor = {13.6 * GIB / gpu.device()['total_bytes']:.6f}")
    gpu.capacity = gpu.device()["capacity_bytes"]


def start_holder(gpu, kind):
    if kind == "elastic":
        return start_cache(gpu)
    size, *options = JOBS.get(kind, ("1G..12G",))
    holder = gpu.client(size, "--name", "holder", *options)
    assert holder.ask("keep alloc", 4 * MIB) == 0
    if kind == "grown range":
        assert holder.ask("take alloc", 9 * GIB) == 0
    if kind == "idle server":
        until(lambda: "idle, parkable" in entry(gpu, "holder")["notes"])
    return holder


def start_waiter(gpu, kind, priority):
    """Its next line says that it has its room."""
    if kind == "elastic":
        waiter = gpu.library()
        waiter.tell("elastic", 9 * GIB, priority)
        return waiter
    size, *options = JOBS[kind]
    return gpu.submit(size, "--priority", priority, *options)


def check_holder_goes_on(gpu, kind, holder, may_say=""):
    if kind == "elastic":
        until(lambda: gpu.device()["reserved_bytes"] == gpu.capacity)
    else:
        assert holder.ask("check") == 0
    assert holder.finish() == 0
    assert [line for line in holder.said().splitlines() if not may_say or may_say not in line] == []


def check_growth(gpu, kind, priority, gives_way):
    """A growth never waits for a job to end."""
    holder = start_holder(gpu, kind)
    grower = gpu.submit("1G..12G", "--priority", priority) if kind.endswith("all") else None
    if grower and not gives_way:  # not even its floor fits
        until(lambda: gpu.device()["queue"])
        assert not grower.has_spoken(0.5)
        return
    if grower:
        assert (bool(grower.line()), grower.finish()) == (True, 0)
    grower = gpu.client("1G..12G", "--priority", priority)
    assert grower.ask("take alloc", 9 * GIB) == (0 if gives_way else OUT_OF_MEMORY)
    assert gpu.device()["reserved_bytes"] <= gpu.capacity
    assert grower.finish() == 0
    check_holder_goes_on(gpu, kind, holder)


@pytest.mark.parametrize("waiter_kind", sorted(WAITERS))
@pytest.mark.parametrize(
    ("holder_kind", "priority"),
    [
        (kind, priority)
        for kind, lowest in GIVES_WAY_FROM.items()
        for priority in {None: [1], 0: [0], 1: [0, 1]}[lowest]  # on each side of its limit
    ],
)
def test_each_pair(gpu, holder_kind, waiter_kind, priority):
    gives_way = GIVES_WAY_FROM[holder_kind] == priority
    if waiter_kind == "growing range":
        check_growth(gpu, holder_kind, priority, gives_way)
        return
    holder = start_holder(gpu, holder_kind)
    waiter = start_waiter(gpu, waiter_kind, priority)
    if gives_way and not (holder_kind == "elastic" and waiter_kind.endswith("all")):
        assert waiter.line()
        assert gpu.device()["reserved_bytes"] <= gpu.capacity
        assert waiter.finish() == 0
        # Nobody expects a floor to end, so on a slow machine the holder has had time to say so.
        may_say = "cannot wake yet" if waiter_kind == "elastic" else ""
        check_holder_goes_on(gpu, holder_kind, holder, may_say)
    else:
        until(lambda: gpu.device()["queue"])
        assert not waiter.has_spoken(0.4)
        assert [each["state"] for each in gpu.device()["leases"]] == ["running"]
        check_holder_goes_on(gpu, holder_kind, holder)
        assert waiter.line()


@pytest.mark.real_too
@pytest.mark.parametrize("kind", ["elastic", "parkable"])
def test_a_range_grows_into_the_room_of_those_that_give_way(gpu, kind):
    check_growth(gpu, kind, 1, gives_way=True)


def states_during(gpu, name, seconds):
    deadline = time.monotonic() + seconds
    states = set()
    while time.monotonic() < deadline:
        states.add(entry(gpu, name)["state"])
        time.sleep(0.05)
    return states


def test_a_job_that_has_parked_stays_so_while_a_slower_one_parks_for_the_same_waiter(gpu):
    loaded(gpu, "6G", name="quick")
    assert loaded(gpu, "6G", name="slow").ask("work", 2500) == 0
    urgent = gpu.submit("12G", "--priority", 1)
    await_state(gpu, "parked", "quick")
    assert states_during(gpu, "quick", 1) == {"parked"}
    assert urgent.line()


@pytest.mark.real_too
def test_a_job_with_the_whole_card_resumes_when_the_server_is_idle_again(gpu):
    training = loaded(gpu, "all")
    server = loaded(gpu, "4G", *IDLE, "--priority", 1, "--service", name="server")
    for _ in range(2):
        assert training.ask("check") == 0
        assert entry(gpu)["budget_bytes"] == gpu.capacity - entry(gpu, "server")["reserved_bytes"]
        assert server.ask("check") == 0


def test_so_does_one_whose_budget_is_the_capacity(gpu):
    training = loaded(gpu, "100%")
    server = loaded(gpu, "4G", *IDLE, "--priority", 1, "--service", name="server")
    for _ in range(2):
        assert training.ask("check") == 0
        assert gpu.device()["reserved_bytes"] == gpu.capacity + CONTEXT + KERNEL_BYTES
        assert server.ask("check") == 0
    assert training.said() == ""


def test_one_whose_quota_a_service_keeps_it_from_says_so(gpu):
    gpu.settle("user_quota = 80%\n")
    training = loaded(gpu, "80%")
    server = loaded(gpu, "2G", *IDLE, "--priority", 1, "--service", name="server")
    until(lambda: "cannot wake yet" in training.said())
    assert "user_quota" in training.said()
    assert (server.finish(), training.ask("check")) == (0, 0)


def test_a_job_resumes_and_stays_when_a_cache_will_not_shrink_for_the_same_waiter(gpu):
    training = loaded(gpu, "6G")
    cache = start_cache(gpu)
    assert cache.ask("stick", 7 * GIB) == 0
    urgent = gpu.enqueue("10G", "--priority", 1)
    until(lambda: any(each["overdue"] for each in gpu.device()["leases"]))
    assert training.ask("check") == 0
    await_state(gpu, "running")
    assert states_during(gpu, "job", 4) == {"running"}
    assert cache.ask("stick", 0) == 0
    assert urgent.line()


def test_a_server_answers_in_a_protected_waiters_room_and_then_gives_way_even_when_busy(gpu):
    gpu.settle("patience = 0s\n")
    server = loaded(gpu, "6G", *IDLE, "--service")
    earlier = gpu.hold("6G")
    gpu.hold("6G").finish()
    large = gpu.enqueue("12G")
    assert (entry(gpu)["state"], server.ask("check"), server.ask("spin")) == ("parked", 0, 0)
    assert gpu.run("2G", "--no-wait").returncode == NO_ROOM
    earlier.finish()
    assert large.line()


def test_a_growth_holds_up_no_other_thread_and_fails_once_the_cache_is_overdue(gpu):
    grower = gpu.client("1G..12G")
    cache = start_cache(gpu)
    assert (cache.ask("stick", 12 * GIB), grower.ask("begin_take alloc", 4 * GIB)) == (0, 0)
    (request,) = until(lambda: gpu.device()["queue"])
    assert request["waking"] is False
    assert (grower.ask("take alloc", MIB), grower.ask("taken")) == (0, PENDING)
    until(lambda: grower.ask("taken") != PENDING)
    assert (grower.ask("taken"), gpu.device()["queue"]) == (OUT_OF_MEMORY, [])


def test_a_job_parks_only_once_for_allocations_that_a_cache_keeps_from_fitting(gpu):
    grower = gpu.client("1G..12G", "--priority", 1)
    loaded(gpu, "5G")
    cache = start_cache(gpu)
    assert (cache.ask("stick", 7 * GIB), grower.ask("take alloc", 8 * GIB)) == (0, OUT_OF_MEMORY)
    await_state(gpu, "running")
    assert grower.ask("begin_take alloc", 8 * GIB) == 0
    assert states_during(gpu, "job", 2) == {"running"}
    until(lambda: grower.ask("taken") == OUT_OF_MEMORY)
    assert (cache.ask("stick", 0), grower.ask("take alloc", 8 * GIB)) == (0, 0)


def test_a_growth_makes_a_job_that_could_not_park_try_again(gpu):
    training = loaded(gpu, "9G")
    grower = gpu.client("1G..12G", "--priority", 1)
    assert (training.ask("work", 7000), grower.ask("take alloc", 8 * GIB)) == (0, OUT_OF_MEMORY)
    assert entry(gpu)["hindrance"] == "busy"
    until(lambda: grower.ask("take alloc", 8 * GIB) == 0)


def outcome(client):
    until(lambda: client.ask("taken") != PENDING)
    return client.ask("taken")


def test_a_pause_does_not_use_up_a_growths_time(gpu):
    gpu.settle("reserve_factor = 0.2\n")  # so that it may wait for 13 s
    grower = gpu.client("1G..3G")
    cache = start_cache(gpu, floor=256 * MIB)
    assert (cache.ask("stick", 2 * GIB), grower.ask("begin_take alloc", GIB)) == (0, 0)
    until(lambda: list(gpu.ledger.glob("wait.*")))  # quick, since a stuck cache soon ends the wait
    os.killpg(grower.pid, signal.SIGSTOP)
    assert cache.ask("stick", 0) == 0
    time.sleep(14)
    os.killpg(grower.pid, signal.SIGCONT)
    assert outcome(grower) == 0


def test_a_growth_goes_on_waiting_when_the_folder_is_removed(gpu):
    grower = gpu.client("1G..12G", "--priority", 1)
    holder = loaded(gpu, "12G")
    assert (holder.ask("work", 2500), grower.ask("begin_take alloc", 2 * GIB)) == (0, 0)
    until(lambda: gpu.device()["queue"] or grower.ask("taken") != PENDING)
    shutil.rmtree(gpu.ledger, ignore_errors=True)
    assert outcome(grower) == 0


def test_a_cache_gives_way_to_a_job_whose_lease_has_lapsed(gpu):
    client = gpu.client("8G", "--name", "job", "--lease-length", "1s")
    lapse(gpu, client)
    start_cache(gpu)
    os.killpg(client.pid, signal.SIGCONT)
    assert client.ask("take alloc", GIB) == 0


def test_several_processes_of_such_a_job_need_its_room_only_once(gpu):
    job = gpu.hold("8G", "--name", "job", "--lease-length", "1s")
    workers = [gpu.client(env=gpu.environment_of(job)) for _ in range(2)]
    lapse(gpu, job)
    assert loaded(gpu, "9G", "--priority", -1, name="other").ask("work", 1500) == 0
    os.killpg(job.pid, signal.SIGCONT)
    for worker in workers:
        worker.tell("take alloc", GIB)
    assert [worker.line() for worker in workers] == ["0", "0"]


def test_run_keeps_a_renewal_that_the_jobs_process_has_made(gpu):
    job = loaded(gpu, "8G", "--priority", 1, "--lease-length", "6s")
    job.send_signal(signal.SIGSTOP)
    await_state(gpu, "expired")
    loaded(gpu, "7G", name="other")
    assert job.ask("take alloc", 16 * MIB) == 0
    job.send_signal(signal.SIGCONT)
    assert states_during(gpu, "other", 1) == {"parked"}


def test_a_job_that_woke_beyond_the_capacity_can_take_its_lapsed_lease_again(gpu):
    job = loaded(gpu, "100%", "--lease-length", "2s")
    loaded(gpu, "4G", *IDLE, "--priority", 1, "--service", name="server")
    assert job.ask("check") == 0
    lapse(gpu, job)
    os.killpg(job.pid, signal.SIGCONT)
    assert job.ask("take alloc", 64 * MIB) == 0


def test_a_job_that_is_stopped_while_it_wakes_is_not_counted_on(gpu):
    training = loaded(gpu, "9G")
    pid = training.ask("pid")
    assert gpu.call("park", "job").returncode == 0
    os.kill(pid, signal.SIGSTOP)
    assert gpu.call("wake", "job", "--timeout", "300ms").returncode == 1
    grower = gpu.client("1G..12G", "--priority", 1)
    assert grower.ask("take alloc", 8 * GIB) == OUT_OF_MEMORY
    assert entry(gpu)["hindrance"] == "busy"


@needs_root
def test_a_process_that_has_changed_its_user_does_not_wait_for_a_growth_unheard(gpu):
    grower = gpu.client("1G..12G")
    gpu.open_to_all_users()
    start_cache(gpu)
    assert (grower.ask("setuid", NOBODY), grower.ask("begin_take alloc", 4 * GIB)) == (0, 0)
    until(lambda: gpu.device()["queue"] or grower.ask("taken") == OUT_OF_MEMORY)
    assert gpu.device()["queue"] == []


def test_a_range_plans_with_the_machines_patience(gpu):
    gpu.settle("patience = 0s\n")
    grower = gpu.client("1G..12G")
    gpu.hold("4G")
    gpu.enqueue("12G"), gpu.enqueue("6G")  # the second would fit, but is kept out for the first
    assert grower.ask("take alloc", 5 * GIB) == 0


@pytest.mark.parametrize("taken", [0, 8 * GIB])
def test_all_waits_for_a_busy_job_however_little_it_could_move(gpu, taken):
    training = gpu.client("256M..10G", "--parkable")
    assert not taken or training.ask("pool exportable_pool", taken) == 0
    assert not gpu.enqueue("all").has_spoken(1)


def test_all_keeps_the_card_when_the_context_beside_it_has_gone(gpu):
    server = loaded(gpu, "4G", *IDLE)
    gpu.hold("all")
    assert server.finish() == 0
    assert gpu.run("100M", "--no-wait").returncode == NO_ROOM
    assert gpu.lease()["budget_bytes"] == gpu.device()["reserved_bytes"] == gpu.capacity


def test_a_lease_inside_a_range_has_its_room_beside_what_the_job_held_already(gpu):
    inside = gpu.environment_of(gpu.hold("1G..12G"))
    assert gpu.client(env=inside).ask("take alloc", 3 * GIB) == 0
    inner = gpu.client("6G", env=inside)
    gpu.hold(f"{gpu.device()['available_bytes']}B")
    assert inner.ask("take alloc", 5 * GIB) == 0


def test_a_range_sees_as_free_what_a_cache_would_give_up(gpu):
    grower = gpu.client("1G..20G")
    cache = start_cache(gpu)
    outsider = gpu.client()  # stands for the cache's memory
    assert cache.ask("use", 12 * GIB) == outsider.ask("take alloc", 12 * GIB - CONTEXT) == 0
    assert grower.ask("info")[1] == pytest.approx(
        gpu.capacity - GIB - CONTEXT - 256 * MIB, abs=4 * MIB
    )
    assert (grower.finish(), grower.said()) == (0, "")


@pytest.mark.real_too
def test_a_lease_inside_a_range_waits_for_the_card_and_then_has_its_room(gpu):
    neighbour = gpu.hold("12G")
    inner = (gpu.vramlet, "run", "--vram", "8G", "--", PROGRAMS / "gpu_client")
    job = gpu.launch("1G..10G", "--name", "job", command=inner)
    until(lambda: "leave the enclosing job's range only 1.6 GiB" in job.said())
    cache = start_cache(gpu, floor=256 * MIB)
    neighbour.finish()
    assert (job.line(), entry(gpu)["reserved_bytes"]) == ("0", 8 * GIB)
    cache.finish()
    assert gpu.run("6G", "--no-wait").returncode == NO_ROOM
    gpu.hold(f"{gpu.capacity - 8 * GIB}B")
    assert job.ask("context") == job.ask("take alloc", job.ask("info")[1]) == 0


@pytest.mark.skipif(IS_SANITIZED, reason="Python cannot load a sanitized extension")
@pytest.mark.parametrize(
    ("size", "gib", "works"), [("1G..10G", 3, True), ("1G..10G", 10, False), ("all", 14, True)]
)
def test_the_heap_has_the_limit_that_the_driver_calls_have(gpu, size, gib, works):
    code = f"import vramlet; vramlet.Heap(vramlet.Device()).alloc({gib} << 30)"
    env = {"PYTHONPATH": str(BUILD / "python")}
    assert (gpu.run(size, command=(sys.executable, "-c", code), env=env).returncode == 0) == works
    assert (gpu.client(size).ask("take alloc", gib * GIB) == 0) == works
