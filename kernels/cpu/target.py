"""The processor that Numba compiles for. Vector lengths and tile shapes follow from it."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from llvmlite import binding
from numba.core.registry import cpu_target

TRIPLE, CPU_NAME, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
IS_X86 = TRIPLE.startswith("x86_64")
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
CACHE_LINE_BYTES = 64
MAX_TILE_HEIGHT = 8  # each row of a register tile needs an address register


class VectorUnit(NamedTuple):
    name: str
    vector_bytes: int
    register_count: int
    max_tile_width: int  # in vectors

    def get_lane_count(self, dtype: str) -> int:
        return self.vector_bytes // np.dtype(dtype).itemsize

    def get_tile_height(self, width: int) -> int:
        """Besides its accumulators, a tile holds `width` vectors of B and one element of A."""
        return min(MAX_TILE_HEIGHT, (self.register_count - width - 1) // width)


UNITS = {
    unit.name: unit
    for unit in (
        VectorUnit("AVX-512", 64, 32, 4),
        VectorUnit("AVX2", 32, 16, 2),
        VectorUnit("NEON", 16, 32, 4),
        VectorUnit("SSE2", 16, 16, 2),
    )
}

_PROBE = """define void @probe(ptr %address) {
  %x = load <16 x float>, ptr %address
  %y = fmul <16 x float> %x, %x
  store <16 x float> %y, ptr %address
  ret void
}"""
_BFLOAT16_PROBE = """define void @probe(ptr %address) {
  %x = load <16 x float>, ptr %address
  %y = fptrunc <16 x float> %x to <16 x bfloat>
  store <16 x bfloat> %y, ptr %address
  ret void
}"""


def _emit_assembly(source: str) -> str:
    machine = binding.Target.from_triple(TRIPLE).create_target_machine(CPU_NAME, _FEATURES)
    return str(machine.emit_assembly(binding.parse_assembly(source)))


def _detect_unit_name() -> str:
    """Inspect the registers that LLVM emits, since a CPU name implies unlisted features."""
    if not IS_X86:
        return "NEON" if IS_ARM else "SSE2"
    assembly = _emit_assembly(_PROBE)
    return "AVX-512" if "zmm" in assembly else "AVX2" if "ymm" in assembly else "SSE2"


def _read_cache_bytes(level: int, default: int) -> int:
    """The size of a data cache, which only Linux reports in a portable way."""
    for directory in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with suppress(OSError, ValueError):
            fields = [(directory / name).read_text().strip() for name in ("level", "type", "size")]
            if fields[0] == str(level) and fields[1] != "Instruction":
                return int(fields[2].removesuffix("K")) * 1024 or default
    return default


# LLVM's vectors are generic, so tests can run any unit's tile shapes on any processor.
_NATIVE_UNIT_NAME = _detect_unit_name()
UNIT = UNITS[os.environ.get("MLP_ACCEL_VECTOR_UNIT") or _NATIVE_UNIT_NAME]
TARGET_DESCRIPTION = (TRIPLE, CPU_NAME, _FEATURES, UNIT)
L1_CACHE_BYTES = _read_cache_bytes(1, default=32 * 1024)
L2_CACHE_BYTES = _read_cache_bytes(2, default=512 * 1024)


@cache
def has_bfloat16_dot_product() -> bool:
    """Whether the target has AVX-512 BF16, whose conversion instruction LLVM would then select."""
    if not UNIT.name == _NATIVE_UNIT_NAME == "AVX-512":
        return False
    return "vcvtneps2bf16" in _emit_assembly(_BFLOAT16_PROBE)
