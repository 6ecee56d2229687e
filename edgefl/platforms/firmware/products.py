"""The operations that take nearly all the time, as calls to dense.c and convolution.c.

In a call, {0}, {1}, … stand for the operation's inputs and then its output.
"""

from edgefl.platforms.firmware.graph import Operation

_WINDOW = {"strides": 1, "dilations": 1, "pads": 0}


def own_call(operation: Operation) -> str | None:
    """None where the operation is left to a generated kernel."""
    if operation.node.op_type in ("Conv", "ConvTranspose"):
        return _convolution(operation)
    return _dense(operation) if _is_product(operation) and operation.outputs[0].shape[0] == 1 else None


def window_room(operation: Operation) -> int:
    """The values that its call needs in `window_room`."""
    if operation.node.op_type not in ("Conv", "ConvTranspose") or not _convolution(operation):
        return 0
    weights = operation.inputs[1]
    return weights.size // weights.shape[0] + weights.shape[0]


def is_outer_product(operation: Operation) -> bool:
    return _is_product(operation) and tuple(tensor.size for tensor in operation.inputs) == operation.outputs[0].shape


def _is_product(operation: Operation) -> bool:
    return operation.node.op_type == "Gemm" and operation.attribute("alpha", 1) == operation.attribute("beta", 1) == 1


def _dense(operation: Operation) -> str | None:
    _, matrix, *bias = operation.inputs
    rows, columns = matrix.shape
    if not operation.attribute("transB"):
        return None if bias else f"efl_dense_back({{2}}, {{1}}, {{0}}, {rows}, {columns});"
    if not bias:
        return f"efl_dense({{2}}, {{1}}, {{0}}, NULL, {rows}, {columns});"
    return f"efl_dense({{3}}, {{1}}, {{0}}, {{2}}, {rows}, {columns});" if bias[0].size == rows else None


def _convolution(operation: Operation) -> str | None:
    (x, weights, *bias), (y,) = operation.inputs, operation.outputs
    transposed, groups = operation.node.op_type == "ConvTranspose", operation.attribute("group", 1)
    rank, filters = len(x.shape) - 2, weights.shape[0] // groups
    if rank > 2 or filters == 1 or (transposed and bias):  # with one filter, taking four at a time gains nothing
        return None
    x, y = (y, x) if transposed else (x, y)
    settings = [operation.attribute(name, [default] * rank) for name, default in _WINDOW.items()]
    axes = [(1, 1, 1, 1, 1, 0), *zip(x.shape[2:], y.shape[2:], weights.shape[2:], *settings, strict=False)][-2:]
    fields = [
        x.shape[0],
        groups,
        weights.shape[1],
        filters,
        *("{{" + ", ".join(map(str, axis)) + "}}" for axis in axes),
    ]
    shape = "static const efl_convolution shape = {{" + ", ".join(map(str, fields)) + "}};"
    if transposed:
        call = "efl_convolve_back(&shape, {2}, {0}, {1}"
    else:
        call = "efl_convolve(&shape, {3}, {0}, {1}, {2}" if bias else "efl_convolve(&shape, {2}, {0}, {1}, NULL"
    return "{{ " + f"{shape} {call}, window_room);" + " }}"
