"""TensorFlow on the processor, on GPUs and in a cluster."""
