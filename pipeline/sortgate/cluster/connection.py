"""Join a Ray cluster, or start a local Ray that stays on loopback and reports nothing."""

import ipaddress
import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node, ray_constants

from sortgate.errors import SortgateError

NO_ACCELERATORS: dict[str, Any] = {"num_gpus": 0, "resources": {"TPU": 0}}
"""A node that finds a TPU asks the cloud's metadata service about it."""

_ONE_CORE = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), "1"
)
_OBJECT_STORE_BYTES = 500 << 20
_CONNECT_SECONDS = 10


@contextmanager
def on_loopback() -> Iterator[None]:
    """Ray's nodes and drivers that start within it use 127.0.0.1, and send nothing beyond it."""
    # Despite its name, the variable works on every system. Without it, Ray swaps 127.0.0.1 for the outward
    # address, which it finds by connecting a socket to a public DNS server.
    environment = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, environment),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # With the dashboard and usage reports both off, this process still starts, only to probe the clouds'
        # metadata addresses. Ray has no setting for it.
        patch.object(node.Node, "start_api_server"),
    ):
        yield


@contextmanager
def connected(address: str | None, workers: int | None) -> Iterator[int]:
    """Yields how many workers to run: by default, one for each core."""
    options = {"logging_level": logging.ERROR, "log_to_driver": False, "runtime_env": {"env_vars": _ONE_CORE}}
    with ExitStack() as stack:
        if address is None or _check_address(address):
            stack.enter_context(on_loopback())
        # Or Ray's core prints, as an error, a caution about how Ray Data itself starts its actors.
        stack.enter_context(patch.dict(os.environ, {"RAY_BACKEND_LOG_LEVEL": "fatal", **os.environ}))
        stack.callback(ray.shutdown)
        on_stop = signal.getsignal(signal.SIGTERM)
        if address is None:  # "local" overrides RAY_ADDRESS, and a cluster that happens to be running.
            local = {"num_cpus": workers, "object_store_memory": _OBJECT_STORE_BYTES, **NO_ACCELERATORS}
            ray.init("local", include_dashboard=False, **local, **options)
        else:
            try:
                ray.init(address, **options)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise SortgateError(f"The Ray cluster at {address} cannot be joined: {error}") from error
        signal.signal(signal.SIGTERM, on_stop)  # Ray put its own there, which dumps the stack and aborts.
        if not (workers := workers or int(ray.cluster_resources().get("CPU", 0))):
            raise SortgateError("The cluster has no cores now. If it grows on demand, give --workers.")
        yield workers


def _check_address(address: str) -> bool:
    """Whether it is on loopback. Ray itself takes minutes to give up on an address where nothing listens."""
    if address == "auto":
        return False
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise SortgateError(
            f"--address {address} is neither HOST:PORT nor auto. Give the head node's address, as for "
            "`ray start --address`, and run the command on a node of the cluster."
        )
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS) as connection:
            return ipaddress.ip_address(connection.getpeername()[0]).is_loopback
    except OSError as error:
        raise SortgateError(f"No Ray cluster answers at {address} ({error}). Check the address.") from error
