"""Real launchers' ranks, in a shell that shares the card."""

import socket
import sys

import pytest

from harness import GIB, IS_REAL, PATIENCE_SECONDS, ROOT, until
from no_prefix import AUTO, client
from no_size import QUICK

pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(IS_REAL, reason="bench/no_prefix.py has it on a card")

RANK = """
import os, sys, time
from cuda_by_hand import Memory
mark = 1 + int(os.environ["RANK"])
held = Memory(3, mark)
os.write(1, b"%d\\n" % os.getpgrp())
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
assert held.mark() == mark
"""
LAUNCHERS = {
    "torchrun": "torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port",
    "accelerate": "accelerate.commands.launch --multi_gpu --num_processes=2 --main_process_port",
}


@pytest.mark.parametrize("name", LAUNCHERS)
def test_the_ranks_have_their_own_process_groups_but_swap_as_one_job(gpu, name):
    pytest.importorskip(LAUNCHERS[name].partition(".")[0])
    gpu.settle(QUICK)
    (gpu.folder / "rank.py").write_text(RANK)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        words = (*LAUNCHERS[name].split(), probe.getsockname()[1])
    env = AUTO | {"PYTHONPATH": str(ROOT / "tests/programs"), "HOME": str(gpu.folder)}
    job = gpu.start(sys.executable, "-m", *words, "rank.py", "end", env=env, cwd=gpu.folder)
    try:
        assert job.has_spoken(4 * PATIENCE_SECONDS), job.said()
        assert len({int(job.line()), int(job.line()), job.pid}) == 3
        assert gpu.lease()["task"].endswith(" rank.py")
        other = client(gpu, "other", 11 * GIB)
        until(lambda: max(each["swapped_bytes"] for each in gpu.device()["leases"]) > 4 * GIB)
    finally:
        (gpu.folder / "end").touch()
    assert (job.wait(), other.ask("check")) == (0, 0), job.said()
