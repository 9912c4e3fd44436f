"""A decoding step in Triton that reads a KV cache through its block tables. It needs a card."""

from typing import Any

import torch
import triton
import triton.language as tl

import vramlet


@triton.jit  # type: ignore[untyped-decorator]
def _attend(  # type: ignore[no-untyped-def]
    queries, pool, tables, lengths, out, width, scale,
    HEADS: tl.constexpr, GROUP: tl.constexpr, SIZE: tl.constexpr, TOKENS: tl.constexpr,
):  # fmt: skip
    row, head = tl.program_id(0), tl.program_id(1)
    tokens, dims = tl.arange(0, TOKENS), tl.arange(0, SIZE)
    own = (row * HEADS * GROUP + head) * SIZE + dims
    query = tl.load(queries + own).to(tl.float32) * scale
    length = tl.load(lengths + row)
    highest, total, mixed = -float("inf"), 0.0, tl.zeros([SIZE], tl.float32)
    for index in range(tl.cdiv(length, TOKENS)):
        block = tl.load(tables + row * width + index).to(tl.int64)  # offsets pass 2^32
        keys = (
            pool
            + ((block * TOKENS + tokens[:, None]) * 2 * HEADS + head // GROUP) * SIZE
            + dims[None, :]
        )
        scores = tl.sum(tl.load(keys).to(tl.float32) * query[None, :], 1)
        scores = tl.where(index * TOKENS + tokens < length, scores, -float("inf"))
        higher = tl.maximum(highest, tl.max(scores, 0))
        weights, fade = tl.exp(scores - higher), tl.exp(highest - higher)
        # As in many kernels, a value past the end is multiplied by zero, so it must not be NaN.
        mixed = mixed * fade + tl.sum(weights[:, None] * tl.load(keys + HEADS * SIZE), 0)
        highest, total = higher, total * fade + tl.sum(weights, 0)
    tl.store(out + own, mixed / total)


def on_card(array: memoryview) -> Any:
    return torch.frombuffer(array, dtype=torch.int32).cuda()


def write(kv: vramlet.KvCache, layer: int, step: vramlet.KvStep, fresh: Any) -> None:
    """`fresh` is [new token][K,V][head][dim]."""
    torch.from_dlpack(kv.layer(layer)).flatten(0, 1)[on_card(step.slots)] = fresh


def attend(kv: vramlet.KvCache, layer: int, step: vramlet.KvStep, queries: Any) -> Any:
    """`queries` is [row][head][dim], for each row's last token."""
    rows, heads, size = queries.shape
    tables, out = on_card(step.tables), torch.empty_like(queries)
    _attend[rows, heads](
        queries, torch.from_dlpack(kv.layer(layer)), tables, on_card(step.lengths), out,
        len(tables) // rows, size**-0.5, kv.heads, heads // kv.heads, size, kv.layout.block_tokens,
    )  # fmt: skip
    return out
