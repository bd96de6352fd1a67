"""Ray nodes that are processes of this machine, with token authentication on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from offline_eval.util.environment import NO_TELEMETRY

_SMALL = {"num_cpus": 1, "object_store_memory": 10**8}
# Ray takes about twenty seconds to give a node up.
_QUICK = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}


class Nodes:
    def __init__(self, cluster: Any) -> None:
        self.address, self._cluster = cluster.address, cluster
        self._added: dict[str, Any] = {}

    def add(self, **resources: Any) -> None:
        node = self._cluster.add_node(**_SMALL | resources)
        self._added[node.node_id] = node

    def remove(self, node_id: str) -> None:
        """With no notice, as when its power fails."""
        self._cluster.remove_node(self._added.pop(node_id), allow_graceful=False)


@contextmanager
def local_nodes(folder: Path, head: dict[str, Any] | None = None) -> Iterator[Nodes]:
    """For a process of its own: it changes the environment, before Ray is imported."""
    # As in the product's own start-up: loopback only, and no look-up of cloud metadata.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ |= NO_TELEMETRY | {"HOME": str(folder), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(32).hex()}
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    import ray
    from ray.cluster_utils import Cluster

    head_settings = {"include_dashboard": False, "_system_config": _QUICK} | (
        head or {"num_cpus": 0}
    )
    cluster = Cluster(True, head_node_args=_SMALL | head_settings)
    try:
        ray.init(cluster.address, log_to_driver=False)
        yield Nodes(cluster)
    finally:
        ray.shutdown()
        cluster.shutdown()
