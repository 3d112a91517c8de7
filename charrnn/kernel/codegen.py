"""A small language for writing LLVM code in Python.

`a + b` emits an addition. `for i in code.range(0, n)` emits a loop, and Python runs its body once.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partialmethod

from llvmlite import ir

from charrnn.arrays import FLOATS_PER_CACHE_LINE

INDEX, FLOAT = ir.IntType(64), ir.FloatType()
SIGNATURE = ir.FunctionType(ir.VoidType(), [INDEX.as_pointer()])  # of every compiled function
_SPINS_BEFORE_GIVING_WAY = 4000  # With their pauses, these take about a tenth of a millisecond.


@dataclass(frozen=True)
class Value:
    """An index or a vector of floats. A Python number is broadcast to every lane of a vector."""

    builder: ir.IRBuilder
    ir_value: ir.Value

    def like(self, other: "Value | float") -> "Value":
        """Convert a Python number to a constant of this value's type."""
        if isinstance(other, Value):
            return other
        kind = self.ir_value.type
        return self._new(kind(other if kind == INDEX else [float(other)] * kind.count))

    def _new(self, ir_value: ir.Value) -> "Value":
        return Value(self.builder, ir_value)

    def _left(self, name: str, other: "Value | float") -> "Value":
        operands = self.ir_value, self.like(other).ir_value
        if self.ir_value.type == INDEX:
            return self._new(getattr(self.builder, name.replace("div", "udiv"))(*operands))
        # The "contract" flag allows only fused multiply-add, so NaN values still propagate.
        return self._new(getattr(self.builder, f"f{name}")(*operands, flags=["contract"]))

    def _right(self, name: str, other: float) -> "Value":
        return self.like(other)._left(name, self)

    __add__, __radd__ = partialmethod(_left, "add"), partialmethod(_right, "add")
    __sub__, __rsub__ = partialmethod(_left, "sub"), partialmethod(_right, "sub")
    __mul__, __rmul__ = partialmethod(_left, "mul"), partialmethod(_right, "mul")
    __truediv__, __rtruediv__ = partialmethod(_left, "div"), partialmethod(_right, "div")

    def compare(self, relation: str, other: "Value | float") -> ir.Value:
        """The result is false where either operand is NaN."""
        is_index = self.ir_value.type == INDEX
        compare = self.builder.icmp_signed if is_index else self.builder.fcmp_ordered
        return compare(relation, self.ir_value, self.like(other).ir_value)

    def replace_where(self, condition: ir.Value, other: "Value | float") -> "Value":
        return self._new(self.builder.select(condition, self.like(other).ir_value, self.ir_value))

    def minimum(self, limit: "Value | float") -> "Value":
        return self.replace_where(self.compare(">", limit), limit)

    def maximum(self, limit: "Value | float") -> "Value":
        return self.replace_where(self.compare("<", limit), limit)

    def where_positive(self, other: "Value") -> "Value":
        return self.replace_where(other.compare("<=", 0), 0)

    def reduce(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Combine all lanes, of which there must be a power of two, and give each the result."""
        result, lanes = self, self.ir_value.type.count
        for bit in range(lanes.bit_length() - 1):
            partners = ir.VectorType(ir.IntType(32), lanes)([i ^ 1 << bit for i in range(lanes)])
            own = result.ir_value
            result = combine(result, self._new(self.builder.shuffle_vector(own, own, partners)))
        return result

    def sqrt(self) -> "Value":
        kind = self.ir_value.type
        function = intrinsic(self.builder, f"llvm.sqrt.v{kind.count}f32", kind, kind)
        return self._new(self.builder.call(function, [self.ir_value]))


Index = Value | int


@dataclass(frozen=True)
class Array:
    """A NumPy array of float32 or int64. Indexing it drops its first axis, as in NumPy."""

    address: Value
    shape: Sequence[Value]
    strides: Sequence[Value]  # in bytes

    @staticmethod
    def of(layout: Sequence[Value]) -> "Array":
        rank = len(layout) // 2
        return Array(layout[0], layout[1 : 1 + rank], layout[1 + rank :])

    @property
    def layout(self) -> list[Value]:
        return [self.address, *self.shape, *self.strides]

    def __getitem__(self, index: Index) -> "Array":
        return Array(self.address + self.strides[0] * index, self.shape[1:], self.strides[1:])

    def transposed(self) -> "Array":
        """Swap the first two axes."""
        shape, strides = ([b, a, *rest] for a, b, *rest in (self.shape, self.strides))
        return Array(self.address, shape, strides)

    def from_column(self, column: Index) -> "Array":
        """Return array[..., column:] for an array of floats."""
        return replace(self, address=self.address + 4 * column)

    def from_row(self, row: Index) -> "Array":
        """Return array[row:]."""
        address, (rows, *rest) = self[row].address, self.shape
        return Array(address, [rows - row, *rest], self.strides)

    def columns(self, start: Index, stop: Value) -> "Array":
        """Return array[..., start:stop] for an array of floats."""
        return replace(self.from_column(start), shape=[*self.shape[:-1], stop - start])

    def replace_where(self, condition: ir.Value, other: "Array") -> "Array":
        pairs = zip(self.layout, other.layout, strict=True)
        return Array.of([own.replace_where(condition, new) for own, new in pairs])

    def load_index(self) -> Value:
        return Value(self.address.builder, self.address.builder.load(self._pointer(INDEX)))

    def count_up(self) -> Value:
        """Add one to an int64 that several threads share, and return its earlier value."""
        builder = self.address.builder
        return Value(builder, builder.atomic_rmw("add", self._pointer(INDEX), INDEX(1), "acq_rel"))

    def load(self, column: Index, lanes: int) -> Value:
        """Load array[column : column + lanes]."""
        builder, kind = self.address.builder, ir.VectorType(FLOAT, lanes)
        return Value(builder, builder.load(self.from_column(column)._pointer(kind), align=4))

    def broadcast(self, column: Index, lanes: int) -> Value:
        """Load array[column] into every lane."""
        builder, one = self.address.builder, self.load(column, 1).ir_value
        first_lane = ir.VectorType(ir.IntType(32), lanes)(None)
        return Value(builder, builder.shuffle_vector(one, one, first_lane))

    def gather(self, column: Value, lanes: int) -> Value:
        """Like `load`, for any stride. Lanes beyond the array's end repeat its last element."""
        builder, vector = self.address.builder, ir.VectorType(FLOAT, lanes)(None)
        for lane in range(lanes):
            element = self[(column + lane).minimum(self.shape[0] - 1)]._pointer(FLOAT)
            vector = builder.insert_element(vector, builder.load(element), ir.IntType(32)(lane))
        return Value(builder, vector)

    def store(self, column: Index, vector: Value) -> None:
        pointer = self.from_column(column)._pointer(vector.ir_value.type)
        self.address.builder.store(vector.ir_value, pointer, align=4)

    def prefetch(self, column: Index, count: int) -> None:
        """Start to load `count` floats into the cache. An address outside the array is harmless."""
        builder, byte, flag = self.address.builder, ir.IntType(8), ir.IntType(32)
        takes = byte.as_pointer(), flag, flag, flag
        function = intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), *takes)
        for offset in range(0, count, FLOATS_PER_CACHE_LINE):
            pointer = self.from_column(column + offset)._pointer(byte)
            builder.call(function, [pointer, flag(0), flag(3), flag(1)])  # read, keep, data

    def _pointer(self, kind: ir.Type) -> ir.Value:
        return self.address.builder.inttoptr(self.address.ir_value, kind.as_pointer())


