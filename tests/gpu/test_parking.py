"""Unmodified programs give the same bits through parks at random moments, on a real card."""

import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pynvml
import pytest

from harness import BUILD, MIB
from parking import entry, order

PROGRAM = Path(__file__).with_name("parked_program.py")
PARKS = 100

IDLE_SERVER = """
import sys, torch
weights = torch.randn(2048, 2048, device="cuda")
done = torch.cuda.Event()
for line in sys.stdin:
    if line.strip() == "poll":
        torch.cuda.synchronize()
        assert done.query() and torch.cuda.current_stream().query() and torch.cuda.mem_get_info()
        print(0, flush=True)
    else:
        done.record()
        print(int((weights @ weights).sum() * 10), flush=True)
"""

RUNTIME_JOB = r"""
#include <cstdio>
__global__ void add(int *word) { ++*word; }
int main()
{
    int *word, seen = 0;
    cudaMalloc(&word, sizeof *word);
    cudaMemset(word, 0, sizeof *word);
    while (getchar() != EOF) {
        add<<<1, 1>>>(word);
        cudaMemcpy(&seen, word, sizeof seen, cudaMemcpyDeviceToHost);
        printf("%d\n", seen);
        fflush(stdout);
    }
}
"""


def use_of(pid):
    pynvml.nvmlInit()
    users = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return next(each.usedGpuMemory for each in users if each.pid == pid)


@pytest.mark.parametrize(
    "kind", ["compile", "heap", "generation", "default", "expandable", "graph", "cupy", "jax"]
)
def test_results_are_bit_identical_through_100_parks(gpu, kind):
    """A second process, with no vramlet run, takes each step too and compares."""
    env = {
        "PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{kind == 'expandable'}",
        "PYTHONPATH": str(BUILD / "python"),
    }
    command = [sys.executable, *(("-m", "vramlet.torch") if kind == "heap" else ()), PROGRAM, kind]
    job = gpu.launch("4G", "--parkable", "--name", "job", command=command, env=env)
    plain = gpu.start(*command, "check", stdin=job.stdout, env=env)
    assert plain.has_spoken(150), job.said()
    assert plain.line() == "same", job.said() + plain.said()
    pid, rng, most_parked = entry(gpu)["pid"], random.Random(0), 0
    for _ in range(PARKS):
        time.sleep(rng.random() * 0.04)
        order(gpu, "park")
        most_parked = max(most_parked, use_of(pid))
        order(gpu, "wake")
    time.sleep(0.3)
    assert job.poll() is None, job.said()
    job.terminate()
    assert plain.wait(60) == 0, plain.said()
    steps, context = map(int, plain.line().split())
    print(f"{kind}: {steps} steps; parked {most_parked // MIB} MiB, context {context // MIB}")
    assert steps >= 20
    assert most_parked <= context + 128 * MIB
    assert "vramlet:" not in job.said()


def test_pytorch_polls_and_ends_while_it_is_parked(gpu):
    command = [sys.executable, "-c", IDLE_SERVER]
    server = gpu.launch("2G", "--parkable", "--name", "job", command=command)
    answer = server.ask("work")
    order(gpu, "park")
    assert server.ask("poll") == 0
    order(gpu, "wake")
    assert server.ask("work") == answer
    order(gpu, "park")
    assert server.finish() == 0, server.said()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs nvcc")
def test_the_static_runtime_with_per_thread_streams_is_gated(gpu):
    source = gpu.folder / "job.cu"
    source.write_text(RUNTIME_JOB)
    build = ["nvcc", "-arch=native", "--default-stream=per-thread", "-o", gpu.folder / "job"]
    subprocess.run([*build, source], check=True)
    job = gpu.launch("1G", "--parkable", "--name", "job", command=[gpu.folder / "job"])
    assert job.ask() == 1
    order(gpu, "park")
    job.tell()
    assert not job.has_spoken(0.3)
    order(gpu, "wake")
    assert (job.line(), job.finish()) == ("2", 0)
