"""A GPU is asked for, or its software is installed, on a machine that cannot give one."""

from pathlib import Path
from types import SimpleNamespace

import onnxruntime
import pytest

from seamwise.runtime.cuda import cuda_obstacle
from tests.hard_inputs.every_component import config_with
from tests.kaldi.support import archive_bytes, features, write_model

FILES = ("net.raw", "ark:feats.ark", "ark,t:-")
NO_DEVICE = "a.cc:1 CUDA failure 100: no CUDA-capable device is detected ; GPU=-1 ; line=2"


def falls_back():
    return SimpleNamespace(get_providers=lambda: ["CPUExecutionProvider"])


def fails():
    raise RuntimeError(NO_DEVICE)


@pytest.fixture(autouse=True)
def inputs(in_tmp_path):
    write_model(Path("net.raw"), config_with(["Tdnn"]))
    Path("feats.ark").write_bytes(archive_bytes({"a": features(20, 12)}))
    cuda_obstacle.cache_clear()
    yield
    cuda_obstacle.cache_clear()


def test_the_cpu_package_names_the_other(cli, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    line = ("run", "net.raw", "ark:feats.ark", "-o", "a.npz", "--device", "cuda")
    assert "uninstall onnxruntime && pip install 'onnxruntime-gpu" in cli(*line, status=2).err
    assert "warning" not in cli("nnet3-compute", *FILES).err.lower()


@pytest.mark.parametrize(
    ("opening", "cause"),
    [(falls_back, "cannot load CUDA's libraries"), (fails, "100: no CUDA-capable device is")],
)
def test_kaldis_commands_go_on_with_the_cpu(opening, cause, cli, monkeypatch):
    expected, session = (
        cli("nnet3-compute", "--use-gpu=no", *FILES).out,
        onnxruntime.InferenceSession,
    )

    def opened(model, options=None, providers=(), **more):
        return opening() if len(providers) > 1 else session(model, options, providers, **more)

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", opened)
    (refusal,) = cli("nnet3-compute", "--device=cuda", *FILES, status=255).err.splitlines()
    assert cause in refusal and "key" not in refusal
    done = cli("nnet3-compute", "--use-gpu=optional", *FILES)
    assert done.out == expected and "using the CPU" in done.err
