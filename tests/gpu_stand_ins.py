"""Stand-ins for a GPU, which compute on the CPU.

python gpu_stand_ins.py FAULT TRAIN_FLAGS... trains with PyTorch on the stand-in for Apple's GPU.
"""

import functools
import json
import sys
import time
from collections import Counter
from types import SimpleNamespace


def pretend_tensorflow_has_a_gpu(monkeypatch, error=None):
    """TensorFlow lists a GPU, so Keras chooses cuDNN. Return the list of cuDNN's calls, which raise
    `error`. Without one, Keras falls back on its loop as it does if the operation is missing."""
    import tensorflow as tf

    gpus, calls = [tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")], []

    def cudnn(**_):
        calls.append(1)
        raise error or tf.errors.NotFoundError(None, None, "There is no such operation.")

    for name in "list_physical_devices", "list_logical_devices", "get_visible_devices":
        real = getattr(tf.config, name)
        monkeypatch.setattr(
            tf.config, name, lambda kind=None, real=real: gpus if kind == "GPU" else real(kind)
        )
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *_: None)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *_: None)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda _: {"device_name": "G"}
    )
    monkeypatch.setattr(tf.raw_ops, "CudnnRNNV3", cudnn)
    return calls


def pretend_torch_has_a_gpu(fault):
    """Tensors on "mps" are marked CPU tensors. Like real ones, they refuse to mix with others, to
    hold float64 or to become arrays. Return the counts of the transfers."""
    import torch
    from torch.utils._pytree import tree_leaves

    counts, gpu = Counter(), torch.device("mps")

    def is_on_gpu(tensor):
        return hasattr(tensor.untyped_storage(), "is_on_gpu")

    def target_of(name, args, kwargs):
        named = [kwargs.get("device"), *(args[1:2] if name == "to" else ())]
        devices = [torch.device(d).type for d in named if isinstance(d, str | torch.device)]
        return "cpu" if name == "cpu" else next(iter(devices), None)

    class Device(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            name, kwargs = function.__name__, dict(kwargs or {})
            tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
            source = "mps" if any(map(is_on_gpu, tensors)) else "cpu"
            if function == torch.Tensor.device.__get__ and source == "mps":
                return gpu
            target = target_of(name, args, kwargs) or source
            if "device" in kwargs:
                kwargs["device"] = "cpu"
            if name == "to":
                args = ["cpu" if isinstance(a, str | torch.device) else a for a in args]
            if source == "mps":
                if name in ("numpy", "__array__"):
                    raise TypeError("can't convert mps:0 device type tensor to numpy")
                if name != "copy_" and any(t.dim() and not is_on_gpu(t) for t in tensors):
                    raise RuntimeError(f"{name} expected all tensors to be on the same device")
                if name in ("lstm", "gru") and fault == "slow":
                    time.sleep(0.2)
                elif name in ("lstm", "gru") and fault != "none":
                    raise RuntimeError(fault)
                counts["waits"] += name in ("item", "cpu", "__float__", "__bool__")
            result = function(*args, **kwargs)
            if source != target and name in ("to", "cpu", "as_tensor", "tensor"):
                result = result.clone()
                if target == "mps":
                    counts["non_blocking" if kwargs.get("non_blocking") else "blocking"] += 1
            for tensor in filter(torch.is_tensor, tree_leaves(result) if target == "mps" else ()):
                if tensor.dtype == torch.float64:
                    raise TypeError("the MPS framework doesn't support float64")
                tensor.untyped_storage().is_on_gpu = True
            return result

    torch.backends.mps.is_available = functools.cache(lambda: True)  # as the real one is
    torch.mps = SimpleNamespace(
        get_rng_state=lambda _: torch.get_rng_state(),
        set_rng_state=lambda state, _: torch.set_rng_state(state),
        manual_seed=lambda _: None,
        _is_in_bad_fork=lambda: True,
    )
    sys.modules["torch.mps"] = torch.mps
    Device().__enter__()
    return counts


def main(fault, *words):
    from charrnn.cli.main import main
    from charrnn.framework import start_keras

    counts = pretend_torch_has_a_gpu(fault)
    start_keras("torch")
    torch = sys.modules["torch"]
    generator = torch.Generator  # Keras makes one on the device, for the initial weights.
    torch.Generator = lambda device=None: generator()
    from charrnn.backends.torch import Trainer

    real_step, last_step = Trainer.step, {}

    def step(*args):
        counts.clear()
        result = real_step(*args)
        last_step.update({name: counts[name] for name in ("blocking", "non_blocking", "waits")})
        return result

    Trainer.step = step
    status = main(["train", "--backend", "torch", *words])
    print(json.dumps(last_step))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
