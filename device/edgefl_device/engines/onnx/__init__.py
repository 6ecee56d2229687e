"""Trains and runs a program on stock ONNX Runtime."""
