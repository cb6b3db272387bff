"""Spare the copies around a product of spliced frames, in graphs over [batch, time, dim].

1. A product that narrows, on slices of one tensor, runs on the tensor itself, with the matrix's
   blocks side by side. The narrow results are then sliced and added.
2. A product that widens takes its bias as one more row, against a column of ones.
3. Left alone: strided slices, which skip frames that case 1 would compute.
"""

from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from seamwise.graph.builder import GraphBuilder, constant_of, tidy
from seamwise.graph.passes.frame_affine import is_time_slice, matrix_of
from seamwise.graph.passes.vision_support import as_part_of, only_reader, replace_node

__all__ = ["appends_ones", "rearrange_splices"]

_ONE_MORE_COLUMN = [0, 0, 0, 0, 0, 1]


def rearrange_splices(model: ir.Model) -> None:
    build = GraphBuilder(model.graph)
    for node in list(model.graph):
        matrix = matrix_of(node) if node.graph else None
        splice = node.inputs[0].producer() if matrix is not None and node.inputs[0] else None
        if matrix is None or splice is None or splice.op_type != "Concat":
            continue
        if splice.attributes.get_int("axis") == 2 and only_reader(splice.outputs[0]):
            with as_part_of(build, node):
                if len(matrix) > len(splice.inputs) * matrix.shape[1]:
                    _multiply_first(build, node, splice, matrix)
                elif 2 * len(matrix) < matrix.shape[1]:
                    _take_bias(build, node, matrix)
    tidy(model)


def _multiply_first(
    build: GraphBuilder, node: ir.Node, splice: ir.Node, matrix: NDArray[Any]
) -> None:
    slices = [part.producer() if part else None for part in splice.inputs]
    cuts = [cut for cut in slices if cut and is_time_slice(cut) and constant_of(cut.inputs[4]) == 1]
    if len(cuts) != len(slices) or len({cut.inputs[0] for cut in cuts}) != 1:
        return
    side_by_side = np.hstack(np.split(matrix, len(cuts)))
    products = build.op("MatMul", cuts[0].inputs[0], side_by_side)
    blocks = build.ops(len(cuts), "Split", products, [matrix.shape[1]] * len(cuts), axis=2)
    terms = [build.op("Slice", y, *cut.inputs[1:]) for y, cut in zip(blocks, cuts, strict=True)]
    replace_node(node, reduce(lambda a, b: build.op("Add", a, b), terms))


def _take_bias(build: GraphBuilder, node: ir.Node, matrix: NDArray[Any]) -> None:
    add = only_reader(node.outputs[0])
    bias = constant_of(add.inputs[1]) if add and add.op_type == "Add" else None
    if add and bias is not None and bias.shape == matrix.shape[1:]:
        with_ones = build.op("Pad", node.inputs[0], _ONE_MORE_COLUMN, 1.0)
        replace_node(add, build.op("MatMul", with_ones, np.vstack([matrix, bias])))


def appends_ones(node: ir.Node) -> bool:
    """Whether this is the Pad of case 2."""
    operands = [np.asarray(constant_of(value)).tolist() for value in node.inputs[1:]]
    is_constant = (
        node.op_type == "Pad" and node.attributes.get_string("mode", "constant") == "constant"
    )
    return is_constant and operands == [_ONE_MORE_COLUMN, 1.0]
