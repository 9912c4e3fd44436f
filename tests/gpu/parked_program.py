"""An ordinary program that prints a digest of each step. Usage: parked_program.py KIND [check]

It takes steps from one line of input to the next, and then prints "idle". With `check` it takes a
step for each line and compares, and at the end prints how many there were, and what it holds of the
card beside its allocator's memory.
"""

import hashlib
import itertools
import os
import select
import sys
from pathlib import Path

import numpy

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


def ballast(to_device):
    """Memory enough for several pieces: random, and zeros. Now and then one word of it changes."""
    rng = numpy.random.default_rng(0)
    arrays = [to_device(rng.integers(1, 1 << 30, mib << 18, "int32")) for mib in (72, 24, 24, 12)]
    arrays.append(to_device(numpy.zeros(24 << 18, "int32")))
    while True:
        index = rng.integers(4 * len(arrays))
        if index < len(arrays):
            word = int(rng.integers(len(arrays[index])))
            if hasattr(arrays[index], "at"):  # JAX's are immutable
                arrays[index] = arrays[index].at[word].add(1)
            else:
                arrays[index][word] += 1
        yield str([int(total) for total in [each.sum() for each in arrays]]).encode()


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


def diffusion():
    torch = start_torch()
    torch.set_default_device("cpu")
    import diffusers

    blocks = {"block_out_channels": (64, 128), "layers_per_block": 1}
    unet = diffusers.UNet2DConditionModel(
        sample_size=16,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=64,
        **blocks,
    )
    scheduler = diffusers.DDIMScheduler(clip_sample=False, steps_offset=1)
    pipeline = diffusers.StableDiffusionPipeline(
        diffusers.AutoencoderKL(), None, None, unet, scheduler, None, None, None, False
    ).to("cuda")
    pipeline.set_progress_bar_config(disable=True)
    options = {"num_inference_steps": 2, "guidance_scale": 1, "output_type": "np"}
    while True:
        prompt = torch.randn(1, 8, 64, device="cuda")
        yield pipeline(prompt_embeds=prompt, **options).images, torch.cuda.memory_reserved()


def start_child(target, *arguments):
    import torch.multiprocessing

    context = torch.multiprocessing.get_context("spawn")
    context.Process(target=target, args=arguments, daemon=True).start()


def write_to_shared(state, parent):
    torch = start_torch()
    while parent.recv():
        state.add_(torch.randn_like(state)).tanh_()
        torch.cuda.synchronize()
        parent.send(True)


def shared_with_a_child():
    """Each writes to the one tensor in turn."""
    torch = start_torch()
    state = torch.randn(4096, 2048)
    child, other_end = torch.multiprocessing.Pipe()
    start_child(write_to_shared, state, other_end)
    while True:
        state.copy_(state.roll(1, 0) + state.mean(1, keepdim=True))
        torch.cuda.synchronize()
        child.send(True)
        child.recv()
        yield state.sum(1).cpu().numpy(), torch.cuda.memory_reserved()


def rank_of_two(rank, store):
    """NCCL refuses two ranks on one card, unless it takes them for two hosts."""
    os.environ |= {"NCCL_HOSTID": f"host{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    torch = start_torch()
    nn = torch.nn
    torch.distributed.init_process_group("nccl", f"file://{store}", rank=rank, world_size=2)
    layers = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, capturable=True)
    torch.manual_seed(rank)
    samples = torch.randn(256, 64, 256)
    for inputs in itertools.cycle(samples):
        optimizer.zero_grad()
        (model(inputs) - inputs).square().mean().backward()
        optimizer.step()
        yield layers[0].weight.detach().cpu().numpy(), torch.cuda.memory_reserved()


def run_second_rank(store, first_rank):
    steps = rank_of_two(1, store)
    while first_rank.recv():
        next(steps)


def two_ranks():
    from torch.multiprocessing import Pipe

    store = Path(os.environ["VRAMLET_CONFIG"]).with_name(f"store{os.getpid()}")  # the test's folder
    second_rank, other_end = Pipe()
    start_child(run_second_rank, store, other_end)
    steps = rank_of_two(0, store)
    while True:
        second_rank.send(True)
        yield next(steps)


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


def to_device(kind, array):
    if kind in ("cupy", "jax"):
        return sys.modules["cupy" if kind == "cupy" else "jax.numpy"].asarray(array)
    return sys.modules["torch"].from_numpy(array).cuda()


def own_use():
    import pynvml

    pynvml.nvmlInit()
    users = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return next(each.usedGpuMemory for each in users if each.pid == os.getpid())


def digests(kind):
    others = {"generation": generation, "cupy": with_cupy, "jax": with_jax}
    others |= {"diffusers": diffusion, "shared": shared_with_a_child, "ranks": two_ranks}
    sums = ballast(lambda array: to_device(kind, array))
    for values, reserved in others[kind]() if kind in others else training(kind):
        assert (values == values).all()
        assert values.min() < values.max()
        yield hashlib.sha256(values.tobytes() + next(sums)).hexdigest(), reserved


def work(steps):
    read_line = sys.stdin.buffer.raw.readline  # unbuffered, or select() would miss a line
    while read_line():
        print(next(steps)[0], flush=True)
        while not select.select([sys.stdin], [], [], 0)[0]:
            print(next(steps)[0], flush=True)
        read_line()
        print("idle", flush=True)


def check(steps):
    for count, (digest, reserved) in enumerate(steps):
        if not (line := sys.stdin.readline()):
            print(count, own_use() - reserved, flush=True)
            return
        assert line.strip() == digest, f"step {count} differs"
        if count == 0:
            print("same", flush=True)


def main(kind, mode=None):
    (check if mode else work)(digests(kind))


if __name__ == "__main__":
    main(*sys.argv[1:])
