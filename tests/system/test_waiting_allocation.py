"""An allocation that waits for room holds up neither its process's other threads nor a park."""

import signal
import time

import pytest

from harness import BUILD, CARDS, GIB, MIB, PROGRAMS, budgets, until
from parking import entry, loaded, order

PENDING = -1
ROUTES = ["alloc", "create", "async", "array", "graph", "context_v2"]


def fill_card(gpu):
    """Allocations wait 20 seconds for the returned process: they expect a job that has escaped its
    cap to be ended, but its `run` is stopped."""
    escaped = gpu.launch("1G", "--name", "escaped", command=[PROGRAMS / "graphics_client"])
    assert escaped.line() and escaped.ask(0, 2 * GIB) == 0
    until(lambda: entry(gpu, "escaped")["actual_bytes"] >= 2 * GIB)
    escaped.send_signal(signal.SIGSTOP)
    outsider = gpu.client()
    assert outsider.ask("take alloc", outsider.ask("info")[1] - 128 * MIB) == 0
    return outsider


def begin_waiting(client, route, size_bytes):
    assert client.ask("begin_take", route, size_bytes) == 0
    time.sleep(0.5)
    assert client.ask("taken") == PENDING


def check_other_threads_go_on(client):
    assert (client.ask("drop", 2), client.ask("work", 1), client.ask("sync")) == (0, 0, 0)
    assert (client.ask("info")[0], client.ask("take alloc", MIB), client.ask("check")) == (0, 0, 0)
    assert client.ask("fork") > 0
    assert client.ask("taken") == PENDING


def outcome(client):
    until(lambda: client.ask("taken") != PENDING)
    return client.ask("taken")


@pytest.mark.parametrize("route", ROUTES)
def test_while_the_card_is_short_the_job_works_and_parks(gpu, route):
    client = loaded(gpu, "8G")
    outsider = fill_card(gpu)
    begin_waiting(client, route, 768 * MIB)
    check_other_threads_go_on(client)
    order(gpu, "park")
    outsider.finish()
    time.sleep(0.5)
    assert client.ask("taken") == PENDING  # there is room, but it is parked
    order(gpu, "wake")
    assert (outcome(client), client.ask("check")) == (0, 0)


def test_a_job_whose_allocation_waits_is_not_idle(gpu):
    client = loaded(gpu, "8G", "--park-when-idle", "200ms")
    fill_card(gpu)
    until(lambda: "idle" in gpu.call("status").stdout)
    begin_waiting(client, "alloc", 768 * MIB)
    time.sleep(1)
    assert "idle" not in gpu.call("status").stdout
    assert client.ask("taken") == PENDING


def busy_holder(gpu):
    """A job of 10G that gives way to priority 1, but only once a kernel of 4 seconds has ended."""
    holder = loaded(gpu, "10G", name="holder")
    assert holder.ask("work", 4000) == 0
    return holder


@pytest.mark.parametrize("route", [*ROUTES, "pool"])
def test_so_it_works_while_its_range_waits_to_grow(gpu, route):
    client = loaded(gpu, "1G..12G", "--priority", 1)
    holder = busy_holder(gpu)
    begin_waiting(client, route, 4 * GIB)
    check_other_threads_go_on(client)
    assert (outcome(client), client.ask("check")) == (0, 0)
    assert entry(gpu, "holder")["state"] == "parked"
    assert entry(gpu)["budget_bytes"] == pytest.approx(4.8 * GIB, abs=GIB / 2)
    assert (client.finish(), holder.ask("check")) == (0, 0)


def test_a_module_that_waits_near_its_ranges_ceiling_is_asked_for_once(gpu):
    client = loaded(gpu, "1G..6G", "--priority", 1)
    busy_holder(gpu)
    begin_waiting(client, "module", 4 * GIB)
    check_other_threads_go_on(client)  # its query measures the process, with the module in it
    assert (outcome(client), client.ask("check")) == (0, 0)
    assert entry(gpu, "holder")["state"] == "parked"
    # Until its next reading, `run` still adds the module as memory that it measured from outside.
    until(lambda: entry(gpu)["budget_bytes"] == pytest.approx(4.8 * GIB, abs=GIB / 2))


@pytest.mark.parametrize("route", ["async", "module"])
def test_memory_that_is_charged_afterwards_makes_others_give_way_too(gpu, route):
    client = gpu.client("1G..12G", "--priority", 1)
    loaded(gpu, "12G", name="holder")
    assert {client.ask("take", route, 30 * MIB) for _ in range(100)} == {0}
    assert entry(gpu, "holder")["state"] == "parked"
    assert gpu.device()["reserved_bytes"] <= gpu.device()["capacity_bytes"]


@pytest.mark.parametrize("lease", ["from the environment", "that has ended"])
def test_it_queries_and_forks_while_it_queues_for_a_lease(gpu, lease):
    if lease == "that has ended":
        job = gpu.hold("8G")
        client = gpu.client(env=gpu.environment_of(job), context=False)
        job.finish()
    else:
        env = {"LD_PRELOAD": str(BUILD / "libvramlet-preload.so"), "VRAMLET_VRAM": "8G"}
        client = gpu.client(env=env | {"VRAMLET_TIMEOUT": "1m"}, context=False)
    holder = gpu.hold("10G")
    begin_waiting(client, "create", GIB)
    until(lambda: gpu.device()["queue"])
    assert client.ask("nvml", CARDS[0])[1] == 8 * GIB
    assert client.ask("fork") > 0
    client.tell("take create", GIB)  # a second thread waits for the same lease
    assert not client.has_spoken(0.5)
    holder.finish()
    assert (client.line(), outcome(client)) == ("0", 0)
    assert (budgets(gpu), gpu.lease()["actual_bytes"]) == ([8 * GIB], 2 * GIB)
