"""Trains and runs a program's list of layers on kernels that are compiled for it. docs/kernels.md tells how."""
