"""Reading an ONNX file into the one form that the rest of Seamwise expects."""

from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common

from seamwise.errors import SeamwiseError


def read_onnx(path: Path) -> ir.Model:
    """The model with its weights in memory, functions inlined and constants as initializers.

    The onnx package refuses external data that lies outside the model's folder.
    """
    try:
        proto = onnx.load(path, format="protobuf")
        if not proto.graph.output:
            raise ValueError("it has no outputs")
        model = ir.from_proto(proto)
        for step in (
            common.InlinePass(),
            common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
            common.RemoveInitializersFromInputsPass(),
            common.TopologicalSortPass(),
            common.NameFixPass(),
        ):
            step(model)
        _check_complete(model.graph)
    except (
        DecodeError,
        onnx.checker.ValidationError,
        RuntimeError,
        ValueError,
        TypeError,
    ) as error:
        raise SeamwiseError(f"not a valid ONNX model: {error}") from None
    return model


def _check_complete(graph: ir.Graph) -> None:
    for value in graph.initializers.values():
        try:
            if value.const_value is not None:
                value.const_value.numpy()
        except (ValueError, AssertionError):
            raise ValueError(f"the data of {value.name!r} does not match its shape") from None
    for used in (*graph.outputs, *(value for node in graph for value in node.inputs)):
        if used is not None and not (
            used.producer() or used.is_graph_input() or used.is_initializer()
        ):
            raise ValueError(f"nothing produces the tensor {used.name!r}")
