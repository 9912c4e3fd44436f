"""A rank for torchrun, in plain PyTorch. Usage: ranks.py GIB FILE

Each holds that much, and sums a checksum of it with the others' until the file exists. The first
prints each sum. NCCL refuses two ranks on one card, so they use Gloo.
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
weights = [torch.randint(1 << 30, (1 << 27,), device="cuda") for _ in range(int(sys.argv[1]))]
is_over = False
while not is_over:
    checksum = sum(int(each.sum()) for each in weights) % (1 << 40)
    shared = torch.tensor([checksum, Path(sys.argv[2]).exists()], device="cuda")
    dist.all_reduce(shared)
    is_over = bool(shared[1])
    if dist.get_rank() == 0:
        print(int(shared[0]), flush=True)
dist.destroy_process_group()
