"""The native engine's machine code: Numba kernels, and what specialises them to one model. Internal to edgefl.

`target`, `frame`, `code` and `machine` need neither Numba nor LLVM, and are all that a device imports.
docs/reference/engines.md tells how the parts fit.
"""
