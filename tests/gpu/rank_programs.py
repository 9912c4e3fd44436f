"""Two ranks on one card, for test_ranks.py. Each prints a line when it is ready."""

import os
import select
import subprocess
import sys
import time
from ctypes import byref, c_int, c_uint64
from pathlib import Path

BYTES = 2 << 20


def nccl(rank, folder):
    """All-reduces, plain and in a graph, until the first rank's input ends."""
    # NCCL refuses two ranks on one card of one host. So it goes by sockets, on the loopback device.
    os.environ |= {"NCCL_HOSTID": f"host{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    import torch
    import torch.distributed as dist

    dist.init_process_group("nccl", f"file://{folder}/store", world_size=2, rank=rank)
    words, total = (torch.zeros(1 << 14, dtype=torch.int64, device="cuda") for _ in range(2))
    stop = torch.zeros(1, device="cuda")

    def step():
        words.fill_(rank + 1)
        dist.all_reduce(words)
        total.add_(words)

    step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        step()
    steps = 1
    print("ready", flush=True)
    while not stop.item():
        for _ in range(3):
            time.sleep(0.005 * rank)  # so that the first rank's kernels wait for launches to come
            step()
            graph.replay()
            steps += 2
        stop.fill_(bool(rank == 0 and select.select([sys.stdin], [], [], 0)[0]))
        dist.all_reduce(stop)
    print(steps, int((total != 3 * steps).sum()), flush=True)
    os._exit(0)  # with a graph alive, NCCL's teardown would wait


def open_driver():
    sys.path.insert(0, str(Path(__file__).parents[1] / "programs"))
    from driver_answers import call, make

    assert call("cuInit", 0) == 0
    assert call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", 0)) == 0
    return call, make


def map_segment(call, make, handle):
    address = make("cuMemAddressReserve", BYTES, 0, 0, 0)
    assert call("cuMemMap", address, BYTES, 0, handle, 0) == 0
    assert call("cuMemSetAccess", address, BYTES, (c_int * 3)(1, 0, 3), 1) == 0
    return address


def register():
    """Shares a buffer as NCCL does, and for each line prints the word that the peer sent to it."""
    call, make = open_driver()
    options = (c_int * 8)(1, 1, 1, 0)
    buffer = map_segment(call, make, make("cuMemCreate", BYTES, options, 0))
    fd = make("cuMemExportToShareableHandle", make("cuMemRetainAllocationHandle", buffer), 1, 0)
    command = [sys.executable, __file__, "send", str(fd)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, pass_fds=[fd], bufsize=0, **pipes) as peer:
        print(peer.stdout.readline().decode().strip(), flush=True)
        for _ in sys.stdin:
            word = c_int()
            assert call("cuMemsetD8_v2", buffer, 0, BYTES) == call("cuCtxSynchronize") == 0
            peer.stdin.write(b"\n")
            peer.stdout.readline()
            assert call("cuMemcpyDtoH_v2", byref(word), buffer + BYTES - 4, 4) == 0
            print(word.value, flush=True)


def send(fd):
    call, make = open_driver()
    buffer = map_segment(call, make, make("cuMemImportFromShareableHandle", fd, 1))
    own, stream, graph = make("cuMemAlloc_v2", BYTES), make("cuStreamCreate", 0), c_uint64()
    assert call("cuMemsetD32_v2", own, 1234, BYTES // 4) == call("cuCtxSynchronize") == 0
    assert call("cuStreamBeginCapture_v2", stream, 0) == 0
    assert call("cuMemcpyAsync", buffer, own, BYTES, stream) == 0
    assert call("cuStreamEndCapture", stream, byref(graph)) == 0
    replay = make("cuGraphInstantiateWithFlags", graph, 0)
    print("ready", flush=True)
    for _ in sys.stdin:
        assert call("cuGraphLaunch", replay, stream) == call("cuCtxSynchronize") == 0
        print(flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "nccl":
        nccl(int(sys.argv[2]), sys.argv[3])
    elif sys.argv[1] == "send":
        send(int(sys.argv[2]))
    else:
        register()
