"""What the allocators publish in their lease, and what `status` makes of it."""

import os
import re
import time

from harness import GIB, MIB, import_package, until

vramlet = import_package()

WORKER = """
import sys, vramlet
lease = vramlet.lease(sys.argv[1]) if sys.argv[1:] else None
heap = vramlet.Heap(lease=lease)
live = heap.alloc("64M")
heap.alloc("192M").free()
print(heap.stats().held_bytes)
sys.stdin.read()
"""


def figures(*names):
    (lease,) = vramlet.status().leases
    return tuple(getattr(lease, name) for name in names)


def test_a_heap_shows_held_and_live_bytes_until_it_is_gone(inside):
    with vramlet.lease("2G") as lease:
        assert figures("live_bytes", "cache_bytes") == (None, None)
        heap = vramlet.Heap(lease=lease)
        kept, freed = heap.alloc("256M"), heap.alloc("768M")
        freed.free()
        assert figures("held_bytes", "live_bytes", "cache_bytes") == (GIB, 256 * MIB, None)
        assert re.search(
            r"BUDGET +HELD +LIVE.*\n.* 2 GiB +1 GiB +256 MiB ", inside.call("status").stdout
        )
        heap.trim()
        assert figures("held_bytes", "live_bytes") == (256 * MIB, 256 * MIB)
        del heap, kept, freed
        assert figures("held_bytes", "live_bytes") == (0, None)


def test_after_a_burst_the_next_call_puts_the_figures_right(inside):
    with vramlet.lease("2G") as lease:
        heap = vramlet.Heap(lease=lease)
        kept = heap.alloc("2M")
        for _ in range(20000):
            heap.alloc("1G").free()
        until(lambda: heap.stats() and figures("live_bytes") == (kept.nbytes,))


def test_allocators_add_up_and_follow_a_change_of_lease(inside):
    with vramlet.lease("1G") as first, vramlet.lease("1G") as second:
        pool = vramlet.BlockPool("64M", "1M", lease=first)
        pool.free(pool.take(32)[:8])
        heap = vramlet.Heap(lease=first)
        live = heap.alloc("16M")
        assert [each.live_bytes for each in vramlet.status().leases] == [40 * MIB, None]
        heap.set_lease(second)
        assert [each.live_bytes for each in vramlet.status().leases] == [24 * MIB, live.nbytes]


def test_a_pool_on_demand_shows_each_growth(inside):
    with vramlet.lease("1G") as lease:
        pool = vramlet.BlockPool("512M", "1M", on_demand=True, lease=lease)
        pool.take(400), pool.take(1)
        assert figures("allocator_bytes") == (408 * MIB,)


def test_a_cache_shows_its_size_and_its_hits(inside):
    with vramlet.lease("1G") as lease:
        cache = vramlet.Cache(vramlet.Slots("1M", 8, elastic=True, segment="2M", lease=lease), 1, 2)
        for expert in range(2):
            cache.set_source(0, expert, bytes(MIB))
        for expert in (0, 1, 0, 0, 1, 0, 0, 0):
            with cache.lookup(0, expert):
                pass
        cache.shrink("4M")
        names = ("cache_bytes", "live_bytes", "cache_hits", "cache_misses")
        assert figures(*names) == (4 * MIB, 2 * MIB, 6, 2)
        assert inside.lease()["cache_hit_rate"] == 0.75
        assert "[cache: 4 MiB, 75% hits]" in inside.call("status").stdout


def test_a_kv_cache_counts_its_hits_in_tokens(inside):
    with vramlet.lease("1G") as lease:
        kv = vramlet.KvCache(2, 8, 128, size="16M", lease=lease)
        assert figures("cache_bytes", "live_bytes") == (kv.stats().held_bytes, 0)
        with kv.open(range(320)) as sequence:
            sequence.append(320)
            sequence.commit(range(320))
        with kv.open(range(480)):
            filled_bytes = 20 * kv.layers * kv.layout.block_stride
            assert figures("live_bytes", "cache_hits", "cache_misses") == (filled_bytes, 320, 480)


def test_a_job_adds_up_its_workers_and_a_killed_ones_figures_go(host):
    job = host.hold("2G")
    host.env = host.environment_of(job)
    plain, leased = host.python("-c", WORKER), host.python("-c", WORKER, "1G")
    held_bytes = int(plain.line()) + int(leased.line())
    lease = host.lease()
    assert (lease["held_bytes"], lease["live_bytes"]) == (held_bytes, 128 * MIB)
    assert lease["nested"][0]["live_bytes"] == 64 * MIB
    plain.kill()
    until(lambda: host.lease()["live_bytes"] == 64 * MIB)


def test_figures_come_back_with_a_deleted_record_and_keep_no_lease_alive(inside):
    with vramlet.lease("1G") as lease:
        heap = vramlet.Heap(lease=lease)
        live = heap.alloc("8M")
        for path in inside.ledger.glob("lease.*"):
            path.unlink()
        lease.resize("2G")
        until(lambda: heap.stats() and figures("live_bytes") == (live.nbytes,))
    assert vramlet.status().leases == ()


def test_a_forked_child_leaves_the_figures_alone(inside):
    with vramlet.lease("1G") as lease:
        live = vramlet.Heap(lease=lease).alloc("8M")
        if not (child := os.fork()):
            live.free()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert figures("live_bytes") == (8 * MIB,)


def test_a_holder_that_uses_little_is_pointed_out_once_it_has_settled(inside):
    with vramlet.lease("4G") as idle, vramlet.lease("2G") as half, vramlet.lease("1G"):
        idle.report_use("1G")
        half.report_use("1G")
        assert "of its budget" not in inside.call("status").stdout
        time.sleep(10)
        assert [each.is_underused for each in vramlet.status().leases] == [True, False, False]
        assert "[uses 25% of its budget]" in inside.call("status").stdout
