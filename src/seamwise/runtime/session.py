"""One graph loaded into ONNX Runtime. `compile.open_session` is the way to get one."""

import ctypes
import os
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime.capi import onnxruntime_pybind11_state as native

from seamwise.errors import SeamwiseError
from seamwise.runtime.cuda import CUDA_PROVIDERS, cuda_obstacle

if TYPE_CHECKING:
    from seamwise.calibration import Calibration, Recorder

Arrays = dict[str, NDArray[Any]]
Shape = tuple[int | str, ...]

_RUNTIME_ERRORS: tuple[type[Exception], ...] = (
    *(
        kind
        for kind in vars(native).values()
        if isinstance(kind, type) and issubclass(kind, Exception)
    ),
    RuntimeError,
    UnicodeDecodeError,
)
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
# ONNX Runtime has no exception for it. These are the words of its arena, of C++ and of CUDA.
_OUT_OF_MEMORY = re.compile(
    r"Failed to allocate memory(?: for requested buffer of size (?P<bytes>\d+))?"
    r"|bad_alloc|bad allocation|out of memory|_ALLOC_FAILED"
)

# The name of an If of our own making, which messages leave out.
BRANCHES = "seamwise.branches"
_IN_A_BRANCH = (
    f"Non-zero status code returned while running If node. Name:'{BRANCHES}' Status Message: "
)

_open_sessions: WeakSet[Any] = WeakSet()


def _keep_inherited_sessions() -> None:
    """A forked child must never free its parent's sessions, not even as it exits.

    Freeing one joins threads that the child lacks, and whose handles its own may have taken.
    """
    for session in _open_sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):  # Windows does not fork.
    os.register_at_fork(after_in_child=_keep_inherited_sessions)


@dataclass(frozen=True)
class ArrayType:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class SessionOptions:
    """How a graph runs: on how many cores (None for all), on "cpu" or "cuda", and in 8 bits."""

    threads: int | None = None
    device: str = "cpu"
    int8: bool = False
    calibration: "Calibration | Recorder | None" = None  # Only with `int8`.

    def in_float(self) -> "SessionOptions":
        return replace(self, int8=False, calibration=None)

    def providers(self) -> list[Any]:
        if self.device == "cpu":
            return ["CPUExecutionProvider"]
        if self.device != "cuda":
            raise SeamwiseError(f"unknown device {self.device!r}; choose cpu or cuda")
        if obstacle := cuda_obstacle():
            raise SeamwiseError(obstacle)
        return CUDA_PROVIDERS


@contextmanager
def runtime_errors(doing: str) -> Iterator[None]:
    """Report ONNX Runtime's failures as bad input, or as a lack of memory."""
    try:
        yield
    except _RUNTIME_ERRORS as error:
        if lack := _OUT_OF_MEMORY.search(str(error)):
            amount = f"{int(lack['bytes']) / 2**20:,.0f} MB" if lack["bytes"] else "enough"
            raise MemoryError(f"ONNX Runtime cannot allocate {amount} to {doing}") from None
        cause = " ".join(str(error).split(" : ", 3)[-1].replace(_IN_A_BRANCH, "").split())
        raise SeamwiseError(f"ONNX Runtime cannot {doing}: {cause}") from None


def check_input_names(expected: Iterable[str], given: Iterable[str]) -> None:
    expected, given = list(expected), list(given)
    if missing := [name for name in expected if name not in given]:
        raise SeamwiseError(f"input {missing[0]!r} is missing; given: {', '.join(given) or 'none'}")
    if unknown := [name for name in given if name not in expected]:
        raise SeamwiseError(f"there is no input {unknown[0]!r}; inputs: {', '.join(expected)}")


class Session:
    """Call it with a dict of arrays. They are converted to the types that the graph declares."""

    digest = ""  # The name under which the cache keeps its graph, if it does.

    def __init__(self, model: bytes | Path, session_options: SessionOptions) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = session_options.threads or 0
        options.log_severity_level = 4  # Failures arrive as exceptions; one message is enough.
        providers = session_options.providers()
        with runtime_errors("load the model"):
            self.native = onnxruntime.InferenceSession(
                model, options, providers, enable_fallback=False
            )
            self.native._model_bytes = None  # A copy of all weights, kept only for the fallback.
            _open_sessions.add(self.native)
            inputs = self.native.get_inputs()
            self.input_shapes: dict[str, Shape] = {
                value.name: tuple("?" if size is None else size for size in value.shape)
                for value in inputs
            }
            self.input_types = {value.name: _numpy_type(value.name, value.type) for value in inputs}
            self.output_names: list[str] = [value.name for value in self.native.get_outputs()]

    def __call__(self, feeds: Mapping[str, Any]) -> Arrays:
        check_input_names(self.input_types, feeds)
        arrays = {name: as_type(name, feeds[name], kind) for name, kind in self.input_types.items()}
        for name, declared in self.input_shapes.items():
            if declared and len(declared) != arrays[name].ndim:
                wanted, given = ", ".join(map(str, declared)), list(arrays[name].shape)
                raise SeamwiseError(f"input {name!r} must have the shape [{wanted}], not {given}")
        with runtime_errors("run the model on this input"):
            return dict(zip(self.output_names, self.native.run(None, arrays), strict=True))


def optimised(model: bytes) -> bytes:
    """The graph that ONNX Runtime would run. It is right only on this kind of `processor`."""
    from tempfile import TemporaryDirectory

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.disable_prepacking", "1")
    with TemporaryDirectory() as folder, runtime_errors("load the model"):
        options.optimized_model_filepath = str(path := Path(folder, "optimised.onnx"))
        onnxruntime.InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        return path.read_bytes()


def processor() -> str:
    """Its instruction sets, or else the machine's name. Unlike machines may share a cache."""
    with suppress(OSError, StopIteration), Path("/proc/cpuinfo").open() as lines:
        return next(line for line in lines if line.startswith(("flags", "Features")))
    return f"{platform.node()} {platform.machine()}"


def as_type(name: str, data: Any, kind: np.dtype[Any]) -> NDArray[Any]:
    """`data` as an array of the input's type, unless that would drop fractions or overflow."""
    array = np.asarray(data)
    if array.dtype == kind or np.can_cast(array.dtype, kind):
        return np.asarray(array, kind, order="C")
    if array.dtype.kind in "iu" and kind.kind in "iu":
        for value in (array.min(initial=0), array.max(initial=0)):
            if not np.iinfo(kind).min <= int(value) <= np.iinfo(kind).max:
                raise _overflow(name, kind, value)
    elif not np.can_cast(array.dtype, kind, "same_kind"):
        raise SeamwiseError(f"input {name!r} must hold {kind}, not {array.dtype}")
    try:
        with np.errstate(all="ignore", over="raise"):
            return np.asarray(array, kind, order="C")
    except FloatingPointError:
        finite = array[np.isfinite(array)]
        raise _overflow(name, kind, finite[np.abs(finite).argmax()]) from None


def _overflow(name: str, kind: np.dtype[Any], value: object) -> SeamwiseError:
    return SeamwiseError(f"input {name!r} must hold {kind}, and the value {value} does not fit")


def _numpy_type(name: str, declared: str) -> np.dtype[Any]:
    element = declared.removeprefix("tensor(").removesuffix(")")
    try:
        return np.dtype(_NUMPY_NAMES.get(element, element))
    except (TypeError, ValueError, SyntaxError):
        raise SeamwiseError(f"input {name!r} is a {declared}, which NumPy cannot hold") from None
