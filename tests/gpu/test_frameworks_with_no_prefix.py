"""Each framework comes to the card in its own way, and must then be a job."""

import pytest

from harness import GIB, PATIENCE_SECONDS, until
from parking import order
from submitting import history

ONES = "ones(1 << 28, dtype=module.int32"
# What only looks at the card, and what then takes 1 GiB of it.
PROGRAMS = {
    "torch": ("import torch as module; module.cuda.is_available()", f"module.{ONES}, device=0)"),
    "cupy": ("import cupy as module; module.cuda.runtime.getDeviceCount()", f"module.{ONES})"),
    "jax": ("import jax.numpy as module", f"module.{ONES})"),
    "heap": (
        "import torch as module, vramlet.torch",
        f"vramlet.torch.install() or module.{ONES}, device=0)",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_a_job_once_it_uses_the_card(gpu, name):
    look, take = PROGRAMS[name]
    pytest.importorskip(look.split()[1].partition(".")[0])
    code = f"{look}\ninput('0\\n')\nheld = {take}\nwhile input(f'{{int(held.sum())}}\\n'): pass"
    sharing = gpu.call("env", "--shell=none").stdout.split()
    job = gpu.python("-c", code, prefix=("env", *sharing, "VRAMLET_NAME=job"))
    assert job.has_spoken(4 * PATIENCE_SECONDS)
    assert (job.line(), gpu.device()["leases"]) == ("0", []), job.said()
    job.tell()
    assert job.has_spoken(4 * PATIENCE_SECONDS)
    assert int(job.line()) == 1 << 28, job.said()
    assert GIB < gpu.lease()["actual_bytes"] < 8 * GIB
    order(gpu, "park")
    assert gpu.lease()["swapped_bytes"] >= GIB
    order(gpu, "wake")
    assert (job.ask("again"), job.ask("again")) == (1 << 28, 1 << 28)
    job.tell()
    assert job.wait() == 0, job.said()
    assert [each["state"] for each in until(lambda: history(gpu)).values()] == ["succeeded"]
