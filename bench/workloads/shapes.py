"""Training or generation with varying shapes, a step at a time. Usage: shapes.py train|generate

For each line with a step's number it prints that step's seconds and result. For an empty line it
prints the peak bytes that were live and held, and ends. The same number is the same shape.
"""

import os
import random
import sys
import time
from collections.abc import Callable

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch
import transformers
from first_line import await_first_line

if os.environ.get("WITH_VRAMLET"):
    import vramlet.torch

    vramlet.torch.install()


def training() -> Callable[[random.Random], float]:
    """GPT-2, on 8 sequences of 64 to 1,024 tokens."""
    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step(shapes: random.Random) -> float:
        tokens = torch.randint(50257, (8, shapes.randint(64, 1024)), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def generation() -> Callable[[random.Random], float]:
    """An 8-layer Llama: 8 tokens after each of 4 to 48 prompts of 32 to 768."""
    config = transformers.LlamaConfig(
        hidden_size=2048, intermediate_size=5632, num_hidden_layers=8, num_attention_heads=16
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()

    def step(shapes: random.Random) -> float:
        shape = (shapes.randint(4, 48), shapes.randint(32, 768))
        prompts = torch.randint(3, 32000, shape, device="cuda")
        tokens = model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            min_new_tokens=8,
            max_new_tokens=8,
            pad_token_id=0,
        )
        return float(tokens[:, -8:].sum().item())

    return step


def main() -> None:
    _ = transformers.GPT2LMHeadModel, transformers.LlamaForCausalLM  # naming them loads them
    await_first_line()
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    step = {"train": training, "generate": generation}[sys.argv[1]]()
    while line := sys.stdin.readline().strip():
        began = time.perf_counter()
        result = step(random.Random(int(line)))
        print(time.perf_counter() - began, result.hex(), flush=True)
    print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved(), flush=True)


main()
