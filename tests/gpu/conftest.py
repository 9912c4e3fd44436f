import pytest


@pytest.fixture
def gpu(machine):
    """These tests look only at their own memory, so they run side by side on a busy card."""
    machine.env["VRAMLET_DEVICE"] = "0"
    return machine
