"""Every later version reads what format 1 wrote. If a test here fails, mend the reader: the files
in tests/fixtures never change."""

import hashlib
import json
import shutil

import pytest

from frozen_ledger import thawed
from harness import CARDS, GIB, MIB, NOBODY, ROOT, needs_root

FIXTURE = ROOT / "tests/fixtures/format-1"
DIGEST = "fc7d6c306fe51f4533ddb88e390b4163a065c2fbfae8e0cb49203aa425901edd"
HOLDER_ID = 9402832643
CONTEXT_BYTES = 518 * MIB
NO_ROOM = 124
OUT_OF_MEMORY = 2

# What does not depend on the time since boot, as heartbeats do.
LEASES = {
    "holder \N{SNOWMAN}": {
        "id": HOLDER_ID,
        "pid": 29577,
        "budget_bytes": 2 * GIB,
        "actual_bytes": CONTEXT_BYTES + 300 * MIB,
        "priority": 7,
        "service": True,
        "enforced": True,
        "start_time": 1798237077,
        "expiry_time": 4390237077,
    },
    "two cards": {"budget_bytes": GIB, "priority": -3, "service": False},
    "ranged": {
        "floor_bytes": GIB,
        "ceiling_bytes": 6 * GIB,
        "actual_bytes": CONTEXT_BYTES + 2 * GIB,
        "elastic": False,
    },
    "parkable": {"budget_bytes": 2 * GIB, "parkable": True, "parked_bytes": 0},
    "parked": {
        "state": "parked",
        "budget_bytes": 3 * GIB,
        "reserved_bytes": CONTEXT_BYTES,
        "parked_bytes": 18 * MIB,
    },
    "outer": {"budget_bytes": 2 * GIB, "actual_bytes": CONTEXT_BYTES, "parkable": False},
    "elastic": {
        "elastic": True,
        "floor_bytes": 64 * MIB,
        "budget_bytes": 128 * MIB,
        "ceiling_bytes": 256 * MIB,
    },
    "grown": {"budget_bytes": 512 * MIB, "allocator_bytes": 100 * MIB, "live_bytes": 100 * MIB},
}


@pytest.fixture
def configured(machine):
    machine.add_cards(32768, 16384)
    shutil.copyfile(FIXTURE / "vramlet.conf", machine.folder / "settings")
    return machine


@pytest.fixture
def old(configured):
    with thawed(FIXTURE, configured.ledger):
        yield configured


def by_task(entries):
    return {entry["task"]: entry for entry in entries}


def test_the_fixture_is_as_it_was_recorded():
    digest = hashlib.sha256()
    for path in sorted(path for path in FIXTURE.rglob("*") if path.is_file()):
        digest.update(path.name.encode() + path.read_bytes())
    assert digest.hexdigest() == DIGEST


def test_each_kind_of_lease_is_read(old):
    leases = by_task(old.device(CARDS[0])["leases"])
    assert leases.keys() == LEASES.keys()
    for task, fields in LEASES.items():
        expected = {"state": "running", "damaged": False} | fields
        assert {name: leases[task][name] for name in expected} == expected, task
    assert by_task(old.device(CARDS[1])["leases"]).keys() == {"two cards"}


def test_the_nested_lease_and_the_waiter_are_read(old):
    device = old.device(CARDS[0])
    (inner,) = by_task(device["leases"])["outer"]["nested"]
    (waiter,) = device["queue"]
    fields = ("task", "state", "budget_bytes", "damaged")
    assert [inner[name] for name in fields] == ["inner", "running", GIB, False]
    assert [waiter[name] for name in fields] == ["waiter", "waiting", 20 * GIB, False]


def test_a_newcomer_gets_exactly_what_the_old_leases_leave(old):
    old.settle("reserve_factor = 75%")  # without the quota, since all of them are ours
    ranged, parked = CONTEXT_BYTES + 2 * GIB, CONTEXT_BYTES
    left = 24 * GIB - (2 + 1 + 2 + 2) * GIB - (128 + 512) * MIB - ranged - parked
    options = ("--gpu", "0", "--no-wait")
    assert old.run(f"{left + 1}B", *options).returncode == NO_ROOM
    assert old.run(f"{left}B", *options).returncode == 0


def test_a_new_preload_joins_an_old_job(old):
    (record,) = old.ledger.glob(f"lease.{HOLDER_ID}.*")
    stored = record.read_bytes()
    body = stored[: int.from_bytes(stored[6:8], "little")]
    job = f"{bytes(old.ledger).hex()}:{body.hex()},"
    env = {"VRAMLET_JOB": job, "LD_PRELOAD": str(old.vramlet.with_name("libvramlet-preload.so"))}
    client = old.client(env=env)
    assert client.ask("take", "alloc", GIB) == OUT_OF_MEMORY  # beside the old process's 818 MiB
    assert client.ask("take", "alloc", 256 * MIB) == 0


def test_a_lease_whose_record_is_gone_is_charged_by_its_mark(old):
    reserved_bytes = old.device(CARDS[0])["reserved_bytes"]
    next(old.ledger.glob(f"lease.{HOLDER_ID}.*")).unlink()
    assert old.device(CARDS[0])["reserved_bytes"] == reserved_bytes


def test_after_a_restart_only_keep_free_is_left_and_it_binds(configured):
    shutil.copytree(FIXTURE / "ledger", configured.ledger, copy_function=shutil.copyfile)
    cards = map(configured.device, CARDS[:2])
    shown = [(card["leases"], card["queue"], card["keep_free_bytes"]) for card in cards]
    assert shown == [([], [], GIB), ([], [], 10 * GIB)]
    assert configured.run("6G", "--gpu", "1", "--no-wait").returncode == NO_ROOM
    assert configured.run("5G", "--gpu", "1", "--no-wait").returncode == 0
    assert configured.call("keep-free", "default", "--gpu", "1").returncode == 0
    assert [path.name[:7] for path in configured.ledger.iterdir()] == ["keep.1."]


def test_the_settings_give_the_capacity_and_the_quota(configured):
    assert configured.device(CARDS[0])["capacity_bytes"] == 24 * GIB
    assert configured.run("21.5G", "--gpu", "0").returncode == 0
    assert "quota" in configured.run("21.7G", "--gpu", "0").stderr


@needs_root
def test_the_settings_bound_a_users_priority(configured):
    configured.open_to_all_users()
    as_user = {"user": NOBODY, "cwd": "/", "env": {"VRAMLET_DEVICE": "host:8G"}}
    assert configured.run("1G", "--priority", 50, **as_user).returncode == 0
    assert "priority" in configured.run("1G", "--priority", 51, **as_user).stderr


def test_the_heap_trace_replays(machine):
    result = machine.call("replay", "heap", FIXTURE / "heap.trace", "--json", "--gpu", "host:1G")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["allocations"], report["streams"]) == (11, 2)
    assert report["peak_live_bytes"] == (64 + 3 + 48) * MIB + 1000 + 1 + 3 * 4096
