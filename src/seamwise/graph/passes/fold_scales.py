"""Fold a gain and a shift for each channel into a neighbouring convolution.

1. Mul, Add or BatchNormalization by constants, as the only reader of a Conv or ConvTranspose,
   goes into that node's weight and bias.
2. A Mul by constants whose values only Conv nodes read goes into their weights.
3. Left alone: a shift before a convolution, which the zeros of its padding would not receive.
"""

import numpy as np
import onnx_ir as ir

from seamwise.graph.builder import GraphBuilder, constant_of, tidy
from seamwise.graph.passes.support import (
    Array,
    group_of,
    only_reader,
    replace_node,
    set_weights,
    weights_of,
)

__all__ = ["fold_scales"]


def fold_scales(model: ir.Model) -> None:
    build = GraphBuilder(model.graph)
    for node in model.graph:
        if node.op_type in ("Conv", "ConvTranspose"):
            _fold_readers(build, node)
    for node in model.graph:
        if node.op_type == "Mul":
            _fold_into_readers(build, node)
    tidy(model)


def _fold_readers(build: GraphBuilder, convolution: ir.Node) -> None:
    """Case 1."""
    if (weights := weights_of(convolution, "Conv", "ConvTranspose")) is None:
        return
    weight, bias = weights
    output, gain, is_changed = convolution.outputs[0], np.ones(len(bias)), False
    while (reader := only_reader(output)) and (step := _affine(reader, weight.ndim, len(bias))):
        gain, bias, is_changed = gain * step[0], bias * step[0] + step[1], True
        replace_node(reader, output)
    if is_changed:
        axis = int(convolution.op_type == "ConvTranspose")
        set_weights(build, convolution, _scaled(weight, gain, group_of(convolution), axis), bias)


def _fold_into_readers(build: GraphBuilder, product: ir.Node) -> None:
    """Case 2."""
    source, output = product.inputs[0], product.outputs[0]
    # Without the same shape, the Mul might be what spreads one channel to many.
    if source is None or source.shape is None or source.shape != output.shape:
        return
    changes = []
    for reader, position in output.uses():
        if reader.op_type == "Shape":
            continue
        if position or (weights := weights_of(reader, "Conv")) is None:
            return
        weight, bias = weights
        if (step := _affine(product, weight.ndim, weight.shape[1] * group_of(reader))) is None:
            return
        changes.append((reader, _scaled(weight, step[0], group_of(reader), axis=1), bias))
    for reader in output.consumers():
        reader.replace_input_with(0, source)
    for reader, weight, bias in changes:
        set_weights(build, reader, weight, bias)


def _scaled(weight: Array, gains: Array, group: int, axis: int) -> Array:
    """`weight` times a gain for each channel. Axis 1 counts the channels within one group."""
    by_group = weight.reshape(group, len(weight) // group, weight.shape[1], -1)
    factors = gains.reshape((group, 1, -1, 1) if axis else (group, -1, 1, 1))
    return np.asarray(by_group * factors).reshape(weight.shape)


def _affine(node: ir.Node, rank: int, channels: int) -> tuple[Array, Array] | None:
    """The gain and shift, in float64, that the node applies to each channel of its first input."""
    operands = [array for array in map(constant_of, node.inputs[1:]) if array is not None]
    if len(operands) != len(node.inputs) - 1:
        return None
    if node.op_type == "BatchNormalization" and len(node.outputs) == 1:
        scale, offset, mean, variance = (array.astype(np.float64) for array in operands)
        gain = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        shift = offset - mean * gain
    elif node.op_type in ("Mul", "Add"):
        shape = (1,) * (rank - operands[0].ndim) + operands[0].shape
        if shape not in ((1,) * rank, (1, channels) + (1,) * (rank - 2)):
            return None
        values = np.resize(operands[0], channels).astype(np.float64)
        is_gain = node.op_type == "Mul"
        gain, shift = (values, np.zeros(channels)) if is_gain else (np.ones(channels), values)
    else:
        return None
    return (gain, shift) if np.isfinite(gain + shift).all() else None