class Variable:
    """A value that changes between the iterations of a loop. LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        self._builder = first.builder
        with self._builder.goto_entry_block():
            self._slot = self._builder.alloca(first.ir_value.type)
        self.set(first)

    def get(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    def set(self, value: Value) -> None:
        self._builder.store(value.ir_value, self._slot)


class Code:
    """Emits the control flow of the function that is being generated."""

    def __init__(self, builder: ir.IRBuilder, is_x86: bool) -> None:
        self._builder, self._is_x86 = builder, is_x86

    def index(self, index: Index) -> Value:
        return index if isinstance(index, Value) else Value(self._builder, INDEX(index))

    def range(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        builder, counter = self._builder, Variable(self.index(start))
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = counter.get()
        builder.cbranch(index.compare("<", stop), body, after)
        builder.position_at_end(body)
        yield index
        counter.set(index + step)
        builder.branch(test)
        builder.position_at_end(after)

    def vectors(
        self, length: Value, lanes: int, whole: Value | None = None
    ) -> Iterator[tuple[Value, int]]:
        """Yield (start, lanes) for a loop over vectors, and then one over the remaining floats.
        The vectors end before `whole`, if it is given."""
        border = (whole or length) / lanes * lanes
        yield from ((start, lanes) for start in self.range(0, border, lanes))
        yield from ((start, 1) for start in self.range(border, length))

    def divide_up(self, length: Value, size: Index) -> Value:
        return (length + size - 1) / size

    def local(self, rows: int, columns: int) -> Array:
        """Return a small matrix of floats on the stack."""
        with self._builder.goto_entry_block():
            address = self._builder.ptrtoint(self._builder.alloca(FLOAT, rows * columns), INDEX)
        sizes = map(self.index, (rows, columns, 4 * columns, 4))
        return Array.of([Value(self._builder, address), *sizes])

    def call(self, address: int, *arguments: Array | Index) -> None:
        """Call the `Compiled` function that has this address."""
        builder = self._builder
        values = [v for a in arguments for v in (a.layout if isinstance(a, Array) else [a])]
        with builder.goto_entry_block():
            layout = builder.alloca(INDEX, len(values))
        for offset, value in enumerate(values):
            builder.store(self.index(value).ir_value, builder.gep(layout, [INDEX(offset)]))
        builder.call(builder.inttoptr(INDEX(address), SIGNATURE.as_pointer()), [layout])

    def when(self, condition: ir.Value) -> AbstractContextManager[object]:
        return self._builder.if_then(condition)

    @contextmanager
    def flushing_denormals(self) -> Iterator[None]:
        """Count numbers below 1e-38 as zero, because an x86 CPU is very slow with them."""
        if not self._is_x86:
            yield
            return
        builder, word, pointer = self._builder, ir.IntType(32), ir.IntType(8).as_pointer()
        with builder.goto_entry_block():
            previous, flushing = builder.alloca(word), builder.alloca(word)

        def call(name: str, slot: ir.Value) -> None:
            function = intrinsic(builder, f"llvm.x86.sse.{name}", ir.VoidType(), pointer)
            builder.call(function, [builder.bitcast(slot, pointer)])

        call("stmxcsr", previous)
        builder.store(builder.or_(builder.load(previous), word(0x8040)), flushing)  # FTZ and DAZ
        call("ldmxcsr", flushing)
        yield
        call("ldmxcsr", previous)

    def barrier(self, counter: Array, wanted: Value, give_way: Value) -> None:
        """Add one to an int64 that several threads share, and wait until it has reached `wanted`.

        `give_way` is the address of a C function that lets another thread have the core.
        """
        builder, pointer, spins = self._builder, counter._pointer(INDEX), Variable(self.index(0))
        counter.count_up()
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        count = Value(builder, builder.load_atomic(pointer, "acquire", 8))
        builder.cbranch(count.compare("<", wanted), body, after)
        builder.position_at_end(body)
        spins.set(spins.get() + 1)
        # A pause leaves the core's units to its other hyperthread, and saves power.
        name, hint = (
            ("x86.sse2.pause", []) if self._is_x86 else ("aarch64.hint", [ir.IntType(32)(1)])
        )
        builder.call(
            intrinsic(builder, f"llvm.{name}", ir.VoidType(), *(h.type for h in hint)), hint
        )
        with self.when(spins.get().compare(">", _SPINS_BEFORE_GIVING_WAY)):
            kind = ir.FunctionType(ir.VoidType(), []).as_pointer()
            builder.call(builder.inttoptr(give_way.ir_value, kind), [])
        builder.branch(test)
        builder.position_at_end(after)


def intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *takes: ir.Type) -> ir.Function:
    module = builder.module
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(result, takes), name)


def tanh(x: Value) -> Value:
    """Use a ratio of polynomials that is fitted on [-8, 8], with a relative error of 2e-7."""
    x = x.minimum(8).maximum(-8)
    s = x * x
    numerator = 1 + s * (1.293035794e-1 + s * (2.955811098e-3 + s * 1.147514967e-5))
    high_terms = 2.383579934e-2 + s * (2.393154021e-4 + s * 2.473244008e-7)
    return x * numerator / (1 + s * (4.626361215e-1 + s * high_terms))


def exp(x: Value) -> Value:
    """Compute 2^n e^r, where n is whole and r is small. x must be at most 88."""
    x, builder = x.maximum(-87), x.builder
    words, shifter = ir.VectorType(ir.IntType(32), x.ir_value.type.count), 1.5 * 2**23 + 127
    shifted = x * math.log2(math.e) + shifter  # Its lowest bits are now n + 127.
    n = shifted - shifter
    r, series = x - n * 0.693359375 + n * 2.12194440e-4, x.like(1 / 720)  # ln 2 in two parts
    for k in reversed(range(6)):
        series = series * r + 1 / math.factorial(k)
    power = builder.shl(builder.bitcast(shifted.ir_value, words), words(23))
    return series * Value(builder, builder.bitcast(power, x.ir_value.type))


VECTOR_ACTIVATIONS = {
    "sigmoid": lambda x: 0.5 + 0.5 * tanh(0.5 * x),
    "tanh": tanh,
    "relu": lambda x: x.maximum(0),
}
