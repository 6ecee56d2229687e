"""`model.source = "given.onnx"`: an ONNX file as a torch module, which then compiles as any other does."""

from edgefl.compiler.models.given.reading import Context, read_onnx
