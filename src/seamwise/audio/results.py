"""Storing matrices that arrive in pieces, without holding them in memory."""

import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from seamwise.errors import SeamwiseError
from seamwise.files import atomic_file
from seamwise.kaldi.io.reader import Floats
from seamwise.kaldi.io.tables import write_table
from seamwise.runtime.session import Arrays


class Spool:
    """Rows gathered in a scratch file, since every format states their number first."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.rows = self.columns = 0

    def append(self, rows: Floats) -> None:
        self.rows, self.columns = self.rows + len(rows), rows.shape[1]
        self._file.write(np.ascontiguousarray(rows, "<f4").reshape(-1).data)

    def mapped(self) -> Floats:
        self._file.flush()
        return np.memmap(self._file, "<f4", "r", shape=(self.rows, self.columns))

    def write_npy(self, file: IO[bytes]) -> None:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1, self.rows, self.columns)}
        np.lib.format.write_array_header_1_0(file, header)
        self._file.seek(0)
        shutil.copyfileobj(self._file, file, 1 << 20)


Store = Callable[[str, Spool], None]


@contextmanager
def spooled(pieces: Iterable[Arrays]) -> Iterator[dict[str, Spool]]:
    with ExitStack() as closing:
        spools: dict[str, Spool] = {}
        for piece in pieces:
            for name, rows in piece.items():
                if name not in spools:
                    spools[name] = Spool(closing.enter_context(TemporaryFile()))
                spools[name].append(rows)
        yield spools


@contextmanager
def archive_store(wspecifier: str) -> Iterator[Store]:
    with write_table(wspecifier) as write:
        yield lambda key, spool: write(key, spool.mapped())


@contextmanager
def numpy_store(path: Path) -> Iterator[Store]:
    """An .npz, or an .npy if the name asks for one."""
    with atomic_file(path) as file, ExitStack() as closing:
        is_npy = path.suffix.lower() == ".npy"
        archive = None if is_npy else closing.enter_context(zipfile.ZipFile(file, "w"))

        def store(name: str, spool: Spool) -> None:
            if archive:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    spool.write_npy(entry)
            elif file.tell():
                raise SeamwiseError(f"{path}: an .npy cannot hold several arrays; name an .npz")
            else:
                spool.write_npy(file)

        yield store
