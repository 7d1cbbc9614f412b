"""Starts a head and a worker node on loopback, and prints the address. A line on standard input kills the worker."""

import os
import sys
import tempfile
from pathlib import Path

# Without this file in its home folder, Ray asks cloud metadata services where it runs, even with usage statistics off.
home = tempfile.mkdtemp(prefix="ray")
Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
os.environ |= {
    "HOME": home,
    "RAY_TMPDIR": home,
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# With statistics off, Ray still reports that they are off.
os.environ["RAY_USAGE_STATS_REPORT_URL"] = ""

from ray.cluster_utils import Cluster  # noqa: E402

# The GPUs are only a count, for the scheduler; the models run wherever torch finds room.
node = {"num_cpus": 1, "num_gpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
health = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}
cluster = Cluster()
cluster.add_node(**node, include_dashboard=False, _system_config=health)
worker = cluster.add_node(**node)
Path("address.partial").write_text(cluster.address)
Path("address.partial").rename("address")
sys.stdin.readline()
cluster.remove_node(worker, allow_graceful=False)
Path("killed").touch()
sys.stdin.readline()
