"""Which back end a run gets. Keras can't change it later, so each is tried in another process."""

import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from charrnn import framework
from charrnn.devices.cards import find_card
from charrnn.devices.cluster import Cluster
from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions

# Each fails unless it can compute on a GPU.
_TRIALS = {
    "tensorflow": "import tensorflow as tf; tf.config.set_soft_device_placement(False)\n"
    "with tf.device('GPU'): float(tf.tanh(tf.ones(())))",
    "torch": "import torch; on = 'cuda' if torch.cuda.is_available() else 'mps'\n"
    "float(torch.ones((), device=on).tanh())",
}


def choose_backend(options: TrainOptions, cluster: Cluster) -> str:
    """TensorFlow, unless it is missing, or only PyTorch can reach the GPU."""
    is_shared = cluster.size > 1 or "," in options.device
    if is_shared and options.backend == "torch":
        raise CharRNNError("Several devices need TensorFlow. Leave out --backend torch.")
    if is_shared or options.backend != "auto":
        return "tensorflow" if is_shared else options.backend
    default = framework.default_backend()
    is_open = not framework.started() and all(map(framework.is_installed, framework.BACKENDS))
    wants_gpu = not options.device.startswith("cpu") and options.kernel != "fused"
    has_gpu = is_open and wants_gpu and (find_card() or Path("/dev/kfd").exists())  # AMD's
    if has_gpu and reaches_gpu("torch") and not reaches_gpu("tensorflow"):
        return "torch"
    return default


@cache
def reaches_gpu(backend: str) -> bool:
    if backend == "tensorflow" and sys.platform != "linux" and not find_spec("tensorflow-plugins"):
        return False  # it has no build for that, but for Apple's plug-in
    with suppress(OSError, subprocess.SubprocessError):
        command = [sys.executable, "-P", "-c", _TRIALS[backend]]
        return not subprocess.run(command, capture_output=True, timeout=120).returncode
    return False
