"""Components: what each type stores, which dimensions follow from it, and when it is invalid."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from seamwise.errors import SeamwiseError

MAX_DIM = 1_000_000
MAX_OFFSET = 100_000  # In frames, either way. X-vector pooling reaches 10,000.
MAX_KERNEL = 10_000  # Cells of a kernel.
MAX_UNROLLED = 1000  # Factors of a product, or frames of an attention window: each adds nodes.
MAX_WINDOW_CELLS = 10 * MAX_DIM  # Cells in all the windows of one frame.

AFFINE_KINDS = ("Affine", "NaturalGradientAffine", "FixedAffine", "Linear", "Tdnn")
_TRAINED_TAGS = ("LinearParams", "FilterParams", "BiasParams", "Params", "Scales", "Offsets")


@dataclass(frozen=True, eq=False)
class Component:
    """`kind` is the type's name without "Component"; `fields` is keyed by tag, without brackets."""

    kind: str
    fields: dict[str, Any]

    def __getitem__(self, tag: str) -> Any:
        if tag not in self.fields:
            raise SeamwiseError(f"{self.kind}Component lacks <{tag}>")
        return self.fields[tag]

    def get(self, tag: str, default: Any) -> Any:
        return self.fields.get(tag, default)

    def sizes(self, *tags: str) -> list[int]:
        """The values of fields that must be positive."""
        for tag in tags:
            _require(0 < self[tag] <= MAX_DIM, f"<{tag}> must be 1 to {MAX_DIM}, not {self[tag]}")
        return [self[tag] for tag in tags]

    def dims(self) -> tuple[int, int]:
        """The input and output dimension. This also checks that the fields agree."""
        dims = KINDS[self.kind](self)
        _require(all(0 < dim <= MAX_DIM for dim in dims), f"dimensions must be 1 to {MAX_DIM}")
        return dims

    def is_trained(self, tag: str) -> bool:
        if self.kind.startswith("Fixed") or not self.get("IsUpdatable", True):
            return False
        return tag in (*_TRAINED_TAGS, "Output", "w_h") and self[tag].dtype.kind == "f"

    def parts(self, name: str) -> Iterator[tuple[str, "Component"]]:
        """The component under its name, or the parts of a Composite under theirs."""
        if self.kind != "Composite":
            yield name, self
        for number, part in enumerate(self.get("NumComponents", []), 1):
            yield f"{name}.{number}", part

    def parameter_count(self) -> int:
        parts = [part for _, part in self.parts("")]
        return sum(part[tag].size for part in parts for tag in part.fields if part.is_trained(tag))


def unknown_kind(name: str) -> str:
    if name == "DistributeComponent":
        return "DistributeComponent is not supported, since it needs the x index"
    return f"unknown component type {name[:60]!r}"


def _require(condition: Any, cause: str) -> None:
    if not condition:
        raise SeamwiseError(cause)


def _quotient(whole: int, part: int, what: str) -> int:
    _require(part > 0 and whole % part == 0, f"{what}: {part} does not divide {whole}")
    return whole // part


def _check_shape(component: Component, tag: str, *shape: int) -> None:
    found = component[tag].shape
    _require(found == shape, f"<{tag}> has the shape {found}, but {shape} is needed")


def _check_offsets(offsets: Any) -> None:
    _require(len(offsets), "it has no offsets")
    _require(len(np.unique(offsets, axis=0)) == len(offsets), "an offset is repeated")
    _require(
        -MAX_OFFSET <= np.min(offsets) <= np.max(offsets) <= MAX_OFFSET, "an offset is too far"
    )


def _check_window_cells(cells: int) -> None:
    _require(cells <= MAX_WINDOW_CELLS, f"its windows have more than {MAX_WINDOW_CELLS} cells")


def _same(component: Component) -> tuple[int, int]:
    proportion = component.get("DropoutProportion", 0)
    _require(0 <= proportion <= 1, f"<DropoutProportion> must be 0 to 1, not {proportion}")
    return component["Dim"], component["Dim"]


def _grouped(component: Component) -> tuple[int, int]:
    inputs, outputs = component.sizes("InputDim", "OutputDim")
    group = _quotient(inputs, outputs, "<OutputDim>")
    if component.kind == "ElementwiseProduct":
        _require(group <= MAX_UNROLLED, f"it multiplies more than {MAX_UNROLLED} factors")
    return inputs, outputs


def _affine(component: Component) -> tuple[int, int]:
    rows, columns = component["LinearParams"].shape
    if component["BiasParams"].size or component.kind != "Tdnn":
        _check_shape(component, "BiasParams", rows)
    if component.kind == "Tdnn":
        _check_offsets(component["TimeOffsets"])
        return _quotient(columns, len(component["TimeOffsets"]), "<TimeOffsets>"), rows
    if component.kind == "BlockAffine":
        _quotient(rows, component["NumBlocks"], "<NumBlocks>")
        return columns * component["NumBlocks"], rows
    repeats = component["NumRepeats"] if "Repeated" in component.kind else 1
    return columns * repeats, rows * repeats


