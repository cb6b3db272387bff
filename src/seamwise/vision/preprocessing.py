"""From pixels to a network's input, as Caffe's data layer does it: (pixel - mean) * scale."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seamwise.arrays import read_arrays
from seamwise.caffe import caffemodel
from seamwise.errors import SeamwiseError

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class PictureInput:
    """The input of a model that takes the picture. A size is None where none is declared."""

    name: str
    channels: int
    size: tuple[int, int] | None

    def required_size(self) -> tuple[int, int]:
        if self.size is None:
            raise SeamwiseError(
                f"input {self.name!r} declares no height and width; "
                f"give them, as in --shape {self.name}=1x{self.channels}x48x128"
            )
        return self.size


def picture_input(shapes: Mapping[str, tuple[int | str, ...]]) -> PictureInput:
    """The only input of the form N x C x H x W."""
    names = [name for name, shape in shapes.items() if len(shape) == 4]
    if len(names) != 1:
        listed = ", ".join(f"{name} ({'x'.join(map(str, s))})" for name, s in shapes.items())
        raise SeamwiseError(f"a picture needs one input of N x C x H x W; the model has {listed}")
    name = names[0]
    _, channels, height, width = shapes[name]
    if not isinstance(channels, int):
        raise SeamwiseError(
            f"input {name!r} declares no channels; give them, as in --shape {name}=1x3x48x128"
        )
    size = (height, width) if isinstance(height, int) and isinstance(width, int) else None
    return PictureInput(name, channels, size)


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """`mean` and `scale` are C x 1 x 1 or 1 x 1 x 1, in the network's channel order.

    `mean` may also be a whole picture, C x H x W. Frames are B, G, R, as OpenCV reads them;
    `rgb` says that the network takes R, G, B.
    """

    mean: Floats = field(default_factory=lambda: np.zeros((1, 1, 1), np.float32))
    scale: Floats = field(default_factory=lambda: np.ones((1, 1, 1), np.float32))
    rgb: bool = False

    @property
    def is_identity(self) -> bool:
        return not (self.rgb or self.mean.any() or (self.scale != 1).any())

    @property
    def has_mean_picture(self) -> bool:
        return self.mean.shape[1:] != (1, 1)

    @property
    def mean_averages(self) -> str:
        """Each channel's average, as --mean takes them."""
        return ",".join(f"{value:.5g}" for value in self.mean.mean((1, 2)))

    def channel_order(self, channels: int) -> list[int]:
        """The frame's channel for each of the network's. The order is its own inverse."""
        order = list(range(channels))
        return order[2::-1] + order[3:] if self.rgb and channels >= 3 else order

    def for_input(self, channels: int, size: tuple[int, int]) -> Preprocessing:
        """With one value for each channel, and a mean picture cut to `size` around its centre."""
        for option, values in (("--mean", self.mean), ("--scale", self.scale)):
            if len(values) not in (1, channels):
                raise SeamwiseError(
                    f"{option} has {len(values)} channels, but the model takes {channels}"
                )
        mean = self.mean
        if self.has_mean_picture:
            top, left = (
                (have - need) // 2 for have, need in zip(mean.shape[1:], size, strict=True)
            )
            if min(top, left) < 0:
                raise SeamwiseError(
                    f"the mean is {mean.shape[1]}x{mean.shape[2]}, smaller than the "
                    f"{size[0]}x{size[1]} input; give its averages instead: "
                    f"--mean {self.mean_averages}"
                )
            mean = mean[:, top : top + size[0], left : left + size[1]]
        return Preprocessing(
            np.broadcast_to(mean, (channels, *mean.shape[1:])).copy(),
            np.broadcast_to(self.scale, (channels, 1, 1)).copy(),
            self.rgb,
        )

    def apply(self, planes: NDArray[Any]) -> Floats:
        """N x C x H x W pixels, in the frame's channel order, to the network's input."""
        _, channels, height, width = planes.shape
        sized = self.for_input(channels, (height, width))
        ordered = planes[:, self.channel_order(channels)].astype(np.float32)
        return (ordered - sized.mean) * sized.scale


def per_channel(values: Any) -> Floats:
    return np.asarray(values, np.float32).reshape(-1, 1, 1)


def read_mean(path: Path) -> Floats:
    """A .binaryproto or .npy file, as C x H x W or C x 1 x 1."""
    if path.suffix.lower() == ".npy":
        mean = read_arrays(path, lambda: ["mean"]).popitem()[1]
    else:
        mean = caffemodel.read_mean(path)
    if mean.ndim == 4 and len(mean) == 1:
        mean = mean[0]
    if mean.ndim > 3 or not mean.size or mean.dtype.kind not in "uif":
        raise SeamwiseError(f"{path}: a mean is C x H x W numbers, not of shape {mean.shape}")
    if not np.isfinite(mean).all():
        raise SeamwiseError(f"{path}: the mean holds values that are not finite")
    return per_channel(mean) if mean.ndim < 2 else np.array(mean, np.float32, ndmin=3)
