"""Elastic memory on an idle 80 GB card. Usage: elastic.py [PART...]

`mixtral` needs PyTorch and transformers.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from common import BUILD, GIB, MIB, VRAMLET, await_card, report, run_parts, under_run
from jobs import Job

HAND_OVERS = 3


def resize_cost(folder: Path) -> None:
    lines = subprocess.check_output([BUILD / "bench/resize_cost"], text=True).splitlines()
    found = {line.split()[0]: [*map(float, line.split()[1:])] for line in lines}
    for name in ("shrink", "grow"):
        _, ours, bare = found[name]
        figure = f"{name} by 4.3 GiB: {ours * 1e3:.2f} ms, bare driver calls {bare * 1e3:.2f} ms"
        report(figure, "1.25 x, or 1 ms more", ours <= max(1.25 * bare, bare + 0.001))
    size, ours, link = found["refill"]
    figure = f"grow and refill: {size / ours / 1e9:.1f} GB/s, one copy {size / link / 1e9:.1f} GB/s"
    report(f"{figure}, {link / ours:.0%}", "90%", link / ours >= 0.9)
    moved_gib, took_ms = found["moved"][0] / GIB, found["hottest"][1] * 1e3
    report(f"a shrink that first moves {moved_gib:.1f} GiB of hot entries: {took_ms:.2f} ms")
    report(f"a lookup and its release: {found['lookup'][1] * 1e9:.0f} ns")
    report(f"following a target that has not changed: {found['follow'][1] * 1e9:.0f} ns")


def hand_over(folder: Path) -> None:
    """From before `vramlet run` is started to the first instruction of its command."""
    cache = Job(folder, [str(BUILD / "examples/expert_cache"), "--min=1G", "--max=64G"], {})

    def await_full_size() -> None:
        while "grew to 64 GiB" not in cache.hear():
            pass

    def start_ms(size: str) -> float:
        began_ns = time.monotonic_ns()
        command = under_run(size, BUILD / "bench/stamp")
        stamp = subprocess.run(command, input=b"", capture_output=True, check=True).stdout
        return (int(stamp.split()[0]) - began_ns) / 1e6

    fitting, waiting = [], []
    for _ in range(HAND_OVERS):
        await_full_size()
        time.sleep(0.3)
        fitting.append(start_ms("1G"))
        waiting.append(start_ms("20G"))
        shrink = cache.hear()
    await_full_size()
    kept = subprocess.check_output([VRAMLET, "keep-free", "40G"], text=True).strip()
    cache.process.terminate()
    summary = cache.process.communicate()[0].splitlines()[-1]
    figure = (
        f"a job of 20 GiB starts in {statistics.median(waiting):.0f} ms, at worst "
        f"{max(waiting):.0f}; one that fits at once in {statistics.median(fitting):.0f} ms"
    )
    report(figure, "100 ms", max(waiting) < 100 and "shrank" in shrink)
    report(f"{shrink}\nkeep-free 40G: {kept}")
    report(summary, "no wrong answer", cache.process.returncode == 0)


def mixtral(folder: Path) -> None:
    sys.path[:0] = [str(BUILD / "python"), str(Path(__file__).parents[1] / "examples")]
    import transformers.models.mixtral.modeling_mixtral  # noqa: F401

    import vramlet
    from mixtral_cache import TOKENS, Server

    await_card()
    server = Server(vramlet.Device())
    server.model.set_experts_implementation("eager")  # the same kernels as the cached experts use
    wanted = [server.answer(each) for each in range(4)]
    server.move_experts_to_host()
    same = []

    def serve(name: str, on_miss: str = "load") -> None:
        for each in server.layers:
            each.on_miss = on_miss
        requests = (0, 1) if on_miss == "load" else (2, 3)  # so that neither learns from the other
        before, began = cache.stats(), time.perf_counter()
        same.append(all([server.answer(each) == wanted[each] for each in requests]))
        rate, now = len(requests) * TOKENS / (time.perf_counter() - began), cache.stats()
        hits = (now.hits - before.hits) / (now.hits + now.misses - before.hits - before.misses)
        size = cache.slots.stats().mapped_bytes // MIB
        report(f"{name}, {size} MiB: {rate:.1f} tokens/s, {hits:.1%} hits")

    cache = server.open_cache(elastic=False)
    server.answer(0)
    serve("not elastic")
    for share in ("50%", "25%"):
        for name, keep_hottest in (("keeping the hottest", True), ("dropping the tail", False)):
            del cache
            cache = server.open_cache(elastic=True)
            server.warm_up()
            cache.shrink(share, keep_hottest=keep_hottest)
            serve(f"{name}, no loads", "report")
            serve(f"{name}, with loads")
    cache.grow("100%")
    serve("regrown")

    def resize(step: int) -> None:
        (cache.shrink if step % 2 else cache.grow)(f"{5 + step * 37 % 90}%")

    same.append(server.answer(0, resize) == wanted[0])
    figure = f"{sum(same)} of {len(same)} runs answer as the unchanged model does, token for token"
    report(figure, "all", all(same))


if __name__ == "__main__":
    os.environ.setdefault("VRAMLET_DEVICE", "0")
    run_parts(resize_cost, hand_over, mixtral)
