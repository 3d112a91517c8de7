"""Keras's optimizers, configured so that the same learning rate works for all of them."""

import keras
from keras import KerasTensor as Tensor

from charrnn.network.fusion import FusedOps
from charrnn.options import TrainOptions


class Muon(keras.optimizers.Muon):
    """Keras's Muon with a faster Newton-Schulz iteration, where the devices have one."""

    fused: FusedOps | None = None

    def zeropower_via_newtonschulz5(self, x: Tensor, steps: int) -> Tensor:
        if self.fused:
            return self.fused.orthogonalize(x, steps, self.muon_a, self.muon_b, self.muon_c)
        return super().zeropower_via_newtonschulz5(x, steps)


def make_optimizer(options: TrainOptions, fused: FusedOps | None) -> keras.optimizers.Optimizer:
    decay = options.weight_decay or None
    if options.optimizer == "adam":  # This epsilon is the default of TensorFlow 1.
        return keras.optimizers.Adam(options.learning_rate, epsilon=1e-8, weight_decay=decay)
    if options.optimizer == "adamw":
        return keras.optimizers.Adam(options.learning_rate, beta_2=0.99, weight_decay=decay)
    # Muon updates the matrices of the recurrent layers, and uses AdamW for all other weights.
    muon = Muon(
        options.learning_rate,
        exclude_layers=["embedding", "head", "bias"],  # A GRU's bias is also a matrix.
        adam_beta_2=0.99,
        adam_weight_decay=decay,
        weight_decay=decay,
        momentum=0.9,
        ns_steps=3,  # With a higher learning rate, three iterations work as well as five.
    )
    muon.fused = fused
    return muon


def optimizer_variables(
    optimizer: keras.optimizers.Optimizer, weights: dict[str, keras.Variable]
) -> dict[str, keras.Variable]:
    """Name the variables after the weights, so that checkpoints do not depend on Keras's order."""
    named = {"optimizer.iterations": optimizer.iterations}
    by_keras_name = {variable.name: variable for variable in optimizer.variables}
    for name, weight in weights.items():
        for slot in ("momentum", "velocity"):
            keras_name = f"{weight.path.replace('/', '_')}_{slot}"
            if keras_name in by_keras_name:
                named[f"optimizer.{name}.{slot}"] = by_keras_name[keras_name]
    # The learning rate is the only variable that is not saved.
    if len(set(map(id, named.values()))) + 1 != len(optimizer.variables):
        raise RuntimeError("This version of Keras names its optimizer's variables differently.")
    return named
