"""Plain PyTorch trains a 12-layer transformer, with a batch that fills GIB. Usage: learn.py GIB

It reads one line:
for SECONDS: trains that long; prints the steps, a digest of the losses, and the bytes in use.
steps COUNT: the same, for that many steps.
ever:        prints the monotonic time after each step.
"""

import hashlib
import importlib
import itertools
import os
import sys
import time

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch
from first_line import await_first_line
from torch import nn

WIDTH, LENGTH = 1024, 512
CONTEXT_BYTES = 750 << 20


def step(batch: int) -> float:
    inputs = torch.randn(batch, LENGTH, WIDTH, dtype=torch.bfloat16)
    loss = nn.functional.mse_loss(model(inputs), inputs.roll(1, 2))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return float(loss.item())


def peak_bytes(batch: int) -> int:
    torch.cuda.reset_peak_memory_stats()
    step(batch)
    return int(torch.cuda.max_memory_allocated())


def choose_batch(size_bytes: float) -> int:
    step(1)  # the optimizer's state comes with the first
    small, large = peak_bytes(4), peak_bytes(8)
    torch.cuda.empty_cache()
    return 8 + int(4 * (size_bytes - CONTEXT_BYTES - large) / (large - small))


importlib.import_module("torch._dynamo")  # the optimizer would load it later
await_first_line()
verb, *number = input().split()
torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
torch.utils.deterministic.fill_uninitialized_memory = False
torch.set_default_device("cuda")
layer = nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, dropout=0, batch_first=True)
model = nn.TransformerEncoder(layer, 12).bfloat16()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
batch_size = choose_batch(float(sys.argv[1]) * 2**30)
digest, began = hashlib.sha256(), time.monotonic()
for steps in itertools.count(1):
    digest.update(step(batch_size).hex().encode())
    if verb == "ever":
        print(time.monotonic(), flush=True)
    elif (steps if verb == "steps" else time.monotonic() - began) >= float(number[0]):
        break
free, total = torch.cuda.mem_get_info()
print(steps, digest.hexdigest(), total - free, flush=True)
