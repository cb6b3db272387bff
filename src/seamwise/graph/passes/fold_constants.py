"""Replace what follows from constants alone by its result.

1. A node whose inputs are all constant becomes an initializer.
2. An If whose condition is constant becomes the nodes of its chosen branch.
3. Left alone: random operators, dequantised weights, the graph's outputs, and results that are
   much larger than their inputs, such as a big ConstantOfShape.
"""

from math import prod

import onnx_ir as ir

from seamwise.graph.builder import constant_of, tidy
from seamwise.graph.evaluation import Array, attribute, bodies_of, evaluate

__all__ = ["fold_constants"]

MOST_ADDED_ELEMENTS = 1 << 20


def fold_constants(model: ir.Model) -> None:
    """Changes `model`. Weights without data, as in an outline, count as not constant."""
    _fold(model.graph, model.graph, model.opset_imports.get("", 1))
    tidy(model)


def _fold(graph: ir.Graph, root: ir.Graph, opset: int) -> None:
    for node in graph:
        if node.op_type == "If" and (condition := constant_of(node.inputs[0])) is not None:
            _inline(node, attribute(node, "then_branch" if condition.all() else "else_branch"))
            continue
        for body in bodies_of(node):
            _fold(body, root, opset)
        arrays = _results(node, opset)
        if arrays is None:
            continue
        for value, array in zip(node.outputs, arrays, strict=False):
            name = _unused_name(root, value)
            tensor = ir.tensor(array.copy(order="C"), name=name)
            folded = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
            root.register_initializer(folded)
            value.replace_all_uses_with(folded)
        graph.remove(node, safe=True)


def _unused_name(root: ir.Graph, value: ir.Value) -> str:
    name = value.name or "folded"
    while name in root.initializers:
        name += "_"
    return name


def _results(node: ir.Node, opset: int) -> list[Array] | None:
    if node.op_type == "DequantizeLinear" or any(v.is_graph_output() for v in node.outputs):
        return None
    given = [value for value in node.inputs if value is not None]
    if any(value.const_value is None or value.is_graph_input() for value in given):
        return None
    inputs = [constant_of(value) for value in node.inputs]
    if node.op_type in ("ConstantOfShape", "Expand", "Tile"):
        sizes = inputs[-1]
        if sizes is None or prod(sizes.tolist()) > MOST_ADDED_ELEMENTS:
            return None
    arrays = evaluate(node, inputs, opset)
    if arrays is None or any(array.dtype.kind in "OUS" for array in arrays):
        return None
    added = sum(a.size for a in arrays) - sum(a.size for a in inputs if a is not None)
    return arrays if added <= MOST_ADDED_ELEMENTS else None


def _inline(node: ir.Node, branch: ir.Graph) -> None:
    """Case 2. The moved nodes land after `node`, so the loop over the graph folds them next."""
    graph = node.graph
    assert graph is not None
    results, moved = list(branch.outputs), list(branch)
    branch.outputs.clear()
    branch.remove(moved)
    for value in list(branch.initializers.values()):
        del branch.initializers[str(value.name)]
        value.name = _unused_name(graph, value)
        graph.register_initializer(value)
    for old, result in zip(node.outputs, results, strict=True):
        copy = ir.val(old.name, type=old.type, shape=old.shape)
        moved.append(ir.node("Identity", [result], outputs=[copy]))
        old.replace_all_uses_with(copy, replace_graph_outputs=True)
    graph.insert_after(node, moved)
    graph.remove(node, safe=True)
