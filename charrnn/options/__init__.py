"""Every option is declared once, with its type, default, help text, check and rules.

The command-line flags, the Python keyword arguments and docs/flags.md all come from these classes.
"""

from charrnn.options.data import DataOptions
from charrnn.options.sample import GenerationConfig, SampleOptions
from charrnn.options.train import RUN_LENGTHS, RunConfig, TrainOptions

__all__ = [
    "RUN_LENGTHS",
    "DataOptions",
    "GenerationConfig",
    "RunConfig",
    "SampleOptions",
    "TrainOptions",
]
