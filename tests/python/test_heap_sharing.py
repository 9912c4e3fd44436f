"""The heap's blocks in another process, with and without a preload at either end."""

import pytest

from harness import BUILD, import_package
from parking import order

import_package()

RUN = (BUILD / "vramlet", "run", "--vram", "2G")
WAYS = [(), (*RUN, "--"), (*RUN, "--parkable", "--")]

END = """
import sys, vramlet
from vramlet import _ipc, _native
_ipc.warn_at_exit()
heap = vramlet.shared_heap()
print(flush=True)
for line in sys.stdin:
    verb, *words = line.split()
    try:
        if verb == "share":
            buffer = heap.alloc(words[0])
            address = buffer.address
            answer = _ipc.share(0, address + 100).hex()
        elif verb == "open":
            answer = address = _ipc.open_handle(0, bytes.fromhex(words[0]))
        elif verb == "write":
            answer = _native.device_write(heap.device._handle, address + 999, words[0].encode())
        elif verb == "read":
            answer = _native.device_read(heap.device._handle, address + 999, 4).decode()
        elif verb == "close":
            answer = _ipc.close_handle(0, address)
        else:
            answer = buffer = None
    except (vramlet.Error, ValueError) as error:
        answer = f"error: {error}"
    print(answer, flush=True)
"""


def start(machine, prefix):
    process = machine.python("-c", END, prefix=prefix)
    process.line()
    return process


def say(process, *words):
    process.tell(*words)
    return process.line()


def connect(owner, importer, size):
    handle = say(owner, "share", size)
    assert say(importer, "open", handle).isdigit(), importer.said()
    return handle


def pass_on(writer, reader, word):
    assert (say(writer, "write", word), say(reader, "read")) == ("None", word)


@pytest.mark.parametrize("importers", WAYS)
@pytest.mark.parametrize("owners", WAYS)
def test_a_block_is_shared_until_it_is_freed(gpu, owners, importers):
    owner, importer = start(gpu, owners), start(gpu, importers)
    handle = connect(owner, importer, "5M")
    pass_on(owner, importer, "ping")
    pass_on(importer, owner, "pong")
    assert (say(importer, "close"), say(owner, "free")) == ("None", "None")
    refusal = say(importer, "open", handle)
    assert refusal.startswith("error")
    assert "its memory has been freed" in refusal + importer.said()
    assert say(importer, "open", "00") == "error: a CUDA IPC handle has 64 bytes, not 1"
    assert (owner.finish(), owner.said()) == (0, "")


def test_within_a_job_it_moves(gpu):
    job = gpu.hold("3G", "--parkable", "--name", "job")
    env = [f"{name}={text}" for name, text in gpu.environment_of(job).items()]
    owner, importer = start(gpu, ("env", *env)), start(gpu, ("env", *env))
    connect(owner, importer, "4M")
    pass_on(importer, owner, "ping")
    assert order(gpu, "park").endswith(": 4 MiB is off the card, with 2 MiB in host RAM.\n")
    order(gpu, "wake")
    assert say(importer, "read") == "ping"
    pass_on(owner, importer, "pong")


@pytest.mark.parametrize("prefix", WAYS)
def test_an_owner_whose_handles_nobody_opened_says_why_once(gpu, prefix):
    owner = start(gpu, prefix)
    assert len(say(owner, "share", "1K")) == 128
    assert owner.finish() == 0
    assert owner.said().count("a process that opens one needs vramlet too") == 1
