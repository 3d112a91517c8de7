"""Helpers that the benchmarks share."""

import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from charrnn.kernel.compiler import host_cpu

CHARRNN = [sys.executable, "-m", "charrnn"]


class Finished(NamedTuple):
    seconds: float
    peak_mb: float  # NaN on Windows
    lines: list[tuple[float, str]]  # the seconds until each line of output, and the line

    @property
    def output(self) -> str:
        return "".join(line for _, line in self.lines)


def run(*command: object, cwd: str | Path | None = None) -> Finished:
    """Run a command, and measure its wall time and peak memory."""
    start_time = time.perf_counter()
    words = list(map(str, command))
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=cwd
    ) as process:
        lines = [(time.perf_counter() - start_time, line.decode()) for line in process.stdout]
        peak_mb = float("nan")
        if hasattr(os, "wait4"):
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    result = Finished(time.perf_counter() - start_time, peak_mb, lines)
    if process.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{result.output}")
    return result


def describe_machine(*packages: str) -> str:
    processor, cpuinfo = platform.processor(), Path("/proc/cpuinfo")
    if cpuinfo.exists():
        names = [line for line in cpuinfo.read_text().splitlines() if line.startswith("model name")]
        processor = names[0].partition(": ")[2] if names else processor
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    cpu = host_cpu()
    width = f"{cpu.simd}, {32 * cpu.tile.lanes}-bit vectors"
    return f"{processor} ({cpu.name}; {width}), {os.cpu_count()} cores; {versions}"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")
