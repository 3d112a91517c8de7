"""Reads this worker's rank in a cluster from TF_CONFIG, and waits for the other workers."""

import ipaddress
import json
import logging
import os
import socket
import time
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from charrnn.errors import CharRNNError

log = logging.getLogger(__name__)

WAIT_SECONDS = 600
_JOBS = "chief", "worker"

Address = tuple[str, int]  # host and port


class Cluster(NamedTuple):
    addresses: tuple[Address, ...] = ()  # The chief's address comes first.
    rank: int = 0

    @property
    def size(self) -> int:
        return len(self.addresses) or 1

    @property
    def is_chief(self) -> bool:
        """Only the chief locks and writes the run's folder."""
        return self.rank == 0


def cluster_from_environment() -> Cluster:
    """Parse TF_CONFIG without TensorFlow, which is imported only after the folder is locked."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not config.get("cluster"):
            return Cluster()
        jobs, task = config["cluster"], config["task"]
        if unsupported := {*jobs, task["type"]} - {*_JOBS}:
            raise CharRNNError(
                f"TF_CONFIG has the job {min(unsupported)!r}, which is not supported. "
                'List every machine under "worker", or list the first one under "chief".'
            )
        tasks = [(job, index) for job in _JOBS for index in range(len(jobs.get(job, [])))]
        addresses = tuple(_parse_address(jobs[job][index]) for job, index in tasks)
        return Cluster(addresses, tasks.index((task["type"], task["index"])))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CharRNNError(
            f"TF_CONFIG does not name this worker ({error!r}). It should look like "
            '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", "index": 0}}'
        ) from error


def wait_for_workers(cluster: Cluster) -> None:
    """Keep this worker's port open until the ports of all other workers are open.

    TensorFlow would wait without a message and ignore Ctrl-C. A worker that has finished waiting
    is still reachable, because TensorFlow then listens on the same port.
    """
    missing = list(cluster.addresses)
    host, port = missing.pop(cluster.rank)
    start_time, has_logged = time.monotonic(), False
    with _listen(host, port, others=missing):
        while missing := [address for address in missing if not _is_reachable(address)]:
            names = ", ".join(f"{host}:{port}" for host, port in missing)
            waited = time.monotonic() - start_time
            if waited > WAIT_SECONDS:
                raise CharRNNError(
                    f"There was no answer from {names} in {waited:.0f} s. Start the same command "
                    "there, and check that the port can be reached."
                )
            if waited > 2 and not has_logged:
                log.info("Waiting up to %d s for %s.", WAIT_SECONDS, names)
                has_logged = True
            time.sleep(0.2)


def _listen(host: str, port: int, others: list[Address]) -> socket.socket:
    """Listen only on the address that TF_CONFIG names."""
    try:
        family, address = _resolve(host, port)
        if _is_loopback(host) and not all(_is_loopback(other) for other, _ in others):
            raise OSError(0, "it is a loopback address here, so other computers cannot reach it")
        return socket.create_server(address, family=family)
    except OSError as error:
        raise CharRNNError(
            f"Can't open {host}:{port} from TF_CONFIG: {error.strerror}. "
            "Use a free port and an address of this computer."
        ) from error


def _resolve(host: str, port: int) -> tuple[int, tuple[Any, ...]]:
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    return family, address


def _is_loopback(host: str) -> bool:
    with suppress(OSError):  # Another worker's host name may not exist until it has started.
        return ipaddress.ip_address(_resolve(host, 0)[1][0]).is_loopback
    return False


def _parse_address(text: str) -> Address:
    parts = urlsplit(f"//{text}")
    if not (parts.hostname and parts.port):
        raise ValueError(f"{text} is not host:port")
    return parts.hostname, parts.port


def _is_reachable(address: Address) -> bool:
    with suppress(OSError), socket.create_connection(address, timeout=2):
        return True
    return False
