"""Real Jupyter kernels in a shell that shares the card."""

import contextlib

import pytest

from harness import GIB, IS_SANITIZED, PATIENCE_SECONDS, ROOT
from no_prefix import AUTO
from no_size import QUICK

jupyter_client = pytest.importorskip("jupyter_client")
pytest.importorskip("ipykernel")


@contextlib.contextmanager
def kernel(machine, name):
    """A function that runs a cell, and gives what it prints."""
    manager = jupyter_client.KernelManager(transport="ipc", ip=str(machine.folder / name))
    own = {"PYTHONPATH": str(ROOT / "tests/programs"), "HOME": str(machine.folder)}
    manager.start_kernel(env=machine.env | AUTO | own)
    client = manager.client()
    client.start_channels()

    def run(code):
        said = []
        reply = client.execute_interactive(code, timeout=PATIENCE_SECONDS, output_hook=said.append)
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(m["content"]["text"] for m in said if m["content"].get("name") == "stdout")

    try:
        client.wait_for_ready(4 * PATIENCE_SECONDS)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.skipif(IS_SANITIZED, reason="Python cannot load a sanitized library")
def test_two_kernels_that_do_not_fit_are_each_a_job_and_swap(machine):
    machine.add_cards(8192)
    machine.settle(QUICK)
    with kernel(machine, "first") as first, kernel(machine, "second") as second:
        for mark, run in enumerate((first, second), 1):
            run(f"from cuda_by_hand import Memory; held = Memory(4, {mark})")
        assert [run("print(held.mark())") for run in (first, second) * 2] == ["1\n", "2\n"] * 2
        jobs = machine.device()["leases"]
    assert [each["task"].split()[1] for each in jobs] == ["ipykernel_launcher"] * 2
    assert all(each["switches"] >= 1 for each in jobs)
    assert max(each["swapped_bytes"] for each in jobs) > GIB
