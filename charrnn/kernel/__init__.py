"""Any cell as machine code for this processor, for training and for bulk inference.

Nothing here is needed to understand the model: it computes what Keras's layers compute, from the
same weights. docs/kernel.md explains the design.
"""
