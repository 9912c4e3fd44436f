"""These tests start real schedulers, so they run only under scripts/isolated."""

import socket

import pytest


def pytest_configure():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("these tests need a network of their own: run `make test-cluster`", 2)
