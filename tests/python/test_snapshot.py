"""The converter from PyTorch's memory snapshots."""

import gzip
import os
import pickle

import pytest

from harness import import_package

vramlet = import_package()
snapshot = import_package("vramlet.snapshot")


def entry(action, addr, size, stream=0):
    return {"action": action, "addr": addr, "size": size, "stream": stream, "frames": []}


def block(state, size, requested):
    return {"state": state, "size": size, "requested_size": requested}


# The blocks at 1000 and 5000 are older than the history.
SNAPSHOT = {
    "segments": [
        {
            "device": 1,
            "address": 1000,
            "total_size": 2048,
            "stream": 0,
            "blocks": [
                block("active_allocated", 512, 10),
                block("inactive", 1024, 0),
                block("active_awaiting_free", 512, 30),
            ],
        },
        {
            "device": 0,
            "address": 9,
            "total_size": 1,
            "stream": 0,
            "blocks": [block("active_allocated", 1, 1)],
        },
    ],
    "device_traces": [
        [],
        [
            entry("segment_alloc", 7000, 4096),
            entry("alloc", 7000, 400, 0xABC),
            entry("free_requested", 5000, 200),
            entry("alloc", 2536, 30),
            entry("free_completed", 5000, 200),
            entry("free_completed", 7000, 400, 0xABC),
            entry("segment_free", 7000, 4096),
            entry("segment_free", 5000, 512),
            {"action": "oom", "size": 5, "device_free": 1},
        ],
    ],
}
TRACE = "# vramlet heap trace, version 1\na 0 10 0\na 1 200 0\na 2 400 1\na 3 30 0\nf 1\nf 2\n"


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def path(machine):
    return machine.folder / "snapshot"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_blocks_from_before_the_history_are_there_from_the_start(path, pack, protocol):
    path.write_bytes(pack(pickle.dumps(SNAPSHOT, protocol)))
    assert snapshot.convert(path) == snapshot.Conversion(TRACE, 4, 640, 2048 + 4096 + 512)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_no_code_runs(path, protocol):
    path.write_bytes(pickle.dumps(SNAPSHOT | {"more": Trap(path.with_name("ran"))}, protocol))
    with pytest.raises(vramlet.InvalidError, match=r"asks to run 'posix\.mkdir'"):
        snapshot.convert(path)
    assert not path.with_name("ran").exists()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "not a whole pickle"),
        (pickle.dumps(SNAPSHOT)[:-20], "not a whole pickle"),
        (b"a 1 2 3\n", "not a whole pickle"),
        (pickle.dumps([1]), "not from torch"),
        (pickle.dumps({"segments": [], "device_traces": [[]]}), "_record_memory_history"),
        (pickle.dumps({"device_traces": [[1]]}), "not as PyTorch writes"),
        (pickle.dumps({"device_traces": [[entry("alloc", 1, "5\nf 0")]]}), '"size"'),
        (pickle.dumps({"device_traces": [[entry("alloc", 1, 1)]] * 2}), "--device"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_snapshot_is_named(path, data, words):
    path.write_bytes(data)
    with pytest.raises(vramlet.InvalidError, match=words):
        snapshot.convert(path)


def test_the_command_writes_a_trace_and_spares_its_input(machine, path):
    path.write_bytes(pickle.dumps(SNAPSHOT))
    job = machine.python("-m", "vramlet.snapshot", path, "-o", path.with_name("trace"))
    assert job.finish() == 0
    assert "640 B was live, and PyTorch held 6.5 KiB" in job.said()
    assert path.with_name("trace").read_text() == TRACE
    assert machine.python("-m", "vramlet.snapshot", path, "-o", path).finish() == 1
    assert pickle.loads(path.read_bytes()) == SNAPSHOT

    path.write_bytes(b"\x80\x04Nr\xff\xff\xff\x7f.")  # its memo would take 32 GiB
    job = machine.python("-m", "vramlet.snapshot", path)
    assert job.finish() == 1
    assert "MemoryError" in job.said() and "Traceback" not in job.said()
