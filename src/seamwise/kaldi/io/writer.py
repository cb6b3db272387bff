"""Writing the encodings that `reader` describes."""

from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from seamwise.kaldi.io.reader import BINARY_MARK


def _decimals(values: Iterable[Any]) -> str:
    # NumPy prints the fewest digits that read back as the same float32, so text loses nothing.
    return " ".join(str(value).removesuffix(".0") for value in values)


class Writer:
    def __init__(self, stream: IO[bytes], binary: bool) -> None:
        self.binary = binary
        self._stream = stream

    def text(self, text: str) -> None:
        self._stream.write(text.encode(errors="surrogateescape"))

    def begin_object(self) -> None:
        if self.binary:
            self._stream.write(BINARY_MARK)

    def token(self, word: str) -> None:
        self.text(f"{word} ")

    def end_line(self) -> None:
        """A line break that only text has."""
        if not self.binary:
            self.text("\n")

    def _sized(self, value: Any, element: str) -> None:
        data = np.array(value, element).tobytes()
        self._stream.write(bytes([len(data)]) + data)

    def integer(self, value: int) -> None:
        if self.binary:
            self._sized(value, "<i4")
        else:
            self.token(str(value))

    def real(self, value: float) -> None:
        # Kaldi reads either width wherever it expects a number.
        with np.errstate(over="ignore"):
            is_single = float(np.float32(value)) == value
        if self.binary:
            self._sized(value, "<f4" if is_single else "<f8")
        else:
            self.token(_decimals([np.float32(value) if is_single else value]))

    def boolean(self, value: bool) -> None:
        self.text(("T" if value else "F") + ("" if self.binary else " "))

    def integers(self, values: NDArray[Any]) -> None:
        """A vector of integers, or an [n, 2] array of pairs."""
        if self.binary:
            self.integer(len(values))
            self._stream.write(values.astype("<i4").tobytes())
        else:
            items = (",".join(map(str, np.atleast_1d(item))) for item in values)
            self.text(f"[ {' '.join(items)} ]\n")

    def array(self, values: NDArray[Any]) -> None:
        """A vector or a matrix of float32."""
        values = np.ascontiguousarray(values, "<f4")
        if self.binary:
            self.token("FV" if values.ndim == 1 else "FM")
            for size in values.shape:
                self.integer(size if values.size else 0)
            self._stream.write(values.reshape(-1).data)
        elif values.ndim == 1 or not values.size:
            self.text(f" [ {_decimals(values.flat)} ]\n")
        else:
            self.text(" [")
            for row in values:
                self.text(f"\n  {_decimals(row)} ")
            self.text("]\n")
