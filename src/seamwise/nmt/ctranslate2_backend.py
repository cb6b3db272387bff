"""Searching with CTranslate2, on a model that is converted once and then kept in the cache.

Its tokens are the model's ids in decimal, so no tokenizer takes part.
"""

import io
import logging
import math
import zipfile
from collections.abc import Sequence
from hashlib import file_digest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ctranslate2

from seamwise.cache import store
from seamwise.cache.shelf import Shelf, watching
from seamwise.errors import SeamwiseError, argument
from seamwise.nmt.folder import ModelFolder
from seamwise.nmt.search import DecoderTokens, Hypothesis, Ids, SearchOptions

logger = logging.getLogger(__name__)

# For each kind of model, CTranslate2's loader, and what that looks for in the config. Its loader
# for Marian assumes that <pad> comes last and is all zeros, which BART's does not.
LOADERS: dict[str, tuple[str, dict[str, bool]]] = {
    "marian": ("BartLoader", {"normalize_before": False, "normalize_embedding": False}),
    "bart": ("BartLoader", {"normalize_before": False, "normalize_embedding": True}),
    "mbart": ("BartLoader", {"normalize_before": True, "normalize_embedding": True}),
    "pegasus": ("BartLoader", {"normalize_before": True, "normalize_embedding": False}),
    "m2m_100": ("M2M100Loader", {}),
    "t5": ("T5Loader", {}),
    "mt5": ("MT5Loader", {}),
}
# At exactly 0, CTranslate2 ends a search by another rule.
LEAST_PENALTY = 1e-20
TRIAL_PIECES, TRIAL_TOLERANCE_NATS = 8, 1e-3


class NotConvertibleError(SeamwiseError):
    """PyTorch can still run the model."""


class CTranslate2Backend:
    def __init__(self, archive: bytes, device: str, threads: int | None) -> None:
        with zipfile.ZipFile(io.BytesIO(archive)) as packed:
            files = {name: packed.read(name) for name in packed.namelist()}
        self._runtime = ctranslate2.Translator(
            "model", device, files=files, compute_type="float32", intra_threads=threads or 0
        )

    @classmethod
    def of(
        cls, folder: ModelFolder, tokens: DecoderTokens, device: str, threads: int | None
    ) -> "CTranslate2Backend":
        if folder.kind not in LOADERS:
            raise NotConvertibleError(f"CTranslate2 does not run a {folder.kind} model")
        if device != "cpu" and not (device == "cuda" and ctranslate2.get_cuda_device_count()):
            raise NotConvertibleError(f"CTranslate2 cannot use {argument('device', device)} here")
        shelf = Shelf.of(is_current=watching(*folder.network_files))
        if shelf.key:
            shelf = shelf.at(ctranslate2.__version__, *map(_digest, folder.network_files))
        if (archive := shelf.get()) is None:
            shelf.put(archive := _converted(folder, tokens, threads))
            if shelf.key and len(archive) > store.limit_bytes():
                needed = len(archive) // 2**20 + 1
                logger.warning("to convert it only once, set SEAMWISE_CACHE_MB above %d", needed)
        if device == "cpu":
            return cls(archive, device, threads)
        try:  # Its first search loads cuBLAS, in a release that PyTorch may not have brought.
            backend = cls(archive, device, threads)
            backend.search([[tokens.end]], [1], tokens, SearchOptions(beam=1))
        except RuntimeError as error:
            raise NotConvertibleError(f"CTranslate2 cannot use the GPU: {error}") from None
        return backend

    def search(
        self,
        sources: Sequence[Ids],
        limits: Sequence[int],
        tokens: DecoderTokens,
        options: SearchOptions,
    ) -> list[Hypothesis]:
        forced, longest = len(tokens.forced), max(limits)
        results = self._runtime.translate_batch(
            [_spelled(ids) for ids in sources],
            [_spelled([tokens.start, *tokens.forced])] * len(sources),
            beam_size=options.beam,
            num_hypotheses=options.beam,
            length_penalty=options.length_penalty or LEAST_PENALTY,
            suppress_sequences=[[token] for token in _spelled(tokens.banned)],
            end_token=[tokens.end],
            return_end_token=True,
            return_scores=True,
            max_input_length=0,
            min_decoding_length=forced + 1,
            max_decoding_length=forced + longest,
        )
        found = [Hypothesis(r.scores[0], [*map(int, r.hypotheses[0][forced:])]) for r in results]
        # A call has one limit. The few searches that passed their own are made again under it.
        passed: dict[int, list[int]] = {}
        for row, (result, limit) in enumerate(zip(results, limits, strict=True)):
            if max(map(len, result.hypotheses)) > forced + limit:
                passed.setdefault(limit, []).append(row)
        for limit, rows in passed.items():
            again = self.search(
                [sources[row] for row in rows], [limit] * len(rows), tokens, options
            )
            for row, hypothesis in zip(rows, again, strict=True):
                found[row] = hypothesis
        return found


def _spelled(ids: Ids) -> list[str]:
    return list(map(str, ids))


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return file_digest(file, "sha256").digest()


def _converted(folder: ModelFolder, tokens: DecoderTokens, threads: int | None) -> bytes:
    """The files of the converted model in a ZIP archive, once it has agreed with PyTorch."""
    from seamwise.nmt.models import load_model
    from seamwise.nmt.torch_backend import TorchBackend

    model = load_model(folder).eval()
    logger.info("converting %s for CTranslate2", folder.name)
    source = [number for number in range(TRIAL_PIECES) if number not in tokens.banned]
    trial = [source], [TRIAL_PIECES], tokens, SearchOptions(beam=1)
    [expected] = TorchBackend(model, threads).search(*trial)
    try:
        archive = _archive(model, *LOADERS[folder.kind])
        del model
        [found] = CTranslate2Backend(archive, "cpu", threads).search(*trial)
    except (AttributeError, KeyError, ValueError, RuntimeError) as error:
        raise NotConvertibleError(f"CTranslate2 cannot convert this model: {error!r}") from None
    if not math.isclose(found.score, expected.score, abs_tol=TRIAL_TOLERANCE_NATS):
        raise NotConvertibleError("CTranslate2 would give other results than the model itself")
    return archive


def _archive(model: Any, loader: str, layout: dict[str, bool]) -> bytes:
    from ctranslate2.converters import transformers as loaders

    for name, value in layout.items():
        setattr(model.config, name, value)
    spec = getattr(loaders, loader)().get_model_spec(model.requires_grad_(False))
    spec.register_source_vocabulary(_spelled(range(spec.get_source_vocabulary_size()[0])))
    spec.register_target_vocabulary(_spelled(range(spec.get_target_vocabulary_size())))
    # Each search names its own start and end.
    spec.config.decoder_start_token = None
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = "0"
    spec.config.layer_norm_epsilon = getattr(model.config, "layer_norm_epsilon", None)
    spec.validate()
    spec.optimize()
    archive = io.BytesIO()
    with TemporaryDirectory() as scratch, zipfile.ZipFile(archive, "w") as packed:
        spec.save(scratch)
        for path in Path(scratch).iterdir():
            packed.write(path, path.name)
    return archive.getvalue()
