"""Write PRelu with operators that ONNX Runtime keeps in its blocked channel layout.

Its own PRelu needs the plain layout, which costs a reordering on either side of every layer.
With a 1x1 depthwise convolution as the product with one number for each channel:

1. One slope for all channels is a LeakyRelu, which fuses with a convolution.
2. Slopes a of at most 1 give x + relu((a - 1) x).
3. Any slopes give a x + (1 - a) relu(x).
4. Left alone: PRelu on anything but the 4-D result of a convolution.
"""

import numpy as np
import onnx_ir as ir

from seamwise.graph.builder import GraphBuilder, constant_of, tidy
from seamwise.graph.passes.support import Array, as_part_of, replace_node, weights_of

__all__ = ["expand_prelu"]


def expand_prelu(model: ir.Model) -> None:
    build = GraphBuilder(model.graph)
    for node in model.graph:
        if node.op_type == "PRelu":
            with as_part_of(build, node):
                if (result := _expanded(build, node)) is not None:
                    replace_node(node, result)
    tidy(model)


def _expanded(build: GraphBuilder, node: ir.Node) -> ir.Value | None:
    x, slopes = node.inputs[0], constant_of(node.inputs[1])
    if x is None or slopes is None or not np.isfinite(slopes).all():
        return None
    if slopes.min() == slopes.max():
        return build.op("LeakyRelu", x, alpha=float(slopes.min()))
    weights = weights_of(x.producer(), "Conv")
    if weights is None or weights[0].ndim != 4 or slopes.shape[-3:] != (len(weights[0]), 1, 1):
        return None
    if slopes.size != len(weights[0]):
        return None

    def times(value: ir.Value, factors: Array) -> ir.Value:
        return build.op("Conv", value, factors.reshape(-1, 1, 1, 1), group=factors.size)

    if slopes.max() <= 1:
        return build.op("Add", x, build.op("Relu", times(x, slopes - 1)))
    return build.op("Add", times(x, slopes), times(build.op("Relu", x), 1 - slopes))
