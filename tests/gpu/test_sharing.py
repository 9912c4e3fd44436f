"""Legacy CUDA IPC between PyTorch's and CuPy's processes, on a real card."""

import random
import re
import sys
import time
from pathlib import Path

import pytest

from harness import BUILD, IS_REAL
from parking import complaints_of, order

pytestmark = pytest.mark.skipif(not IS_REAL, reason="it needs a real card")

PROGRAM = Path(__file__).with_name("sharing_program.py")
PACKAGE = {"PYTHONPATH": str(BUILD / "python")}
COMMANDS = {
    "torch": (sys.executable, PROGRAM, "torch"),
    "torch-heap": (sys.executable, "-m", "vramlet.torch", PROGRAM, "torch"),
    "cupy": (sys.executable, PROGRAM, "cupy"),
    "cupy-heap": (sys.executable, PROGRAM, "cupy-heap"),
}

SENDER = """
import pickle, sys, torch
from multiprocessing.reduction import ForkingPickler
from torch.multiprocessing.reductions import reduce_tensor
sent = torch.nn.Parameter(torch.full((3 << 20,), 2.0, device="cuda"))
is_raw = sys.argv[1] == "raw"
print((pickle.dumps(reduce_tensor(sent)) if is_raw else ForkingPickler.dumps(sent)).hex())
input()
print(int(sent.sum()))
del sent
torch.cuda.ipc_collect()
print(torch.cuda.memory_allocated())
"""

RECEIVER = """
import pickle, torch
torch.cuda.init()
tensor = pickle.loads(bytes.fromhex(input()))
if isinstance(tensor, tuple):
    tensor = tensor[0](*tensor[1])
assert isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad
tensor.detach().add_(1)
del tensor
"""


def first_line(process):
    assert process.has_spoken(150), process.said()
    return process.line()


def steps_at_the_end(job):
    assert job.finish() == 0, job.said()
    assert complaints_of(job) == []
    return int(job.line())


@pytest.mark.parametrize("kind", COMMANDS)
def test_shared_memory_is_bit_identical_through_parks(gpu, kind):
    job = gpu.launch("3G", "--parkable", "--name", "job", command=COMMANDS[kind], env=PACKAGE)
    assert first_line(job) == "same", job.said()
    rng, parks, wakes = random.Random(0), [], []
    for _ in range(20):
        time.sleep(rng.random() * 0.1)
        parks.append(order(gpu, "park"))
        wakes.append(order(gpu, "wake"))
    steps = steps_at_the_end(job)
    print(f"{kind}: {steps} steps;", parks[-1].strip(), wakes[-1].strip())
    assert steps >= 10
    assert all(re.search(r": \d{3} MiB is [^;]*$", each) for each in parks), parks


@pytest.mark.parametrize("size", [None, "3G"])
@pytest.mark.parametrize("kind", ["torch-heap", "cupy-heap"])
def test_the_heap_is_shared_with_a_child(gpu, kind, size):
    prefix = (gpu.vramlet, "run", "--vram", size, "--") if size else ()
    job = gpu.start(*prefix, *COMMANDS[kind], env=PACKAGE)
    assert first_line(job) == "same", job.said()
    assert steps_at_the_end(job) >= 1


def exchange(gpu, route, receiver_options):
    for name, code in (("sender.py", SENDER), ("receiver.py", RECEIVER)):
        (gpu.folder / name).write_text(code)
    sender = gpu.python("-m", "vramlet.torch", gpu.folder / "sender.py", route)
    receiver = gpu.python(*receiver_options, gpu.folder / "receiver.py")
    receiver.tell(first_line(sender))
    receiver.wait()
    return sender, receiver


@pytest.mark.parametrize(("route", "options"), [("ours", ()), ("raw", ("-m", "vramlet.torch"))])
def test_a_sent_tensor_is_freed_once_its_receiver_has_let_go(gpu, route, options):
    sender, receiver = exchange(gpu, route, options)
    assert receiver.returncode == 0, receiver.said()
    assert (sender.ask(), sender.line(), sender.finish()) == (9 << 20, "0", 0)
    assert "vramlet:" not in sender.said()


def test_a_receiver_without_vramlet_gets_an_error_and_the_sender_says_why(gpu):
    sender, receiver = exchange(gpu, "raw", ())
    assert (receiver.returncode, "CUDA error" in receiver.said()) == (1, True), receiver.said()
    assert (sender.ask(), sender.finish()) == (6 << 20, 0)
    assert "a process that opens one needs vramlet too" in sender.said()
