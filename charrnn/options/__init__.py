"""Every option, declared once with its type, default, help and check.

The flags, the Python API's keyword arguments and docs/flags.md all come from these classes.
"""

from charrnn.options.data import DataOptions
from charrnn.options.sample import SampleOptions
from charrnn.options.train import RUN_LENGTHS, TrainOptions

__all__ = ["RUN_LENGTHS", "DataOptions", "SampleOptions", "TrainOptions"]
