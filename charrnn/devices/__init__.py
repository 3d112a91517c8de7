"""Where training runs: the choice of a back end, and each one's processor, GPUs and clusters.

Call `start_keras` before importing `keras_network`, `on_tensorflow` or `on_torch`.
"""
