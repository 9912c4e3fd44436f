"""What a parked program may still do, and what waits for its wake, on a real card."""

import shutil
import subprocess
import sys

import pytest

from harness import MIB
from parking import entry, order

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

CRASHING_JOB = """
import sys, torch
weights = torch.randn(64 << 20, device="cuda")
outside = torch.tensor([1 << 40], device="cuda")
for line in sys.stdin:
    try:
        print(0 * weights[outside].item(), flush=True)
    except RuntimeError as error:
        print(int("device-side assert" in str(error)), flush=True)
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


def test_a_dead_contexts_memory_is_released_with_no_copy(gpu):
    command = [sys.executable, "-c", CRASHING_JOB]
    job = gpu.launch("2G", "--parkable", "--name", "job", command=command)
    assert job.ask() == 1
    before = entry(gpu)["actual_bytes"]
    order(gpu, "park")
    parked = entry(gpu)
    assert (parked["state"], parked["parked_bytes"], parked["disk_bytes"]) == ("parked", 0, 0)
    assert parked["actual_bytes"] <= before - 128 * MIB  # its kernels are charged only by now
    order(gpu, "wake")
    assert job.ask() == 1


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
