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


class RayNodes(dict):
    """Each node's machine by its name, which is also a resource of that node."""

    def __init__(self, folder):
        self.folder = folder
        self.cluster = Cluster()

    def add(self, name, capacity_mib, **variables):
        (self.folder / name).mkdir()
        machine = self[name] = Machine(self.folder / name)
        machine.add_cards(2 * capacity_mib)
        machine.settle("reserve_factor = 0.5\n")
        # A count that is given is not detected, which for a TPU means asking the cloud.
        accelerators = dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0)
        # Even with the dashboard and usage statistics off, Ray starts the dashboard's process,
        # which probes the clouds' metadata addresses and reports that statistics are off.
        no_dashboard = mock.patch("ray._private.node.Node.start_api_server")
        with no_dashboard, mock.patch.dict(os.environ, machine.env | variables):
            return self.cluster.add_node(
                node_ip_address="127.0.0.1",
                num_cpus=4,
                num_gpus=1,
                resources=accelerators | {name: 100},
                include_dashboard=False,
                no_monitor=True,
            )


@contextlib.contextmanager
def two_nodes(folder):
    os.environ["RAY_TMPDIR"] = str(folder)
    nodes = RayNodes(folder)
    try:
        nodes.add("small", 8192)
        nodes.add("large", 16384)
        ray.init(address=nodes.cluster.address, _node_ip_address="127.0.0.1")
        yield nodes
    finally:
        ray.shutdown()
        nodes.cluster.shutdown()
        for machine in nodes.values():
            machine.close()
