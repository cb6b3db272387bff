"""Kaldi's nnet3 programs as functions. Arguments have the names and meanings of their options.

A file given as a `str` is read as Kaldi reads its command line, so it may be `-`, `file:offset`
or a pipe, which is run. A `Path` is always a plain file.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seamwise.errors import argument, located, require_within
from seamwise.files import refuse_overwriting
from seamwise.kaldi.io import streams
from seamwise.kaldi.io.tables import files_written, write_table
from seamwise.kaldi.nnet.signature import IVECTOR
from seamwise.kaldi.utterances import FeatureTables, Utterance, computed

if TYPE_CHECKING:  # Each function imports its own parts, since a short run is mostly imports.
    from seamwise.kaldi.compiled import CompiledNetwork
    from seamwise.kaldi.nnet.info import NetworkInfo
    from seamwise.kaldi.nnet.network import Network
    from seamwise.runtime.int8_error import Int8Error
    from seamwise.runtime.session import SessionOptions

__all__ = ["compute", "compute_xvectors", "copy", "info", "init"]

logger = logging.getLogger(__name__)

FileName = str | Path


@dataclass(frozen=True)
class Computed:
    """How many utterances were written, and the keys of those too short or without an i-vector.

    With `int8`, `int8_error` is measured on the first ten.
    """

    done: int
    skipped: tuple[str, ...]
    int8_error: Int8Error | None


@dataclass(frozen=True)
class WrittenNetwork:
    nodes: tuple[str, ...]
    components: tuple[str, ...]
    parameters: int


def compute(
    model: FileName,
    features: str,
    output: str,
    *,
    ivectors: str = "",
    utt2spk: str = "",
    online_ivectors: str = "",
    online_ivector_period: int = 0,
    frame_subsampling_factor: int = 1,
    frames_per_chunk: int | None = None,
    extra_left_context: int = 0,
    extra_right_context: int = 0,
    extra_left_context_initial: int = -1,
    extra_right_context_final: int = -1,
    looped: bool = False,
    use_priors: bool = False,
    acoustic_scale: float = 1.0,
    apply_exp: bool = False,
    int8: bool = False,
    calibration: str = "",
    threads: int | None = None,
    device: str = "cpu",
    allow_pipes: bool = False,
) -> Computed:
    """nnet3-compute: a matrix for each utterance of the rspecifier `features`, to a wspecifier.

    >>> compute("final.mdl", "scp:feats.scp", "ark:out.ark", frame_subsampling_factor=3).done

    A chunk has 50 frames by default, or 24 if `looped`. `device` is "cpu", "cuda" or "auto".
    `calibration` is an rspecifier of typical features, which implies `int8` and fixes its scales.
    """
    from seamwise.kaldi.chunks import Chunking
    from seamwise.kaldi.compute import ComputeOptions, UtteranceComputer
    from seamwise.kaldi.looped import DEFAULT_CHUNK

    if frames_per_chunk is None:
        frames_per_chunk = DEFAULT_CHUNK if looped else Chunking.frames_per_chunk
    chunking = Chunking(
        frames_per_chunk,
        extra_left_context,
        extra_right_context,
        extra_left_context_initial,
        extra_right_context_final,
    )
    asked = ComputeOptions(
        chunking,
        frame_subsampling_factor,
        looped=looped,
        online_ivectors=bool(online_ivectors),
        use_priors=use_priors,
        acoustic_scale=acoustic_scale,
        apply_exp=apply_exp,
    )
    return _compute_table(
        model,
        FeatureTables(
            features, ivectors, utt2spk, online_ivectors, online_ivector_period, allow_pipes
        ),
        output,
        lambda network, options: UtteranceComputer(network, asked, options),
        asked,
        _session_options(threads, device, int8),
        calibration,
    )


def compute_xvectors(
    model: FileName,
    features: str,
    output: str,
    *,
    chunk_size: int = -1,
    min_chunk_size: int = 100,
    pad_input: bool = True,
    int8: bool = False,
    calibration: str = "",
    threads: int | None = None,
    device: str = "cpu",
    allow_pipes: bool = False,
) -> Computed:
    """nnet3-xvector-compute: for each utterance the output at time 0, averaged over chunks."""
    from seamwise.kaldi.xvector import XvectorExtractor, XvectorOptions

    chunks = XvectorOptions(chunk_size, min_chunk_size, pad_input)
    return _compute_table(
        model,
        FeatureTables(features, allow_pipes=allow_pipes),
        output,
        lambda network, options: XvectorExtractor(network, chunks, options),
        chunks,
        _session_options(threads, device, int8),
        calibration,
    )


def info(model: FileName) -> NetworkInfo:
    """nnet3-info: a network's context, size, nodes and components. It prints as Kaldi's does."""
    from seamwise.kaldi.nnet.info import NetworkInfo
    from seamwise.kaldi.nnet.model_file import read_network

    network = read_network(model)
    with located(model):
        return NetworkInfo.of(network)


def copy(
    model: FileName,
    output: FileName,
    *,
    binary: bool = True,
    nnet_config: FileName = "",
    learning_rate: float = -1.0,
    edits_config: FileName = "",
    edits: str = "",
    prepare_for_test: bool = False,
    batchnorm_test_mode: bool = False,
    keep_transitions: bool = False,
) -> WrittenNetwork:
    """nnet3-copy: write a network as a raw one, changed in the order of these arguments.

    `output` may be `model` itself, unless that would lose its transition model.
    """
    from seamwise.kaldi.nnet import edits as editing

    network = _read_to_change(model, output, keep_transitions)
    _refuse_overwriting(output, edits_config)
    if nnet_config:
        network = _configured(network, nnet_config, output)
    if learning_rate >= 0:
        network = editing.with_learning_rate(network, learning_rate)
    if edits_config:
        lines = list(streams.read_lines(edits_config))
        with located(edits_config):
            network = editing.apply_edits(network, lines)
    with located(argument("edits")):
        network = editing.apply_edits(network, enumerate(edits.replace(";", "\n").split("\n"), 1))
    network = editing.with_test_mode(
        network, batch_norm=prepare_for_test or batchnorm_test_mode, dropout=prepare_for_test
    )
    return _write(network, output, binary)


def init(
    config: FileName,
    output: FileName,
    *,
    existing: FileName | None = None,
    srand: int = 0,
    binary: bool = True,
) -> WrittenNetwork:
    """nnet3-init: make a raw network from a config, or add the config's layers to `existing`."""
    from seamwise.kaldi.nnet.network import Network

    network = Network() if existing is None else _read_to_change(existing, output, False)
    return _write(_configured(network, config, output, srand), output, binary)


