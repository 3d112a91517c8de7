"""The back end: TensorFlow on the processor, on GPUs and in a cluster.

Call `start_tensorflow` before importing anything here but `cluster`.
"""
