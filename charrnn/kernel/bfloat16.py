"""Products of bfloat16 numbers, with float32 sums.

A bfloat16 is the upper half of a float32. Two of them share one 32-bit lane here, so a vector of
pairs is stored and loaded as if it held floats.
"""

from llvmlite import ir

from charrnn.kernel.codegen import Value, intrinsic

_UPPER_HALF = 0xFFFF0000


def pair(low: Value, high: Value) -> Value:
    """Round two vectors of floats to the nearest bfloat16, and interleave them."""
    builder, words = low.builder, _words_like(low)

    def rounded(value: Value) -> ir.Value:
        bits = builder.bitcast(value.ir_value, words)
        is_odd = builder.and_(builder.lshr(bits, words(16)), words(1))  # A tie goes to even.
        nearest = builder.add(bits, builder.add(is_odd, words(0x7FFF)))
        return builder.select(value.compare("==", value), nearest, words(0x7FC00000))  # or NaN

    halves = builder.lshr(rounded(low), words(16)), builder.and_(rounded(high), words(_UPPER_HALF))
    return Value(builder, builder.bitcast(builder.or_(*halves), low.ir_value.type))


def add_products(total: Value, left: Value, right: Value, is_native: bool) -> Value:
    """Add the products of both halves of the pairs. Without AVX-512's VDPBF16PS, two multiply-adds
    do the same, in the order that Intel's manual gives for it."""
    builder, words, floats = total.builder, _words_like(total), total.ir_value.type
    bits = [builder.bitcast(operand.ir_value, words) for operand in (left, right)]
    if is_native:
        function = intrinsic(
            builder, "llvm.x86.avx512bf16.dpbf16ps.512", floats, floats, words, words
        )
        return Value(builder, builder.call(function, [total.ir_value, *bits]))
    for widen, operand in (builder.and_, _UPPER_HALF), (builder.shl, 16):
        a, b = (Value(builder, builder.bitcast(widen(one, words(operand)), floats)) for one in bits)
        total += a * b
    return total


def _words_like(vector: Value) -> ir.VectorType:
    return ir.VectorType(ir.IntType(32), vector.ir_value.type.count)
