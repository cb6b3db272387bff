"""Undo a length that PyTorch's exporter fixes after a GRU, LSTM or RNN.

It turns [time, direction, batch, hidden] into [time, batch, direction * hidden] with a Transpose
and a Reshape, and may write the example's number of frames into that Reshape even where the axis
is dynamic. The Reshape is made to copy its first two sizes instead.
"""

import onnx_ir as ir

from seamwise.graph.builder import GraphBuilder, constant_of
from seamwise.graph.evaluation import attribute

__all__ = ["free_recurrent_length"]


def free_recurrent_length(model: ir.Model) -> None:
    build = GraphBuilder(model.graph)
    for layer in list(model.graph):
        if layer.op_type not in ("GRU", "LSTM", "RNN") or not layer.outputs:
            continue
        for turn in layer.outputs[0].consumers():
            if turn.op_type != "Transpose" or tuple(attribute(turn, "perm", ())) != (0, 2, 1, 3):
                continue
            for node in turn.outputs[0].consumers():
                target = constant_of(node.inputs[1]) if node.op_type == "Reshape" else None
                if target is None or len(target) != 3 or target[0] < 2:
                    continue
                if target[2] in (-1, attribute(layer, "hidden_size")):
                    node.replace_input_with(1, build.constant([0, 0, -1]))
                    node.attributes.pop("allowzero", None)
