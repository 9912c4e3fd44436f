import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import IS_REAL, Machine  # noqa: E402


@pytest.fixture
def machine():
    """It has no GPU until cards are added."""
    with tempfile.TemporaryDirectory(prefix="vramlet-") as folder:
        own = Machine(Path(folder))
        yield own
        own.close()


@pytest.fixture
def host(machine):
    """A host device whose capacity is 10 GiB."""
    machine.settle("reserve_factor = 0.5\n")
    machine.env["VRAMLET_DEVICE"] = "host:20G"
    return machine


@pytest.fixture
def gpu(machine):
    """One card: the test driver's, of 16 GiB, or the first real one."""
    if IS_REAL:
        machine.env["VRAMLET_DEVICE"] = "0"
    else:
        machine.add_cards(16384)
    return machine
