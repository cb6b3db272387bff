"""Finding a model's height and width, and the part of it that keeps them apart."""

from collections.abc import Mapping

import onnx_ir as ir

from seamwise.errors import SeamwiseError
from seamwise.graph.builder import GraphBuilder, tidy
from seamwise.graph.evaluation import values_read
from seamwise.graph.geometry.probing import probe
from seamwise.graph.geometry.sliding import RULES as SLIDING_RULES
from seamwise.graph.geometry.trace import Trace, follow
from seamwise.graph.shapes import Tensors, infer_shapes
from seamwise.runtime.session import Shape
from seamwise.runtime.stream import describe_lengths

Sizes = Mapping[str, tuple[int, ...]]


def image_axes(model: ir.Model, declared: Mapping[str, Shape], shapes: Sizes) -> list[Trace]:
    """The traces of the height and the width, for inputs of the given shapes."""
    for name, shape in shapes.items():
        if declared[name] and len(shape) != len(declared[name]):
            raise SeamwiseError(
                f"input {name!r} must have {len(declared[name])} axes, not {len(shape)}"
            )
    image = max(shapes.values(), key=lambda shape: (len(shape), shape[-2:]), default=())
    if len(image) < 2 or 0 in image:
        raise SeamwiseError("tiling needs an input with a height and a width")
    # Channels come first or last.
    places = [(len(image) - 2, len(image) - 1), (len(image) - 3, len(image) - 2)][: len(image) - 1]
    try:
        tensors = infer_shapes(model, shapes)
    except SeamwiseError as error:
        hints = (_sizes_needed(model, shapes, image, axes) for axes in places)
        hint = next(filter(None, hints), None)
        raise SeamwiseError(f"{hint}; {error}" if hint else str(error)) from None
    choices = [_follow_both(model, tensors, _images(shapes, image, axes), axes) for axes in places]
    return max(
        choices,
        key=lambda traces: (
            all(t.slides() for t in traces),
            -sum(len(t.obstacles) for t in traces),
        ),
    )


def _images(shapes: Sizes, image: tuple[int, ...], axes: tuple[int, int]) -> list[str]:
    """The inputs that have the image's height and width."""
    return [
        name
        for name, shape in shapes.items()
        if len(shape) == len(image) and all(shape[axis] == image[axis] for axis in axes)
    ]


def _follow_both(
    model: ir.Model, tensors: Tensors, names: list[str], axes: tuple[int, int]
) -> list[Trace]:
    images = [value for value in model.graph.inputs if value.name in names]
    return [follow(model, tensors, dict.fromkeys(images, axis)) for axis in axes]


def _sizes_needed(
    model: ir.Model, shapes: Sizes, image: tuple[int, ...], axes: tuple[int, int]
) -> str | None:
    names = _images(shapes, image, axes)
    free = {
        name: tuple(
            "?" if name in names and axis in axes else size for axis, size in enumerate(shape)
        )
        for name, shape in shapes.items()
    }
    try:
        traces = _follow_both(model, probe(model, free), names, axes)
    except SeamwiseError:
        return None
    needs = []
    for label, axis, trace in zip(("height", "width"), axes, traces, strict=True):
        if image[axis] < trace.shortest_input():
            needs.append(f"a {label} of at least {trace.shortest_input()}")
        elif image[axis] % trace.period() not in (remainders := trace.remainders()):
            needs.append(f"a {label} that is {describe_lengths(trace.period(), remainders)}")
    size = "x".join(str(image[axis]) for axis in axes)
    return f"the image is {size}, but the model needs {' and '.join(needs)}" if needs else None


def split_off_tail(model: ir.Model, traces: list[Trace]) -> ir.Model | None:
    """End `model` at its last spatial tensors, and return the rest, if there is any."""
    tensors = traces[0].tensors
    spatial: dict[ir.Value, None] = {}
    known, nodes = set(), set()
    waiting = list(model.graph.outputs)
    while waiting:
        value = waiting.pop()
        producer = value.producer()
        if producer is None or producer in nodes:
            continue
        if _is_spatial(value, traces):
            spatial[value] = None
        elif value in tensors and tensors[value].value is not None and not value.is_graph_output():
            known.add(value)  # Reading a shape must not keep a whole tensor.
        else:
            nodes.add(producer)
            waiting += values_read(producer)
    for node in model.graph:
        if node in nodes:
            _check_is_tail(node, traces)
    if not spatial:
        raise SeamwiseError("no layer works on the image, so there is nothing to tile")
    has_tail = any(value not in spatial for value in model.graph.outputs)
    tail = _tail(model, list(spatial), known, tensors) if has_tail else None
    model.graph.outputs.clear()
    model.graph.outputs.extend(spatial)
    for value in spatial:
        value.dtype, value.shape = tensors[value].dtype, ir.Shape(tensors[value].shape)
    tidy(model)
    return tail


def _is_spatial(value: ir.Value, traces: list[Trace]) -> bool:
    tracks = [trace.tracks.get(value) for trace in traces if value not in trace.obstacles]
    return len({track.axis for track in tracks if track and track.rows == 1}) == 2


def _check_is_tail(node: ir.Node, traces: list[Trace]) -> None:
    """A tail starts where the image is flattened, and does not treat it as an image again."""
    reads_image = any(_is_spatial(value, traces) for value in values_read(node))
    may_start = node.op_type in ("Reshape", "Flatten", "Shape", "NonMaxSuppression")
    for trace in traces:
        obstacle = trace.obstacles.get(node.outputs[0])
        if obstacle and ((reads_image and not may_start) or node.op_type in SLIDING_RULES):
            flat = {value for value in trace.tracks if not _is_spatial(value, traces)}
            raise SeamwiseError(trace.explain(obstacle, "tiled", flat))


def _tail(
    model: ir.Model, spatial: list[ir.Value], known: set[ir.Value], tensors: Tensors
) -> ir.Model:
    tail = model.clone()
    graph, build = tail.graph, GraphBuilder(tail.graph)
    copies = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    for value in spatial:
        old, info = copies[str(value.name)], tensors[value]
        while old in graph.outputs:
            graph.outputs.remove(old)
        old.name = f"{value.name}/tiled"
        old.replace_all_uses_with(build.input(value.name, info.shape, info.dtype))
    for value in known:
        array = tensors[value].value
        assert array is not None
        copies[str(value.name)].replace_all_uses_with(build.constant(array))
    tidy(tail)
    for value in list(graph.inputs):
        if not value.uses():
            graph.inputs.remove(value)
    return tail
