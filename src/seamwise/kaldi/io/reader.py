"""Reading Kaldi's binary and text encodings, which hold the same items in the same order.

In binary, a number is a size byte and a little-endian value, and an array is a type token, its
sizes and its data. In text, arrays stand between brackets, with one matrix row to a line.
"""

import io
import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from seamwise.errors import SeamwiseError
from seamwise.kaldi.io.compressed import decompress

Floats = NDArray[np.float32]
Parsed = TypeVar("Parsed")

BINARY_MARK = b"\0B"
MAX_TOKEN_BYTES = 10_000
MAX_LINE_BYTES = 1 << 24
_PIPE_BLOCK_BYTES = 1 << 24
_ELEMENT_TYPES = {"F": "<f4", "D": "<f8"}
_SPACE, _NOT_SPACE = re.compile(rb"\s"), re.compile(rb"\S")
_LINE_END, _ARRAY_END = re.compile(rb"[\r\n]"), re.compile(rb"[\]<\[]")


class Reader:
    """Reads items from `stream`. `size` is the length of a file, or None for a pipe."""

    def __init__(self, stream: "io.BufferedReader[Any]", size: int | None) -> None:
        self.binary = False
        self.offset = 0
        self._stream = stream
        self._size = size
        self._line: int | None = 1

    @classmethod
    def of_bytes(cls, data: bytes) -> "Reader":
        return cls(io.BufferedReader(io.BytesIO(data)), len(data))

    def place(self) -> str:
        return f"byte {self.offset}" if self.binary or self._line is None else f"line {self._line}"

    def error(self, cause: str) -> SeamwiseError:
        return SeamwiseError(f"{self.place()}: {cause}")

    def seek(self, offset: int) -> None:
        if self._size is None or offset > self._size:
            raise SeamwiseError(f"offset {offset} lies beyond the end of the file")
        self.offset, self._line = self._stream.seek(offset), None

    @property
    def is_seekable(self) -> bool:
        return self._size is not None

    def peek(self) -> bytes:
        """The next byte, or none at the end."""
        return self._stream.peek(1)[:1]

    def at_end(self) -> bool:
        self._until(_NOT_SPACE)
        return not self.peek()

    def skip_byte_order_mark(self) -> None:
        if self.offset == 0 and self._stream.peek(3).startswith(b"\xef\xbb\xbf"):
            self.take(3)

    def begin_object(self) -> None:
        """Learn from its first bytes whether the next object is binary or text."""
        self.skip_byte_order_mark()
        self.binary = self.peek() == BINARY_MARK[:1]
        if self.binary and self.take(2) != BINARY_MARK:
            raise self.error("this is not Kaldi data")

    def take(self, count: int) -> bytes:
        if count < 0:
            raise self.error("a size is negative; the file is corrupt")
        if self._size is not None and count > self._size - self.offset:
            raise self.error(
                f"{count} bytes should follow, but only {self._size - self.offset} do; "
                "the file is truncated or corrupt"
            )
        # A pipe's length is unknown, so memory is taken only as data really arrives.
        block = count if self._size is not None else _PIPE_BLOCK_BYTES
        pieces, missing = [], count
        while missing and (piece := self._stream.read(min(missing, block))):
            pieces.append(piece)
            missing -= len(piece)
        if missing:
            raise self.error(f"the data ends {missing} bytes early; it is truncated or corrupt")
        return self._consumed(b"".join(pieces))

    def _consumed(self, data: bytes) -> bytes:
        self.offset += len(data)
        if self._line is not None and not self.binary:
            self._line += data.count(b"\n")
        return data

    def _until(self, stop: re.Pattern[bytes], limit: int | None = None) -> bytes:
        """Everything before the next byte that matches `stop`."""
        data = bytearray()
        while ahead := self._stream.peek(1):
            match = stop.search(ahead)
            data += self._stream.read(match.start() if match else len(ahead))
            if limit and len(data) > limit:
                raise self.error(f"a word or line is longer than {limit} bytes")
            if match:
                break
        return self._consumed(bytes(data))

    def line(self) -> str:
        if not self.peek():
            raise self.error("the file ends early; it is truncated")
        text = self._until(_LINE_END, MAX_LINE_BYTES).decode(errors="surrogateescape")
        if self._consumed(self._stream.read(1)) == b"\r" and self.peek() == b"\n":
            self.take(1)
        return text.strip()

    def token(self) -> str:
        """The next word. One space after it is consumed too, since binary data may follow."""
        if self.at_end():
            raise self.error("the file ends early; it is truncated")
        word = self._until(_SPACE, MAX_TOKEN_BYTES).decode(errors="surrogateescape")
        if self.peek() in (b" ", b"\t"):
            self.take(1)
        return word

    def expect(self, *tokens: str) -> str:
        """The next word, which must be one of `tokens`."""
        if (found := self.token()) not in tokens:
            raise self.error(f"expected {' or '.join(tokens)}, found {found[:40]!r}")
        return found

    def _parsed(self, parse: Callable[[], Parsed], expected: str) -> Parsed:
        try:
            with np.errstate(over="ignore"):
                return parse()
        except SeamwiseError:
            raise
        except (ValueError, OverflowError) as error:
            raise self.error(f"expected {expected} ({str(error)[:80]})") from None

    def integer(self) -> int:
        if not self.binary:
            return self._parsed(lambda: int(np.int32(self.token())), "an integer")
        if self.take(1) != b"\4":
            raise self.error("expected an integer; the file is corrupt")
        return int(self.raw("<i4", 1)[0])

    def real(self) -> float:
        if not self.binary:
            return self._parsed(lambda: float(self.token()), "a number")
        size = self.take(1)[0]
        if size not in (4, 8):
            raise self.error("expected a number; the file is corrupt")
        return float(self.raw(f"<f{size}", 1)[0])

    def boolean(self) -> bool:
        if self.at_end() or (letter := self.take(1)) not in (b"T", b"F"):
            raise self.error("expected T or F")
        return letter == b"T"

    def raw(self, element: DTypeLike, count: int) -> NDArray[Any]:
        return np.frombuffer(self.take(count * np.dtype(element).itemsize), element)

    def sized_integers(self, count: int) -> NDArray[np.int32]:
        """`count` integers in a row, each stored as `integer` reads it."""
        if not self.binary:
            return np.array([self.integer() for _ in range(count)], np.int32)
        items = self.raw([("size", "u1"), ("value", "<i4")], count)
        if (items["size"] != 4).any():
            raise self.error("expected integers; the file is corrupt")
        return np.array(items["value"])

    def _bracketed(self) -> str:
        if self.at_end() or self.take(1) != b"[":
            raise self.error("expected a vector or matrix, which begins with [")
        inside = self._until(_ARRAY_END)
        if self.peek() != b"]":
            raise self.error(
                "a vector or matrix has no closing ]; the file is truncated or corrupt"
            )
        self.take(1)
        return inside.decode(errors="replace")

    def integers(self, width: int = 1) -> NDArray[np.int32]:
        """A vector of integers, or with `width` 2 an [n, 2] array of pairs."""
        shape = (-1,) if width == 1 else (-1, width)
        if self.binary:
            return self.raw("<i4", self.integer() * width).reshape(shape)
        words = self._bracketed().replace(",", " ").split()
        return self._parsed(lambda: np.array(words, np.int32).reshape(shape), "integers")

    def vector(self, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        if not self.binary:
            words = self._bracketed().split()
            return self._parsed(lambda: np.array(words, dtype), "numbers")
        element = _ELEMENT_TYPES[self.expect("FV", "DV")[0]]
        return _cast(self.raw(element, self.integer()), dtype)

    def packed_matrix(self, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """A symmetric matrix, stored as its lower triangle."""
        if self.binary:
            element = _ELEMENT_TYPES[self.expect("FP", "DP")[0]]
            rows = abs(self.integer())
            values = self.raw(element, rows * (rows + 1) // 2)
        else:
            values = self.vector(dtype)
            rows = int(np.sqrt(2 * values.size))
            if values.size != rows * (rows + 1) // 2:
                raise self.error(f"{values.size} numbers do not fill a triangle")
        matrix = np.zeros((rows, rows), dtype)
        lower = np.tril_indices(rows)
        matrix[lower] = matrix[lower[::-1]] = values
        return matrix

    def matrix(self, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        if not self.binary:
            lines = re.split(r"[\r\n;]", self._bracketed())
            rows = self._parsed(lambda: [np.array(x.split(), dtype) for x in lines], "numbers")
            rows = [row for row in rows if row.size]
            if len({row.size for row in rows}) > 1:
                raise self.error("the rows of a matrix differ in length")
            return np.stack(rows) if rows else np.zeros((0, 0), dtype)
        kind = self.expect("FM", "DM", "CM", "CM2", "CM3")
        if kind.startswith("C"):
            least, spread = self.raw("<f4", 2)
            shape = self._shape(*map(int, self.raw("<i4", 2)))
            return _cast(decompress(kind, least, spread, shape, self.raw), dtype)
        shape = self._shape(self.integer(), self.integer())
        return _cast(self.raw(_ELEMENT_TYPES[kind[0]], shape[0] * shape[1]).reshape(shape), dtype)

    def _shape(self, rows: int, columns: int) -> tuple[int, int]:
        if rows < 0 or columns < 0:
            raise self.error(f"a matrix of {rows} by {columns} is impossible; the file is corrupt")
        return (rows, columns) if rows and columns else (0, 0)


def _cast(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(dtype, copy=False)
