"""A parkable job's memory is mapped, but the program finds it as cuMemAlloc would have left it."""

import sys

import pytest

from harness import IS_SANITIZED, MIB, ROOT, until
from parking import entry, order
from test_cap import WAYS

real_beside_others = pytest.mark.real_beside_others
COPIES = ["plain", "Async", "DtoD_v2", "DtoDAsync_v2", "Peer", "PeerAsync", "2D_v2", "2DAsync_v2"]
COPIES += ["3D_v2", "3DAsync_v2", "3DPeer", "3DPeerAsync"]
COPIES += ["BatchAsync", "BatchAsync_v2", "3DBatchAsync_v2"]


@real_beside_others
@pytest.mark.skipif(IS_SANITIZED, reason="Python cannot load a sanitized driver")
def test_the_driver_answers_for_each_allocation_as_without_vramlet(gpu):
    command = (sys.executable, "-B", ROOT / "tests/programs/driver_answers.py")
    runs = gpu.start(*command), gpu.launch("3G", "--parkable", command=command)
    plain, parkable = (each.stdout.read().decode().splitlines() for each in runs)
    assert [each.wait() for each in runs] == [0, 0], [each.said() for each in runs]
    assert "1000 last, range: 0 0 1000" in plain
    differences = [f"{a} | {b}" for a, b in zip(plain, parkable, strict=True) if a != b]
    assert not differences, "\n".join(differences)


@real_beside_others
def test_a_park_waits_for_the_work_of_a_green_context(gpu):
    client = gpu.client("2G", "--parkable", "--name", "job", context=False)
    assert (client.ask("green"), client.ask("keep", "alloc", 4 * MIB)) == (0, 0)
    assert client.ask("hold", gpu.folder / "held") == 0
    parker = gpu.start(gpu.vramlet, "park", "job")
    assert not parker.has_spoken(0.3)
    (gpu.folder / "held").touch()
    assert parker.wait() == 0, parker.said()
    order(gpu, "wake")
    assert (client.ask("check"), client.ask("drop"), client.ask("end_green")) == (0, 0, 0)


@real_beside_others
def test_memory_outlives_the_green_context_that_allocated_it(gpu):
    client = gpu.client("2G", "--parkable", "--name", "job")
    for words in ("green", "keep alloc 1000 3", f"keep alloc {4 * MIB}", "end_green", "context"):
        assert client.ask(words) == 0, words
    order(gpu, "park")
    order(gpu, "wake")
    assert (client.ask("check"), client.ask("drop")) == (0, 0)


@real_beside_others
@pytest.mark.parametrize("options", [(), ("--parkable",)])
def test_the_last_green_context_takes_the_primary_ones_memory_along(gpu, options):
    client = gpu.client("2G", "--name", "job", *options, context=False)
    for _ in range(3):
        assert (client.ask("green"), client.ask("take", "alloc", 1024 * MIB)) == (0, 0)
        assert client.ask("end_green") == 0
    until(lambda: entry(gpu)["actual_bytes"] < 1024 * MIB)


def test_a_green_context_that_does_not_fit_is_refused(gpu):
    assert gpu.client("100M", context=False).ask("green") == 2


@pytest.mark.parametrize("way", WAYS)
def test_copies_cross_between_cards_with_and_without_peer_access(machine, way):
    """The test driver's first two cards reach each other, and the third reaches neither."""
    machine.add_cards(16384, 16384, 16384)
    for client in (machine.client(), machine.client("2G", "--parkable", "--gpus", 3, way=way)):
        for copy in COPIES:
            for cards in ((0, 0), (0, 1), (0, 2), (2, 1)):
                assert client.ask("copy", copy, *cards) == 0, (copy, cards)


@real_beside_others
def test_each_of_those_copies_works_within_a_card(gpu):
    client = gpu.client("2G", "--parkable")
    assert {copy: client.ask("copy", copy, 0, 0) for copy in COPIES} == dict.fromkeys(COPIES, 0)
