"""Plain PyTorch that holds weights and answers each line of input. Usage: serve.py GIB

sum:    prints a checksum of the weights.
launch: prints the seconds that 2,000 tiny kernels take.
bounce: prints the seconds that .cpu() and .cuda() take for the weights.
link:   prints the link's bytes a second, out and in.
"""

import sys
import time
from collections.abc import Callable

import torch
from first_line import await_first_line

LAYER_BYTES = 256 << 20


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
    pinned = torch.empty_like(weights[0], device="cpu", pin_memory=True)
    ways = (lambda: pinned.copy_(weights[0]), lambda: weights[0].copy_(pinned))
    return [LAYER_BYTES / min(seconds(way) for _ in range(5)) for way in ways]


await_first_line()
counter = torch.zeros(1, device="cuda")
layers = (int(sys.argv[1]) << 30) // LAYER_BYTES
weights = [torch.randint(1 << 40, (LAYER_BYTES // 8,), device="cuda") for _ in range(layers)]
sources: list[torch.Tensor] = []
for line in sys.stdin:
    if line.strip() == "launch":
        print(seconds(launch), flush=True)
    elif line.strip() == "link":
        print(*link_rates(), flush=True)
    elif line.strip() == "bounce":
        out = seconds(lambda: move(torch.Tensor.cpu))
        sources.clear()
        print(out, seconds(lambda: move(torch.Tensor.cuda)), flush=True)
        sources.clear()
    else:
        print(int(sum(each.sum() % 1009 for each in weights) + counter.int()), flush=True)
