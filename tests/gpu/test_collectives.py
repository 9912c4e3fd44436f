"""NCCL's ranks, and a graph that writes to a peer's buffer, go through parks on a real card."""

import random
import sys
import time
from pathlib import Path

from parking import order

PROGRAM = Path(__file__).with_name("rank_programs.py")


def test_two_ranks_of_nccl_park_together_and_their_graph_keeps_its_answer(gpu):
    env = gpu.environment_of(gpu.hold("6G", "--parkable", "--name", "job"))
    ranks = [gpu.start(sys.executable, PROGRAM, "nccl", i, gpu.folder, env=env) for i in range(2)]
    for rank in ranks:
        assert rank.has_spoken(150), rank.said()
        assert rank.line() == "ready", rank.said()
    rng = random.Random(0)
    for _ in range(20):
        time.sleep(rng.random() * 0.05)
        print(order(gpu, "park"), end="")
        order(gpu, "wake")
    steps, wrong_words = ranks[0].ask("stop")
    assert (steps > 20, wrong_words, ranks[1].line()) == (True, 0, f"{steps} 0")


def test_a_buffer_that_a_peers_graph_holds_stays_or_keeps_its_answer(gpu):
    command = [sys.executable, PROGRAM, "register"]
    job = gpu.launch("3G", "--parkable", "--name", "job", command=command)
    assert job.line() == "ready", job.said()
    for _ in range(3):
        assert job.ask() == 1234
        order(gpu, "park")
        order(gpu, "wake")
    assert (job.ask(), job.finish()) == (1234, 0)
