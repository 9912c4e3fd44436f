"""Plain PyTorch training. Usage: train.py large|steps

large: an MLP whose activations take about a third of an 80 GB card, for a few seconds from the
first line of input.
steps: a 6-layer transformer. For each line of input it takes one step, and prints its time.
"""

import importlib
import sys
import time

import torch
from first_line import await_first_line
from torch import nn


def find_gradients(model: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    model.zero_grad()
    loss = nn.functional.mse_loss(model(inputs), inputs)
    loss.backward()
    return loss


def train_large() -> None:
    """Plain descent, since torch.optim takes as long to load as this does to train."""
    await_first_line()
    layers = [part for _ in range(8) for part in (nn.Linear(2048, 2048), nn.GELU())]
    model = nn.Sequential(*layers).bfloat16()
    inputs = torch.randn(400_000, 2048, dtype=torch.bfloat16)
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        find_gradients(model, inputs).item()
        for weights in model.parameters():
            weights.data.sub_(weights.grad, alpha=1e-2)


def train_on_request() -> None:
    importlib.import_module("torch._dynamo")  # the optimizer would load it later
    await_first_line()
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True)
    model = nn.TransformerEncoder(layer, 6).bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    inputs = torch.randn(16, 1024, 1024, dtype=torch.bfloat16)
    for _ in sys.stdin:
        began = time.perf_counter()
        loss = find_gradients(model, inputs)
        optimizer.step()
        loss.item()
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    {"large": train_large, "steps": train_on_request}[sys.argv[1]]()
