"""NumPy files as inputs and outputs. Nothing is ever unpickled."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

from seamwise.errors import SeamwiseError
from seamwise.files import atomic_file
from seamwise.runtime.session import Arrays

ARRAY_SUFFIXES = (".npz", ".npy")
# NumPy evaluates a header as a Python literal. A locked or unknown zip gives a RuntimeError.
_BAD_HEADER = (ValueError, TypeError, OverflowError, MemoryError, SyntaxError, TokenError)
_BAD_ZIP = (EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def read_arrays(path: Path, input_names: Callable[[], Iterable[str]]) -> Arrays:
    """An .npz by its keys, or an .npy, memory-mapped, as the model's only input."""
    path.open("rb").close()  # A missing or forbidden file is reported as such.
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            with loaded:
                arrays = dict(loaded)
            if not all(isinstance(entry, np.ndarray) for entry in arrays.values()):
                raise ValueError("a zip of other files")
            return arrays
    except (*_BAD_HEADER, *_BAD_ZIP):
        raise SeamwiseError(f"{path}: not a whole .npz or .npy file of numbers") from None
    names = list(input_names())
    if len(names) != 1:
        raise SeamwiseError(f"{path}: holds one array; give an .npz with {', '.join(names)}")
    return {names[0]: loaded}


@contextmanager
def array_writer(path: Path) -> Iterator[Callable[[str, np.ndarray], None]]:
    """Yield a function that adds a named array to an .npz, so that none has to wait in memory."""
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:

        def write(name: str, array: np.ndarray) -> None:
            if not name.isprintable():
                raise SeamwiseError(f"{name!r} cannot be a key in an .npz: not plain UTF-8 text")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)

        yield write


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Write an .npz, or an .npy if the name asks for one."""
    if path.suffix.lower() != ".npy":
        with array_writer(path) as write:
            for name, array in arrays.items():
                write(name, array)
        return
    if len(arrays) != 1:
        raise SeamwiseError(f"{path}: an .npy cannot hold {len(arrays)} arrays; name an .npz")
    with atomic_file(path) as file:
        np.save(file, next(iter(arrays.values())), allow_pickle=False)


def summary(name: str, array: np.ndarray) -> str:
    line = f"{name}: {'x'.join(map(str, array.shape)) or 'scalar'} {array.dtype}"
    if array.size and array.dtype.kind in "fiu":
        line += f", min {array.min():.4g}, mean {array.mean():.4g}, max {array.max():.4g}"
    return line
