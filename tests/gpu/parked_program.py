"""An ordinary program that prints a digest of each step. Usage: parked_program.py KIND [check]

With `check` it takes a step for each line of input and compares, and at the end prints how many
there were, and what it holds of the card beside its allocator's memory.
"""

import hashlib
import itertools
import os
import sys

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
os.environ["XLA_FLAGS"] = "--xla_gpu_deterministic_ops=true"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def start_torch():
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True)
    torch.set_default_device("cuda")
    return torch


def training(kind):
    torch = start_torch()
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.GELU(), nn.Flatten(), nn.Linear(16 * 900, 512), nn.LayerNorm(512),
        nn.GELU(), nn.Linear(512, 10),
    )  # fmt: skip
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, capturable=True)
    forward = torch.compile(model) if kind == "compile" else model

    def step(inputs):
        optimizer.zero_grad(set_to_none=False)
        loss = (forward(inputs) - inputs[:, 0, 0, :10]).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    fixed = torch.randn(64, 3, 32, 32)
    side = torch.cuda.Stream()
    for count in itertools.count():
        if kind != "graph":
            loss = step(torch.randn(64 if kind == "compile" else 16 << count % 4, 3, 32, 32))
        elif count % 10 == 0:  # so that parks meet captures too
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                step(fixed)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=side):
                loss = step(fixed)
        if kind == "graph":
            fixed.normal_()
            graph.replay()
        if count % 7 == 6:
            torch.cuda.empty_cache()
        both = torch.cat([loss[None], model[-1].weight.detach().flatten()])
        yield both.cpu().numpy(), torch.cuda.memory_reserved()


def generation():
    torch = start_torch()
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=2048,
        hidden_size=512,
        intermediate_size=1024,
        num_hidden_layers=2,
        num_attention_heads=8,
    )
    model = LlamaForCausalLM(config).eval()
    options = {"max_new_tokens": 4, "return_dict_in_generate": True, "output_logits": True}
    while True:
        output = model.generate(torch.randint(3, 2048, (4, 32)), pad_token_id=0, **options)
        yield torch.stack(output.logits).cpu().numpy(), torch.cuda.memory_reserved()


def with_cupy():
    import cupy

    rng = cupy.random.default_rng(0)
    state = rng.standard_normal((1024, 1024), dtype="float32")
    while True:
        spectrum = cupy.fft.fft2(state @ state.T / 1024).real
        state = cupy.tanh(spectrum / 1024) + rng.standard_normal(state.shape, dtype="float32")
        yield state[::64].get(), cupy.get_default_memory_pool().total_bytes()


def with_jax():
    import jax

    def loss(weights, inputs):
        return ((jax.numpy.tanh(inputs @ weights) - inputs) ** 2).mean()

    @jax.jit
    def step(weights, key):
        return weights - jax.grad(loss)(weights, jax.random.normal(key, (256, 1024)))

    weights = jax.random.normal(jax.random.key(0), (1024, 1024)) / 32
    for count in itertools.count():
        weights = step(weights, jax.random.key(count))
        yield jax.device_get(weights), jax.devices()[0].memory_stats()["pool_bytes"]


def own_use():
    import pynvml

    pynvml.nvmlInit()
    users = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return next(each.usedGpuMemory for each in users if each.pid == os.getpid())


def main(kind, mode=None):
    others = {"generation": generation, "cupy": with_cupy, "jax": with_jax}
    steps = others[kind]() if kind in others else training(kind)
    for count, (values, reserved) in enumerate(steps):
        assert (values == values).all()
        digest = hashlib.sha256(values.tobytes()).hexdigest()
        if not mode:
            print(digest, flush=True)
        elif not (line := sys.stdin.readline()):
            print(count, own_use() - reserved)
            return
        else:
            assert line.strip() == digest, f"step {count} differs"
            if count == 0:
                print("same", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
