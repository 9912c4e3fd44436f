"""examples/demo.py. The test driver also plays the real card."""

import sys

import pytest

from harness import BUILD, GIB, IS_SANITIZED, PATIENCE_SECONDS, ROOT, until

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="Python cannot load a sanitized driver")


def start_demo(machine):
    return machine.start(sys.executable, "-B", ROOT / "examples/demo.py", BUILD)


def output_of_success(machine, demo):
    output = demo.stdout.read().decode()
    assert demo.wait(PATIENCE_SECONDS) == 0, output + demo.said()
    assert "[has the turn]" in output
    assert output.count("done, and its memory was right") == 2
    assert "--vram" not in output
    assert "demo" not in machine.call("history").stdout
    return output


def test_with_no_gpu_it_uses_the_test_driver_and_leaves_nothing(machine):
    output = output_of_success(machine, start_demo(machine))
    assert output.startswith("There is no GPU, so this runs on vramlet's test driver")
    assert "CUDA is out of memory" in output.partition("Under vramlet")[0]
    assert not list((machine.folder / "state").rglob("*.sqlite"))


def test_on_a_card_it_reserves_its_room_and_disturbs_nobody(machine):
    machine.add_cards(81920)
    other = machine.client("40G", "--name", "other")
    assert other.ask("take", "alloc", 39 * GIB) == 0
    demo = start_demo(machine)
    until(lambda: "vramlet-demo" in [lease["task"] for lease in machine.device()["leases"]])
    until(lambda: len(machine.device()["outside"]) == 2)
    assert machine.device()["deficit_bytes"] == 0
    output = output_of_success(machine, demo)
    assert output.startswith("This runs on the GPU")
    assert "out of memory" not in output
    assert machine.lease()["task"] == "other"


def test_it_leaves_a_crowded_card_alone(gpu):
    gpu.hold("10G")
    demo = start_demo(gpu)
    assert "less than 8 GiB to spare, so this runs on vramlet's test driver" in demo.line()
    assert gpu.lease()["budget_bytes"] == 10 * GIB
    demo.terminate()
