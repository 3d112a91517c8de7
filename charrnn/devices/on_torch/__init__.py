"""PyTorch on one device: the processor, an NVIDIA or AMD card, or Apple's."""
