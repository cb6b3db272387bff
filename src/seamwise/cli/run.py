"""`seamwise run`: chooses how to read the input, and how to cut it."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from seamwise.cli import options
from seamwise.cli.picture_options import PictureOptions, picture_options

if TYPE_CHECKING:
    from seamwise.model import Model
    from seamwise.runtime.session import Arrays
    from seamwise.source import Runner

AUDIO_SUFFIXES = (".wav", ".flac")
KALDI_SPECIFIER = re.compile(r"([a-z]+,)*(ark|scp)(,[a-z]+)*:")


@click.command()
@options.model
@click.argument("data", metavar="INPUT")
@click.option(
    "-o", "--output", required=True, metavar="PATH", help="An .npz, an .npy or a Kaldi wspecifier."
)
@click.option("--chunk", type=click.IntRange(1), metavar="N", help="Stream N input frames at once.")
@click.option("--axis", type=int, default=1, show_default=True, help="The input axis to stream.")
@click.option("--tile", type=options.Size(2), metavar="HxW", help="Work in tiles of input pixels.")
@click.option("--ivectors", metavar="RSPECIFIER", help="nnet3: one i-vector for each utterance.")
@click.option(
    "--int8", is_flag=True, help="Use 8-bit weights, and print the error that they cause."
)
@picture_options
@options.threads
@options.device
def run(
    data: str,
    output: str,
    chunk: int | None,
    axis: int,
    tile: tuple[int, int] | None,
    ivectors: str | None,
    int8: bool,
    pictures: PictureOptions,
    **loading: Any,
) -> None:
    """Run MODEL on INPUT: whole, in chunks or in tiles, with the same result.

    INPUT is an .npz or .npy, an image, a folder of images, a video, an audio file, or a Kaldi
    rspecifier such as ark:feats.ark. For a Vosk or Kaldi model folder it may also be a folder of
    audio files or a wav.scp.
    """
    from seamwise.arrays import ARRAY_SUFFIXES, read_arrays, summary, write_arrays
    from seamwise.model import load

    if chunk and tile:
        raise click.UsageError("give --chunk or --tile, not both")
    model = load(**loading)
    if int8:
        from seamwise.cli.int8 import with_measured_int8

        model = with_measured_int8(model)
    path, suffix = Path(data), Path(data).suffix.lower()
    evaluate = _evaluator(model, chunk, axis, tile)
    is_folder_model = model._source.format == "nnet3 folder"

    if KALDI_SPECIFIER.match(data) and not (is_folder_model and data.endswith("wav.scp")):
        from seamwise.cli.run_archive import run_archive

        run_archive(model, evaluate, data, ivectors, output)
        return
    if ivectors:
        raise click.UsageError("--ivectors goes with features given as an rspecifier")
    if is_folder_model and suffix not in ARRAY_SUFFIXES:
        from seamwise.cli.run_audio import run_audio

        run_audio(model, data, output, chunk)
        return
    if KALDI_SPECIFIER.match(output):
        raise click.UsageError("a Kaldi archive as output needs an rspecifier or audio as input")

    results: Arrays
    if suffix in AUDIO_SUFFIXES:
        from seamwise.cli.run_cuts import run_wave

        results = run_wave(model, path, chunk, axis)
    elif suffix in ARRAY_SUFFIXES and not pictures.given:
        feeds = read_arrays(path, model._source.input_shapes)
        if tile and Path(output).suffix.lower() == ".npy":
            from seamwise.cli.run_cuts import run_tiled_to_file

            run_tiled_to_file(model, feeds, tile, Path(output))
            return
        results = evaluate(feeds)
    else:
        from seamwise.cli.run_pictures import run_pictures

        results = run_pictures(model, evaluate, path, pictures)
    write_arrays(Path(output), results)
    for name, array in results.items():
        click.echo(summary(name, array))


def _evaluator(model: Model, chunk: int | None, axis: int, tile: tuple[int, int] | None) -> Runner:
    if chunk:
        from seamwise.cli.run_cuts import run_in_chunks

        return partial(run_in_chunks, model, chunk=chunk, axis=axis)
    return partial(model.run_tiled, tile=tile) if tile else model.run
