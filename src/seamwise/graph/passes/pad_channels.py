"""Add channels of zeros between convolutions, up to a multiple of ONNX Runtime's block.

Its fast layout holds channels in blocks of 8 or 16. It computes whole blocks anyway, but leaves
that layout, at the cost of two reorderings, wherever a pool, a depthwise convolution or a Concat
meets a partial block, or a convolution reads less than one.

Tensors that are linked by operators which keep channels apart form a region.

1. A region that plain convolutions alone write and read is padded. The writers get more filters,
   all zero, and the readers get zero weights for them.
2. Left alone: a region that holds an input or an output, or that anything else touches.
"""

import numpy as np
import onnx_ir as ir

from seamwise.graph.builder import GraphBuilder, constant_of, tidy
from seamwise.graph.passes.support import Array, group_of, set_weights, weights_of

__all__ = ["pad_channels"]

BLOCK = 16

# These map a channel of finite numbers to another, whatever the other channels hold.
_CHANNELWISE = {"Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "MaxPool", "AveragePool"}


def pad_channels(model: ir.Model) -> None:
    layouts = _paddable(model.graph)
    build = GraphBuilder(model.graph)
    for node in model.graph:
        if weights := weights_of(node, "Conv"):
            _pad_weights(build, node, *weights, layouts)
    for value in layouts:
        value.name, value.shape = f"{value.name}/padded", None  # It is no longer that blob.
    tidy(model)


def _paddable(graph: ir.Graph) -> dict[ir.Value, Array]:
    """For each tensor that gets more channels: which of its new channels are real."""
    layouts: dict[ir.Value, Array] = {}
    links: dict[ir.Value, list[ir.Value]] = {}
    blocked = list(graph.outputs)
    for node in graph:
        inputs = [value for value in node.inputs if value and constant_of(value) is None]
        weights = weights_of(node, "Conv")
        if weights and weights[0].ndim == 4 and group_of(node) == 1:
            count = len(weights[0])
            layouts[node.outputs[0]] = np.arange(count + -count % BLOCK) < count
        elif (layout := _passed_on(node, inputs, layouts)) is not None:
            layouts[node.outputs[0]] = layout
            for value in inputs:
                links.setdefault(value, []).append(node.outputs[0])
                links.setdefault(node.outputs[0], []).append(value)
        else:
            blocked += inputs
    while blocked:
        if layouts.pop(value := blocked.pop(), None) is not None:
            blocked += links.get(value, [])
    return {value: layout for value, layout in layouts.items() if not layout.all()}


def _passed_on(node: ir.Node, inputs: list[ir.Value], known: dict[ir.Value, Array]) -> Array | None:
    """The layout of the result of a node that keeps channels apart."""
    if not inputs or len(node.outputs) > 1 or not all(value in known for value in inputs):
        return None
    layouts = [known[value] for value in inputs]
    if weights := weights_of(node, "Conv"):
        return layouts[0] if weights[0].shape[:2] == (group_of(node), 1) else None
    if node.op_type in _CHANNELWISE and len(inputs) == 1:
        return layouts[0]
    if len(inputs) < len(node.inputs):
        return None
    if node.op_type == "Concat" and node.attributes.get_int("axis") == 1:
        return np.concatenate(layouts)
    return layouts[0] if node.op_type == "Add" and np.array_equal(layouts[0], layouts[1]) else None


def _pad_weights(
    build: GraphBuilder, node: ir.Node, weight: Array, bias: Array, layouts: dict[ir.Value, Array]
) -> None:
    source, result = node.inputs[0], node.outputs[0]
    if source not in layouts and result not in layouts:
        return
    if result in layouts:
        weight, bias = _spread(weight, layouts[result], 0), _spread(bias, layouts[result], 0)
    if group_of(node) > 1:
        node.attributes["group"] = ir.AttrInt64("group", len(weight))
    elif source is not None and source in layouts:
        weight = _spread(weight, layouts[source], 1)
    set_weights(build, node, weight, bias)


def _spread(array: Array, is_real: Array, axis: int) -> Array:
    padded = np.zeros((*array.shape[:axis], len(is_real), *array.shape[axis + 1 :]), array.dtype)
    padded[(slice(None),) * axis + (is_real,)] = array
    return padded
