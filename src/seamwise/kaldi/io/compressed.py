"""Kaldi's three compressed matrix forms."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# CM spreads a byte's values over a column's quantiles 0, 25, 75 and 100 at these codes.
_QUANTILE_CODES = np.array([0, 64, 192, 255])
_SEGMENT_OF_CODE = np.searchsorted(_QUANTILE_CODES[1:], np.arange(256))


def decompress(
    kind: str,
    least: np.float32,
    spread: np.float32,
    shape: tuple[int, int],
    read: Callable[[str, int], NDArray[Any]],
) -> NDArray[np.float32]:
    """`read(element type, count)` supplies the data that follows the header."""
    rows, columns = shape

    def scaled(element: str, count: int) -> NDArray[np.float32]:
        step = np.float32(spread / np.iinfo(element).max)
        return least + step * read(element, count).astype(np.float32)

    with np.errstate(over="ignore", invalid="ignore"):
        if kind != "CM":
            return scaled("<u2" if kind == "CM2" else "u1", rows * columns).reshape(shape)
        quantiles = scaled("<u2", 4 * columns).reshape(columns, 4)
        codes = read("u1", rows * columns).reshape(columns, rows).T
        segment, column = _SEGMENT_OF_CODE[codes], np.arange(columns)
        share = (codes - _QUANTILE_CODES[segment]) / np.diff(_QUANTILE_CODES)[segment]
        low, high = quantiles[column, segment], quantiles[column, segment + 1]
        return np.ascontiguousarray(low + (high - low) * share, np.float32)
