"""Runs a Ray cluster of two nodes with a CPU each, prints its address, and ends when its input does."""

import sys

from ray.cluster_utils import Cluster

cluster = Cluster()
try:
    for _ in range(2):
        cluster.add_node(num_cpus=1, num_gpus=0, include_dashboard=False)
    print(cluster.address, flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
