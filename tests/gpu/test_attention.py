"""A paged attention kernel reads our tables and matches dense attention."""

import sys

import torch

from harness import ROOT, import_package

vramlet = import_package()
sys.path.insert(0, str(ROOT / "examples"))
from paged_attention import attend, write  # noqa: E402

LAYER = 1


def grow(kv, dense, counts):
    fresh = torch.randn(sum(counts), 2, kv.heads, kv.head_size, device="cuda", dtype=torch.half)
    for (sequence, earlier), part in zip(list(dense.items()), fresh.split(counts), strict=True):
        sequence.append(len(part))
        dense[sequence] = torch.cat([earlier, part]) if len(earlier) else part
    with kv.step(list(dense), counts) as step:
        write(kv, LAYER, step, fresh)


def worst_error(kv, dense):
    queries = torch.randn(len(dense), 32, kv.head_size, device="cuda", dtype=torch.half)
    with kv.step(list(dense)) as step:
        found = attend(kv, LAYER, step, queries)
    wanted = [
        torch.nn.functional.scaled_dot_product_attention(
            query[None, :, None].float(),
            *both.permute(1, 2, 0, 3)[:, None].float(),
            enable_gqa=True,
        )[0, :, 0]
        for query, both in zip(queries, dense.values(), strict=True)
    ]
    return (found - torch.stack(wanted)).abs().max().item()


def dirty_cache(blocks, **options):
    kv = vramlet.KvCache(2, 8, 128, torch.half, blocks=blocks, gpu=0, **options)
    torch.from_dlpack(kv.layer(LAYER))[1:] = torch.nan
    return kv


def test_it_matches_beyond_4_gib_over_nans_and_after_a_fork_a_swap_and_a_shrink():
    kv = dirty_cache(67000, host_size="64M")
    filler = kv.open()
    filler.append(16 * 66000)
    dense = {kv.open(): () for _ in range(4)}
    grow(kv, dense, [1, 16, 333, 4001])
    with kv.step(list(dense)) as step:
        assert step.tables[0, 0] * kv.layout.block_stride > 1 << 32
    assert worst_error(kv, dense) < 2e-3

    dense |= {sequence.fork(): both for sequence, both in dense.items()}
    for _ in range(20):
        grow(kv, dense, [1] * 8)
    assert worst_error(kv, dense) < 2e-3

    for sequence in dense:
        sequence.swap_out()
    torch.from_dlpack(kv.layer(LAYER))[1:] = torch.nan
    for sequence in reversed(dense):
        sequence.swap_in()
    assert worst_error(kv, dense) < 2e-3

    filler.close()
    kv.shrink("5%")
    grow(kv, dense, [17] * 8)
    assert worst_error(kv, dense) < 2e-3


def test_without_clearing_the_same_kernel_would_see_the_nans():
    kv = dirty_cache(10, clear=False)
    dense = {kv.open(): ()}
    grow(kv, dense, [20])
    assert torch.tensor(worst_error(kv, dense)).isnan()
