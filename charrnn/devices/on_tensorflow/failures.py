"""Turning what a device can do to a run into a message."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from charrnn.devices.base import DeviceError, gpu_failed, out_of_memory
from charrnn.devices.cluster import Cluster


@contextmanager
def failures_explained(cluster: Cluster) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise out_of_memory() from error
    except tf.errors.OpError as error:
        if cluster.size > 1:
            advice = "If a worker has died, start all of them again with --resume."
            raise DeviceError(f"TensorFlow failed: {_cause(error)}\n{advice}") from error
        if tf.config.get_visible_devices("GPU"):
            raise gpu_failed(_cause(error)) from error
        raise


def _cause(error: tf.errors.OpError) -> str:
    """Its message may open with a traceback, and name the operation in braces before the cause."""
    text = re.sub(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*", "", error.message)
    noise = r"\s*(Graph execution error|Detected at node|File \"|\d+ root error|Node: |$)"
    lines = (line.strip() for line in text.splitlines() if not re.match(noise, line))
    return next(lines, type(error).__name__)[:300]
