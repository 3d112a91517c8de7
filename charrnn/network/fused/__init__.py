"""Fast CPU versions of the LSTM and GRU layers and of the loss.

Nothing here is needed to understand the model: it computes what Keras's layers compute, from
the same weights. docs/kernel.md explains the design.
"""
