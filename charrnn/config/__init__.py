"""Every option, declared once with its type, default, help and check.

The flags, the Python API's keyword arguments and docs/flags.md all come from these classes.
"""

from charrnn.config.data import DataOptions
from charrnn.config.sample import SampleOptions
from charrnn.config.train import PRESETS, RUN_LENGTHS, TrainOptions

__all__ = ["PRESETS", "RUN_LENGTHS", "DataOptions", "SampleOptions", "TrainOptions"]
