"""Counting multiply-adds."""

from math import prod

import onnx_ir as ir

from seamwise.graph.evaluation import attribute
from seamwise.graph.shapes import Tensors


def multiply_adds(node: ir.Node, tensors: Tensors) -> int:
    """Those of convolutions, matrix products and recurrences; 0 where a shape is unknown."""
    if any(value not in tensors for value in node.inputs[:2]):
        return 0
    inputs = [tensors[value].shape for value in node.inputs if value in tensors]
    outputs = [tensors[value].shape for value in node.outputs if value in tensors]
    if not outputs:
        return 0
    match node.op_type:
        case "Conv" | "ConvInteger":
            return prod(outputs[0]) * prod(inputs[1][1:])
        case "ConvTranspose":
            return prod(inputs[0]) * prod(inputs[1][1:])
        case "MatMul" | "MatMulInteger":
            return prod(outputs[0]) * inputs[0][-1]
        case "Gemm":
            return prod(outputs[0]) * inputs[0][0 if attribute(node, "transA") else -1]
        case "GRU" | "LSTM" | "RNN":
            return prod(inputs[0][:2]) * (prod(inputs[1]) + prod(inputs[2]))
        case "Scan":
            steps = inputs[-1][attribute(node, "scan_input_axes", [0])[-1]]
            return int(steps * sum(multiply_adds(n, tensors) for n in attribute(node, "body")))
    return 0
