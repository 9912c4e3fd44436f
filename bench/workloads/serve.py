"""Plain PyTorch that holds weights and answers each line of input. Usage: serve.py GIB

sum:    prints a checksum of the weights.
negate: changes the sign of every weight, and so of the checksum, and prints that.
answer SECONDS: prints the checksum, goes on computing it for that long, and prints it again.
launch: prints the seconds that 2,000 tiny kernels take.
bounce: prints the seconds that .cpu() and .cuda() take for the weights.
link:   prints the link's bytes a second, out, in, and each way when it does both at once.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from first_line import await_first_line

LAYER_BYTES = 256 << 20
LINK_COPIES = 4


def seconds(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - began


def launch() -> None:
    for _ in range(2000):
        counter.add_(1)


def move(how: Callable[[torch.Tensor], torch.Tensor]) -> None:
    for index, layer in enumerate(weights):
        sources.append(layer)  # so that freeing it is not timed
        weights[index] = how(layer)


def link_rates() -> list[float]:
    there, back = (torch.empty_like(weights[0], device="cpu", pin_memory=True) for _ in range(2))
    there.copy_(weights[0])
    ways = [(back, weights[0]), (torch.empty_like(weights[0]), there)]
    streams = [torch.cuda.Stream() for _ in ways]

    def copy(*chosen: int) -> None:
        for way in chosen * LINK_COPIES:
            with torch.cuda.stream(streams[way]):
                ways[way][0].copy_(ways[way][1], non_blocking=True)

    times = ([seconds(partial(copy, *each)) for _ in range(5)] for each in [(0,), (1,), (0, 1)])
    return [LINK_COPIES * LAYER_BYTES / min(each) for each in times]


def checksum() -> int:
    """It wraps around, and depends on each layer's place."""
    sums = torch.stack([each.sum() for each in weights])
    return int((sums * torch.arange(1, 2 * len(weights), 2, device="cuda")).sum())


await_first_line()
counter = torch.zeros(1, device="cuda")
layers = (int(sys.argv[1]) << 30) // LAYER_BYTES
weights = [torch.randint(1 << 62, (LAYER_BYTES // 8,), device="cuda") for _ in range(layers)]
sources: list[torch.Tensor] = []
for line in sys.stdin:
    if line.strip() == "launch":
        print(seconds(launch), flush=True)
    elif line.startswith("answer"):
        print(checksum(), flush=True)
        end = time.monotonic() + float(line.split()[1])
        while time.monotonic() < end:
            checksum()
        print(checksum(), flush=True)
    elif line.strip() == "link":
        print(*link_rates(), flush=True)
    elif line.strip() == "bounce":
        out = seconds(lambda: move(torch.Tensor.cpu))
        sources.clear()
        print(out, seconds(lambda: move(torch.Tensor.cuda)), flush=True)
        sources.clear()
    else:
        for layer in weights if line.strip() == "negate" else ():
            layer.neg_()
        print(checksum(), flush=True)
