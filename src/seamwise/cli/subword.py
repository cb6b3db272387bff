"""`seamwise subword`: train a model, look at its samples, and write them for other toolkits."""

import gzip
import json
import logging
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from seamwise.cli import options
from seamwise.cli.subword_launch import launch
from seamwise.errors import SeamwiseError
from seamwise.files import atomic_file

logger = logging.getLogger(__name__)

ALPHA_HELP = "Unigram: sample with probabilities raised to this power, such as 0.2."
DROPOUT_HELP = "BPE: drop each merge with this probability, such as 0.1."


def _choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


model_argument = click.argument("model", metavar="SPM_MODEL", type=options.FILE)
text_argument = click.argument("text", type=options.FILE)
texts_argument = click.argument(
    "texts", metavar="TEXT...", type=options.FILE, nargs=-1, required=True
)
optional_output = click.option(
    "-o", "--output", type=options.FILE, help="A file to write, in place of standard output."
)
token_format = click.option(
    "--format", "token_format", type=_choice("pieces", "ids"), default="pieces"
)


def sampler_options(command: Any) -> Any:
    """What `Sampler` takes under the same names, apart from alpha and dropout."""
    for option in (
        options.threads,
        click.option("--seed", type=int, default=0),
        click.option(
            "--split-symbols",
            is_flag=True,
            help="Unigram: let user-defined symbols be split, as SentencePiece does.",
        ),
        click.option(
            "--dropout-rule",
            type=_choice("sentencepiece", "paper"),
            default="sentencepiece",
            help="BPE: under the paper's rule, dropped merges return after each merge.",
        ),
        click.option(
            "--nbest", type=int, default=-1, help="Unigram: among the n best (2 to 512), or all."
        ),
    ):
        command = option(command)
    return command


def sampling_options(command: Any) -> Any:
    command = sampler_options(command)
    command = click.option("--dropout", type=float, metavar="P", help=DROPOUT_HELP)(command)
    return click.option("--alpha", type=float, metavar="A", help=ALPHA_HELP)(command)


def _require_not_input(output: Path | None, inputs: Sequence[Path]) -> None:
    if output and output.is_file() and any(p.exists() and output.samefile(p) for p in inputs):
        raise SeamwiseError(f"{output}: is also an input; choose another name for the output")


def _write(blocks: Iterable[bytes], output: Path | None) -> None:
    if output is None or output == Path("-"):
        for block in blocks:
            sys.stdout.buffer.write(block)
            sys.stdout.buffer.flush()
        return
    with atomic_file(output) as file:
        if output.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 3, file, mtime=0) as packed:
                packed.writelines(blocks)
        else:
            file.writelines(blocks)


@click.group(context_settings={"show_default": True})
def subword() -> None:
    """Sample subword segmentations, reproducibly.

    Each TEXT is UTF-8 with one sentence a line, plain or .gz.
    """


subword.add_command(launch)


