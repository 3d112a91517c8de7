"""Compiles any cell to machine code for this CPU, for training and for large inference jobs.

You do not need this package to understand the model: it computes what the Keras layers compute,
from the same weights. docs/kernel.md explains the design.
"""
