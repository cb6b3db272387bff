"""`seamwise run` on a Kaldi table of features."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from seamwise.arrays import array_writer
from seamwise.errors import SeamwiseError, located
from seamwise.kaldi.io.tables import is_specifier, write_table
from seamwise.kaldi.nnet.steps import IVECTOR
from seamwise.kaldi.utterances import Tables, Utterance, process
from seamwise.source import Runner, Source


def run_archive(source: Source, evaluate: Runner, tables: Tables, output: str) -> None:
    """Write one [time, dim] matrix for each utterance, under its key, to a table or an .npz."""
    shapes = source.input_shapes()
    ivector_shape = shapes.pop(IVECTOR, None)
    with located(source.path):
        tables.check_for(int(ivector_shape[-1]) if ivector_shape else None)
        if [len(shape) for shape in shapes.values()] != [3]:
            raise SeamwiseError(
                "a table of features needs a model with one [batch, time, dim] input"
            )
    (input_name,) = shapes

    def compute(utterance: Utterance) -> NDArray[Any]:
        feeds = {input_name: utterance.features[None]}
        if utterance.ivector is not None:
            feeds[IVECTOR] = utterance.ivector[None]
        results = evaluate(feeds)
        if len(results) != 1:
            raise SeamwiseError(f"choose one of {', '.join(results)} with --outputs")
        matrix: NDArray[Any] = next(iter(results.values()))[0]
        return matrix

    with write_table(output) if is_specifier(output) else array_writer(Path(output)) as write:
        if not process(tables, compute, write):
            raise SeamwiseError(f"{tables.features}: no utterance could be computed")
