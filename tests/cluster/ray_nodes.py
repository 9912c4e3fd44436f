"""A Ray cluster of two nodes, each with a card and a ledger of its own."""

import contextlib
import os
from unittest import mock

from harness import BUILD, Machine

# Ray reads some of these when it is imported.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Else it finds its address by the route to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "PYTHONPATH": str(BUILD / "python"),
}
os.environ |= QUIET

import ray  # noqa: E402
from ray._private.accelerators import get_all_accelerator_resource_names  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

# The capacities are 8 GiB and 16 GiB.
CARD_MIB = {"small": 16384, "large": 32768}


def add_node(cluster, name, folder):
    (folder / name).mkdir()
    machine = Machine(folder / name)
    machine.add_cards(CARD_MIB[name])
    machine.settle("reserve_factor = 0.5\n")
    # A count that is given is not detected, which for a TPU means asking the cloud.
    accelerators = dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0)
    with mock.patch.dict(os.environ, machine.env):
        cluster.add_node(
            node_ip_address="127.0.0.1",
            num_cpus=4,
            num_gpus=1,
            resources=accelerators | {name: 100},
            include_dashboard=False,
            no_monitor=True,
        )
    return machine


@contextlib.contextmanager
def two_nodes(folder):
    """Gives each node's machine by its name, which is also a resource of that node."""
    os.environ["RAY_TMPDIR"] = str(folder)
    cluster = Cluster()
    try:
        # Even with the dashboard and usage statistics off, Ray starts the dashboard's process,
        # which probes the clouds' metadata addresses and reports that statistics are off.
        with mock.patch("ray._private.node.Node.start_api_server"):
            machines = {name: add_node(cluster, name, folder) for name in CARD_MIB}
        ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
        yield machines
    finally:
        ray.shutdown()
        cluster.shutdown()
