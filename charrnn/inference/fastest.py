"""Choosing between NumPy, which starts at once, and the kernel, which must first be compiled."""

from importlib.util import find_spec

from charrnn.inference.network import Network
from charrnn.inference.numpy_model import NumpyNetwork

# Compiling pays off after about this many layer steps, or after this many multiplications.
_MIN_STEPS_TO_COMPILE, _MIN_MULTIPLIES_TO_COMPILE = 15_000, 1.2e10
_MAX_PARAMETERS_FOR_ONE_CORE = 2_000_000


def fastest(network: Network, batch_size: int, steps: int, *, generating: bool = False) -> Network:
    """Return the implementation of this network that finishes a job of this size first."""
    if not isinstance(network, NumpyNetwork):
        return network
    parameters = network.architecture.parameters
    if generating and batch_size == 1 and parameters > _MAX_PARAMETERS_FOR_ONE_CORE:
        return network  # The compiled kernel runs one row on one core, but BLAS uses all cores.
    overhead = steps * network.architecture.num_layers / _MIN_STEPS_TO_COMPILE
    arithmetic = batch_size * steps * parameters / _MIN_MULTIPLIES_TO_COMPILE
    if overhead + arithmetic <= 1 or not find_spec("llvmlite"):  # Some platforms lack llvmlite.
        return network
    from charrnn.inference.compiled_model import CompiledNetwork  # It is slow to import.

    network.compiled = network.compiled or CompiledNetwork(network)
    return network.compiled
