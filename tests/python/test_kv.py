"""The package's block pool and KV cache."""

import copy

import pytest

from harness import MIB, import_package

vramlet = import_package()

pytestmark = pytest.mark.usefixtures("anywhere")


def serve(kv, tokens, **names):
    with kv.open(tokens, **names) as sequence:
        hit = sequence.length
        sequence.append(len(tokens) - hit)
        sequence.commit(tokens[hit:])
    return hit


def test_blocks_are_shared_and_freed_all_or_none():
    pool = vramlet.BlockPool("8M", "2M", on_demand=True)
    first, second = pool.take(2)
    pool.view(second).write(b"kept")
    pool.share([second])
    with pytest.raises(vramlet.OutOfMemoryError, match="2 of 4 are free"):
        pool.take(3)
    for bad in ([first, first], [second, 4], [-1], [1 << 32]):
        with pytest.raises(vramlet.InvalidError):
            pool.free(bad)
    pool.free([first, second])
    assert pool.stats() == vramlet.BlockStats(4, 2 * MIB, 1, 2, 0, 4 * MIB)
    assert (pool.references(second), pool.view(second).read(0, 4)) == (1, b"kept")
    with pytest.raises(vramlet.InvalidError, match="not taken"):
        pool.view(first)


def test_a_step_gives_arrays_and_the_layers_are_the_cache_itself():
    np = pytest.importorskip("numpy")
    kv = vramlet.KvCache(2, 3, 8, np.float32, blocks=9, block_tokens=4)
    rows = [kv.open(), kv.open()]
    rows[0].append(6)
    rows[1].append(2)
    with kv.step(rows, [3, 2], width=3) as step:
        assert np.asarray(step.tables).tolist() == [[1, 2, 0], [3, 0, 0]]
        assert np.asarray(step.tables).dtype == np.int32
        assert (step.lengths.tolist(), step.slots.tolist()) == ([6, 2], [7, 8, 9, 12, 13])
    layer = kv.layer(1)
    assert (layer.shape, layer.address) == (
        (10, 4, 2, 3, 8),
        kv.layout.address + kv.layout.layer_stride,
    )
    layer.write(b"vals", 12 * kv.layout.token_stride + kv.layout.value_offset)
    with rows[1].fork() as forked:
        forked.append(1)
        assert layer.read(16 * kv.layout.token_stride + kv.layout.value_offset, 4) == b"vals"
    del rows
    assert kv.stats().free_blocks == 9


def test_names_of_any_kind_keep_tenants_apart():
    kv = vramlet.KvCache(1, 1, 8, blocks=100)
    names = [{}, {"salt": 1}, {"salt": "1"}, {"salt": b"1"}, {"adapter": "1"}, {"salt": ""}]
    assert [serve(kv, range(40), **each) for each in names * 2] == [0] * 6 + [32] * 6


def test_bad_arguments_are_refused_and_leave_no_hold():
    kv, other = (vramlet.KvCache(1, 1, 8, blocks=4) for _ in range(2))
    sequence = kv.open()
    sequence.append(3)
    for call in (
        lambda: vramlet.KvCache(1 << 32 | 1, 1, 8, blocks=4),
        lambda: vramlet.KvCache(1, 1, 8),
        lambda: vramlet.KvCache(1, 1, 8, blocks=4, policy="fifo"),
        lambda: kv.open([1 << 31]),
        lambda: kv.layer(1),
        lambda: kv.step([]),
        lambda: kv.step([sequence], 4),
        lambda: kv.step([sequence], (1 << 32) - 1),
        lambda: kv.step([sequence], [1, 1]),
        lambda: other.step([sequence]),
        lambda: sequence.append(-1),
    ):
        with pytest.raises(vramlet.InvalidError):
            call()
    with pytest.raises(TypeError):
        copy.copy(sequence)
    sequence.close()
    with pytest.raises(vramlet.NotFoundError):
        sequence.append(1)
    assert kv.stats().free_blocks == 4


def test_it_follows_an_elastic_lease():
    with vramlet.lease("8M", ceiling="64M") as lease:
        kv = vramlet.KvCache(2, 8, 128, size="64M", lease=lease, start_small=True)
        kv.follow()
        assert kv.stats().held_bytes == 64 * MIB
        serve(kv, range(8000))
        vramlet.keep_free(kv.device.total_bytes)
        kv.follow()
        assert kv.stats().held_bytes == 8 * MIB
        assert serve(kv, range(1008)) == 1008
