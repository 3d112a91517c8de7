"""Chooses the back end for a run, and finds out which GPU the computer has.

Keras cannot change its back end after it has started, so this module imports no framework.
"""

import os
import platform
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from charrnn import framework
from charrnn.backends.cluster import Cluster
from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions

# Each of these programs fails unless its framework can compute on a GPU.
_GPU_CHECKS = {
    "tensorflow": "import tensorflow as tf; tf.config.set_soft_device_placement(False)\n"
    "with tf.device('GPU'): float(tf.tanh(tf.ones(())))",
    "torch": "import torch; device = 'cuda' if torch.cuda.is_available() else 'mps'\n"
    "float(torch.ones((), device=device).tanh())",
}
# PyTorch's default build for Windows has no CUDA, and its build for Linux drops old GPUs.
# With `python -m`, uv installs into that Python even outside a virtual environment. These are two
# commands, because PowerShell 5.1 has no &&.
_INSTALL_TORCH_BUILD = (
    "python -m pip install uv\n"
    '  python -m uv pip install --reinstall-package torch -e ".[torch]" --torch-backend={}'
)


def choose_backend(options: TrainOptions, cluster: Cluster) -> str:
    """Choose TensorFlow, unless it is not installed or only PyTorch can use the GPU."""
    if cluster.size > 1 or "," in options.device:
        if options.backend == "torch":
            raise CharRNNError("Several devices need TensorFlow. Remove --backend torch.")
        return "tensorflow"
    if options.backend != "auto":
        return options.backend
    has_both = all(map(framework.is_installed, framework.BACKENDS))
    wants_gpu = not options.device.startswith("cpu") and options.kernel != "fused"
    if has_both and wants_gpu and not framework.active_backend():
        has_gpu = find_gpu() or Path("/dev/kfd").exists()  # AMD's driver creates this file.
        if has_gpu and can_use_gpu("torch") and not can_use_gpu("tensorflow"):
            return "torch"
    return framework.default_backend()


@cache
def can_use_gpu(backend: str) -> bool:
    """Try a small computation in a subprocess, so that this process imports no framework."""
    if backend == "tensorflow" and sys.platform != "linux" and not find_spec("tensorflow-plugins"):
        return False  # Outside Linux, TensorFlow uses a GPU only through Apple's plug-in.
    with suppress(OSError, subprocess.SubprocessError):
        command = [sys.executable, "-P", "-c", _GPU_CHECKS[backend]]
        return subprocess.run(command, capture_output=True, timeout=120).returncode == 0
    return False


class GpuInfo(NamedTuple):
    name: str
    capability: float | None = None  # NVIDIA's compute capability


@cache
def find_gpu() -> GpuInfo | None:
    """Return the first GPU, or None if there is none or CUDA_VISIBLE_DEVICES hides it."""
    if sys.platform == "darwin":
        return GpuInfo("Apple GPU") if platform.machine() == "arm64" else None
    program = shutil.which("nvidia-smi")
    if not program or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    for fields in "name,compute_cap", "name":  # Old drivers do not know compute_cap.
        with suppress(OSError, subprocess.SubprocessError, ValueError):
            query = [program, f"--query-gpu={fields}", "--format=csv,noheader"]
            answer = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True)
            name, _, capability = answer.stdout.partition("\n")[0].partition(", ")
            if not name:
                return None
            return GpuInfo(name.strip(), float(capability) if capability else None)
    return None


def gpu_advice(backend: str) -> str:
    """Say what to install for this computer's GPU. The result is empty if there is no GPU."""
    gpu = find_gpu()
    if not gpu:
        return ""
    is_old = bool(gpu.capability and gpu.capability < 7.5)  # GTX 10xx, P100 and V100
    is_new = bool(gpu.capability and gpu.capability >= 12)  # RTX 50xx
    if sys.platform == "darwin":
        command = (
            "pip install --upgrade torch" if backend == "torch" else framework.INSTALL["torch"]
        )
    elif sys.platform == "win32" or is_new or backend == "torch":
        command = _INSTALL_TORCH_BUILD.format("cu126" if is_old else "auto")
    else:
        command = 'pip install -e ".[cuda]"'
        if is_old:
            command += ' "nvidia-cudnn-cu12<9.11"'  # Later versions do not support these GPUs.
    return f"This computer has a GPU ({gpu.name}). To use it, run:\n  {command}"
