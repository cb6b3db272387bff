"""A survey as plain text."""

from collections.abc import Iterator
from fractions import Fraction

from seamwise.facts import AxisFacts, LayerFacts
from seamwise.report.survey import Survey
from seamwise.runtime.session import Shape

AXIS_COLUMNS = ("kernel", "step", "padding", "stride", "context", "field")
LEGEND = (
    "Kernel, step and padding (before+after) are the layer's own. Stride, context (left+right) and "
    "receptive field count input frames; * is unbounded."
)


def shape_text(shape: Shape) -> str:
    return " x ".join(map(str, shape)) or "scalar"


def axis_cells(facts: AxisFacts | None) -> list[str]:
    if facts is None:
        return [""] * len(AXIS_COLUMNS)
    left, right = facts.left_context, facts.right_context
    padding = "{}+{}".format(*facts.padding) if any(facts.padding) else ""
    if padding and facts.padding_mode != "zeros":
        padding += f" {facts.padding_mode}"
    return [
        "" if facts.kernel == 1 else _count(facts.kernel),
        "" if facts.own_stride == 1 else str(facts.own_stride),
        padding,
        str(facts.stride),
        f"{_count(left)}+{_count(right)}".replace("+-", "-"),
        _count(None if left is None or right is None else left + right + 1),
    ]


def _count(value: int | Fraction | None) -> str:
    return "*" if value is None else str(value)


def _row(layer: LayerFacts, axes: list[str]) -> list[str]:
    cells = (cell for axis in axes for cell in ["|", *axis_cells(layer.axes.get(axis))])
    return [layer.name, layer.kind, shape_text(layer.shape), *cells]


def text_lines(survey: Survey) -> Iterator[str]:
    yield f"{survey.title}: {survey.format}, {len(survey.layers)} layers"
    for role, shapes in (("input", survey.inputs), ("output", survey.outputs)):
        yield from (f"{role:<7}{name}: {shape_text(shape)}" for name, shape in shapes.items())
    yield ""
    axes, blanks = survey.axes, [""] * (len(AXIS_COLUMNS) - 1)
    rows = [
        ["", "", "", *(cell for axis in axes for cell in ["|", axis, *blanks])],
        ["layer", "type", "shape", *(cell for _ in axes for cell in ["|", *AXIS_COLUMNS])],
        *(_row(layer, axes) for layer in survey.layers),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows[not axes :]:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    yield from ("", LEGEND, "", *survey.remarks)
