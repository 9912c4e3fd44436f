"""The package's slots, caches and elastic leases."""

import multiprocessing
import select
import threading

import pytest

from harness import GIB, IS_REAL, MIB, ROOT, import_package, until

vramlet = import_package()


def test_slots_shrink_and_grow_by_segments(anywhere):
    slots = vramlet.Slots("1M", 96, elastic=True, segment="8M")
    slots.view(31).write(b"kept")
    slots.shrink("30M")
    assert slots.stats() == vramlet.SlotsStats(32, 32 * MIB, 32 * MIB, 96, 96 * MIB, 8 * MIB)
    with pytest.raises(vramlet.InvalidError, match="no slot 32"):
        slots.view(32)
    slots.grow("100%")
    assert (slots.view(31).read(0, 4), slots.within(3 * MIB + 5)) == (b"kept", 3)

    plain = vramlet.Slots([100, "1K", 7])
    assert (plain.is_segmented, plain.bytes_of(2), plain.view(1).nbytes) == (False, 1124, 1024)
    with pytest.raises(vramlet.UnsupportedError, match="not made elastic"):
        plain.shrink(0)
    for bad in (("1M",), ([],), ([1, 2], 3), ("1M", -1)):
        with pytest.raises(vramlet.InvalidError):
            vramlet.Slots(*bad)


def test_a_cache_keeps_its_sources_and_holds_entries_for_a_block(anywhere):
    cache = vramlet.Cache(vramlet.Slots("1M", 8, elastic=True, segment="2M"), 2, 8)
    for expert in range(8):
        cache.set_source(1, expert, bytes([expert]) * (MIB - expert))
    for expert in [*range(8), 7]:
        with cache.lookup(1, expert) as entry:
            assert entry.read() == bytes([expert]) * (MIB - expert)
    with cache.lookup(1, 7), pytest.raises(vramlet.BusyError, match="expert 7 is in use"):
        cache.shrink("2M")
    scratch = cache.borrow(1)
    cache.shrink("25%")
    assert cache.scratch().address == scratch.address - 6 * MIB
    with cache.lookup(1, 7, "report") as hot, cache.lookup(1, 0) as no_room:
        assert (hot.read(0, 1), no_room) == (b"\7", None)
    assert (cache.stats().entries, cache.stats().entries_in_use) == (1, 0)
    for key, error in (((0, 0), LookupError), ((2, 0), ValueError), ((1 << 32, 0), ValueError)):
        with pytest.raises(error), cache.lookup(*key):
            pass


def test_an_idle_holder_is_woken_by_its_descriptor_and_a_heap_trims(inside):
    with vramlet.lease("1G", ceiling="100%") as lease:
        heap = vramlet.Heap(lease=lease)
        live = heap.alloc("1G")
        heap.alloc("8G").free()
        assert lease.target() == 10 * GIB
        job = inside.enqueue("6G")
        assert select.select([lease], [], [], 0)[0]
        assert lease.target() == 4 * GIB
        assert not job.has_spoken(0.1)
        with pytest.raises(vramlet.OutOfMemoryError, match="kept for the earlier waiter"):
            vramlet.Heap(lease=lease).alloc("100M")
        heap.follow()
        job.line()
        shown = vramlet.status().leases[0]
        assert live.nbytes <= shown.budget_bytes == heap.stats().held_bytes <= 4 * GIB
        assert (shown.floor_bytes, shown.ceiling_bytes) == (GIB, 10 * GIB)


def test_a_holder_of_other_memory_resizes_within_its_bounds(inside):
    with vramlet.lease("1G", ceiling="4G") as lease, vramlet.lease("1G") as rigid:
        lease.resize("3G")
        assert vramlet.status().reserved_bytes == 4 * GIB
        with pytest.raises(vramlet.InvalidError, match="floor of 1 GiB to its ceiling of 4 GiB"):
            lease.resize("5G")
        vramlet.keep_free("17G", duration="1h")
        assert (lease.target(), rigid.target()) == (2 * GIB, GIB)
        assert vramlet.status().keep_free_bytes == 17 * GIB
        until(lambda: lease.target() and vramlet.status().leases[0].is_overdue)
        lease.resize("2G")
        assert not vramlet.status().leases[0].is_overdue
        vramlet.keep_free(None)
        until(lambda: select.select([lease], [], []) and lease.target() == 4 * GIB)
        with pytest.raises(vramlet.InvalidError, match="not elastic"):
            rigid.fileno()
    with pytest.raises(vramlet.InvalidError, match="below the floor"):
        vramlet.lease("2G", ceiling="1G")


def race_for_a_segment(barrier, wins):
    with vramlet.lease("1536M", ceiling="4G", step="512M") as lease:
        slots = vramlet.Slots("512M", 8, elastic=True, empty=True, lease=lease)
        for turn in range(len(wins)):
            slots.shrink("1536M")
            slots.grow("1536M")
            barrier.wait()
            try:
                slots.grow("2G")
                with wins.get_lock():
                    wins[turn] += 1
            except vramlet.OutOfMemoryError:
                assert slots.stats().slots == 3
            barrier.wait()


@pytest.mark.parametrize("kind", ["processes", "threads"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_of_six_caches_that_race_for_the_last_segment_one_wins(inside, kind):
    forking = multiprocessing.get_context("fork")
    start = forking.Process if kind == "processes" else threading.Thread
    barrier, wins = forking.Barrier(6, timeout=20), forking.Array("i", 25)
    with vramlet.lease("300M"):
        racers = [start(target=race_for_a_segment, args=(barrier, wins)) for _ in range(6)]
        for each in racers:
            each.start()
        for each in racers:
            each.join()
    assert list(wins) == [1] * 25


def test_mixtral_answers_alike_while_a_job_takes_its_room(machine):
    pytest.importorskip("transformers")
    total_bytes = vramlet.Device(0).total_bytes if IS_REAL else 200 * MIB
    machine.env["VRAMLET_DEVICE"] = "0" if IS_REAL else "host:200M"
    server = machine.python(ROOT / "examples/mixtral_cache.py")
    assert server.has_spoken(120), server.said()
    assert [server.line().split()[0] for _ in range(3)] == ["256"] * 3
    machine.call("keep-free", f"{total_bytes * 9 // 10}B")
    until(lambda: int(server.line().split()[0]) < 200)
    machine.call("keep-free", "default")
    until(lambda: int(server.line().split()[0]) > 200)
    assert server.poll() is None
