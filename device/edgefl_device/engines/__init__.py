"""What trains and runs a program."""

from edgefl_device.engines.base import Data, Engine, Trained
from edgefl_device.engines.onnx.engine import OnnxEngine
from edgefl_device.program import Program

__all__ = ["Data", "Engine", "OnnxEngine", "Trained", "open_engine"]


def open_engine(program: Program, *, threads: int = 1, provider: str | None = None) -> Engine:
    return OnnxEngine(program, threads=threads, provider=provider)
