"""ONNX files built node by node, as other tools than torch write them."""

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper


class Graph:
    def __init__(self, *shape, producer="", opset=19, inputs=("x",)):
        self.inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, *shape]) for name in inputs]
        self.producer, self.opset, self.nodes, self.stored = producer, opset, [], {}
        self.random = np.random.default_rng(0)

    def weight(self, *shape):
        return self.random.normal(0, 0.5, shape).astype(np.float32)

    def __call__(self, op, *inputs, outputs=1, name=None, **attributes):
        """An input is another node's output, or an array to store."""
        names = [each if isinstance(each, str) else self.store(each) for each in inputs]
        made = [f"{op}{len(self.nodes)}:{number}" for number in range(outputs)]
        domain = "" if onnx.defs.has(op) else "ai.onnx.ml"
        self.nodes.append(helper.make_node(op, names, made, name or made[0][:-2], domain=domain, **attributes))
        return made if outputs > 1 else made[0]

    def store(self, array, name=None):
        name = name or f"stored{len(self.stored)}"
        self.stored[name] = np.asarray(array)
        return name

    def dense(self, x, width, outputs, name="net/dense"):
        product = self("MatMul", x, self.weight(width, outputs), name=f"{name}/MatMul")
        return self("Add", product, self.weight(outputs), name=f"{name}/BiasAdd")

    def proto(self, *outputs):
        tensors = [numpy_helper.from_array(array, name) for name, array in self.stored.items()]
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, "graph", self.inputs, infos, tensors)

    def save(self, folder, *outputs):
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("ai.onnx.ml", 1)]
        model = helper.make_model(self.proto(*outputs), opset_imports=opsets, producer_name=self.producer, ir_version=9)
        model = onnx.shape_inference.infer_shapes(model)
        for output in model.graph.output:
            if not output.type.HasField("sequence_type"):
                output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
                for _ in range(0 if output.type.tensor_type.HasField("shape") else 2):
                    output.type.tensor_type.shape.dim.add()
        onnx.save(model, path := folder / "given.onnx")
        return str(path)


def run_file(path, *inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {each.name: x for each, x in zip(session.get_inputs(), inputs, strict=True)})


def run_module(module, x):
    return module.eval()(torch.from_numpy(x)).detach().numpy()
