"""Whether ONNX Runtime can use a GPU here. One installation often serves machines without one."""

import io
from contextlib import redirect_stdout
from functools import cache
from typing import Any

import onnxruntime

_CUDA = "CUDAExecutionProvider"
# TF32 keeps 10 bits of each factor, which is far from exact.
CUDA_PROVIDERS: list[Any] = [(_CUDA, {"use_tf32": 0}), "CPUExecutionProvider"]
_INSTALL = "pip install 'onnxruntime-gpu[cuda,cudnn]'"
_WARNINGS, _FATAL_ONLY = 2, 4


def has_cuda_provider() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


@cache
def cuda_obstacle() -> str | None:
    """Why no GPU can be used, or None. Only opening a session shows that."""
    from onnxruntime.datasets import get_example

    if not has_cuda_provider():
        return (
            f"this ONNX Runtime has no CUDA provider; run: pip uninstall onnxruntime && {_INSTALL}"
        )
    with redirect_stdout(io.StringIO()):  # It prints, and standard output may carry an archive.
        onnxruntime.preload_dlls()
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    try:
        trial = onnxruntime.InferenceSession(
            get_example("sigmoid.onnx"), providers=CUDA_PROVIDERS, enable_fallback=False
        )
    except Exception as error:  # Its failures have no common type.
        cause = str(error).partition("CUDA failure ")[2].split(" ; ")[0] or str(error)
        return f"ONNX Runtime finds no usable GPU: {' '.join(cause.split())}"
    finally:
        onnxruntime.set_default_logger_severity(_WARNINGS)
    if _CUDA not in trial.get_providers():
        return (
            "ONNX Runtime cannot load CUDA's libraries; it needs NVIDIA's driver, and "
            f"those of: {_INSTALL}"
        )
    return None
