"""Which regions to cut from which frame: the same from each, or as a CSV file lists them."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from seamwise.errors import SeamwiseError, located
from seamwise.files import read_text
from seamwise.vision.frames import Frame

Roi = tuple[float, float, float]
COLUMNS = ("frame", "x", "y", "theta")


@dataclass(frozen=True)
class Region:
    """`place` orders the results: it is the line of the CSV file, or a running number."""

    place: int
    roi: Roi


def the_same_in_each(
    frames: Iterable[Frame], rois: Sequence[Roi]
) -> Iterator[tuple[Frame, list[Region]]]:
    for number, frame in enumerate(frames):
        yield frame, [Region(number * len(rois) + k, roi) for k, roi in enumerate(rois)]


def as_listed(frames: Iterable[Frame], path: Path) -> Iterator[tuple[Frame, list[Region]]]:
    """The frames that the file names, by file name or by number counted from 0."""
    text = read_text(path)
    with located(path):
        waiting = _parse_table(text)
    has_frame_column = None not in waiting
    frame_count = 0
    for frame_count, frame in enumerate(frames, 1):
        if not has_frame_column and frame_count > 1:
            raise SeamwiseError(f"{path}: several frames need the columns {','.join(COLUMNS)}")
        keys = (frame.name, str(frame_count - 1), None)
        if regions := [region for key in keys for region in waiting.pop(key, [])]:
            yield frame, regions
        if has_frame_column and not waiting:
            return
    for key, regions in waiting.items():
        raise SeamwiseError(
            f"{path}: line {regions[0].place}: there is no frame {key!r}; "
            f"give a file's name, or a number from 0 to {frame_count - 1}"
        )


def _parse_table(text: str) -> dict[str | None, list[Region]]:
    reader = csv.reader(io.StringIO(text), skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise SeamwiseError(f"line {reader.line_num}: {error}") from None
    rows = [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("#")]
    header = [cell.lower() for cell in rows[0][1]] if rows else []
    if "x" in header:
        if missing := [name for name in COLUMNS[1:] if name not in header]:
            raise SeamwiseError(f"line {rows[0][0]}: there is no column {missing[0]!r}")
        del rows[0]
    else:
        header = list(COLUMNS[1:] if len(header) == 3 else COLUMNS)
    if not rows:
        raise SeamwiseError("lists no regions")
    table: dict[str | None, list[Region]] = defaultdict(list)
    for line, cells in rows:
        with located(f"line {line}"):
            if len(cells) != len(header):
                raise SeamwiseError(f"expected {','.join(header)}, separated by commas")
            row = dict(zip(header, cells, strict=True))
            x, y, theta = (_number(name, row[name]) for name in COLUMNS[1:])
            table[_frame_key(row.get("frame"))].append(Region(line, (x, y, theta)))
    return table


def _frame_key(cell: str | None) -> str | None:
    if cell is None:
        return None
    # Windows paths accept either slash.
    return cell.lstrip("0") or "0" if cell.isdecimal() else PureWindowsPath(cell).name


def _number(column: str, cell: str) -> float:
    try:
        if math.isfinite(value := float(cell)):
            return value
    except ValueError:
        pass
    raise SeamwiseError(f"{column} must be a number, not {cell!r}")
