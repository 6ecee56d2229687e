"""A bound on a program's stack, from the call graph and frame sizes that GCC reports."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

_FUNCTION = re.compile(r'node: \{ title: "([^"]+)" label: "[^"]*\\n(\d+) bytes')
_CALL = re.compile(r'edge: \{ sourcename: "([^"]+)" targetname: "([^"]+)"')
_INDIRECT = "__indirect_call"
_LIBRARY_CALL = 256  # the C library's functions come without figures; none that we call recurses or has a buffer
_INTERRUPT = 112  # what the core pushes, with the FPU's registers and padding


def stack_bound(reports: list[Path], entry: str, handlers: list[str]) -> int:
    """The deepest chain of calls from `entry`, with the deepest interrupt handler on top."""
    text = "".join(path.read_text() for path in reports)
    frames = {name: int(size) for name, size in _FUNCTION.findall(text)}
    calls = defaultdict(set)
    for caller, callee in _CALL.findall(text):
        calls[caller].add(callee)
    # A pointer can lead to any file-local function that nothing calls by name: those are the callbacks.
    called = set().union(*calls.values())
    calls[_INDIRECT] = {name for name in frames if ":" in name and name not in called}
    frames[_INDIRECT] = 0

    @cache
    def depth(function: str) -> int:
        return frames.get(function, _LIBRARY_CALL) + max(map(depth, calls[function]), default=0)

    return -(-(depth(entry) + _INTERRUPT + max(map(depth, handlers))) // 8) * 8
