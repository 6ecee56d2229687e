"""Derives the native engine's list of layers from any module, by watching which functions of torch it calls."""

from edgefl.compiler.native.derive import with_layers
