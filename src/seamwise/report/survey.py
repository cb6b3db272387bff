"""Gathering the facts about a model, whatever its format."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any

from seamwise.facts import LayerFacts
from seamwise.graph.geometry import Geometry, layer_facts
from seamwise.graph.geometry.report import output_shapes
from seamwise.runtime.session import Shape
from seamwise.source import Source


@dataclass(frozen=True)
class Survey:
    title: str
    format: str
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    layers: list[LayerFacts]
    geometry: Geometry
    properties: dict[str, Any]
    remarks: list[str]

    @property
    def axes(self) -> list[str]:
        return list(dict.fromkeys(axis for layer in self.layers for axis in layer.axes))

    def as_json(self) -> dict[str, Any]:
        return {
            "format": self.format,
            "inputs": self.inputs,
            "outputs": self.outputs,
            **self.properties,
            "geometry": [asdict(record, dict_factory=_plain) for record in self.geometry],
            "layers": [asdict(layer, dict_factory=_plain) for layer in self.layers],
            "remarks": self.remarks,
        }


def _plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """A whole stride is a number in JSON, and any other a string such as "1/3"."""
    fractions = {
        name: int(value) if value.denominator == 1 else str(value)
        for name, value in fields
        if isinstance(value, Fraction)
    }
    return dict(fields) | fractions


def survey(source: Source) -> Survey:
    outline, inputs = source.outline(), source.input_shapes()
    geometry = source.geometry()
    layers, remarks = source.layers(), source.remarks()
    if layers is None:
        layers = layer_facts(outline, inputs)
        remarks += _cut_remarks(layers, geometry)
    return Survey(
        source.path.name,
        source.format,
        inputs,
        output_shapes(outline, inputs),
        layers,
        geometry,
        source.properties(),
        [*remarks, *_look_ahead(geometry)],
    )


def _cut_remarks(layers: list[LayerFacts], geometry: Geometry) -> Iterator[str]:
    """For each axis, whether cutting the input changes the output, and which layer is the cause."""
    for axis in dict.fromkeys(record.name for record in geometry):
        cut, flag = ("chunk", "--chunk") if axis == "time" else ("tile", "--tile")
        obstacles = [
            record.obstacle for record in geometry if record.name == axis and record.obstacle
        ]
        facts = [(layer.name, layer.axes[axis]) for layer in layers if axis in layer.axes]
        wide = [name for name, own in facts if own.kernel != 1 or any(own.padding)]
        padded = [name for name, own in facts if own.kernel is None or any(own.padding)]
        if obstacles:
            yield f"Along {axis}, the output depends on the {cut} size: {obstacles[0]}"
        elif wide:
            yield (
                f"Along {axis}, cutting the input naively makes the output depend on the {cut} "
                f"size, from layer {(padded or wide)[0]!r} on. `run {flag}` gives the result for "
                "the whole input."
            )
        else:
            yield f"Along {axis}, the output does not depend on the {cut} size."


def _look_ahead(geometry: Geometry) -> Iterator[str]:
    for record in geometry:
        if record.name == "time" and record.right_context is not None:
            frames = max(record.right_context, 0)
            yield f"Output {record.output!r} looks {frames} input frames ahead."
