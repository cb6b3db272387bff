"""Reading a node's arguments in any opset, and computing one node on known arrays."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

Array = NDArray[Any]
Lookup = Callable[[ir.Value], Array | None]

RANDOM_OPERATORS = frozenset(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike".split()  # noqa: SIM905
)


@cache
def schema_of(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None


@cache
def _input_names(op_type: str, opset: int) -> list[str]:
    schema = schema_of(op_type, opset)
    return [formal.name for formal in schema.inputs] if schema else []


def named_input(node: ir.Node, name: str, opset: int) -> ir.Value | None:
    """The input that the ONNX specification calls `name`, if the node has it."""
    return dict(zip(_input_names(node.op_type, opset), node.inputs, strict=False)).get(name)


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    return [a.value for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def values_read(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and the outer tensors that its bodies read."""
    read = [value for value in node.inputs if value is not None]
    for body in bodies_of(node):
        own = {*body.inputs, *body.initializers.values(), *(v for n in body for v in n.outputs)}
        inner = [*(value for n in body for value in values_read(n)), *body.outputs]
        read += [value for value in inner if value not in own]
    return read


def _slice(
    data: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    index = [slice(None)] * data.ndim
    for entry, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[entry])
        index[axis] = slice(int(starts[entry]), int(ends[entry]), step)
    return data[tuple(index)]


def _reshape(data: Array, shape: Array, allowzero: int = 0) -> Array:
    return data.reshape([n if n or allowzero else data.shape[i] for i, n in enumerate(shape)])


def _divide(a: Array, b: Array) -> Array:
    """ONNX rounds the quotient of integers towards zero."""
    return np.asarray((a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b)


def _axes(axes: Sequence[int] | None) -> tuple[int, ...] | None:
    return None if axes is None else tuple(np.ravel(axes))


# Operators that only move elements, and so work on arrays of any objects.
MOVERS: dict[str, Callable[..., Any]] = {
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Expand": lambda data, shape: np.broadcast_to(data, np.broadcast_shapes(data.shape, shape)),
    "Gather": lambda data, indices, axis=0: np.take(data, indices, axis),
    "Identity": lambda data: data,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda data, axes=None: np.squeeze(data, _axes(axes)),
    "Transpose": lambda data, perm=None: np.transpose(data, perm),
    "Unsqueeze": lambda data, axes: np.expand_dims(data, tuple(np.ravel(axes))),
}

# The reference evaluator takes a second to load; most graphs need no more than these.
_COMMON: dict[str, Callable[..., Any]] = {
    **MOVERS,
    "Add": np.add,
    "Div": _divide,
    "Equal": np.equal,
    "GreaterOrEqual": np.greater_equal,
    "Max": lambda *parts: reduce(np.maximum, parts),
    "Min": lambda *parts: reduce(np.minimum, parts),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Range": lambda start, limit, delta: np.arange(start, limit, delta, dtype=start.dtype),
    "Shape": lambda data, start=0, end=None: np.array(data.shape[start:end], np.int64),
    "Sub": np.subtract,
    "Where": np.where,
    "Cast": lambda data, to, **_: data.astype(ir.DataType(to).numpy()),
    "ConstantOfShape": lambda shape, value=None: np.full(
        shape, np.float32(0) if value is None else value.numpy().reshape(())
    ),
}


def evaluate(node: ir.Node, inputs: Sequence[Array | None], opset: int) -> list[Array] | None:
    """The node's outputs, or None if they are random or cannot be computed here."""
    if node.domain or node.op_type in RANDOM_OPERATORS or bodies_of(node):
        return None
    try:
        with np.errstate(all="ignore"):
            if node.op_type in _COMMON:
                attributes = {name: a.value for name, a in node.attributes.items()}
                return [np.asarray(_COMMON[node.op_type](*inputs, **attributes))]
            return _by_reference(node, inputs, opset)
    except Exception:  # The reference evaluator raises all kinds; ONNX Runtime has the last word.
        return None


def _by_reference(node: ir.Node, inputs: Sequence[Array | None], opset: int) -> list[Array] | None:
    from onnx.reference import ReferenceEvaluator

    proto = ir.serde.serialize_node(node)
    feeds = {name: array for name, array in zip(proto.input, inputs, strict=False) if name}
    results = ReferenceEvaluator(proto, opsets={"": opset}).run(None, feeds)
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        return None
    return [np.asarray(result) for result in results]
