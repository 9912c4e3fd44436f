"""parked_program.py with each framework's allocator for cuMemAllocAsync, and the same usage."""

import itertools
import os
import sys

import numpy
import parked_program

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "cuda_async"
training = parked_program.training
with_cupy = parked_program.with_cupy


def replaying():
    """Its graph's own tensors are allocation nodes, and the rest are the pool's."""
    torch = parked_program.start_torch()
    weights, state = torch.randn(1024, 1024) / 32, torch.randn(1024, 1024)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        state @ weights  # cuBLAS takes its workspace
    with torch.cuda.graph(graph, stream=side):
        state.copy_(torch.tanh(state @ weights) + state / 2)
    while True:
        graph.replay()
        yield (state + torch.randn(1024, 1024))[:2].flatten().cpu().numpy(), 0


def with_streams(kind):
    """A tensor that is used on a second stream is freed on a third."""
    torch = parked_program.start_torch()
    assert torch.cuda.get_allocator_backend() == "cudaMallocAsync"
    side = torch.cuda.Stream()
    for values, reserved in replaying() if kind == "graph" else training(kind):
        wide = torch.from_numpy(values[1:1025]).cuda().repeat(1024, 1)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            product = wide @ wide.T
        wide.record_stream(side)
        del wide
        torch.full((1024, 1024), 7.0)
        side.synchronize()
        yield numpy.append(values, product[0].cpu().numpy()), reserved


def with_cupy_pool():
    import cupy

    cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)
    yield from with_cupy()


def with_jax_pool():
    import jax

    step = jax.jit(lambda state, key: jax.numpy.tanh(state @ jax.random.normal(key, state.shape)))
    state = jax.numpy.eye(1024)
    for count in itertools.count():
        state = step(state, jax.random.key(count))
        yield jax.device_get(state), 0


if __name__ == "__main__":
    parked_program.training = with_streams
    parked_program.with_cupy = with_cupy_pool
    parked_program.with_jax = with_jax_pool
    parked_program.main(*sys.argv[1:])
