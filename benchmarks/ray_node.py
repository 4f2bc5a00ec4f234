"""Adds a node to a Ray cluster on this machine, as `ray.cluster_utils` does, until it is killed.

`ray start --address` cannot: it joins only from an address that other machines could reach.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

address, cpus, object_store_bytes = sys.argv[1:]
parameters = RayParams(
    gcs_address=address,
    node_ip_address="127.0.0.1",
    num_cpus=int(cpus),
    object_store_memory=int(object_store_bytes),
    min_worker_port=0,
    max_worker_port=0,
    dashboard_agent_listen_port=0,
)
node = Node(parameters, head=False)
print("Ray runtime started")
signal.pause()
