"""cuMemAllocAsync and its pools in a parkable job. tests/programs/gpu_pools.c has the checks."""

import pytest

from harness import GIB, IS_REAL, MIB, until
from parking import IDLE, KERNEL_BYTES, entry, order
from test_cap import WAYS

real_beside_others = pytest.mark.real_beside_others
OUT_OF_MEMORY = 2
BLOCK = 64 * MIB
ORDERS = ["pending_free", "free_on_another_stream", "destroyed_stream", "per_thread_streams"]
# With room for only one block, the pool must make the second stream wait.
DOCUMENTED = [f"{name} {max_bytes}" for name in ORDERS for max_bytes in (0, BLOCK)]
DOCUMENTED += ["reuse 300", "reuse_turned_off", "figures", "trimming", "maximum_size"]
DOCUMENTED += ["destroyed_pools 20", "capture", "destroyed_context"]
DOCUMENTED += ["free_of_plain_memory"]
# The test driver has no order between the legacy stream and others.
DOCUMENTED += ["implicit_order 0", "implicit_order 1"] if IS_REAL else []


def parkable(gpu, size="2G", *options, **more):
    return gpu.client(size, "--parkable", "--name", "job", *options, **more)


def used_bytes(gpu):
    return entry(gpu)["held_bytes"]


def run_checks(client, checks):
    for check in checks:
        assert client.ask("pool", check) == 0, f"{check} failed at that line of gpu_pools.c"


@real_beside_others
def test_a_pool_behaves_as_documented(gpu):
    client = parkable(gpu)
    more = [f"blocking_free_of_reused_memory {max_bytes}" for max_bytes in (0, BLOCK)]
    run_checks(client, [*DOCUMENTED, *more, "figures 1", "bad_arguments", "forked_child"])
    assert client.finish() == 0
    assert client.said() == ""


@real_beside_others
@pytest.mark.skipif(not IS_REAL, reason="the test driver's pools have no memory behind them")
@pytest.mark.parametrize("check", DOCUMENTED)
def test_so_does_the_drivers_own(gpu, check):
    run_checks(gpu.client(), [check])


@pytest.mark.parametrize("way", WAYS)
def test_its_attributes_are_right_however_the_program_finds_the_driver(gpu, way):
    run_checks(parkable(gpu, way=way), ["figures 1", "trimming"])


def test_destroyed_pools_give_back_their_memory_and_addresses(gpu):
    client = parkable(gpu)
    before = used_bytes(gpu)
    run_checks(client, ["destroyed_pools 4200"])
    assert used_bytes(gpu) == before


@real_beside_others
def test_pool_memory_moves_and_what_is_unused_is_dropped(gpu):
    client = parkable(gpu)
    assert client.ask("keep_pool") == 0
    assert client.ask("keep", "async", 6 * MIB) == 0
    assert client.ask("keep", "async", 1, 40) == 0
    assert client.ask("churn", "async", 512 * MIB, 1, 1) == 0
    awake = used_bytes(gpu)
    assert "cannot move" not in order(gpu, "park")
    assert 8 * MIB <= entry(gpu)["parked_bytes"] <= 16 * MIB
    assert used_bytes(gpu) <= awake - 512 * MIB
    order(gpu, "wake")
    assert client.ask("check") == 0


@real_beside_others
def test_the_memory_of_a_destroyed_pool_moves_too(gpu):
    client = parkable(gpu)
    assert client.ask("keep", "destroyed_pool", 6 * MIB) == 0
    assert "cannot move" not in order(gpu, "park")
    order(gpu, "wake")
    assert client.ask("check") == 0


@real_beside_others
@pytest.mark.parametrize("route", ["async", "async_ptsz", "pool"])
def test_a_parked_job_frees_without_waking(gpu, route):
    client = parkable(gpu)
    assert client.ask("take", route, 16 * MIB) == 0
    assert client.ask("keep", "async", 4 * MIB) == 0
    order(gpu, "park")
    assert [client.ask(step) for step in ("free", "drop 1", "sync")] == [0, 0, 0]
    assert entry(gpu)["state"] == "parked"
    order(gpu, "wake")
    awake = used_bytes(gpu)
    assert client.ask("keep", "async", 4 * MIB) == 0
    assert used_bytes(gpu) >= awake + 4 * MIB
    assert client.ask("check") == 0


def test_an_idle_server_parks_for_a_waiter(machine):
    machine.add_cards(2048)
    server = machine.client("1G", "--name", "job", *IDLE)
    assert server.ask("keep", "async", 16 * MIB) == 0
    assert machine.run("1000M", "--timeout", "30s").returncode == 0
    assert server.ask("check") == 0


