"""Kaldi's nnet3 commands, with Kaldi's arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from inspect import signature
from typing import TYPE_CHECKING, Any

import click

import seamwise
from seamwise.cli.kaldi_style import NOTHING_DONE, Option, Values, kaldi_command
from seamwise.cli.printing import print_result
from seamwise.errors import SeamwiseError

if TYPE_CHECKING:
    from seamwise.nnet3 import Computed

# These tune Kaldi's compiler or its use of a GPU, and never change a result.
_SWITCHES = """allocate-from-other allow-left-merge allow-right-merge backprop-in-place
    consolidate-model-update convert-addition extend-matrices initialize-undefined
    move-sizing-commands optimize optimize-row-ops propagate-in-place remove-assignments
    snip-row-ops split-row-ops"""
_LEVELS = "max-deriv-time max-deriv-time-relative memory-compression-level min-deriv-time"
_WITHOUT_EFFECT = {
    **{f"optimization.{name}": Option(True) for name in _SWITCHES.split()},
    **{f"optimization.{name}": Option(0) for name in _LEVELS.split()},
    **dict.fromkeys(["computation.debug", "debug-computation"], Option(False)),
    **dict.fromkeys(["cuda-use-tensor-cores", "cuda-use-tf32-compute"], Option(False)),
}
_CHUNKING = {
    "frames-per-chunk": Option(50, "Input frames in a chunk (24 with --looped)."),
    "extra-left-context": Option(0, "More context on the left, for recurrences."),
    "extra-right-context": Option(0, "More context on the right."),
    "extra-left-context-initial": Option(-1, "If not -1, that for the first chunk."),
    "extra-right-context-final": Option(-1, "If not -1, that for the last chunk."),
    "frame-subsampling-factor": Option(1, "Input frames for each output frame."),
    "acoustic-scale": Option(1.0, "A factor on the output."),
}
_RUNNING = {
    "use-gpu": Option("yes", "yes, no, optional or wait; used if ONNX Runtime finds one."),
    "device": Option("", "cpu or cuda; overrides --use-gpu."),
    "threads": Option(1, "Cores to use."),
    "int8": Option(False, "Use 8-bit weights, and print the error that they cause."),
    "calibration": Option("", "An rspecifier of typical features, for --int8 with fixed scales."),
    "allow-pipes": Option(False, "Run the commands that .scp and --config files contain."),
    **_WITHOUT_EFFECT,
}
_BINARY = {"binary": Option(True, "Write binary, not text.")}


def _given(values: Values, function: Callable[..., Any]) -> dict[str, Any]:
    """The options that the user set and that `function` takes, under their Python names."""
    given = {name.replace("-", "_"): value for name, value in values.maps[0].items()}
    return {name: value for name, value in given.items() if name in signature(function).parameters}


def _compute(function: Callable[..., Computed], values: Values, *arguments: str) -> int:
    if values["use-gpu"] not in ("yes", "no", "optional", "wait"):
        raise SeamwiseError("--use-gpu must be yes, no, optional or wait")
    device = values["device"].lower() or ("cpu" if values["use-gpu"] == "no" else "auto")
    placement = {"device": device, "threads": values["threads"]}
    result = function(*arguments, **_given(values, function) | placement)
    if result.int8_error:
        click.echo(result.int8_error, err=True)
    return 0 if result.done else NOTHING_DONE


@kaldi_command(
    "<nnet-in> <features-rspecifier> <matrix-wspecifier>",
    [3],
    {
        **_CHUNKING,
        "ivectors": Option("", "An rspecifier of one i-vector for each utterance or speaker."),
        "utt2spk": Option("", "An rspecifier that maps utterances to the speakers of --ivectors."),
        "online-ivectors": Option("", "An rspecifier of i-vector matrices."),
        "online-ivector-period": Option(0, "Frames between the rows of --online-ivectors."),
        "use-priors": Option(False, "Subtract the logs of an .mdl file's priors."),
        "apply-exp": Option(False, "Write exp of the output."),
        "looped": Option(False, "Give the result of Kaldi's online decoders."),
        **_RUNNING,
    },
)
def nnet3_compute(values: Values, model: str, features: str, wspecifier: str) -> int:
    """Propagate features through a network. The first and last frames are repeated as context."""
    return _compute(seamwise.nnet3.compute, values, model, features, wspecifier)


@kaldi_command(
    "<raw-nnet-in> <features-rspecifier> <vector-wspecifier>",
    [3],
    {
        "chunk-size": Option(-1, "Average the vectors of chunks this long; -1 for one chunk."),
        "min-chunk-size": Option(100, "The fewest frames in a chunk."),
        "pad-input": Option(True, "Repeat the ends of a shorter chunk, instead of dropping it."),
        **_RUNNING,
        "use-gpu": replace(_RUNNING["use-gpu"], default="no"),
        # Kaldi accepts these here too, and does not use them.
        **{name: replace(option, help="") for name, option in _CHUNKING.items()},
        **dict.fromkeys(["cached-compiler-in", "cached-compiler-out"], Option("")),
        "cache-capacity": Option(64),
        "use-shortcut": Option(True),
    },
)
def nnet3_xvector_compute(values: Values, model: str, features: str, wspecifier: str) -> int:
    """Compute one vector for each utterance: the output at time 0, averaged over chunks."""
    return _compute(seamwise.nnet3.compute_xvectors, values, model, features, wspecifier)


@kaldi_command("<raw-nnet>", [1], {})
def nnet3_info(values: Values, model: str) -> None:
    """Print a network's context, size, nodes and components."""
    print_result(seamwise.nnet3.info(model))


@kaldi_command(
    "<nnet-in> <nnet-out>",
    [2],
    {
        **_BINARY,
        "nnet-config": Option("", "A config that adds or replaces nodes and components."),
        "edits": Option("", "Edits, with ; between them, such as rename-node or remove-orphans."),
        "edits-config": Option("", "A file of edits."),
        "learning-rate": Option(-1.0, "If not negative, every component's learning rate."),
        "prepare-for-test": Option(False, "Put batch norm and dropout into test mode."),
        "batchnorm-test-mode": Option(False, "Batch norm's test mode."),
        "scale": Option(1.0),
        "keep-transitions": Option(False, "Write an .mdl again, with transition model and priors."),
    },
)
def nnet3_copy(values: Values, source: str, target: str) -> None:
    """Copy a network, as a raw one, and edit it on the way."""
    if values["scale"] != 1:
        raise SeamwiseError("--scale is not supported")
    seamwise.nnet3.copy(source, target, **_given(values, seamwise.nnet3.copy))


@kaldi_command(
    "[<existing-model-in>] <config-in> <raw-nnet-out>",
    [2, 3],
    {**_BINARY, "srand": Option(0, "The seed for random weights.")},
)
def nnet3_init(values: Values, *arguments: str) -> None:
    """Create a network from a config, or add a config's nodes and components to one."""
    *existing, config, target = arguments
    seamwise.nnet3.init(
        config,
        target,
        existing=existing[0] if existing else None,
        srand=values["srand"],
        binary=values["binary"],
    )
