"""A parent and a child that both write to the same device memory, in turn.

Usage: sharing_program.py torch|cupy|cupy-heap. After each step it compares the shared memory with
a private copy. It prints "same" after the first, and the number of steps when its input ends.
"""

import multiprocessing
import select
import sys

SIZES = (5, 70_000, 40 << 20)  # words: in a shared page, and over several segments


def step(arrays, number):
    for each in arrays:
        each *= 1664525
        each += number


def torch_arrays():
    import torch

    return [torch.arange(size, dtype=torch.int32, device="cuda")[2:] for size in SIZES]


def cupy_arrays():
    import cupy

    return [cupy.arange(size, dtype=cupy.int32) for size in SIZES]


def use(kind):
    """Gives the calls that make the arrays and wait for the card."""
    if kind == "torch":
        import torch

        return torch_arrays, torch.cuda.synchronize
    import cupy

    if kind == "cupy-heap":
        import vramlet.cupy

        vramlet.cupy.install()
    else:
        cupy.cuda.set_allocator(None)  # so that each array starts an allocation
    return cupy_arrays, cupy.cuda.runtime.deviceSynchronize


def pack(kind, arrays):
    if kind == "torch":
        return arrays
    import cupy

    return [cupy.cuda.runtime.ipcGetMemHandle(each.data.ptr) for each in arrays]


def unpack(kind, sent):
    if kind == "torch":
        return sent
    import cupy

    addresses = [cupy.cuda.runtime.ipcOpenMemHandle(each) for each in sent]
    memories = [cupy.cuda.UnownedMemory(at, 4 * size, None) for at, size in zip(addresses, SIZES)]  # noqa: B905
    return [cupy.ndarray(m.size // 4, cupy.int32, cupy.cuda.MemoryPointer(m, 0)) for m in memories]


def child(kind, parent):
    make, finish = use(kind)
    make()  # so that CUDA has started with this process's own allocator
    arrays = unpack(kind, parent.recv())
    while number := parent.recv():
        step(arrays, number)
        finish()
        parent.send(number)
    if kind != "torch":
        import cupy

        for each in arrays:
            cupy.cuda.runtime.ipcCloseMemHandle(each.data.ptr)


def main(kind):
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()
    process = spawning.Process(target=child, args=(kind, theirs))
    process.start()
    theirs.close()
    make, finish = use(kind)
    shared, private = make(), make()
    finish()
    ours.send(pack(kind, shared))
    number = 0
    while not (number and select.select([sys.stdin], [], [], 0.005)[0]):
        number += 1
        step(shared, -number)
        finish()
        ours.send(number)
        step(private, -number)
        step(private, ours.recv())
        assert all((a == b).all() for a, b in zip(shared, private, strict=True)), number
        if number == 1:
            print("same", flush=True)
    ours.send(0)
    process.join()
    print(number)
    sys.exit(process.exitcode)


if __name__ == "__main__":
    main(sys.argv[1])