@real_beside_others
def test_threads_allocate_and_free_through_parks(gpu):
    client = parkable(gpu)
    assert client.ask("keep", "async", MIB) == 0
    assert client.ask("pool begin_churn") == 0
    for _ in range(10):
        rounds = client.ask("pool count_rounds") + 5
        until(lambda: client.ask("pool count_rounds") >= rounds)  # noqa: B023
        order(gpu, "park")
        order(gpu, "wake")
    assert (client.ask("pool end_churn"), client.ask("check")) == (0, 0)


@real_beside_others
@pytest.mark.parametrize("step", [("take", "graph", 64 * MIB), ("pool", "exportable_pool", BLOCK)])
def test_what_only_the_driver_can_serve_is_trimmed_or_named(gpu, step):
    client = parkable(gpu)
    assert client.ask("keep", "async", MIB) == 0
    assert client.ask(*step) == 0
    assert ("64 MiB cannot move" in order(gpu, "park")) == (step[0] == "pool")


@pytest.mark.parametrize("flags", [3, 0])
def test_access_for_another_card_holds_for_old_and_new_blocks_and_after_a_wake(machine, flags):
    machine.add_cards(4096, 4096)
    client = parkable(machine, "2G", "--gpus", "2")
    run_checks(client, ["set_peer_access 3", f"set_peer_access {flags}"])
    for _ in range(2):
        run_checks(client, [f"peer_reaches {2 if flags else 0}"])
        order(machine, "park")
        order(machine, "wake")


@real_beside_others
def test_the_whole_budget_can_be_had_and_no_more(gpu):
    client = parkable(gpu)
    assert client.ask("take", "async", 2 * MIB) == 0
    free_bytes = client.ask("info")[1]
    assert client.ask("take", "async", free_bytes + 32 * MIB) == OUT_OF_MEMORY
    assert client.ask("take", "async", free_bytes) == 0
    assert client.ask("take", "async", 32 * MIB) == OUT_OF_MEMORY
    assert entry(gpu)["actual_bytes"] <= 2 * GIB
    assert "asked for 32 MiB" in client.fail()


@real_beside_others
@pytest.mark.parametrize("route", ["alloc", "create", "pool", "async_other_stream"])
def test_a_pool_is_trimmed_before_a_refusal(gpu, route):
    client = parkable(gpu)
    steps = ["keep_pool", f"take async {GIB}", "free", "sync", f"take {route} {GIB}"]
    assert [client.ask(step) for step in steps] == [0] * len(steps)


@pytest.mark.parametrize("route", ["pool", "async_other_stream"])
def test_a_free_that_is_pending_causes_no_refusal(gpu, route):
    client = parkable(gpu)
    steps = [f"take async {GIB}", "stall", "free", f"take {route} {GIB}"]
    assert [client.ask(step) for step in steps] == [0] * len(steps)


@real_beside_others
def test_nor_does_one_of_plain_memory_which_a_park_does_not_copy(gpu):
    client = parkable(gpu)
    assert client.ask("keep", "alloc", 4 * MIB) == 0
    run_checks(client, [f"free_plain_memory_behind_work {GIB}"] * 2)
    assert "cannot move" not in order(gpu, "park")
    assert entry(gpu)["parked_bytes"] <= 4 * MIB


def test_a_pool_outlives_a_reset_of_the_primary_context(gpu):
    client = parkable(gpu)
    steps = ["keep_pool", f"keep async {MIB}", f"take async {BLOCK}", "free", "reset", "context"]
    steps += ["check", f"churn async {BLOCK} 4 1"]
    assert [client.ask(step) for step in steps] == [0] * len(steps)
    order(gpu, "park")
    order(gpu, "wake")
    assert client.ask("check") == 0


def test_each_failure_of_the_driver_leaves_the_charge_exact(gpu):
    client = parkable(gpu)
    assert client.ask("churn", "async", MIB, 1, 1) == client.ask("sync") == 0
    before = used_bytes(gpu)
    for nth in range(1, 1000):
        assert client.ask("fail", nth) == 0
        client.ask("churn", "async", 12 * MIB, 1, 1)
        has_fired = client.ask("fired")
        assert client.ask("churn", "async", MIB, 1, 1) == client.ask("sync") == 0
        if not has_fired:
            break
    assert 20 < nth < 999
    assert client.ask("keep", "async", MIB) == 0
    assert "cannot move" not in order(gpu, "park")  # the blocks whose frees failed move too
    assert used_bytes(gpu) == before + KERNEL_BYTES
