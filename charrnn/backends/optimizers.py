"""Keras's optimizers, configured so that the same learning rate works for all of them."""

import re

import keras
from keras import KerasTensor as Tensor
from keras import ops

from charrnn.kernel.newton_schulz import orthogonalizer
from charrnn.kernel.optimizer import FIRST_REFRESHES, MOMENTUM, MUON_RMS, Rule
from charrnn.options import RunConfig

# Muon updates the matrices of the recurrent layers, and AdamW all other weights.
_NOT_FOR_MUON = "(?i:embedding)|head|bias"  # A GRU's bias is also a matrix.
_SLOTS = "momentum", "velocity", "orthogonalizer", "update_norm"


def rule_of(options: RunConfig) -> Rule:
    # `adam` has the defaults of TensorFlow 1.
    beta_2, epsilon = (0.999, 1e-8) if options.optimizer == "adam" else (0.99, 1e-7)
    return Rule(beta_2, epsilon, options.weight_decay, options.grad_clip, options.muon_interval)


def suits_muon(weight: keras.Variable) -> bool:
    return len(weight.shape) == 2 and not re.search(_NOT_FOR_MUON, weight.path)


class Muon(keras.optimizers.Muon):
    """Keras's Muon, which here keeps each matrix's orthogonalizer for `interval` steps."""

    interval = 1

    def build(self, var_list: list[keras.Variable]) -> None:
        super().build(var_list)
        self._kept = {}
        for index, weight in enumerate(var_list):
            if self.interval > 1 and suits_muon(weight):
                size, name = min(weight.shape), weight.path.replace("/", "_")
                self._kept[index] = [
                    self.add_variable((size, size), name=f"{name}_orthogonalizer"),
                    self.add_variable((), name=f"{name}_update_norm"),
                ]

    def update_step(self, gradient: Tensor, variable: keras.Variable, rate: Tensor) -> None:
        self._index = self._get_variable_index(variable)
        super().update_step(gradient, variable, rate)

    def zeropower_via_newtonschulz5(self, x: Tensor, steps: int) -> Tensor:
        if x.shape[0] > x.shape[1]:
            return ops.transpose(self.zeropower_via_newtonschulz5(ops.transpose(x), steps))
        fresh = orthogonalizer(x @ ops.transpose(x), ops.norm(x), ops.eye(x.shape[0]))
        if self.interval == 1:
            return fresh @ x
        # A branch would make the host wait for the GPU, so the fresh matrix is always computed.
        (matrix, target), step = self._kept[self._index], self.iterations.value
        refreshes = (step < FIRST_REFRESHES) | (step % self.interval == 0) | (target.value == 0)
        chosen = ops.where(refreshes, fresh, matrix)
        change = chosen @ x
        norm = ops.norm(change)
        wanted = ops.where(refreshes, norm, target)
        self.assign(matrix, chosen)
        self.assign(target, wanted)
        return change * (wanted / (norm + 1e-12))


def make_optimizer(options: RunConfig) -> keras.optimizers.Optimizer:
    rule = rule_of(options)
    decay = rule.weight_decay or None
    shared = {"learning_rate": options.learning_rate, "epsilon": rule.epsilon}
    if options.optimizer != "muon":
        return keras.optimizers.Adam(beta_2=rule.beta_2, weight_decay=decay, **shared)
    muon = Muon(
        exclude_layers=[_NOT_FOR_MUON],
        adam_beta_2=rule.beta_2,
        adam_weight_decay=decay,
        weight_decay=decay,
        momentum=MOMENTUM,
        rms_rate=MUON_RMS,
        **shared,
    )
    muon.interval = rule.muon_interval
    return muon


def optimizer_variables(
    optimizer: keras.optimizers.Optimizer, weights: dict[str, keras.Variable]
) -> dict[str, keras.Variable]:
    """Name the variables after the weights, so that checkpoints do not depend on Keras's order."""
    named = {"iterations": optimizer.iterations}
    by_keras_name = {variable.name: variable for variable in optimizer.variables}
    for name, weight in weights.items():
        for slot in _SLOTS:
            keras_name = f"{weight.path.replace('/', '_')}_{slot}"
            if keras_name in by_keras_name:
                named[f"{name}.{slot}"] = by_keras_name[keras_name]
    # The learning rate is the only variable that is not saved.
    if len(set(map(id, named.values()))) + 1 != len(optimizer.variables):
        raise RuntimeError("This version of Keras names its optimizer's variables differently.")
    return named
