"""Detects this CPU's vector instructions, and compiles generated code for it with LLVM.

Compiling takes a fraction of a second, so there is no cache on disk that could become stale.
"""

import ctypes
import os
import platform
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from charrnn.arrays import Floats, Ints
from charrnn.errors import CharRNNError
from charrnn.kernel.codegen import INDEX, SIGNATURE, Array, Code, Value


class Tile(NamedTuple):
    """The block of a matmul's result that stays in registers.

    It takes `rows` x `vectors` registers. The weights take `vectors` more, and the input takes one.
    """

    lanes: int  # floats per register
    vectors: int
    rows: int = 5

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors

    @property
    def elementwise_lanes(self) -> int:
        return 2 * self.lanes  # The CPU overlaps two chains of arithmetic.


# AVX-512 and NEON have 32 vector registers, and the others have 16.
TILES = {"avx512": Tile(16, 4), "avx2": Tile(8, 2), "neon": Tile(4, 4), "sse": Tile(4, 2)}


class CPU(NamedTuple):
    simd: str  # a key of TILES
    name: str  # LLVM's name for the CPU
    features: str

    @property
    def tile(self) -> Tile:
        return TILES[self.simd]

    @property
    def has_bfloat16(self) -> bool:
        return self.simd == "avx512" and "+avx512bf16" in self.features.split(",")

    def is_mixed(self, precision: str) -> bool:
        """`auto` takes bfloat16 where it is faster. On Intel's CPUs, the instruction is reported
        to be slower than float32's."""
        is_faster = self.has_bfloat16 and self.name.startswith("znver")
        return is_faster if precision == "auto" else precision == "mixed"


@cache
def host_cpu() -> CPU:
    """Describe this CPU. CHARRNN_VECTORS=avx2 turns AVX-512 off, so that you can compare them."""
    limit = os.environ.get("CHARRNN_VECTORS", "")
    if limit not in ("", "avx2"):
        raise CharRNNError(f"CHARRNN_VECTORS can only be avx2, not {limit!r}.")
    name = llvm.get_host_cpu_name()
    if platform.machine().lower() in ("arm64", "aarch64"):
        # The name of a Neoverse or a Cortex-X implies SVE, which many systems hide from programs.
        return CPU("neon", name, "-sve")
    features = llvm.get_host_cpu_features()
    if limit:
        features.update({key: False for key in features if key.startswith(("avx512", "avx10"))})
    if features.get("avx512f"):
        return CPU("avx512", name, features.flatten())
    return CPU("avx2" if features.get("avx") else "sse", name, features.flatten())


class Compiled:
    """A machine-code function on NumPy arrays, whose body `emit(code, *arrays)` generates.

    `ranks` has the number of axes of each array, or 0 for an integer. The code does not check
    indices, and the last axis of an array of floats must be contiguous.
    """

    def __init__(self, emit: Callable[..., None], ranks: list[int], cpu: CPU) -> None:
        self._ranks = ranks
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(cpu.name, cpu.features, jit=True)
        module = llvm.parse_assembly(str(_build_module(emit, ranks)))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        # The generated loops are already vectorized and unrolled, so these passes only cost time.
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        self._engine = llvm.create_mcjit_compiler(module, machine)  # It owns the machine code.
        self.address: int = self._engine.get_function_address("run")
        # ctypes releases the GIL during a call, so other threads can run.
        self._function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address)

    def __call__(self, *arrays: Floats | Ints | int) -> None:
        self.bound(*arrays)()

    def bound(self, *arrays: Floats | Ints | int) -> Callable[[], None]:
        """Bind the function to these arrays. Each call then has an overhead of a microsecond."""
        layout: list[int] = []
        for array, rank in zip(arrays, self._ranks, strict=True):
            if isinstance(array, int):
                layout.append(array)
                continue
            is_contiguous = not array.size or array.shape[-1] == 1 or array.strides[-1] == 4
            is_supported = array.dtype == np.int64 or (array.dtype == np.float32 and is_contiguous)
            if array.ndim != rank or not is_supported:
                raise TypeError(f"The kernel can't take {array.dtype} with strides {array.strides}")
            layout += array.ctypes.data, *array.shape, *array.strides
        argument = (ctypes.c_int64 * len(layout))(*layout)

        def call(_keep_alive: object = arrays) -> None:
            self._function(argument)

        return call


def _build_module(emit: Callable[..., None], ranks: list[int]) -> ir.Module:
    """Build a function whose one argument lists the address, shape and strides of every array."""
    module = ir.Module()
    function = ir.Function(module, SIGNATURE, "run")
    entry, body = function.append_basic_block(), function.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    builder, arrays, offset = ir.IRBuilder(body), [], 0
    for rank in ranks:
        pointers = (builder.gep(function.args[0], [INDEX(offset + k)]) for k in range(1 + 2 * rank))
        layout = [Value(builder, builder.load(pointer)) for pointer in pointers]
        arrays.append(Array.of(layout) if rank else layout[0])
        offset += 1 + 2 * rank
    code = Code(builder, is_x86=llvm.get_process_triple().startswith("x86"))
    with code.flushing_denormals():
        emit(code, *arrays)
    builder.ret_void()
    return module
