"""Programs that allocate by cuMemAllocAsync give the same bits through parks, on a real card."""

import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import MIB
from parking import entry, order

PROGRAM = Path(__file__).with_name("pool_program.py")
PARKS = 30

RUNTIME_JOB = r"""
#include <cstdio>
#include <cstdlib>
#define DO(call) if (int error = call) fprintf(stderr, "%s: %d\n", #call, error), exit(1)
__global__ void add(int *to, const int *from) { *to = *from + 1; }
int show(const int *word)
{
    int seen;
    DO(cudaDeviceSynchronize());
    DO(cudaMemcpy(&seen, word, sizeof seen, cudaMemcpyDeviceToHost));
    printf("%d\n", seen);
    fflush(stdout);
    return getchar();
}
int main()
{
    int *word, *passing, *outliving;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    DO(cudaMallocAsync(&word, sizeof *word, 0));
    DO(cudaMemsetAsync(word, 0, sizeof *word, 0));
    DO(cudaMallocAsync(&passing, 64 << 20, 0));
    DO(cudaStreamSynchronize(0));
    DO(cudaFreeAsync(passing, 0));
    DO(cudaDeviceReset());

    DO(cudaStreamCreate(&stream));
    DO(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    DO(cudaMallocAsync(&passing, 64 << 20, stream));
    DO(cudaMallocAsync(&outliving, sizeof *word, stream));
    add<<<1, 1, 0, stream>>>(passing, word);
    add<<<1, 1, 0, stream>>>(word, passing);
    add<<<1, 1, 0, stream>>>(outliving, word);
    DO(cudaFreeAsync(passing, stream));
    DO(cudaStreamEndCapture(stream, &graph));
    DO(cudaGraphInstantiate(&exec, graph, 0));
    do {
        DO(cudaGraphLaunch(exec, stream));
        show(outliving);
        DO(cudaMallocAsync(&passing, 64 << 20, 0));
        add<<<1, 1>>>(word, outliving);
        DO(cudaFreeAsync(passing, 0));
        DO(cudaFreeAsync(outliving, stream));
    } while (show(word) != EOF);
}
"""


@pytest.mark.parametrize("kind", ["default", "graph", "cupy", "jax"])
def test_results_are_bit_identical_through_parks(gpu, kind):
    """A second process, on the driver's own pool, takes each step too and compares."""
    command = [sys.executable, PROGRAM, kind]
    job = gpu.launch("4G", "--parkable", "--name", "job", command=command)
    plain = gpu.start(*command, "check", stdin=job.stdout)
    assert plain.has_spoken(150), job.said()
    assert plain.line() == "same", job.said() + plain.said()
    rng, most_moved = random.Random(0), 0
    for _ in range(PARKS):
        time.sleep(rng.random() * 0.04)
        parked = gpu.call("park", "job")
        assert parked.returncode == 0, parked.stderr + job.said() + plain.said()
        assert "cannot move" not in parked.stdout
        most_moved = max(most_moved, entry(gpu)["swapped_bytes"])
        order(gpu, "wake")
    assert job.poll() is None, job.said()
    job.terminate()
    assert plain.wait(60) == 0, plain.said()
    steps = int(plain.line().split()[0])
    print(f"{kind}: {steps} steps; at most {most_moved // MIB} MiB moved")
    assert steps >= 10
    assert most_moved >= 4 * MIB
    assert "vramlet:" not in job.said()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs nvcc")
def test_pool_memory_outlives_a_reset_and_graphs_that_allocate_replay_after_a_wake(gpu):
    source = gpu.folder / "job.cu"
    source.write_text(RUNTIME_JOB)
    subprocess.run(["nvcc", "-arch=native", "-o", gpu.folder / "job", source], check=True)
    job = gpu.launch("1G", "--parkable", "--name", "job", command=[gpu.folder / "job"])
    assert job.line() == "3", job.said()
    for expected, has_graph_memory in ((4, True), (7, False), (8, True)):
        assert ("cannot move" in order(gpu, "park")) == has_graph_memory
        order(gpu, "wake")
        assert job.ask() == expected
    assert job.finish() == 0
