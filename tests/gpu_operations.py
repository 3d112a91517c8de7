"""Prints how many operations PyTorch dispatches in each of 16 default steps on its GPU path.

The path runs on the CPU here, where oneDNN's LSTM is one operation, as cuDNN's is. Views count too.
"""

import numpy as np

from charrnn.framework import start_keras


def main():
    start_keras("torch")
    from torch.utils._python_dispatch import TorchDispatchMode

    from charrnn.architecture import Architecture
    from charrnn.backends.cluster import Cluster
    from charrnn.backends.torch import Devices, NativeOps, Trainer
    from charrnn.cells.builtin import lstm
    from charrnn.network.reference import Reference
    from charrnn.options import RunConfig

    options = RunConfig(device="cpu", kernel="keras", batch_size=4, muon_interval=16)
    devices, counts = Devices(options, lstm, Cluster()), []
    devices.fused_ops = NativeOps()
    model = devices.build_model(Reference, Architecture(lstm, 16, 2, 9), options)
    trainer, ids = Trainer(options, model, devices), np.zeros((4, 10), np.int32)

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            counts[-1] += 1
            return function(*args, **kwargs or {})

    for step in range(20):
        counts.append(0)
        with Counting():
            trainer.step(ids, ids, np.ones(4), step, 0.001)
    print(counts[4:])


if __name__ == "__main__":
    main()
