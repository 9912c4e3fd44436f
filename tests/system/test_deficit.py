"""What the views show when a program with no lease has taken a job's promised room."""

import os
import signal

import pytest

from harness import GIB, MIB, PROGRAMS, process_state, until
from viewers import Server, series, top


def leave_free(gpu, bytes_left):
    """A program with no lease takes the rest."""
    outsider = gpu.client()
    size = (gpu.device()["free_bytes"] - bytes_left) // (2 * MIB) * 2 * MIB
    assert outsider.ask("take alloc", size) == 0
    return outsider


@pytest.mark.real_too
def test_the_report_says_how_much_is_missing_and_who_has_it(gpu):
    gpu.client("8G", "--name", "victim")
    assert (gpu.device()["deficit_bytes"], gpu.lease()["deficit_bytes"]) == (0, 0)
    outsider = leave_free(gpu, 2 * GIB)
    device = gpu.device()
    (lease,) = device["leases"]
    missing = 8 * GIB - lease["actual_bytes"] - device["free_bytes"]
    assert missing > 4 * GIB
    assert (device["deficit_bytes"], lease["deficit_bytes"]) == (missing, missing)
    assert device["available_bytes"] == 0
    assert [each["pid"] for each in device["taken_by"]] == [outsider.pid]
    assert "of its budget is taken by gpu_client (" in lease["notes"][0]
    outsider.finish()
    until(lambda: (gpu.device()["deficit_bytes"], gpu.device()["taken_by"]) == (0, []))


def test_every_view_shows_it(gpu):
    gpu.hold("8G", "--name", "victim")
    outsider = leave_free(gpu, 2 * GIB)
    note = "6 GiB of its budget is taken by gpu_client"
    table = " ".join(gpu.call("status").stdout.split())
    assert "6 GiB of what the leases were promised is taken" in table
    assert note in table
    assert f"pid {outsider.pid}" in table
    top(gpu).showing(rf"!.*victim[\s\S]*{note}")
    server = Server(gpu)
    assert list(series(server, "gpu_deficit_bytes").values()) == [6 * GIB]
    assert list(series(server, "task_deficit_bytes").values()) == [6 * GIB]
    ((labels, taken),) = series(server, "gpu_taken_bytes").items()
    assert ('task="gpu_client"' in labels, taken) == (True, 14 * GIB - 480 * MIB)


def test_a_lease_misses_no_more_than_it_has_left_to_take(gpu):
    full = gpu.client("2G")
    assert full.ask("take alloc", GIB) == 0
    gpu.hold("8G")
    leave_free(gpu, 2 * GIB)
    left = GIB - 518 * MIB
    assert [each["deficit_bytes"] for each in gpu.device()["leases"]] == [left, 6 * GIB + left]


def test_outside_use_that_breaks_no_promise_is_no_deficit(gpu):
    gpu.hold("8G")
    leave_free(gpu, 8 * GIB)
    assert (gpu.device()["deficit_bytes"], gpu.device()["taken_by"]) == (0, [])


def test_a_deleted_record_is_no_deficit(gpu):
    client = gpu.client("1G..13G")
    assert client.ask("take alloc", 4 * GIB) == 0
    leave_free(gpu, 2 * GIB)
    os.kill(client.pid, signal.SIGSTOP)
    until(lambda: process_state(client.pid) == "T")
    next(gpu.ledger.glob("lease.*")).unlink()
    assert gpu.device()["deficit_bytes"] == 0


def test_a_lease_over_its_budget_is_named_with_its_excess(host):
    host.hold("8G", "--name", "victim")
    (program := host.folder / "\x1b[2Jgreedy").symlink_to(PROGRAMS / "ledger_client")
    greedy = host.start(program)
    assert (greedy.line(), greedy.ask("try", GIB), greedy.ask("use", 15 * GIB)) == ("0", 0, 0)
    device = host.device()
    assert device["deficit_bytes"] == 3 * GIB
    assert [(each["name"], each["used_bytes"]) for each in device["taken_by"]] == [
        (program.name, 14 * GIB)
    ]
    assert device["leases"][0]["notes"][0].startswith(
        r"3 GiB of its budget is taken by \x1b[2Jgreedy"
    )
    assert "\x1b" not in host.call("status").stdout


def test_the_library_in_a_job_shows_no_more_free_than_there_is(gpu):
    inside = {"env": gpu.environment_of(gpu.hold("8G"))}
    library = gpu.library(**inside)
    assert library.ask("usage")[2] == 8 * GIB
    assert gpu.client(**inside).ask("take alloc", GIB) == 0
    assert library.ask("usage")[2] == 7 * GIB - 518 * MIB
    leave_free(gpu, 2 * GIB)
    assert library.ask("usage")[2] == 2 * GIB
    assert library.ask("room") == [2 * GIB, 5 * GIB - 518 * MIB, 0]
