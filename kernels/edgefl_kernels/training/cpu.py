"""The kinds of processor that kernels are compiled for."""

import platform
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Cpu:
    name: str
    machine: str
    model: str  # LLVM's name for the least processor of this kind
    lanes: int  # floats in a vector register
    registers: int
    flags: frozenset[str] = frozenset()  # what /proc/cpuinfo must list


_SSE4 = frozenset({"cx16", "lahf_lm", "popcnt", "sse4_1", "sse4_2", "ssse3"})
_AVX2 = _SSE4 | {"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}

CPUS = {
    target.name: target
    for target in (
        Cpu("avx512", "x86_64", "x86-64-v4", 16, 32, _AVX512),
        Cpu("avx2", "x86_64", "x86-64-v3", 8, 16, _AVX2),
        Cpu("sse4", "x86_64", "x86-64-v2", 4, 16, _SSE4),
        Cpu("neon", "aarch64", "generic", 4, 32),
    )
}


@cache
def runnable_cpus() -> tuple[Cpu, ...]:
    """Those that this machine can run, the fastest first."""
    if sys.platform != "linux" or sys.maxsize < 1 << 32:
        return ()
    try:
        flags = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        flags = set()
    return tuple(each for each in CPUS.values() if each.machine == platform.machine() and each.flags <= flags)
