"""ONNX Runtime's CUDA provider, against the original tools' outputs and against the CPU."""

import numpy as np
import pytest

import seamwise
from seamwise.demo.audio import write_folder
from seamwise.demo.voice import RATE, spoken
from seamwise.runtime.cuda import cuda_obstacle
from tests.caffe.support import assert_same as assert_close
from tests.caffe.support import expected_of
from tests.kaldi.test_reference_cases import check_line, tolerance_of
from tests.runtime.test_many_streams import GAIN
from tests.skipping import for_each_case
from tests.stream.networks import assert_same, from_text, in_chunks, noise, side_by_side

pytestmark = pytest.mark.skipif(bool(cuda_obstacle()), reason="needs a GPU, and onnxruntime-gpu")


def on_both(*files, **options):
    return [seamwise.load(*files, device=device, **options) for device in ("cuda", "cpu")]


@for_each_case("kaldi/*/command.txt")
def test_nnet3_gives_kaldis_archives(name, cases, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := cases / "kaldi" / name)
    for line in (folder / "command.txt").read_text().splitlines():
        on_gpu = line.replace(" ", " --device=cuda ", 1)
        check_line(cli, on_gpu, folder, tmp_path, tolerance_of(name))


@for_each_case("caffe/*/deploy.prototxt")
def test_caffe_models_give_caffes_results(name, cases):
    folder = cases / "caffe" / name
    expected = expected_of(folder)
    model = seamwise.load(folder / "deploy.prototxt", folder / "weights.caffemodel", device="cuda")
    assert_close(model.run(dict(np.load(folder / "input.npz"))), expected, 1e-4)


@pytest.mark.parametrize("name", ["chain_tdnnf", "cnn_tdnnf", "tdnn_lstm", "attention"])
def test_an_nnet3_model_streams(name, cases):
    gpu, cpu = on_both(next((cases / "kaldi" / name).glob("model.[rm][ad][wl]")), subsampling=3)
    feeds = {
        name: noise(1, *[200] * (len(shape) - 2), shape[-1])
        for name, shape in cpu.input_shapes().items()
    }
    for model in (cpu, gpu):  # The CPU's plan is in the cache, and must not serve the GPU.
        assert_same(in_chunks(model.stream(1), feeds, [21]), cpu.run(feeds))


def test_streams_share_a_call(tmp_path):
    gpu, cpu = from_text(tmp_path, GAIN, device="cuda"), from_text(tmp_path, GAIN)
    inputs = [{"x": noise(1, 2, 90, seed=n), "gain": noise(1, 1, 1, seed=n)} for n in range(4)]
    for found, feeds in zip(side_by_side(gpu, {"x": 2}, inputs, 6), inputs, strict=True):
        assert_same(found, cpu.run(feeds))


def test_tiles_join_up(cases):
    gpu, cpu = on_both(cases / "onnx/espcn-x3/model.onnx")
    feeds = {"input": noise(1, 1, 61, 45)}
    assert_same(gpu.run_tiled(feeds, (20, 16)), cpu.run(feeds))


def test_a_recording_gives_its_words(tmp_path):
    write_folder(tmp_path / "model")
    recognizer = seamwise.audio.Recognizer(seamwise.load(tmp_path / "model", device="cuda"))
    assert recognizer.transcribe(spoken("we away you"), RATE).text == "we away you"
