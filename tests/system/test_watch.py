"""What `serve` and `top` say of a card, against NVML's own answers. It needs no viewer."""

import json
import os
import pty
import re
import select
import sys

import pytest

from harness import GIB, IS_SANITIZED, MIB, output_of, until
from viewers import Server, series

pytestmark = pytest.mark.real_too

# The driver takes a little for page tables, which no allocator counts.
SLACK_BYTES = 32 * MIB

ASK_NVML = """
import ctypes, json, struct
nvml, card = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
memory, count, listed = (ctypes.c_uint64 * 3)(), ctypes.c_uint(64), ctypes.c_buffer(64 * 24)
assert nvml.nvmlInit_v2() == 0
assert nvml.nvmlDeviceGetHandleByUUID(b"%s", ctypes.byref(card)) == 0
assert nvml.nvmlDeviceGetMemoryInfo(card, memory) == 0
assert nvml.nvmlDeviceGetComputeRunningProcesses_v2(card, ctypes.byref(count), listed) == 0
print(json.dumps([memory[1], list(struct.iter_unpack("I4xQ8x", listed))[: count.value]]))
"""


def ask_nvml(gpu):
    """The card's free bytes, and the bytes of each PID."""
    if IS_SANITIZED:
        pytest.skip("Python cannot load a sanitized driver")
    program = ASK_NVML % gpu.device()["uuid"]
    free, used = json.loads(output_of(sys.executable, "-c", program, env=gpu.env))
    return free, dict(used)


def near(expected):
    return pytest.approx(expected, abs=SLACK_BYTES)


def start_job(gpu):
    job = gpu.client("4G", "--name", "capped")
    assert job.ask("take", "alloc", 2 * GIB) == 0
    return job


def lease_of(device, task):
    return next(each for each in device["leases"] if each["task"] == task)


def test_the_status_and_the_metrics_agree_with_the_driver(gpu):
    start_job(gpu)
    cache = gpu.start_cache("1G", "1G", "256M")
    until(lambda: lease_of(gpu.device(), "expert_cache")["live_bytes"])
    server = Server(gpu)
    device = server.device()
    free, used = ask_nvml(gpu)

    held = {"expert_cache": near(used.pop(cache.pid))}
    (held["capped"],) = map(near, used.values())
    assert device["free_bytes"] == near(free)
    assert {each["task"]: each["held_bytes"] for each in device["leases"]} == held
    published = lease_of(device, "expert_cache")
    assert 0 < published["live_bytes"] <= published["allocator_bytes"] == GIB
    assert published["cache_bytes"] == GIB

    assert list(series(server, "gpu_free_bytes").values()) == [near(free)]
    by_labels = series(server, "task_held_bytes").items()
    assert {re.search('task="(.*)"', labels)[1]: size for labels, size in by_labels} == held
    gpu.stop_cache(cache)


def test_a_change_frees_the_cards_memory_and_null_gives_it_back(gpu):
    cache = gpu.start_cache("1G", "4G", "256M")
    server = Server(gpu)
    until(lambda: server.device()["leases"][0]["cache_bytes"] == 4 * GIB)
    free_before, used_before = ask_nvml(gpu)

    wanted = free_before + 2 * GIB - 128 * MIB  # mid-segment, so that eight of them must go
    answer = server.change({"reserve_mib": wanted // MIB, "timeout_seconds": 20})
    assert (answer.code, answer.json["missing_bytes"]) == (200, 0), answer.text
    free, used = ask_nvml(gpu)
    assert free >= wanted
    assert answer.json["freed_bytes"] == near(2 * GIB)
    assert used_before[cache.pid] - used[cache.pid] == near(2 * GIB)

    assert server.change({"reserve_mib": None}).code == 200
    until(lambda: server.device()["leases"][0]["cache_bytes"] == 4 * GIB)
    assert ask_nvml(gpu)[0] == near(free_before)
    gpu.stop_cache(cache)


def test_top_shows_the_drivers_figure_and_neither_viewer_takes_memory(gpu):
    start_job(gpu)
    _, used = ask_nvml(gpu)
    Server(gpu).device()
    screen, terminal = pty.openpty()
    env = {"TERM": "vt100", "LINES": "24", "COLUMNS": "80"}
    top = gpu.start(gpu.vramlet, "top", env=env, stdin=terminal, stdout=terminal)
    drawn = bytearray()

    def summary():
        if select.select([screen], [], [], 0)[0]:
            drawn.extend(os.read(screen, 1 << 16))
        return re.search(rb"4\.0G reserved, ([\d.]+)G held", drawn)

    try:
        assert float(until(summary)[1]) == pytest.approx(sum(used.values()) / GIB, abs=0.1)
        assert ask_nvml(gpu)[1].keys() == used.keys()
        os.write(screen, b"q")
        assert top.wait() == 0
    finally:
        os.close(screen)
        os.close(terminal)
