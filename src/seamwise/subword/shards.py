"""Samples as text, for toolkits that read only files."""

import gzip
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from seamwise.errors import SeamwiseError
from seamwise.files import PathLike, atomic_folder
from seamwise.progress import progress_bar
from seamwise.subword.batch import as_rows
from seamwise.subword.chunking import BLOCK_LINES
from seamwise.subword.manifest import read_versioned
from seamwise.subword.sampler import Sampler
from seamwise.subword.text import (
    is_standard_stream,
    read_blocks,
    read_lines,
    require_aligned,
    require_regular_files,
)

FORMAT, VERSION = "seamwise-shards", 1
MANIFEST = "shards.json"


def sampled_text(sampler: Sampler, text: PathLike, epoch: int, as_ids: bool) -> Iterator[bytes]:
    """One line out for each line in, as pieces or ids with spaces between, a block at a time."""
    numerals = np.array(list(map(str, range(len(sampler.processor) * as_ids))), object)
    done = 0
    for lines in _blocks(text, sampler._threads):
        indices = np.arange(done, done + len(lines))
        if as_ids:
            batch = sampler.sample(lines, epoch, indices)
            rows = as_rows(numerals[batch.ids], batch.offsets)
        else:
            rows = sampler.pieces(lines, epoch, indices)
        yield ("\n".join(map(" ".join, rows)) + "\n").encode()
        done += len(lines)


def _blocks(text: PathLike, threads: int) -> Iterator[list[str]]:
    if is_standard_stream(text) and threads == 1:  # Its writer may be waiting for each answer.
        return filter(None, read_blocks(text))
    lines = read_lines(text)
    return iter(lambda: list(islice(lines, BLOCK_LINES * threads)), [])


def write_shards(
    texts: Sequence[PathLike],
    samplers: Sequence[Sampler],
    folder: Path,
    epochs: range,
    as_ids: bool,
    compress: bool,
) -> list[str]:
    """Write FOLDER/EPOCH/NAME for each epoch and text, and return those paths within the folder."""
    require_regular_files(texts)
    line_counts = [sum(map(len, read_blocks(text))) for text in texts]
    require_aligned(texts, line_counts)
    names = [name + ".gz" * compress for name in _distinct_names(texts)]
    files = []
    with (
        atomic_folder(folder, marker=MANIFEST, stale=_earlier_files(folder)) as scratch,
        progress_bar("Sampling", len(epochs) * sum(line_counts)) as advance,
    ):
        for epoch in epochs:
            (scratch / f"{epoch:03}").mkdir()
            for text, sampler, name in zip(texts, samplers, names, strict=True):
                files.append(f"{epoch:03}/{name}")
                path = scratch / files[-1]
                with gzip.GzipFile(path, "wb", 3, mtime=0) if compress else path.open("wb") as file:
                    for block in sampled_text(sampler, text, epoch, as_ids):
                        file.write(block)
                        advance(block.count(b"\n"))
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "lines": line_counts[0],
            "sides": list(map(_describe_side, texts, samplers)),
            "files": files,
        }
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    return files


def _describe_side(text: PathLike, sampler: Sampler) -> dict[str, Any]:
    return {
        "text": str(text),
        "model_sha256": sampler._model.digest,
        "sampler": sampler._describe(),
    }


def _distinct_names(texts: Sequence[PathLike]) -> list[str]:
    names = [path.stem if path.suffix.lower() == ".gz" else path.name for path in map(Path, texts)]
    if len(set(names)) == len(names):
        return names
    return [f"{side}.{name}" for side, name in enumerate(names)]


def _earlier_files(folder: Path) -> set[str]:
    """The copies that an earlier run left here. They must not be mistaken for this run's."""
    if not (folder / MANIFEST).is_file():
        return set()
    files = read_versioned(folder / MANIFEST, FORMAT, VERSION).get("files")
    if not isinstance(files, list):
        raise SeamwiseError(f"{folder / MANIFEST}: lacks its list of files")
    present = {path.relative_to(folder).as_posix() for path in folder.glob("[0-9]*/*")}
    return present.intersection(map(str, files))
