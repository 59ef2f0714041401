"""Runs examples/ray_decisions.py on a private Ray cluster, and kills one of its workers midway.

Usage: python -m support.ray_cluster FOLDER RAY_FOLDER ARGUMENT...   in a network namespace that has only loopback.

Left to itself, Ray looks for its outward address and asks the clouds' metadata services where it is, even with the
dashboard and the usage statistics off. All of that is turned off here; the namespace is a second line of defence.
"""

import fcntl
import os
import runpy
import signal
import socket
import struct
import sys
from pathlib import Path

from support import ROOT

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
FATAL_BATCH = 3


def bring_up_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "not in a namespace with only loopback"
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def start_ray(folder):
    os.environ.update(
        HOME=folder,
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Or Ray finds its address from the route to a public DNS server.
        RAY_memory_monitor_refresh_ms="0",
    )
    # Ray has no switch for asking the metadata services which cloud this is, but it asks only if this file is missing.
    Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    import ray
    from ray._private import accelerators, node

    assert hasattr(node.Node, "start_api_server")
    node.Node.start_api_server = lambda *arguments, **options: None  # The process that asks the metadata services.
    ray.init(
        address="local",
        _node_ip_address="127.0.0.1",
        include_dashboard=False,
        num_cpus=3,  # One is for reading and writing.
        num_gpus=0,
        # Ray asks Google's metadata service about a TPU that it has detected.
        resources={name: 0 for name in accelerators.get_all_accelerator_resource_names() if name != "GPU"},
        object_store_memory=100 << 20,
        _temp_dir=folder,
    )
    assert [each["NodeManagerAddress"] for each in ray.nodes()] == ["127.0.0.1"]
    return ray


def main(folder, ray_folder, *arguments):
    bring_up_loopback()
    ray = start_ray(ray_folder)
    import pippin.ray

    class Mortal(pippin.ray.Decide):
        """The first worker to finish its third batch kills itself, with that batch undelivered."""

        batches = 0

        def __call__(self, table):
            answered = super().__call__(table)
            self.batches += 1
            with open(f"{folder}/batches", "a") as log:
                print(os.getpid(), len(table), file=log)
            if self.batches == FATAL_BATCH:
                try:
                    os.symlink(str(os.getpid()), f"{folder}/killed")
                except FileExistsError:
                    return answered
                os.kill(os.getpid(), signal.SIGKILL)
            return answered

    pippin.ray.Decide = Mortal
    try:
        runpy.run_path(str(ROOT / "examples" / "ray_decisions.py"))["main"](arguments)
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
