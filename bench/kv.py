"""The KV cache's bookkeeping, with no GPU. Usage: kv.py [PART...]

VRAMLET_REQUESTS names Mooncake's conversation_trace.jsonl. VLLM_PYTHON names a Python that has
vLLM 0.10.2, to measure its manager too.
"""

import array
import ctypes
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from common import BUILD, MIB, VRAMLET, report, run_parts, spread
from request_mixes import TOKENS_PER_ID, Request, faster, made_up, real_trace, slower, tokens_of

# From a plain simulation of the trace: the percentage of input tokens that LRU hits, by blocks.
LRU_TABLE = {1000: 4.59, 5000: 12.09, 10000: 21.93, 30000: 33.71, 50000: 36.32}
LEAST_HITS = {1000: 7.0, 5000: 16.5}
POOLS = (3200, 32000, 320000, 3200000)
COMPARED_POOL = 32000


def replay(
    trace: Path, block_tokens: int, sizes: tuple[int, ...], policy: str = "default"
) -> list[dict[str, float]]:
    command = [VRAMLET, "replay", "kv", str(trace), "--json", f"--policy={policy}"]
    command += [f"--block-tokens={block_tokens}", f"--blocks={','.join(map(str, sizes))}"]
    return list(json.loads(subprocess.check_output(command))["sizes"])


def hits(trace: Path, sizes: tuple[int, ...], policy: str) -> list[float]:
    return [100 * each["hit_rate"] for each in replay(trace, TOKENS_PER_ID, sizes, policy)]


def hit_rates(folder: Path) -> None:
    if not (trace := real_trace()):
        return
    sizes = tuple(LRU_TABLE)
    for size, lru, ours in zip(
        sizes, hits(trace.path, sizes, "lru"), hits(trace.path, sizes, "default"), strict=True
    ):
        least = LEAST_HITS.get(size, lru - 0.5)
        report(
            f"{size} blocks: LRU {lru:.2f}%, default {ours:.2f}%",
            f"LRU {LRU_TABLE[size]} +- 0.3, default {least:.2f}",
            abs(lru - LRU_TABLE[size]) <= 0.3 and ours >= least,
        )


def other_traces(folder: Path) -> None:
    mixes = made_up(seed=2)
    if trace := real_trace():
        real = [each["hash_ids"][: each["input_length"] // TOKENS_PER_ID] for each in trace.lines]
        mixes |= {"the trace": real}
        mixes |= {f"the trace at 1/{times} of its rate": slower(real, times) for times in (2, 8)}
        mixes |= {f"the trace at {times} x its rate": faster(real, times) for times in (2, 4)}
    sizes = (200, 500, 1000, 2000, 5000, 10000, 20000, 50000, 100000)
    for name, requests in mixes.items():
        path = write_trace(folder, requests)
        pairs = zip(hits(path, sizes, "default"), hits(path, sizes, "lru"), strict=True)
        gains = [ours - lru for ours, lru in pairs]
        figure = f"{name}: {min(gains):+.2f} to {max(gains):+.2f} points against LRU"
        report(figure, "-0.5", min(gains) >= -0.5)


def write_trace(folder: Path, requests: list[Request]) -> Path:
    lines = ({"input_length": len(each) * TOKENS_PER_ID, "hash_ids": each} for each in requests)
    path = folder / "requests.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def block_cost(folder: Path) -> None:
    if not (trace := real_trace()):
        return
    rounds = [replay(trace.path, 16, POOLS) for _ in range(3)]
    times = {
        pool: [each[index]["ns_per_block"] for each in rounds] for index, pool in enumerate(POOLS)
    }
    costs = {pool: statistics.median(each) for pool, each in times.items()}
    for (pool, cost), found in zip(costs.items(), rounds[0], strict=True):
        figure = f"{pool} blocks: {spread(times[pool], '.0f', 'ns')} and "
        figure += f"{found['metadata_bytes'] / pool:.0f} B a block"
        if smaller := costs.get(pool // 10):
            report(f"{figure}, {cost / smaller:.2f} x a tenth's", "2 x", cost <= 2 * smaller)
        else:
            report(figure)
    if not (python := os.environ.get("VLLM_PYTHON")):
        report("skipped: vLLM's manager, since VLLM_PYTHON is not set")
        return
    command = [python, "-B", str(Path(__file__).with_name("kv_vllm.py")), str(COMPARED_POOL)]
    peer = json.loads(subprocess.check_output(command).splitlines()[-1])
    (lru,) = replay(trace.path, 16, (COMPARED_POOL,), "lru")
    ratio = peer["ns_per_block"] / costs[COMPARED_POOL]
    figure = f"vLLM at {COMPARED_POOL} blocks: {peer['ns_per_block']:.0f} ns, {ratio:.1f} x ours"
    report(figure, "15 x", ratio >= 15)
    report(f"it hits {peer['hit_rate']:.2%}, and our LRU {lru['hit_rate']:.2%}")


def resident_bytes() -> int:
    """The host device's segments are shared memory, which goes back to the system with them."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(each.split()[1]) for each in lines if each.startswith("RssShmem")) << 10


def shrink(folder: Path) -> None:
    """Each block's keys and values are its id over and over, so a wrong block shows."""
    if not (trace := real_trace()):
        return
    sys.path.insert(0, str(BUILD / "python"))
    import vramlet

    kv = vramlet.KvCache(2, 1, 16, blocks=10000, block_tokens=TOKENS_PER_ID, gpu="host:1T")
    layout = kv.layout

    def pieces(sequence: vramlet.KvSequence, ids: list[int], first: int) -> list[tuple[int, bytes]]:
        with kv.step([sequence]) as step:
            return [
                (
                    layout.address
                    + layer * layout.layer_stride
                    + step.tables[0, index] * layout.block_stride,
                    bytes(array.array("i", (ids[index], layer))) * (layout.block_stride // 8),
                )
                for index in range(first, sequence.length // TOKENS_PER_ID)
                for layer in range(kv.layers)
            ]

    for line in trace.lines:
        tokens = tokens_of(line, TOKENS_PER_ID)
        with kv.open(tokens) as sequence:
            hit = sequence.length
            sequence.append(len(tokens) - hit)
            for address, content in pieces(sequence, line["hash_ids"], hit // TOKENS_PER_ID):
                ctypes.memmove(address, content, len(content))
            sequence.commit(tokens[hit:])

    asked, resident = kv.stats().held_bytes // 2, resident_bytes()
    kv.shrink(kv.stats().held_bytes - asked)
    returned = resident - resident_bytes()
    figure = f"asked for {asked // MIB} MiB, the system got {returned // MIB} MiB back"
    report(figure, "95%", returned >= 0.95 * asked)

    intact: dict[int, bool] = {}
    for line in trace.lines:
        with kv.open(tokens_of(line, TOKENS_PER_ID)) as sequence:
            for address, content in pieces(sequence, line["hash_ids"], 0):
                is_right = ctypes.string_at(address, len(content)) == content
                intact[address] = intact.get(address, True) and is_right
    found, cached = sum(intact.values()) // kv.layers, kv.stats().cached_blocks
    report(f"{found} of {cached} survivors are found and intact", "all", 0 < found == cached)


if __name__ == "__main__":
    run_parts(hit_rates, other_traces, block_cost, shrink)
