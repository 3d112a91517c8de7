"""Turning what a device or the network can do to a run into a message."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from charrnn.devices.cluster import Cluster
from charrnn.devices.placement import GPU_FIX
from charrnn.errors import CharRNNError


@contextmanager
def failures_explained(cluster: Cluster) -> Iterator[None]:
    errors = tf.errors
    smaller = "Lower --batch_size, --seq_length or --rnn_size; on a GPU, try --precision mixed."
    try:
        yield
    except (errors.ResourceExhaustedError, MemoryError) as error:
        raise CharRNNError(f"The device ran out of memory. {smaller}") from error
    except errors.OpError as error:
        if cluster.size > 1:
            advice = "If a worker has died, start all of them again with --resume."
        elif tf.config.get_visible_devices("GPU"):  # cuDNN's lack of memory arrives like this too
            advice = f"{smaller} If that doesn't help: {GPU_FIX}"
        else:
            raise
        raise CharRNNError(f"TensorFlow failed: {_cause(error)}\n{advice}") from error


def _cause(error: tf.errors.OpError) -> str:
    """Its message may open with a traceback of the operation."""
    lines = (line for line in error.message.splitlines() if line[:1].isalpha())
    noise = "Graph execution error", "Detected at node"
    return next((line for line in lines if not line.startswith(noise)), type(error).__name__)[:200]
