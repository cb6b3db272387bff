"""Options for pictures as input: pre-processing and regions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from seamwise.cli import options

if TYPE_CHECKING:
    from seamwise.vision.preprocessing import Preprocessing
    from seamwise.vision.regions import Regions

Command = Callable[..., None]


@dataclass(frozen=True)
class PictureOptions:
    mean: tuple[float, ...] | Path | None = None
    scale: tuple[float, ...] | None = None
    rgb: bool | None = None
    resize: bool = False
    regions: tuple[tuple[float, float, float], ...] = ()
    region_file: Path | None = None

    @property
    def given(self) -> bool:
        """Whether the user set any of them."""
        return self != PictureOptions()

    @property
    def has_preprocessing(self) -> bool:
        return (self.mean, self.scale, self.rgb) != (None, None, None)

    @property
    def wanted_regions(self) -> Regions:
        return self.region_file or self.regions

    def preprocessing(self) -> Preprocessing:
        from seamwise.vision.preprocessing import Preprocessing, per_channel, read_mean

        mean = read_mean(self.mean) if isinstance(self.mean, Path) else per_channel(self.mean or 0)
        return Preprocessing(mean, per_channel(self.scale or 1), bool(self.rgb))


def _numbers(text: str) -> tuple[float, ...] | None:
    """Finite numbers or fractions between commas, or None."""
    try:
        fractions = [part.partition("/") for part in text.strip("()[] ").split(",")]
        numbers = tuple(float(top) / float(bottom if bar else 1) for top, bar, bottom in fractions)
    except (ValueError, ZeroDivisionError):
        return None
    return numbers if all(math.isfinite(n) and abs(n) < 1e30 for n in numbers) else None


def _mean(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    if (numbers := _numbers(text)) is None and not Path(text).is_file():
        raise click.BadParameter(f"{text!r} is neither a file nor numbers like 104,117,123")
    return numbers or Path(text)


def _scale(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    if (numbers := _numbers(text)) is None or min(map(abs, numbers)) < 1e-30:
        raise click.BadParameter(f"{text!r} is not a factor like 0.017 or 1/255")
    return numbers


def parse_regions(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Any:
    for text in texts:
        if len(_numbers(text) or ()) != 3:
            raise click.BadParameter(f"{text!r} is not a centre and an angle like 320,240,15")
    return tuple(map(_numbers, texts))


def region_option(*, required: bool = False) -> Callable[[Command], Command]:
    return click.option(
        "--roi",
        "regions",
        multiple=True,
        required=required,
        callback=parse_regions,
        metavar="X,Y,THETA",
        help="A region's centre in pixels and its clockwise angle in degrees; may be repeated.",
    )


_PREPROCESSING = {
    "mean": click.option(
        "--mean",
        callback=_mean,
        metavar="VALUES|FILE",
        help="Subtract this from the pixels: 104,117,123, or a .binaryproto.",
    ),
    "scale": click.option(
        "--scale", callback=_scale, metavar="FACTOR", help="Then multiply by this: 0.017, 1/255."
    ),
    "rgb": click.option(
        "--rgb/--bgr", default=None, help="The network's channel order.  [default: bgr]"
    ),
}
_CUTTING = {
    "resize": click.option(
        "--resize", is_flag=True, help="Resize pictures to the declared size, even if they fit."
    ),
    "regions": region_option(),
    "region_file": click.option(
        "--rois",
        "region_file",
        type=options.FILE,
        metavar="FILE.csv",
        help="Regions that differ by frame, in the columns frame,x,y,theta.",
    ),
}


def _gathering(command: Command, decorators: dict[str, Any]) -> Command:
    @wraps(command)
    def gathered(**arguments: Any) -> None:
        pictures = PictureOptions(**{name: arguments.pop(name) for name in decorators})
        if pictures.resize + bool(pictures.regions) + bool(pictures.region_file) > 1:
            raise click.UsageError("give only one of --resize, --roi and --rois")
        command(pictures=pictures, **arguments)

    for decorator in reversed(decorators.values()):
        decorator(gathered)
    return gathered


def preprocessing_options(command: Command) -> Command:
    """Add --mean, --scale and --rgb, and pass them to `command` as its one argument `pictures`."""
    return _gathering(command, _PREPROCESSING)


def picture_options(command: Command) -> Command:
    """Like `preprocessing_options`, with --resize, --roi and --rois as well."""
    return _gathering(command, _PREPROCESSING | _CUTTING)
