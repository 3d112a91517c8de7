"""This process's place in a cluster, as TF_CONFIG gives it, and waiting for the others."""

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


class Cluster(NamedTuple):
    addresses: tuple[tuple[str, int], ...] = ()  # of every worker, the chief's first
    place: int = 0  # ours among them

    @property
    def size(self) -> int:
        return len(self.addresses) or 1

    @property
    def is_chief(self) -> bool:
        """Only the chief locks and writes the run's folder."""
        return self.place == 0


def cluster_from_environment() -> Cluster:
    """Read without TensorFlow, because the folder is locked before that is imported."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not config.get("cluster"):
            return Cluster()
        jobs, task = config["cluster"], config["task"]
        if others := {*jobs, task["type"]} - {*_JOBS}:
            raise CharRNNError(
                f"TF_CONFIG has the job {min(others)!r}, but every machine here trains alike. "
                'List them all under "worker", or the first under "chief".'
            )
        tasks = [(job, index) for job in _JOBS for index in range(len(jobs.get(job, [])))]
        addresses = tuple(_address(jobs[job][index]) for job, index in tasks)
        return Cluster(addresses, tasks.index((task["type"], task["index"])))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CharRNNError(
            f"TF_CONFIG doesn't name this worker ({error!r}). It should look like "
            '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", "index": 0}}'
        ) from error


def wait_for_workers(cluster: Cluster) -> None:
    """TensorFlow would wait in silence, and deaf to Ctrl-C. So each worker first holds its port
    open until it has found the others' open. One that has gone on has TensorFlow on its port."""
    missing, began, is_said = list(cluster.addresses), time.monotonic(), False
    with _listen(*missing.pop(cluster.place), others=missing):
        while missing := [each for each in missing if not _answers(each)]:
            names, waited = ", ".join(f"{h}:{p}" for h, p in missing), time.monotonic() - began
            if waited > WAIT_SECONDS:
                raise CharRNNError(
                    f"Gave up on {names} after {waited:.0f} s. Start the same command there, and "
                    "check that the port can be reached."
                )
            if waited > 2 and not is_said:
                log.info("Waiting up to %d s for %s.", WAIT_SECONDS, names)
                is_said = True
            time.sleep(0.2)


def _listen(host: str, port: int, others: list[tuple[str, int]]) -> socket.socket:
    """On the address that TF_CONFIG names, and on no other."""
    try:
        family, address = _resolve(host, port)
        if _is_loopback(host) and not all(_is_loopback(other) for other, _ in others):
            raise OSError(0, "other computers can't reach it, as it is a loopback address here")
        return socket.create_server(address, family=family)
    except OSError as error:
        raise CharRNNError(
            f"Can't open {host}:{port} from TF_CONFIG: {error.strerror}. "
            "Name a free port and an address of this computer."
        ) from error


def _resolve(host: str, port: int) -> tuple[int, tuple[Any, ...]]:
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    return family, address


def _is_loopback(host: str) -> bool:
    with suppress(OSError):  # Another worker's name may not exist until it has started.
        return ipaddress.ip_address(_resolve(host, 0)[1][0]).is_loopback
    return False


def _address(name: str) -> tuple[str, int]:
    parts = urlsplit(f"//{name}")
    if not (parts.hostname and parts.port):
        raise ValueError(f"{name} is not host:port")
    return parts.hostname, parts.port


def _answers(address: tuple[str, int]) -> bool:
    with suppress(OSError), socket.create_connection(address, timeout=2):
        return True
    return False
