"""Geometry as users see it: records for each output, and rows for each layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import ceil

import onnx_ir as ir

from seamwise.facts import AxisFacts, LayerFacts
from seamwise.graph.builder import KIND, layer_of
from seamwise.graph.evaluation import values_read
from seamwise.graph.geometry.costs import multiply_adds
from seamwise.graph.geometry.probing import companions, inline_settled_branches, probe
from seamwise.graph.geometry.ramp import IrregularError, Ramp
from seamwise.graph.geometry.reach import Reach, reaches
from seamwise.graph.geometry.sliding import TAKEN_AS_CHANNELS
from seamwise.graph.geometry.steps import Kind, Step
from seamwise.graph.geometry.trace import EVERY_OPERATOR, Trace, follow
from seamwise.graph.shapes import Tensors, infer_shapes
from seamwise.runtime.session import Shape

_SPATIAL_NAMES = ("depth", "height", "width")


@dataclass(frozen=True)
class AxisGeometry:
    """How one output depends on one axis of an input.

    Output frame i lies at input frame floor(i * stride), and sees `left_context` frames before
    that one and `right_context` after it; None is unbounded. `output_axis` is None where the
    output has lost the axis. `obstacle` names the layer that needs the whole axis, if one does.
    """

    output: str
    input: str
    axis: int
    name: str
    output_axis: int | None
    stride: Fraction
    left_context: int | None
    right_context: int | None
    obstacle: str | None = None


class Geometry(tuple[AxisGeometry, ...]):
    """A record for each output and each input axis that is time or space."""

    __slots__ = ()

    def of(self, output: str, axis: int | str, input: str | None = None) -> AxisGeometry:
        """The record for an input axis, given by its number or a name such as "time"."""
        for record in self:
            is_wanted = record.output == output and axis in (record.axis, record.name)
            if is_wanted and input in (None, record.input):
                return record
        raise KeyError(f"no axis {axis!r} reaches an output {output!r}")


@dataclass(frozen=True, eq=False)
class _Axis:
    input: str
    axis: int
    symbol: str | None
    trace: Trace
    reaches: dict[ir.Value, Reach]
    slides: bool


class _Survey:
    """Every axis of every input, followed through the graph."""

    def __init__(self, model: ir.Model, declared: Mapping[str, Shape]) -> None:
        inline_settled_branches(model, declared)
        self._model = model
        self.tensors: Tensors = probe(model, declared, strict=False)
        self.all_axes = list(self._follow_each(model, declared))
        chosen = [a for a in self.all_axes if a.slides or (a.symbol and a.axis and _goes_far(a))]
        self.axes: dict[str, _Axis] = {}
        for name in dict.fromkeys(axis.input for axis in chosen):
            own = [axis for axis in chosen if axis.input == name]
            for axis, label in zip(own, _names(own), strict=True):
                self.axes[f"{name} {label}" if label in self.axes else label] = axis
        self._strides = {name: _strides(model, axis) for name, axis in self.axes.items()}

    def _follow_each(self, model: ir.Model, declared: Mapping[str, Shape]) -> Iterator[_Axis]:
        inputs = {str(value.name): value for value in model.graph.inputs}
        shapes = {name: declared.get(name, ()) for name in inputs}
        done: set[tuple[str, int]] = set()
        for name, shape in shapes.items():
            for axis, size in enumerate(shape):
                if (name, axis) in done or size == 0:
                    continue
                shared = companions(shapes, name, axis)
                done.update(shared.items())
                symbol = size if isinstance(size, str) else None
                starts = {inputs[other]: place for other, place in shared.items()}
                fixed = () if symbol else EVERY_OPERATOR
                trace = follow(model, self.tensors, starts, may_be_fixed=fixed)
                yield _Axis(name, axis, symbol, trace, reaches(trace), trace.slides())

    def facts(self, name: str, value: ir.Value) -> AxisFacts | None:
        axis = self.axes[name]
        if value not in self._strides[name]:
            return None
        if (reach := axis.reaches.get(value)) is None:
            return AxisFacts(self._strides[name][value], None, None)
        try:
            # A flattened grid keeps the grid's stride; a pixel shuffle makes new frames.
            reach = reach if self.is_flattened(axis, value) else reach.unpacked()
            return AxisFacts(reach.stride, *reach.context())
        except IrregularError:
            return AxisFacts(reach.stride, None, None)

    def is_flattened(self, axis: _Axis, value: ir.Value) -> bool:
        others = (a.trace.tracks.get(value) for a in self.axes.values() if a is not axis)
        return any(track and track.axis == axis.trace.tracks[value].axis for track in others)

    def shape(self, value: ir.Value) -> Shape:
        """Sizes that follow from an undeclared one are named after it."""
        if value not in self.tensors:
            return ("?",) * len(value.shape or "?")
        shape: list[int | str] = list(self.tensors[value].shape)
        varying = [(a, a.trace.tracks.get(value)) for a in self.all_axes if a.symbol]
        for axis, track in varying:
            if track:
                sharers = [str(a.symbol) for a, t in varying if t and t.axis == track.axis]
                is_alone = len(sharers) == 1
                text = _formula(str(axis.symbol), track.length * track.rows) if is_alone else "?"
                shape[track.axis] = text
        if any(value in a.trace.obstacles for a, track in varying if not track):
            other = self._resized.get(value)
            for place, size in enumerate(shape):
                if isinstance(size, int) and not (other and other.shape[place:][:1] == (size,)):
                    shape[place] = "?"
        return tuple(shape)

    @cached_property
    def _resized(self) -> Tensors:
        """The shapes at other sizes, which show what varies in tensors that lost their track."""
        sizes = {str(v.name): list(self.tensors[v].shape) for v in self._model.graph.inputs}
        for axis in self.all_axes:
            if axis.symbol and (axis.axis == 0 or axis in self.axes.values()):
                for value in self._model.graph.inputs:
                    if (track := axis.trace.tracks.get(value)) and axis.trace.probed_length > 1:
                        sizes[str(value.name)][track.axis] += axis.trace.probed_length // 2 * 2
        return infer_shapes(self._model, sizes, strict=False)


def _goes_far(axis: _Axis) -> bool:
    """Undeclared channels end at the first layer that has weights."""
    obstacles = axis.trace.obstacles.values()
    return not any(obstacle.reason == TAKEN_AS_CHANNELS for obstacle in obstacles)


def _names(axes: list[_Axis]) -> list[str]:
    if len(axes) == 1:
        return ["time"]
    if len(axes) == 2 and sum(axis.symbol is not None for axis in axes) == 1:
        return ["time" if axis.symbol else "height" for axis in axes]
    if len(axes) <= len(_SPATIAL_NAMES):
        return list(_SPATIAL_NAMES[-len(axes) :])
    return [f"axis {axis.axis}" for axis in axes]


def _strides(model: ir.Model, axis: _Axis) -> dict[ir.Value, Fraction]:
    """For each tensor that depends on the axis, its stride or the last one above it."""
    strides = {value: reach.stride for value, reach in axis.reaches.items()}
    for node in model.graph:
        above = [strides[value] for value in values_read(node) if value in strides]
        for value in node.outputs:
            if value in axis.trace.obstacles or value in axis.trace.finals:
                strides.setdefault(value, max(above, default=Fraction(1)))
    return strides


def _formula(symbol: str, length: Ramp) -> str:
    """Such as "time", "3*time-2" or "time/4". Where rounding matters, it holds for multiples."""
    slope, offset = length.slope, length.steady()(0)
    text = f"{slope.numerator}*{symbol}" if slope.numerator > 1 else symbol
    text += f"/{slope.denominator}" if slope.denominator > 1 else ""
    return f"{text}{offset:+}" if offset else text


def geometry_of(model: ir.Model, input_shapes: Mapping[str, Shape]) -> Geometry:
    survey, records = _Survey(model, input_shapes), []
    for value in model.graph.outputs:
        for name, axis in survey.axes.items():
            if facts := survey.facts(name, value):
                track, obstacle = axis.trace.tracks.get(value), axis.trace.obstacles.get(value)
                records.append(
                    AxisGeometry(
                        str(value.name),
                        axis.input,
                        axis.axis,
                        name,
                        track.axis if track else None,
                        facts.stride,
                        facts.left_context,
                        facts.right_context,
                        str(obstacle) if obstacle else None,
                    )
                )
    return Geometry(records)


def output_shapes(model: ir.Model, input_shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """The derived shape of each output, with strings for sizes that follow undeclared ones."""
    survey = _Survey(model, input_shapes)
    return {str(value.name): survey.shape(value) for value in model.graph.outputs}


def layer_facts(model: ir.Model, input_shapes: Mapping[str, Shape]) -> list[LayerFacts]:
    """A row for each layer that works on the data. Multiply-adds need every size but the batch."""
    survey = _Survey(model, input_shapes)
    is_sized = all(isinstance(n, int) for shape in input_shapes.values() for n in shape[1:])
    batch = max((a.trace.probed_length for a in survey.all_axes if a.symbol), default=1)
    layers, origins = _layers(model)
    rows = []
    for name, nodes in layers.items():
        result = _result_of(nodes)
        read = (origins[v] for node in nodes for v in values_read(node) if v in origins)
        axes = {}
        for label, axis in survey.axes.items():
            if facts := survey.facts(label, result):
                is_flat = result in axis.trace.tracks and survey.is_flattened(axis, result)
                axes[label] = _with_own_window(facts, [] if is_flat else nodes, result, axis.trace)
        count = sum(multiply_adds(node, survey.tensors) for node in nodes) // batch
        rows.append(
            LayerFacts(
                name,
                nodes[-1].metadata_props.get(KIND, nodes[-1].op_type),
                survey.shape(result),
                axes,
                tuple(dict.fromkeys(origin for origin in read if origin != name)),
                count if is_sized and count else None,
            )
        )
    return rows


def _layers(model: ir.Model) -> tuple[dict[str, list[ir.Node]], dict[ir.Value, str]]:
    """The nodes of each layer, without shape arithmetic, and the layer that made each tensor."""
    layers: dict[str, list[ir.Node]] = {}
    origins = {value: str(value.name) for value in model.graph.inputs}
    for node in model.graph:
        has_data = node.op_type != "Shape" and any(v in origins for v in values_read(node))
        if has_data or any(value.is_graph_output() for value in node.outputs):
            layers.setdefault(layer_of(node), []).append(node)
            origins.update(dict.fromkeys(node.outputs, layer_of(node)))
    return layers, origins


def _result_of(nodes: list[ir.Node]) -> ir.Value:
    outputs = nodes[-1].outputs
    return next((v for v in outputs if v.uses() or v.is_graph_output()), outputs[0])


def _with_own_window(
    facts: AxisFacts, nodes: list[ir.Node], result: ir.Value, trace: Trace
) -> AxisFacts:
    """Add what the layer itself does, by chaining the steps that lead to its result."""
    if result not in trace.tracks:
        return replace(facts, kernel=None)
    chain: list[Step] = []
    node = result.producer()
    while node in nodes and node in trace.steps:
        chain.insert(0, trace.steps[node])
        node = chain[0].sources[0].producer()
    span, stride, before, after, mode = Fraction(1), Fraction(1), Fraction(0), Fraction(0), "zeros"
    for step in chain:
        span += (step.kernel - 1) * stride
        before, after = before + step.padding[0] * stride, after + step.padding[1] * stride
        mode = step.mode if any(step.padding) else mode
        stride *= step.stride
    needs_all = result in trace.obstacles and trace.obstacles[result].node in nodes
    is_unbounded = needs_all or any(step.kind is Kind.RECURRENCE for step in chain)
    return replace(
        facts,
        kernel=None if is_unbounded else ceil(span),
        own_stride=stride,
        padding=(ceil(before), ceil(after)),
        padding_mode=mode,
    )
