"""From a Python function that writes code to machine code that can be called on NumPy arrays.

That takes a fraction of a second, so nothing is kept on the disk, and nothing can go stale.
"""

import ctypes
from collections.abc import Callable

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from charrnn.arrays import Floats, Ints
from charrnn.kernel.code import INDEX, Array, Code, Value
from charrnn.kernel.processor import Processor


class Compiled:
    """`write(code, *arrays)` emits the body; `ranks` gives each array's number of axes.

    Nothing checks an index, and the last axis of an array of floats must be contiguous.
    """

    def __init__(self, write: Callable[..., None], ranks: list[int], processor: Processor) -> None:
        self._ranks = ranks
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(processor.name, processor.features, jit=True)
        module = llvm.parse_assembly(str(_module(write, ranks)))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        _optimise(module, machine)
        self._engine = llvm.create_mcjit_compiler(module, machine)  # it owns the machine code
        address = self._engine.get_function_address("run")
        # ctypes lets other threads run meanwhile.
        self._function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)

    def __call__(self, *arrays: Floats | Ints) -> None:
        self.bound(*arrays)()

    def bound(self, *arrays: Floats | Ints) -> Callable[[], None]:
        """A call on these very arrays, which costs about a microsecond each time."""
        facts: list[int] = []
        for array, rank in zip(arrays, self._ranks, strict=True):
            is_packed = not array.size or array.shape[-1] == 1 or array.strides[-1] == 4
            is_fit = array.dtype == np.int64 or (array.dtype == np.float32 and is_packed)
            if array.ndim != rank or not is_fit:
                raise TypeError(f"The kernel can't take {array.dtype} with strides {array.strides}")
            facts += array.ctypes.data, *array.shape, *array.strides
        block = (ctypes.c_int64 * len(facts))(*facts)

        def call(_keep_alive: object = arrays) -> None:
            self._function(block)

        return call


def _module(write: Callable[..., None], ranks: list[int]) -> ir.Module:
    """One function of one argument: each array's address, shape and strides, in a row."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INDEX.as_pointer()]), "run")
    entry, body = function.append_basic_block(), function.append_basic_block()
    ir.IRBuilder(entry).branch(body)
    builder, arrays, first = ir.IRBuilder(body), [], 0
    for rank in ranks:
        places = (builder.gep(function.args[0], [INDEX(first + k)]) for k in range(1 + 2 * rank))
        address, *sizes = (Value(builder, builder.load(place)) for place in places)
        arrays.append(Array(address, sizes[:rank], sizes[rank:]))
        first += 1 + 2 * rank
    write(Code(builder), *arrays)
    builder.ret_void()
    return module


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    # The loops are vectorised and unrolled as they should be; trying again only costs time.
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
