"""The activations on vectors, from arithmetic alone."""

from charrnn.kernel.code import Value


def tanh(x: Value) -> Value:
    """A ratio of polynomials, fitted to tanh on [-8, 8] with a relative error of 2e-7."""
    x = x.at_most(8).at_least(-8)
    s = x * x
    above = 1 + s * (1.293035794e-1 + s * (2.955811098e-3 + s * 1.147514967e-5))
    below = 2.383579934e-2 + s * (2.393154021e-4 + s * 2.473244008e-7)
    return x * above / (1 + s * (4.626361215e-1 + s * below))


def sigmoid(x: Value) -> Value:
    return 0.5 + 0.5 * tanh(0.5 * x)


def relu(x: Value) -> Value:
    return x.at_least(0)


ON_VECTORS = {"sigmoid": sigmoid, "tanh": tanh, "relu": relu}
