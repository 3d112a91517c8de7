"""Which GPU a computer has, as seen without a framework, and what to install for it."""

import os
import platform
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from charrnn.framework import INSTALL

# The usual build for Windows has no CUDA, and that for Linux drops old cards.
_TORCH_FOR = (
    'pip install uv && uv pip install --reinstall-package torch -e ".[torch]" --torch-backend={}'
)


class Card(NamedTuple):
    name: str
    capability: float | None = None  # an NVIDIA card's generation

    @property
    def advice(self) -> str:
        is_old = (self.capability or 99) < 7.5  # GTX 10xx, P100 and V100
        if sys.platform == "darwin":
            return f"Install PyTorch for it: {INSTALL['torch']}"
        if sys.platform == "win32" or (self.capability or 0) >= 12:  # RTX 50xx
            return f"Install PyTorch for it: {_TORCH_FOR.format('cu126' if is_old else 'auto')}"
        older = ' "nvidia-cudnn-cu12<9.11"' * is_old  # later ones have dropped it
        return f'Install its libraries: pip install -e ".[cuda]"{older}'


@cache
def find_card() -> Card | None:
    """None also if the user has hidden it."""
    if sys.platform == "darwin":
        return Card("Apple GPU") if platform.machine() == "arm64" else None
    program = shutil.which("nvidia-smi")
    if not program or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    for fields in "name,compute_cap", "name":  # an old driver doesn't know the second
        with suppress(OSError, subprocess.SubprocessError, ValueError):
            query = [program, f"--query-gpu={fields}", "--format=csv,noheader"]
            answer = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True)
            name, _, capability = answer.stdout.partition("\n")[0].partition(", ")
            return Card(name.strip(), float(capability) if capability else None) if name else None
    return None


def gpu_advice() -> str:
    card = find_card()
    return f"This computer has: {card.name}. {card.advice}" if card else ""
