"""NumPy files as inputs and outputs. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from tokenize import TokenError

import numpy as np

from seamwise.errors import SeamwiseError
from seamwise.files import atomic_file
from seamwise.runtime.session import Arrays

ARRAY_SUFFIXES = (".npz", ".npy")
_UNREADABLE = (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: Path, input_names: Callable[[], Iterable[str]]) -> Arrays:
    """An .npz by its keys, or an .npy, memory-mapped, as the model's only input."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            with loaded:
                return dict(loaded)
    except _UNREADABLE:
        raise SeamwiseError(f"{path}: not a whole .npz or .npy file of numbers") from None
    names = list(input_names())
    if len(names) != 1:
        raise SeamwiseError(f"{path}: holds one array; give an .npz with {', '.join(names)}")
    return {names[0]: loaded}


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Write an .npz, or an .npy if the name asks for one."""
    as_one_array = path.suffix.lower() == ".npy"
    if as_one_array and len(arrays) != 1:
        raise SeamwiseError(f"{path}: an .npy cannot hold {len(arrays)} arrays; name an .npz")
    with atomic_file(path) as file:
        if as_one_array:
            np.save(file, *arrays.values(), allow_pickle=False)
            return
        # np.savez takes names as keywords, so it cannot store an output called "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array, allow_pickle=False)


def summary(name: str, array: np.ndarray) -> str:
    line = f"{name}: {'x'.join(map(str, array.shape)) or 'scalar'} {array.dtype}"
    if array.size and array.dtype.kind in "fiu":
        line += f", min {array.min():.4g}, mean {array.mean():.4g}, max {array.max():.4g}"
    return line
