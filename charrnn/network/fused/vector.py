"""A Numba type for sixteen floats, with arithmetic, `tanh` and `sigmoid`.

LLVM lowers it to what the processor has: one AVX-512 register, two of AVX2 or four of NEON.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    """Copy a number into every lane; leave a vector as it is."""
    if numba_type == _VECTOR:
        return value
    number = context.cast(builder, value, numba_type, types.float32)
    first_lane = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first_lane, first_lane, ir.VectorType(ir.IntType(32), LANES)(None)
    )


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """A pointer to the vector that starts at matrix[row, column], the first three arguments."""
    matrix_type = signature.args[0]
    matrix = context.make_array(matrix_type)(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, matrix_type, matrix, args[1:3])
    return builder.bitcast(pointer, _FLOATS.as_pointer())


@intrinsic
def load(_typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + LANES]"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return _VECTOR(matrix, types.intp, types.intp), generate


@intrinsic
def store(_typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """matrix[row, column : column + LANES] = vector"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = _as_vector(context, builder, args[3], vector)
        builder.store(value, _address(context, builder, signature, args), align=4)

    return types.void(matrix, types.intp, types.intp, vector), generate


def _lanewise(instruction: Callable[[Any, Any, Any], Any]) -> Any:
    """Make a Numba function of two vectors, or of a vector and a number, from LLVM code."""

    @intrinsic
    def apply(_typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = zip(args, signature.args, strict=True)
            return instruction(builder, *(_as_vector(context, builder, *each) for each in operands))

        return _VECTOR(left, right), generate

    return apply


def _define_operator(python_operator: Callable[[Any, Any], Any], name: str) -> None:
    # "contract" allows fused multiply-add and nothing else, so NaN stays NaN.
    apply = _lanewise(lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"]))

    @overload(python_operator, strict=False)
    def implement(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if _VECTOR in (left, right) else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")

# A comparison with NaN is false, so these pass NaN through.
_at_most = _lanewise(lambda llvm, x, top: llvm.select(llvm.fcmp_ordered(">", x, top), top, x))
_at_least = _lanewise(lambda llvm, x, low: llvm.select(llvm.fcmp_ordered("<", x, low), low, x))


@njit(forceinline=True)
def tanh(x: Any) -> Any:
    """A ratio of polynomials, fitted to tanh on [-8, 8] with a relative error of 2e-7."""
    x = _at_least(_at_most(x, 8.0), -8.0)
    s = x * x
    above = 1.0 + s * (1.293035794e-1 + s * (2.955811098e-3 + s * 1.147514967e-5))
    below = 2.383579934e-2 + s * (2.393154021e-4 + s * 2.473244008e-7)
    return x * above / (1.0 + s * (4.626361215e-1 + s * below))


@njit(forceinline=True)
def sigmoid(x: Any) -> Any:
    return 0.5 + 0.5 * tanh(0.5 * x)
