"""Keras's optimizers, set up so that one learning rate suits them all."""

import keras
from keras import KerasTensor as Tensor

from charrnn.network.shortcuts import Fused
from charrnn.options import TrainOptions


class Muon(keras.optimizers.Muon):
    """Keras's, with its costly part on the fused kernel where there is one."""

    fused: Fused | None = None

    def zeropower_via_newtonschulz5(self, x: Tensor, steps: int) -> Tensor:
        if self.fused:
            return self.fused.orthogonalise(x, steps, self.muon_a, self.muon_b, self.muon_c)
        return super().zeropower_via_newtonschulz5(x, steps)


def make_optimizer(options: TrainOptions, fused: Fused | None) -> keras.optimizers.Optimizer:
    optimizer = _optimizer(options, fused)
    # On TensorFlow, Keras would add up the replicas' gradients after clipping them, and has no
    # public way not to. The step has added them up already, before.
    optimizer._all_reduce_sum_gradients = list
    return optimizer


def _optimizer(options: TrainOptions, fused: Fused | None) -> keras.optimizers.Optimizer:
    decay = options.weight_decay or None
    if options.optimizer == "adam":  # with TensorFlow 1's constants
        return keras.optimizers.Adam(options.learning_rate, epsilon=1e-8, weight_decay=decay)
    if options.optimizer == "adamw":
        return keras.optimizers.Adam(options.learning_rate, beta_2=0.99, weight_decay=decay)
    # Muon takes the recurrent layers' matrices, and leaves the rest to AdamW.
    muon = Muon(
        options.learning_rate,
        exclude_layers=["embedding", "head", "bias"],  # a GRU's bias has two axes as well
        adam_beta_2=0.99,
        adam_weight_decay=decay,
        weight_decay=decay,
        momentum=0.9,
        ns_steps=3,  # at a higher rate, three rounds of orthogonalising do as well as five
    )
    muon.fused = fused
    return muon


def named_slots(
    optimizer: keras.optimizers.Optimizer, weights: dict[str, keras.Variable]
) -> dict[str, keras.Variable]:
    """Under our own names, so that a checkpoint doesn't depend on the order of Keras's."""
    named = {"optimizer.iterations": optimizer.iterations}
    slots = {variable.name: variable for variable in optimizer.variables}
    for name, weight in weights.items():
        for slot in ("momentum", "velocity"):
            if (variable := slots.get(f"{weight.path.replace('/', '_')}_{slot}")) is not None:
                named[f"optimizer.{name}.{slot}"] = variable
    if len(set(map(id, named.values()))) + 1 != len(optimizer.variables):  # and the learning rate
        raise RuntimeError("This version of Keras names its optimizer's variables differently.")
    return named
