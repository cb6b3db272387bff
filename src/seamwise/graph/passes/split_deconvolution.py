"""Write a depthwise ConvTranspose as one small Conv for each phase of its stride.

ONNX Runtime computes a grouped ConvTranspose one channel at a time, outside its fast layout. With
stride 2, the even output pixels see only every other tap, and the odd ones the rest.

1. A 2-D depthwise ConvTranspose, with one stride for both axes, becomes Conv nodes whose results
   DepthToSpace interleaves.
2. Activations and 1x1 convolutions that follow it move before the interleaving, where they fuse.
3. Left alone: dilation, strides above 4, and too few channels to fill half a block.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import onnx_ir as ir

from seamwise.graph.builder import TO_THE_END, GraphBuilder, tidy
from seamwise.graph.passes.support import (
    Array,
    as_part_of,
    attributes_of,
    group_of,
    only_reader,
    replace_node,
    weights_of,
)

__all__ = ["split_deconvolution"]

STRIDES = (2, 3, 4)
FEWEST_CHANNELS = 8


@dataclass(frozen=True)
class _Phase:
    """Along one axis. `taps` index the old kernel, where -1 stands for a zero."""

    taps: list[int]
    pad_before: int
    pad_after: int


def split_deconvolution(model: ir.Model) -> None:
    build = GraphBuilder(model.graph)
    for node in model.graph:
        if (weights := weights_of(node, "ConvTranspose")) and _applies(node, weights[0]):
            with as_part_of(build, node):
                _split(build, node, *weights)
    tidy(model)


def _applies(node: ir.Node, weight: Array) -> bool:
    attributes = attributes_of(node)
    return (
        weight.ndim == 4
        and weight.shape[:2] == (group_of(node), 1)
        and len(weight) >= FEWEST_CHANNELS
        and tuple(attributes.get("strides", ())) in [(stride, stride) for stride in STRIDES]
        and max(attributes.get("dilations", [1])) == 1
        and attributes.keys() <= {"kernel_shape", "strides", "pads", "dilations", "group"}
    )


def _phases(kernel: int, stride: int, before: int, after: int) -> tuple[list[_Phase], int]:
    """The phases of one axis, and how many output pixels they give too many."""
    beyond = kernel - before - after - stride  # Output pixels beyond stride * input pixels.
    extra = max(-(-beyond // stride), 0)  # Pixels of each phase beyond the input's.
    phases = []
    for phase in range(stride):
        # Pixel q of the phase is the sum over j of input q + ahead - j times tap first + j stride.
        ahead, first = divmod(phase + before, stride)
        taps = list(range(first, kernel, stride))
        taps += [-1] * (ahead + 1 - len(taps))
        phases.append(_Phase(taps[::-1], len(taps) - 1 - ahead, ahead + extra))
    return phases, extra * stride - beyond


def _split(build: GraphBuilder, node: ir.Node, weight: Array, bias: Array) -> None:
    attributes = attributes_of(node)
    stride, pads = attributes["strides"][0], attributes.get("pads", [0] * 4)
    rows, spare_rows = _phases(weight.shape[2], stride, pads[0], pads[2])
    columns, spare_columns = _phases(weight.shape[3], stride, pads[1], pads[3])
    with_zeros, shift = np.pad(weight, [(0, 0), (0, 0), (0, 1), (0, 1)]), build.constant(bias)
    parts = [
        build.op(
            "Conv",
            node.inputs[0],
            np.ascontiguousarray(with_zeros[:, :, row.taps][:, :, :, column.taps]),
            shift,
            pads=[row.pad_before, column.pad_before, row.pad_after, column.pad_after],
            group=len(weight),
        )
        for row, column in product(rows, columns)
    ]
    while (reader := only_reader(node.outputs[0])) and _is_pointwise(reader):
        with as_part_of(build, reader):
            operands, settings = reader.inputs[1:], attributes_of(reader)
            parts = [build.op(reader.op_type, part, *operands, **settings) for part in parts]
        replace_node(reader, node.outputs[0])
    result = build.op("DepthToSpace", build.op("Concat", *parts, axis=1), blocksize=stride)
    if spare_rows or spare_columns:
        stops = [-spare_rows or TO_THE_END, -spare_columns or TO_THE_END]
        result = build.op("Slice", result, [0, 0], stops, [2, 3])
    replace_node(node, result)


def _is_pointwise(node: ir.Node) -> bool:
    if weights := weights_of(node, "Conv"):
        attributes = attributes_of(node)
        is_plain = max(attributes.get("strides", [1])) == 1 and not any(attributes.get("pads", ()))
        return is_plain and weights[0].shape[2:] == (1, 1)
    return node.op_type in ("Relu", "LeakyRelu")
