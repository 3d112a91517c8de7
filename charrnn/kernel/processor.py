"""What this processor's vector registers hold, and the tile of a matrix product that fills them."""

import os
import platform
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from charrnn.errors import CharRNNError


class Tile(NamedTuple):
    """The sums that stay in registers while a product runs: `rows` by `vectors` registers. The
    weights take `vectors` more, and the input one."""

    lanes: int  # floats in a register
    vectors: int
    rows: int = 5

    @property
    def columns(self) -> int:
        return self.lanes * self.vectors


# AVX-512 and NEON have 32 registers, and the others 16.
TILES = {"avx512": Tile(16, 4), "avx2": Tile(8, 2), "neon": Tile(4, 4), "sse": Tile(4, 2)}


class Processor(NamedTuple):
    vectors: str  # a key of TILES
    name: str  # LLVM's
    features: str

    @property
    def tile(self) -> Tile:
        return TILES[self.vectors]


@cache
def this_processor() -> Processor:
    """CHARRNN_VECTORS=avx2 holds a processor with AVX-512 back, to compare the two."""
    held_to = os.environ.get("CHARRNN_VECTORS", "")
    if held_to not in ("", "avx2"):
        raise CharRNNError(f"CHARRNN_VECTORS can only be avx2, not {held_to!r}.")
    name = llvm.get_host_cpu_name()
    if platform.machine().lower() in ("arm64", "aarch64"):
        return Processor("neon", name, "")
    has = llvm.get_host_cpu_features()
    if held_to:
        has.update({key: False for key in has if key.startswith(("avx512", "avx10"))})
    vectors = "avx512" if has.get("avx512f") else "avx2" if has.get("avx") else "sse"
    return Processor(vectors, name, has.flatten())
