"""The native engine's machine code: kernels, and what specialises them to one model. Internal to edgefl.

`cpu`, `frame`, `code` and `machine` need no LLVM, and are all that a device imports. docs/reference/engines.md tells
how the parts fit.
"""
