"""Plain PyTorch training. Usage: train.py large|steps

large: an MLP whose activations take about a third of an 80 GB card, for a few seconds.
steps: a 6-layer transformer. For each line of input it takes one step, and prints its time.
"""

import sys
import time
from collections.abc import Callable

import torch
import torch._dynamo  # the optimizer would load it at its first step
from first_line import await_first_line
from torch import nn


def trainer(model: nn.Module, inputs: torch.Tensor) -> Callable[[], float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), inputs)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def train_large() -> None:
    layers = [part for _ in range(8) for part in (nn.Linear(2048, 2048), nn.GELU())]
    inputs = torch.randn(400_000, 2048, dtype=torch.bfloat16)
    step = trainer(nn.Sequential(*layers).bfloat16(), inputs)
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        step()


def train_on_request() -> None:
    await_first_line()
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True)
    inputs = torch.randn(16, 1024, 1024, dtype=torch.bfloat16)
    step = trainer(nn.TransformerEncoder(layer, 6).bfloat16(), inputs)
    for _ in sys.stdin:
        began = time.perf_counter()
        step()
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    {"large": train_large, "steps": train_on_request}[sys.argv[1]]()
