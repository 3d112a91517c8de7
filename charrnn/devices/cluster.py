"""This process's place in a cluster, as TF_CONFIG gives it."""

import json
import os
from typing import NamedTuple

from charrnn.errors import CharRNNError


class Cluster(NamedTuple):
    size: int = 1
    is_chief: bool = True  # only the chief locks and writes the run's folder


def cluster_from_environment() -> Cluster:
    """Read without TensorFlow, because the folder is locked before that is imported."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        if not config.get("cluster"):
            return Cluster()
        jobs, task = config["cluster"], config["task"]
        tasks = [
            (job, index) for job in ("chief", "worker") for index in range(len(jobs.get(job, [])))
        ]
        return Cluster(len(tasks), tasks.index((task["type"], task["index"])) == 0)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CharRNNError(
            f"TF_CONFIG doesn't name this worker ({error!r}). It should look like "
            '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", "index": 0}}'
        ) from error
