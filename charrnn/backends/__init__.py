"""The training step on TensorFlow and on PyTorch, and the CPUs, GPUs and clusters that run it.

`select` and `cluster` import no framework. Call `start_keras` before importing any other module.
The training loop imports what it needs from `devices`.
"""
