"""A step's values in the graph, and the operations that descriptors are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby

import onnx_ir as ir

from seamwise.graph.builder import GraphBuilder


@dataclass(frozen=True)
class Frames:
    """`value` is [batch, time, dim], or between convolutions [batch, filters, time, height].

    A `steady` value has one frame, which stands for all. `defined` is a boolean [.., time, 1],
    or None if every frame is defined; `zeroed` says that the undefined ones hold zeros.
    """

    value: ir.Value
    dim: int
    steady: bool = False
    filters: int = 0
    defined: ir.Value | None = None
    zeroed: bool = False

    @property
    def time_axis(self) -> int:
        return 2 if self.filters else 1

    def mapped(self, value: ir.Value, dim: int | None = None) -> "Frames":
        """The result of a function of each frame."""
        return replace(self, value=value, dim=dim or self.dim, zeroed=False)


def as_rows(build: GraphBuilder, frames: Frames) -> Frames:
    if not frames.filters:
        return frames
    filters_last = build.op("Transpose", frames.value, perm=[0, 2, 3, 1])
    return replace(frames, value=reshape_rows(build, filters_last, frames.dim), filters=0)


def as_image(build: GraphBuilder, frames: Frames, filters: int) -> Frames:
    if frames.filters == filters:
        return frames
    blocks = reshape_rows(build, as_rows(build, frames).value, frames.dim // filters, filters)
    return replace(frames, value=build.op("Transpose", blocks, perm=[0, 3, 1, 2]), filters=filters)


def reshape_rows(build: GraphBuilder, value: ir.Value, *sizes: int) -> ir.Value:
    """Reshape each frame, and keep batch and time."""
    return build.op("Reshape", value, [0, 0, *sizes])


def pad_axis(
    build: GraphBuilder,
    value: ir.Value,
    rank: int,
    axis: int,
    before: int,
    after: int,
    mode: str = "constant",
) -> ir.Value:
    if not before and not after:
        return value
    pads = [0] * (2 * rank)
    pads[axis], pads[rank + axis] = before, after
    return build.op("Pad", value, pads, mode=mode)


def all_defined(build: GraphBuilder, parts: Sequence[Frames]) -> ir.Value | None:
    masks = [part.defined for part in parts if part.defined is not None]
    return reduce(lambda a, b: build.op("And", a, b), masks) if masks else None


def zero_filled(build: GraphBuilder, frames: Frames) -> Frames:
    """IfDefined: zeros wherever `frames` is undefined."""
    if frames.defined is not None and not frames.zeroed:
        frames = as_rows(build, frames)
        frames = frames.mapped(build.op("Where", frames.defined, frames.value, 0.0))
    return replace(frames, defined=None, zeroed=False)


def summed(build: GraphBuilder, parts: Sequence[Frames]) -> Frames:
    if len({part.filters for part in parts}) > 1:
        parts = [as_rows(build, part) for part in parts]
    total = reduce(lambda a, b: build.op("Add", a, b), [part.value for part in parts])
    steady = all(part.steady for part in parts)
    return Frames(total, parts[0].dim, steady, parts[0].filters, all_defined(build, parts))


def appended(build: GraphBuilder, parts: Sequence[Frames]) -> Frames:
    if len(parts) == 1:
        return parts[0]
    dim = sum(part.dim for part in parts)
    # Concat cannot broadcast, so steady parts are padded to the full width and added instead.
    blocks, column = [], 0
    runs = groupby(enumerate(parts), lambda item: item[0] if item[1].steady else None)
    for _, items in runs:
        run = [as_rows(build, part) for _, part in items]
        values, width = [part.value for part in run], sum(part.dim for part in run)
        value = build.op("Concat", *values, axis=2) if len(run) > 1 else values[0]
        value = pad_axis(build, value, 3, 2, column, dim - column - width)
        blocks.append(Frames(value, dim, run[0].steady, defined=all_defined(build, run)))
        column += width
    return summed(build, blocks)


def chosen(build: GraphBuilder, condition: ir.Value, first: Frames, second: Frames) -> Frames:
    """`first` in the frames where `condition` holds, and `second` in the others."""
    first, second = as_rows(build, first), as_rows(build, second)
    value = build.op("Where", condition, first.value, second.value)
    defined = None
    if first.defined is not None or second.defined is not None:
        sides = [(condition, first.defined), (build.op("Not", condition), second.defined)]
        cases = [side if mask is None else build.op("And", side, mask) for side, mask in sides]
        defined = build.op("Or", *cases)
    return Frames(value, first.dim, first.steady and second.steady, defined=defined)
