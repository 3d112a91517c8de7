"""Compare the time of a whole training step with plain PyTorch's.

python benchmarks/step.py
python benchmarks/step.py --device gpu                # both back ends against plain PyTorch
python benchmarks/step.py --backends                  # the same on the CPU
python benchmarks/step.py --cells lstm nas coupled    # the fused kernel against --kernel keras
"""

import argparse
import os

import numpy as np
from common import describe_machine, print_header, print_row
from rounds import contest, with_range
from steps import (
    Case,
    charrnn_keras_step,
    charrnn_step,
    charrnn_torch_step,
    torch_step,
)

from charrnn.backends.select import has_gpu_support
from charrnn.framework import BACKENDS, is_installed
from charrnn.kernel.compiler import host_cpu

CASES = [
    Case("lstm", 384, 10, "muon", length=100, muon_interval=16),  # the job with no flags
    Case("lstm", 384, 30, "muon", length=100, muon_interval=16),  # the default for a book
    Case("lstm", 128, optimizer="muon"),  # the default from scratch
    Case("lstm", 512),
    Case("gru", 128),
    Case("lstm", 256, 20, "muon", vocab=2000, muon_interval=16),  # the default for a Chinese story
]
# These variables limit the fused kernel, NumPy, its BLAS and PyTorch's three libraries to AVX2.
AVX2_ONLY = {
    "CHARRNN_VECTORS": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def compare_frameworks(cases: list[Case], count: int, turn: float) -> None:
    print_header("Network", "charrnn ms", "PyTorch ms", "Over PyTorch (range)")
    with contest([charrnn_step, torch_step], count, turn) as measure:
        for case in cases:
            ours, torch = times = measure(case) / case.steps
            medians = (f"{1000 * np.median(seconds):.1f}" for seconds in times)
            print_row(case, *medians, with_range(torch / ours))


def compare_backends(device: str, count: int, turn: float) -> None:
    """Compare the back ends that can use the device. Their CUDA libraries may conflict."""
    contenders = {
        "On TensorFlow": (charrnn_step, "tensorflow"),
        "On PyTorch": (charrnn_torch_step, "torch"),
        "Plain PyTorch": (torch_step, "torch"),
    }
    steps = {
        name: step
        for name, (step, backend) in contenders.items()
        if is_installed(backend) and (device == "cpu" or has_gpu_support(backend))
    }
    if not steps:
        raise SystemExit("Neither TensorFlow nor PyTorch can use a GPU.")
    ratios = [f"{name}, over plain PyTorch" for name in [*steps][:-1]]
    print_header("Network", *(f"{name} ms" for name in steps), *ratios)
    with contest(list(steps.values()), count, turn) as measure:
        for case in CASES[:4]:
            times = measure(case._replace(device=device)) / case.steps
            medians = (f"{1000 * np.median(seconds):.1f}" for seconds in times)
            print_row(case, *medians, *(with_range(times[-1] / t) for t in times[:-1]))


def compare_kernels(cells: list[str], count: int, turn: float) -> None:
    print_header("Network", "Fused ms", "`--kernel keras` ms", "Ratio (range)")
    with contest([charrnn_step, charrnn_keras_step], count, turn) as measure:
        for case in (CASES[2]._replace(cell=cell) for cell in cells):
            fused, keras = times = measure(case) / case.steps
            medians = (f"{1000 * np.median(seconds):.1f}" for seconds in times)
            print_row(case, *medians, with_range(keras / fused))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--backends", action="store_true")
    parser.add_argument("--cells", nargs="+", help="as for --model")
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--turn", type=float, default=0.7, help="seconds")
    args = parser.parse_args()

    print(
        f"{args.device}: {describe_machine(*filter(is_installed, BACKENDS), 'keras', 'llvmlite')}\n"
    )
    if args.cells:
        compare_kernels(args.cells, args.rounds, args.turn)
        return
    if args.backends or args.device == "gpu":
        compare_backends(args.device, args.rounds, args.turn)
        return
    cases = [CASES[index] for index in args.cases]
    compare_frameworks(cases, args.rounds, args.turn)
    if host_cpu().has_bfloat16:
        print("\nWith bfloat16 on both sides:\n")
        mixed = [case._replace(precision="mixed") for case in cases]
        compare_frameworks(mixed, args.rounds, args.turn)
    if host_cpu().simd == "avx512":
        print("\nWith charrnn and PyTorch limited to AVX2:\n")
        os.environ.update(AVX2_ONLY)  # The new processes inherit these.
        compare_frameworks(cases, args.rounds, args.turn)


if __name__ == "__main__":
    main()