def _per_element(*tags: str) -> Callable[[Component], tuple[int, int]]:
    def dims(component: Component) -> tuple[int, int]:
        block = component[tags[0]].size
        dim = component.get("Dim", block)
        _quotient(dim, block, f"<{tags[0]}>")
        _check_shape(component, tags[-1], block)
        return dim, dim

    return dims


def _batch_norm(component: Component) -> tuple[int, int]:
    _check_shape(component, "StatsMean", component["BlockDim"])
    _require(component["Epsilon"] > 0 < component["TargetRms"], "its constants must be positive")
    _require(component["Count"] >= 0, "<Count> is negative")
    return _per_element("StatsMean", "StatsVar")(component)


def _normalize(component: Component) -> tuple[int, int]:
    dim = component["InputDim" if "InputDim" in component.fields else "Dim"]
    blocks = _quotient(dim, component.get("BlockDim", dim), "<BlockDim>")
    _require(component.get("TargetRms", 1) >= 1e-15, "<TargetRms> must be at least 1e-15")
    return dim, dim + blocks * component.get("AddLogStddev", False)


def _permute(component: Component) -> tuple[int, int]:
    columns = component["ColumnMap"]
    _require((np.sort(columns) == np.arange(len(columns))).all(), "<ColumnMap> is no permutation")
    return len(columns), len(columns)


def _sum_group(component: Component) -> tuple[int, int]:
    _require((component["Sizes"] > 0).all(), "<Sizes> must be positive")
    return int(component["Sizes"].sum()), len(component["Sizes"])


def _positions(component: Component, size: str, window: str, step: str) -> int:
    extent, width, stride = component.sizes(size, window, step)
    _require(width <= extent, f"<{window}> exceeds <{size}>")
    return _quotient(extent - width, stride, f"<{step}>") + 1


def _convolution(component: Component) -> tuple[int, int]:
    filters = len(component["BiasParams"])
    cells = prod(component.sizes("FiltXDim", "FiltYDim", "InputZDim"))
    _check_shape(component, "FilterParams", filters, cells)
    _require(component["InputVectorization"] in (0, 1), "<InputVectorization> must be 0 or 1")
    steps = (_positions(component, f"Input{a}Dim", f"Filt{a}Dim", f"Filt{a}Step") for a in "XY")
    return prod(component.sizes("InputXDim", "InputYDim", "InputZDim")), filters * prod(steps)


def _max_pooling(component: Component) -> tuple[int, int]:
    steps = (_positions(component, f"Input{a}Dim", f"Pool{a}Size", f"Pool{a}Step") for a in "XYZ")
    outputs = prod(steps)
    _check_window_cells(outputs * prod(component.sizes("PoolXSize", "PoolYSize", "PoolZSize")))
    return prod(component.sizes("InputXDim", "InputYDim", "InputZDim")), outputs


