"""The training kernels. Only the compiling process imports them.

They are written for any shape. `specialise` inlines each call with its sizes as constants, so that LLVM unrolls the
loops over a tile and keeps the tile in registers. Nothing here checks bounds.
"""
