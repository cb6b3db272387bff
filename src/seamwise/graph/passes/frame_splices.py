"""Spare the copies around a product of spliced frames, in graphs over [batch, time, dim].

1. A product that narrows, on slices of one tensor, runs on the tensor itself, with the matrix's
   blocks side by side. The narrow results are then sliced and added.
2. A product of blocks that were padded to one width and added, as frames and an i-vector are,
   multiplies each block by its own rows. The i-vector's share is then computed once.
3. Left alone: strided slices, which skip frames that case 1 would compute.
"""

from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from seamwise.graph.builder import GraphBuilder, constant_of, tidy
from seamwise.graph.passes.frame_affine import is_time_slice, matrix_of
from seamwise.graph.passes.support import as_part_of, only_reader, replace_node

__all__ = ["rearrange_splices"]


def rearrange_splices(model: ir.Model) -> None:
    build = GraphBuilder(model.graph)
    for rewrite in (_multiply_blocks, _multiply_first):
        for node in list(model.graph):
            if node.graph and (matrix := matrix_of(node)) is not None:
                with as_part_of(build, node):
                    rewrite(build, node, matrix)
        tidy(model)


def _multiply_first(build: GraphBuilder, node: ir.Node, matrix: NDArray[Any]) -> None:
    splice = node.inputs[0].producer() if node.inputs[0] else None
    if splice is None or splice.op_type != "Concat" or splice.attributes.get_int("axis") != 2:
        return
    if not only_reader(splice.outputs[0]) or len(matrix) <= len(splice.inputs) * matrix.shape[1]:
        return
    slices = [part.producer() if part else None for part in splice.inputs]
    cuts = [cut for cut in slices if cut and is_time_slice(cut) and constant_of(cut.inputs[4]) == 1]
    if len(cuts) != len(slices) or len({cut.inputs[0] for cut in cuts}) != 1:
        return
    side_by_side = np.hstack(np.split(matrix, len(cuts)))
    products = build.op("MatMul", cuts[0].inputs[0], side_by_side)
    blocks = build.ops(len(cuts), "Split", products, [matrix.shape[1]] * len(cuts), axis=2)
    terms = [build.op("Slice", y, *cut.inputs[1:]) for y, cut in zip(blocks, cuts, strict=True)]
    replace_node(node, reduce(lambda a, b: build.op("Add", a, b), terms))


def _multiply_blocks(build: GraphBuilder, node: ir.Node, matrix: NDArray[Any]) -> None:
    total = node.inputs[0].producer() if node.inputs[0] else None
    if total is None or total.op_type != "Add":
        return
    blocks = []
    for pad in (part.producer() if part else None for part in total.inputs):
        if pad is None or pad.op_type != "Pad" or len(pad.inputs) != 2:
            return
        pads = np.asarray(constant_of(pad.inputs[1])).reshape(2, -1)
        if pads[:, :-1].any():
            return
        blocks.append((pad.inputs[0], matrix[pads[0, -1] : len(matrix) - pads[1, -1]]))
    first, second = (build.op("MatMul", x, rows) for x, rows in blocks)
    add = only_reader(node.outputs[0])
    if add and add.op_type == "Add" and (bias := constant_of(add.inputs[1])) is not None:
        node, second = add, build.op("Add", second, bias)  # Recipes put the i-vector last.
    replace_node(node, build.op("Add", first, second))