def _time_height(component: Component) -> tuple[int, int]:
    filters_in, filters_out = component.sizes("NumFiltersIn", "NumFiltersOut")
    height_in, height_out, step = component.sizes("HeightIn", "HeightOut", "HeightSubsampleOut")
    offsets, required = component["Offsets"], component["RequiredTimeOffsets"]
    _check_offsets(offsets)
    _check_shape(component, "LinearParams", filters_out, len(offsets) * filters_in)
    _check_shape(component, "BiasParams", filters_out)
    extents = [np.ptp(a) // max(np.gcd.reduce(a - a.min()), 1) + 1 for a in offsets.T.astype(int)]
    _require(prod(extents) <= MAX_KERNEL, f"its kernel has more than {MAX_KERNEL} cells")
    _require(
        len(required) and set(required) <= set(offsets[:, 0]),
        "the required time offsets must be some of its time offsets",
    )
    _check_window_cells(len(offsets) * height_out)
    heights = np.arange(height_out) * step
    reaches_input = np.zeros(height_out, bool)
    for time, height in offsets:
        inside = (heights + height >= 0) & (heights + height < height_in)
        _require(inside.any(), f"the height offset {height} only ever reads padding")
        reaches_input |= inside & (time in required)
    _require(reaches_input.all(), f"height-out={height_out} has rows that only read padding")
    return height_in * filters_in, height_out * filters_out


def _lstm(component: Component) -> tuple[int, int]:
    cells = component["Params"].shape[1]
    _check_shape(component, "Params", 3, cells)
    return 5 * cells + 3 * component.get("UseDropout", False), 2 * cells


def _gru(component: Component) -> tuple[int, int]:
    cells, recurrent = component.sizes("CellDim", "RecurrentDim")
    _check_shape(component, "w_h", cells, recurrent)
    # Without a projection, the cell is its own recurrent state and is given only once.
    return 3 * cells + recurrent * (1 if recurrent == cells else 2), 2 * cells


def _output_gru(component: Component) -> tuple[int, int]:
    _check_shape(component, "w_h", component["CellDim"])
    return 3 * component["CellDim"], 2 * component["CellDim"]


def _attention(component: Component) -> tuple[int, int]:
    heads, key, value, stride = component.sizes("NumHeads", "KeyDim", "ValueDim", "TimeStride")
    for side in ("NumLeftInputs", "NumRightInputs"):
        _require(0 <= component[f"{side}Required"] <= component[side], f"<{side}> is too small")
    window = component["NumLeftInputs"] + 1 + component["NumRightInputs"]
    _require(window <= MAX_UNROLLED, f"its window has more than {MAX_UNROLLED} frames")
    _require(window * stride <= MAX_OFFSET, "its window is too wide")
    _require(component["KeyScale"] > 0, "<KeyScale> must be positive")
    return heads * (2 * key + value + window), heads * (value + window * component["OutputContext"])


def _extraction(component: Component) -> tuple[int, int]:
    dim, input_period, output_period = component.sizes("InputDim", "InputPeriod", "OutputPeriod")
    _quotient(output_period, input_period, "<InputPeriod>")
    return dim, 1 + dim * (1 + component["IncludeVarinance"])


def _pooling(component: Component) -> tuple[int, int]:
    dim, period = component.sizes("InputDim", "InputPeriod")
    for tag in ("LeftContext", "RightContext"):
        _require(0 <= component[tag] <= MAX_OFFSET, f"<{tag}> must be 0 to {MAX_OFFSET}")
        _quotient(component[tag], period, "<InputPeriod>")
    _require(dim % 2 or not component["OutputStddevs"], "its input has no sums of squares")
    _require(component["NumLogCountFeatures"] >= 0, "<NumLogCountFeatures> is negative")
    _require(dim > 1 and component["VarianceFloor"] > 0, "it needs features and a variance floor")
    return dim, dim - 1 + component["NumLogCountFeatures"]


def _composite(component: Component) -> tuple[int, int]:
    parts: list[Component] = component["NumComponents"]
    _require(parts, "it has no parts")
    for part in parts:
        _require(
            part.kind not in TEMPORAL_KINDS + SOURCELESS_KINDS, f"{part.kind} cannot be a part"
        )
    dims = [part.dims() for part in parts]
    fits = all(before[1] == after[0] for before, after in pairwise(dims))
    _require(fits, "the dimensions of its parts do not fit together")
    return dims[0][0], dims[-1][1]


# These read other frames than the one they compute; those read nothing at all.
TEMPORAL_KINDS = (
    "Tdnn",
    "TimeHeightConvolution",
    "RestrictedAttention",
    "StatisticsExtraction",
    "StatisticsPooling",
)
SOURCELESS_KINDS = ("Constant", "DropoutMask")
NONLINEAR_KINDS = ("RectifiedLinear", "Sigmoid", "Tanh", "Softmax", "LogSoftmax")

KINDS: dict[str, Callable[[Component], tuple[int, int]]] = {
    **dict.fromkeys(NONLINEAR_KINDS, _same),
    **dict.fromkeys(["NoOp", "ClipGradient", "BackpropTruncation"], _same),
    **dict.fromkeys(["Dropout", "GeneralDropout", "SpecAugmentTimeMask"], _same),
    **dict.fromkeys(["Pnorm", "ElementwiseProduct", "SumBlock"], _grouped),
    **dict.fromkeys(["Affine", "NaturalGradientAffine", "FixedAffine", "Tdnn"], _affine),
    **dict.fromkeys(["BlockAffine", "RepeatedAffine", "NaturalGradientRepeatedAffine"], _affine),
    **dict.fromkeys(["PerElementScale", "NaturalGradientPerElementScale"], _per_element("Params")),
    "BatchNorm": _batch_norm,
    "Composite": _composite,
    "Constant": lambda component: (component["Output"].size,) * 2,
    "ConstantFunction": lambda component: (component["InputDim"], component["Output"].size),
    "Convolution": _convolution,
    "DropoutMask": lambda component: (component["OutputDim"],) * 2,
    "FixedBias": _per_element("Bias"),
    "FixedScale": _per_element("Scales"),
    "GruNonlinearity": _gru,
    "Linear": lambda component: component["Params"].shape[::-1],
    "LstmNonlinearity": _lstm,
    "Maxpooling": _max_pooling,
    "Normalize": _normalize,
    "OutputGruNonlinearity": _output_gru,
    "PerElementOffset": _per_element("Offsets"),
    "Permute": _permute,
    "RestrictedAttention": _attention,
    "ScaleAndOffset": _per_element("Scales", "Offsets"),
    "StatisticsExtraction": _extraction,
    "StatisticsPooling": _pooling,
    "SumGroup": _sum_group,
    "TimeHeightConvolution": _time_height,
}