@contextmanager
def _stopping_at_once() -> Iterator[None]:
    """Python's own handlers would wait for SentencePiece's trainer, which can take an hour."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    caught = [number for number, handler in handlers.items() if callable(handler)]
    for number in caught:
        signal.signal(number, signal.SIG_DFL)
    try:
        yield
    finally:
        for number in caught:
            signal.signal(number, handlers[number])


def _trainer_options(ctx: Any, param: Any, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.lstrip("-").partition("=") for value in values]
    if not all(name and equals for name, equals, _ in pairs):
        raise click.BadParameter("give NAME=VALUE, as in split_digits=true")
    return {name.strip().replace("-", "_"): value for name, _, value in pairs}


@subword.command()
@texts_argument
@options.output("The model file to write, such as spm.model.")
@click.option("--vocab-size", type=int, default=8000, help="The number of pieces.")
@click.option("--type", "model_type", type=_choice("unigram", "bpe"), default="unigram")
@click.option(
    "--character-coverage",
    type=click.FloatRange(0.98, 1),
    default=0.9995,
    help="The share of the text whose characters get pieces.",
)
@click.option("--byte-fallback", is_flag=True, help="Spell other characters as bytes.")
@click.option(
    "--symbol", "symbols", multiple=True, help="A user-defined symbol, such as <2de>; repeatable."
)
@click.option("--max-lines", type=int, default=2_000_000, help="Train on at most so many lines.")
@click.option(
    "--set",
    "others",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_trainer_options,
    help="Any other option of SentencePiece's trainer; repeatable.",
)
@options.threads
def train(
    texts: tuple[Path, ...],
    output: Path,
    symbols: tuple[str, ...],
    others: dict[str, Any],
    **settings: Any,
) -> None:
    """Train one SentencePiece model on all the texts."""
    from seamwise.subword.training import train_model

    _require_not_input(output, texts)
    if symbols:
        settings["user_defined_symbols"] = list(dict.fromkeys(symbols))
    if taken := others.keys() & {"texts", "output", *settings}:
        raise click.UsageError(f"--set {min(taken)}: this has an option of its own")
    with _stopping_at_once():
        train_model(texts, output, **settings | others)
    logger.info("Wrote %s", output)


@subword.command()
@model_argument
@text_argument
@sampling_options
@click.option("--epoch", type=click.IntRange(0), default=0)
@click.option("--stream", type=int, default=0, help="0 for a source text, 1 for a target.")
@token_format
@optional_output
def sample(
    model: Path,
    text: Path,
    epoch: int,
    token_format: str,
    output: Path | None,
    threads: int | None,
    **settings: Any,
) -> None:
    """Segment each line of TEXT, or with - of standard input.

    Without --alpha or --dropout, this gives the best path.
    """
    from seamwise.subword.sampler import Sampler
    from seamwise.subword.shards import sampled_text

    _require_not_input(output, [model, text])
    sampler = Sampler(model, threads=threads or 1, **settings)
    _write(sampled_text(sampler, text, epoch, token_format == "ids"), output)


@subword.command()
@model_argument
@texts_argument
@options.output("The folder to write.")
@click.option("-n", "--copies", type=click.IntRange(1, 100_000), required=True, metavar="N")
@click.option("--epoch", type=click.IntRange(0), default=0, help="The epoch of the first copy.")
@click.option("--target-model", type=options.FILE, help="The model for texts after the first.")
@click.option(
    "--only", type=_choice("source", "target"), help="Sample one side; the other is the best path."
)
@sampling_options
@token_format
@click.option("--gzip", "compress", is_flag=True, help="Compress the copies.")
def shards(
    model: Path,
    texts: tuple[Path, ...],
    output: Path,
    copies: int,
    epoch: int,
    target_model: Path | None,
    only: str | None,
    token_format: str,
    compress: bool,
    threads: int | None,
    **settings: Any,
) -> None:
    """Write N sampled copies of aligned texts, the source first: one folder for each epoch."""
    from seamwise.subword.sampler import Sampler
    from seamwise.subword.shards import write_shards

    if settings["alpha"] is None and not settings["dropout"]:
        raise click.UsageError("give --alpha or --dropout, or all copies would be the same")
    if len(texts) == 1 and (target_model or only == "target"):
        raise click.UsageError("there is no target text")
    samplers = [
        Sampler(
            (target_model or model) if side else model,
            stream=side,
            threads=threads or 1,
            **(settings if only in (None, "target" if side else "source") else {}),
        )
        for side in range(len(texts))
    ]
    epochs = range(epoch, epoch + copies)
    files = write_shards(texts, samplers, output, epochs, token_format == "ids", compress)
    logger.info("Wrote %s to %s", output / files[0], output / files[-1])


@subword.command()
@click.argument("models", metavar="SPM_MODEL...", type=options.FILE, nargs=-1, required=True)
@click.option(
    "--format",
    "toolkit",
    type=_choice("onmt", "eole", "fairseq", "marian", "sockeye"),
    default="onmt",
)
@optional_output
def vocab(models: tuple[Path, ...], toolkit: str, output: Path | None) -> None:
    """List every piece for a toolkit, so that no sampled one is unknown.

    Several models give one shared vocabulary.
    """
    from seamwise.subword.model import SubwordModel
    from seamwise.subword.vocabulary import vocabulary_text

    _require_not_input(output, models)
    _write([vocabulary_text(list(map(SubwordModel.load, models)), toolkit).encode()], output)


@subword.command()
@model_argument
@text_argument
@click.option("--alpha", "alphas", type=float, multiple=True, metavar="A", help=ALPHA_HELP)
@click.option("--dropout", "dropouts", type=float, multiple=True, metavar="P", help=DROPOUT_HELP)
@sampler_options
@click.option("--lines", type=click.IntRange(1), default=20_000, help="Look at so many at most.")
@options.as_json
def stats(
    model: Path,
    text: Path,
    alphas: tuple[float, ...],
    dropouts: tuple[float, ...],
    lines: int,
    as_json: bool,
    threads: int | None,
    **settings: Any,
) -> None:
    """Show how much longer sentences get, and how often they change.

    Repeat --alpha or --dropout to compare settings of your own; the default is a few usual ones.
    """
    from seamwise.subword.sampler import Sampler
    from seamwise.subword.stats import effects, spread_lines, table, usual_settings

    best_path = Sampler(model, threads=threads or 1)
    chosen = [{"alpha": each} for each in alphas] + [{"dropout": each} for each in dropouts]
    samplers = [
        Sampler(model, threads=threads or 1, **settings | each)
        for each in chosen or usual_settings(best_path, settings)
    ]
    looked_at = spread_lines(text, lines)
    results = effects([best_path, *samplers], looked_at)
    if as_json:
        report = {"lines": len(looked_at), "settings": list(map(asdict, results))}
        click.echo(json.dumps(report, indent=1))
    else:
        click.echo(f"{len(looked_at)} lines of {text}\n\n{table(results)}")
