"""What the rewrites share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from seamwise.graph.builder import KIND, GraphBuilder, constant_of, layer_of

Array = NDArray[Any]


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def group_of(node: ir.Node) -> int:
    return node.attributes.get_int("group", 1)


def weights_of(node: ir.Node | None, *op_types: str) -> tuple[Array, Array] | None:
    """The float32 weight and bias of a Conv or ConvTranspose, if both are constant."""
    if node is None or node.op_type not in op_types:
        return None
    weight = constant_of(node.inputs[1])
    if weight is None or weight.dtype != np.float32:
        return None
    if len(node.inputs) > 2 and node.inputs[2] is not None:
        bias = constant_of(node.inputs[2])
        return None if bias is None else (weight, bias)
    outputs = weight.shape[1] * group_of(node) if node.op_type == "ConvTranspose" else len(weight)
    return weight, np.zeros(outputs, np.float32)


def set_weights(build: GraphBuilder, node: ir.Node, weight: Array, bias: Array) -> None:
    """As new constants, since other nodes may share the old ones."""
    node.resize_inputs(3)
    with as_part_of(build, node):
        for index, array in ((1, weight), (2, bias)):
            node.replace_input_with(index, build.constant(np.asarray(array, np.float32)))


def only_reader(value: ir.Value) -> ir.Node | None:
    uses = value.uses()
    return next(iter(uses)).node if len(uses) == 1 and not value.is_graph_output() else None


@contextmanager
def as_part_of(build: GraphBuilder, node: ir.Node) -> Iterator[None]:
    with build.layer(layer_of(node), node.metadata_props.get(KIND, node.op_type)):
        yield


def replace_node(node: ir.Node, result: ir.Value) -> None:
    """`result` takes the place and the name of the node's output."""
    old = node.outputs[0]
    old.replace_all_uses_with(result, replace_graph_outputs=True)
    result.name, result.type, result.shape = old.name, old.type, old.shape
    assert node.graph is not None
    node.graph.remove(node, safe=True)
