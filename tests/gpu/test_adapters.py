"""PyTorch and CuPy on the heap, on a real card. scripts/gpu-check runs these.

An allocator is installed once a process, so the tests in adapters/ run in one of their own.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, IS_REAL, MIB

pytestmark = pytest.mark.skipif(not IS_REAL, reason="it needs a real card")

SNAPSHOT_JOB = """
import sys, torch
early = torch.ones(3 << 20, device="cuda")
torch.cuda.memory._record_memory_history()
for size in range(1, 30):
    kept = torch.ones(size << 20, device="cuda") * 2
torch.cuda.memory._dump_snapshot(sys.argv[1])
print(torch.cuda.memory_stats()["requested_bytes.all.peak"], torch.cuda.max_memory_reserved())
import vramlet.torch
try:
    vramlet.torch.install()
except vramlet.UnsupportedError as error:
    print(error, file=sys.stderr)
"""

SCRIPT = """
import sys, torch
total = torch.ones(8 << 20, device="cuda").sum().item()
print(sys.argv[1:], torch.cuda.get_allocator_backend(), total)
try:
    torch.empty(1 << 30, device="cuda")
except torch.OutOfMemoryError as error:
    print(error)
sys.exit(7)
"""


def python(gpu, *arguments, prefix=()):
    environment = gpu.env | {"PYTHONPATH": str(BUILD / "python")}
    command = [*map(str, prefix), sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)


def replay(gpu, path, device):
    result = gpu.call("replay", "heap", path, "--json", "--gpu", device)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_both_libraries_work_on_one_heap(gpu):
    folder = Path(__file__).with_name("adapters")
    result = python(
        gpu, "-m", "pytest", "-q", "--tb=short", "--durations=3", *sorted(folder.glob("with_*.py"))
    )
    print(result.stdout[-7000:], result.stderr[-2000:])
    assert result.returncode == 0
    assert "skipped" not in result.stdout


def test_a_script_runs_unchanged_within_its_jobs_budget_and_leaves_a_trace(gpu):
    (gpu.folder / "script.py").write_text(SCRIPT)
    trace = gpu.folder / "trace"
    arguments = ["-m", "vramlet.torch", "--trace", trace, gpu.folder / "script.py", "--limit", "x"]
    result = python(gpu, *arguments, prefix=[gpu.vramlet, "run", "--vram", "3G", "--"])
    assert result.returncode == 7, result.stderr
    assert "['--limit', 'x'] vramlet 8388608.0" in result.stdout
    assert "would pass the job's budget of 3 GiB" in result.stdout
    on_card, on_host = (replay(gpu, trace, device) for device in ("0", "host:1G"))
    assert 32 * MIB < on_card["peak_live_bytes"] < 33 * MIB
    assert on_card["peak_held_bytes"] == on_host["peak_held_bytes"]


def test_a_real_snapshot_converts_and_a_late_install_is_refused(gpu):
    snapshot, trace = gpu.folder / "snapshot", gpu.folder / "trace"
    job = python(gpu, "-c", SNAPSHOT_JOB, snapshot)
    assert "before the first use of CUDA" in job.stderr
    live, reserved = map(int, job.stdout.split())
    converter = python(gpu, "-m", "vramlet.snapshot", snapshot, "-o", trace)
    assert f"PyTorch held {reserved / (1 << 30):.2f} GiB" in converter.stderr
    assert replay(gpu, trace, "host:8G")["peak_live_bytes"] == live
