"""Keras's optimizers, set up so that one learning rate suits them all."""

import keras

from charrnn.config import TrainOptions


def make_optimizer(plan: TrainOptions) -> keras.optimizers.Optimizer:
    decay = plan.weight_decay or None
    if plan.optimizer == "adam":  # with TensorFlow 1's constants
        return keras.optimizers.Adam(plan.learning_rate, epsilon=1e-8, weight_decay=decay)
    if plan.optimizer == "adamw":
        return keras.optimizers.Adam(plan.learning_rate, beta_2=0.99, weight_decay=decay)
    # Muon takes the recurrent layers' matrices, and leaves the rest to AdamW.
    return keras.optimizers.Muon(
        plan.learning_rate,
        exclude_layers=["embedding", "head", "bias"],  # a GRU's bias has two axes as well
        adam_beta_2=0.99,
        adam_weight_decay=decay,
        weight_decay=decay,
        momentum=0.9,
        ns_steps=3,  # at a higher rate, three rounds of orthogonalising do as well as five
    )
