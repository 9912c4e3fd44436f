"""The runtime's own calls for pools, in a parkable job on a real card."""

import shutil
import subprocess

import pytest

from parking import order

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
