"""Choosing cards, admitting by what the driver shows, and vramlet status."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest

from harness import CARDS, GIB, IS_REAL, MIB, PROGRAMS, until

SHOW_CARDS = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]


@pytest.fixture
def cards(machine):
    machine.add_cards(16384, 16384, 8192)
    return machine


@pytest.mark.parametrize(
    ("mask", "options", "expected"),
    [
        (None, ["--gpu", "0"], 0),
        (None, ["--gpu", "2"], 2),
        (None, ["--gpu", CARDS[1]], 1),
        (None, ["--gpu", "gpu-A1"], 1),
        (None, ["--gpu", "a200"], 2),
        ("1,0", [], 1),
        ("1,0", ["--gpu", "0"], 1),
        ("1,0", ["--gpu", "1"], 0),
        ("2,7,0", ["--gpu", "any"], 2),
        (CARDS[1], [], 1),
        ("GPU-a2", ["--gpu", "0"], 2),
        (f"{CARDS[2]},GPU-a0", ["--gpu", "1"], 0),
    ],
)
def test_the_right_card_is_charged_and_used(cards, mask, options, expected):
    client = cards.client("2G", *options, env={"CUDA_VISIBLE_DEVICES": mask} if mask else {})
    assert client.ask("take alloc", GIB) == 0
    (charged,) = (each for each in cards.devices() if each["leases"])
    assert charged["uuid"] == CARDS[expected]
    assert (
        charged["total_bytes"] - charged["free_bytes"] > charged["leases"][0]["actual_bytes"] > GIB
    )


@pytest.mark.parametrize(("mask", "expected"), [("1,0", 1), (CARDS[2], 2), ("0", 0)])
def test_the_library_finds_the_card_that_cuda_calls_0(cards, mask, expected):
    assert cards.library(env={"CUDA_VISIBLE_DEVICES": mask}).ask("try", GIB) == 0
    assert cards.device(CARDS[expected])["reserved_bytes"] == GIB


@pytest.mark.parametrize(
    ("mask", "selector", "cause"),
    [
        ("", "any", "CUDA_VISIBLE_DEVICES is empty"),
        ("-1", "any", "CUDA_VISIBLE_DEVICES=-1"),
        ("7", "any", "CUDA_VISIBLE_DEVICES=7"),
        ("MIG-1234", "any", "MIG"),
        ("0", CARDS[1], "CUDA_VISIBLE_DEVICES=0"),
        ("0,1", "2", 'no GPU "2"'),
        ("0,1", "GPU-a", "several"),
    ],
)
def test_a_card_that_cannot_be_had_is_a_clear_error(cards, mask, selector, cause):
    result = cards.run("1G", "--gpu", selector, env={"CUDA_VISIBLE_DEVICES": mask})
    assert result.returncode == 125
    assert cause in result.stderr


def test_any_card_means_one_that_fits(cards):
    cards.hold("10G", "--gpu", "0")
    assert cards.run("10G", command=SHOW_CARDS).stdout == "1\n"
    assert cards.run("10G", "--gpus", 3).returncode == 125
    assert cards.run("1G", "--gpu", "2,0", command=SHOW_CARDS).stdout == "0,2\n"


def test_the_mask_holds_indexes_in_the_order_that_nvml_has_too(cards):
    show = ["sh", "-c", "echo $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES"]
    listed = [device["uuid"] for device in cards.devices()]
    for index, uuid in enumerate(listed):
        result = cards.run("1G", "--gpu", uuid, command=show, env={"CUDA_DEVICE_ORDER": "other"})
        assert result.stdout == f"PCI_BUS_ID {index}\n"


def test_a_nested_job_counts_its_indexes_among_the_outer_ones_cards(cards):
    inside = cards.environment_of(cards.hold("4G", "--gpu", "2,0"))
    assert cards.client("2G", "--gpu", 1, env=inside).ask("take alloc", GIB) == 0
    assert cards.device(CARDS[0])["leases"][0]["nested"][0]["actual_bytes"] > GIB


def test_it_holds_uuids_where_an_index_is_not_certain(cards):
    result = cards.run("1G", "--gpu", "2,0", command=SHOW_CARDS, env={"FAKE_GPU_MIG": "1"})
    assert result.stdout == f"{CARDS[2]},{CARDS[0]}\n"


def test_two_jobs_for_the_same_two_cards_take_turns_and_hold_nothing_meanwhile(cards):
    holder = cards.hold("10G", "--gpu", "0")
    first = cards.enqueue("10G", "--gpu", "0,1")
    second = cards.enqueue("10G", "--gpu", "1,0")
    assert cards.device(CARDS[1])["reserved_bytes"] == 0
    holder.finish()
    assert first.line()
    assert [cards.device(uuid)["reserved_bytes"] for uuid in CARDS[:3]] == [10 * GIB, 10 * GIB, 0]
    first.finish()
    assert second.line()


def test_each_card_of_a_job_has_its_own_budget(cards):
    client = cards.client("25%", "--gpu", "0,2")
    assert client.ask("take async", 2 * GIB) == 0
    assert (client.ask("device 1"), client.ask("context")) == (0, 0)
    assert client.ask("info")[2] == cards.device(CARDS[2])["capacity_bytes"] // 4
    assert client.ask("take async", 2 * GIB) == 2
    assert client.ask("take async", GIB) == 0


@pytest.mark.parametrize("route", ["context", "take create 2097152"])
def test_a_job_gets_nothing_of_a_card_that_it_did_not_lease(cards, route):
    command = ["env", "CUDA_VISIBLE_DEVICES=1", PROGRAMS / "gpu_client"]
    client = cards.launch("2G", "--gpu", "0", command=command)
    assert (client.line(), client.ask(route)) == ("0", 2)
    assert f"no budget on {CARDS[1]}" in client.said()


def test_unified_memory_is_sized_from_system_ram(machine):
    machine.add_cards(1 << 20, unified=1)
    ram = int(Path("/proc/meminfo").read_text().split()[1]) * 1024
    device = machine.device()
    assert (device["total_bytes"], device["capacity_bytes"]) == (ram, ram * 6 // 10)
    assert device["unified"]
    client = machine.client("1G")
    assert (client.ask("take alloc", 256 * MIB), client.ask("take alloc", 256 * MIB)) == (0, 2)


def test_the_next_job_starts_only_when_a_dead_jobs_memory_is_back(machine):
    machine.add_cards(16384, late_free_ms=2000)
    dying = machine.client("13G")
    assert dying.ask("take alloc", 12 * GIB) == 0
    successor = machine.launch("13G", command=[PROGRAMS / "gpu_client"])
    until(lambda: machine.device()["queue"])
    killed = time.monotonic()
    os.killpg(dying.pid, signal.SIGKILL)
    assert successor.line() == "0"
    assert time.monotonic() - killed >= 1.99
    assert (successor.ask("context"), successor.ask("take alloc", 12 * GIB)) == (0, 0)


@pytest.mark.real_too
def test_a_program_with_no_lease_is_shown_and_waited_for(gpu):
    half = gpu.device()["total_bytes"] // 2
    outsider = gpu.client()
    assert outsider.ask("take alloc", half) == 0
    insider = gpu.client("1G")
    waiter = gpu.enqueue(f"{half}B")
    device = gpu.device()
    (shown,) = device["outside"]
    assert (shown["pid"], shown["name"]) == (outsider.pid, "gpu_client")
    assert half < shown["used_bytes"] < device["outside_bytes"] < half + 2 * GIB
    assert device["available_bytes"] == device["total_bytes"] - device["outside_bytes"] - GIB
    assert device["queue"][0]["obstacle"] == "outside"
    assert "outside the ledger" in waiter.said()
    assert "no lease" in gpu.call("status").stdout
    assert outsider.ask("free") == 0
    assert waiter.line()
    assert insider.finish() == 0


@pytest.mark.real_too
def test_a_killed_jobs_successor_gets_all_of_its_budget(gpu):
    size = gpu.device()["capacity_bytes"] * 9 // 10
    job = gpu.client("100%")
    for _ in range(3):
        assert job.ask("take alloc", size) == 0
        successor = gpu.launch("100%", command=[PROGRAMS / "gpu_client"])
        successor.tell("context")
        until(lambda: gpu.device()["queue"])
        os.killpg(job.pid, signal.SIGKILL)
        assert (successor.line(), successor.line()) == ("0", "0")
        job = successor
    assert job.ask("take alloc", size) == 0


@pytest.mark.real_too
def test_run_creates_no_context(gpu):
    before = gpu.device()["free_bytes"]
    gpu.hold("1G")
    time.sleep(0.7)
    assert before - gpu.device()["free_bytes"] <= (8 * MIB if IS_REAL else 0)
    assert not gpu.lease()["enforced"]


def test_the_json_has_its_fields(machine):
    job = machine.hold("10G", "--gpu", "host:24000M", "--name", "a", "--service", "--priority", 3)
    until(lambda: machine.lease()["command"])
    report = json.loads(machine.call("status", "--json").stdout)
    (lease,) = report["devices"][0].pop("leases")
    assert report == {
        "schema": 1,
        "devices": [
            {
                "uuid": "host:24000M",
                "index": None,
                "name": "",
                "unified": False,
                "total_bytes": 24000 * MIB,
                "capacity_bytes": 20400 * MIB,
                "reserved_bytes": 10 * GIB,
                "available_bytes": 20400 * MIB - 10 * GIB,
                "free_bytes": 24000 * MIB,
                "outside_bytes": 0,
                "keep_free_bytes": 0,
                "keep_free_user": None,
                "keep_free_uid": None,
                "responding": True,
                "deficit_bytes": 0,
                "taken_by": [],
                "queue": [],
                "outside": [],
            }
        ],
        "faults": [],
        "submitted": [],
    }
    assert str(lease.pop("id")) == machine.environment_of(job)["VRAMLET_LEASE_ID"]
    assert abs(lease["start_time"] - time.time()) < 60
    assert abs(lease.pop("expiry_time") - lease.pop("start_time") - 86400) <= 1
    assert lease.pop("user")
    assert lease == {
        "task": "a",
        "deficit_bytes": 0,
        "uid": os.geteuid(),
        "pid": job.job_pid,
        "state": "running",
        "budget_bytes": 10 * GIB,
        "actual_bytes": 0,
        "actual_known": False,
        "enforced": False,
        "service": True,
        "damaged": False,
        "priority": 3,
        "obstacle": None,
        "nested": [],
        "reserved_bytes": 10 * GIB,
        **dict.fromkeys(("parked_bytes", "swapped_bytes", "disk_bytes", "immovable_bytes"), 0),
        "no_size": False,
        "has_turn": False,
        "paused": False,
        "waits_for": None,
        "paused_ms": None,
        "switching_ms": None,
        "switches": None,
        "cards": ["host:24000M"],
        "cards_needed": 1,
        "command": ["sh", "-c", "echo $$; exec cat"],
        "obstacle_elsewhere": False,
        "notes": ["service", "priority 3"],
        **dict.fromkeys(("underused", "elastic", "overdue", "parkable", "waking"), False),
        **dict.fromkeys(("held_bytes", "allocator_bytes", "live_bytes", "hindrance")),
        **dict.fromkeys(("cache_bytes", "cache_hits", "cache_misses", "cache_hit_rate")),
        **dict.fromkeys(("floor_bytes", "ceiling_bytes", "target_bytes")),
    }


def test_a_task_name_stays_text(host):
    name = '"},\\ %s%n\x1b]0;x\x07\n\r\x7f\x9b\u202e\u65e5\u672c'
    host.hold("10G", "--name", name.encode() + b"\xff")
    assert host.lease()["task"] == name + "\ufffd"
    waiter = host.enqueue("1G")
    table = host.call("status").stdout
    outputs = [table, host.call("status", "--json").stdout, waiter.said()]
    for text in [*outputs, host.run("1G", "--no-wait").stderr]:
        assert text.replace("\n", "").isprintable()
    assert all(re.match("host:|  ", line) for line in table.splitlines())
    assert "\\x1b]0;x\\x07\\x0a" in table
    assert "\u65e5\u672c" in table