def _session_options(threads: int | None, device: str, int8: bool) -> SessionOptions:
    from seamwise.runtime.cuda import cuda_obstacle, has_cuda_provider
    from seamwise.runtime.session import SessionOptions

    require_within("threads", threads, 1)
    if device == "auto":
        device = "cuda" if has_cuda_provider() else "cpu"
        if device == "cuda" and (obstacle := cuda_obstacle()):
            logger.warning("using the CPU: %s", obstacle)
            device = "cpu"
    options = SessionOptions(threads, device, int8)
    options.providers()  # Or the first utterance would be blamed for the device.
    return options


def _compute_table(
    model: FileName,
    tables: FeatureTables,
    output: str,
    make: Callable[[CompiledNetwork, SessionOptions], Callable[[Utterance], Any]],
    choices: object,
    options: SessionOptions,
    calibration: str,
) -> Computed:
    from seamwise.kaldi.compiled import NetworkFile, warn_if_untrained
    from seamwise.runtime.int8_error import Int8ErrorMeter

    sample = replace(tables, features=calibration) if calibration else None
    read = chain([streams.input_file(model)], tables.files(), sample.files() if sample else ())
    refuse_overwriting(files_written(output), read)
    file, meter = NetworkFile(model), Int8ErrorMeter()
    with located(model):
        network = file.compiled("output")
        tables.check_for(network.signature.dims.get(IVECTOR))
        warn_if_untrained(network.signature)
        if sample:
            from seamwise.kaldi.calibrating import calibrated

            options = calibrated(network, make, options, sample, choices)
        function = meter.compared(lambda options: make(network, options), options)
    done, skipped = 0, list[str]()
    with write_table(output) as write:
        for key, result in computed(tables, function, skipped.append):
            write(key, result)
            done += 1
    return Computed(done, tuple(skipped), meter.error())


def _refuse_overwriting(output: FileName, *inputs: FileName) -> None:
    if path := streams.output_file(output):
        refuse_overwriting([path], map(streams.input_file, inputs))


def _read_to_change(model: FileName, output: FileName, keep_transitions: bool) -> Network:
    """The output may replace the model's file if all that the file holds is written again."""
    from seamwise.kaldi.nnet.model_file import read_network

    network = read_network(model)
    is_part_of_file = isinstance(model, str) and streams.split_offset(model)[1]
    if is_part_of_file or (network.transitions and not keep_transitions):
        _refuse_overwriting(output, model)
    return network if keep_transitions else replace(network, transitions=None)


def _configured(network: Network, config: FileName, output: FileName, seed: int = 0) -> Network:
    from seamwise.kaldi.nnet.config import apply_config, weight_files

    lines = list(streams.read_lines(config))
    _refuse_overwriting(output, config, *weight_files(lines))
    with located(config):
        return apply_config(network, lines, seed)


def _write(network: Network, output: FileName, binary: bool) -> WrittenNetwork:
    from seamwise.kaldi.nnet.model_file import write_network

    write_network(network, output, binary=binary)
    nodes, components = tuple(network.nodes), tuple(network.components)
    return WrittenNetwork(nodes, components, network.parameter_count())
