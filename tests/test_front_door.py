"""ONNX models through `load` and the command line, and what starting up costs."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import seamwise
from seamwise.cli.main import COMMANDS

TEXT = """
<ir_version: 8, opset_import: ["" : 18]>
main (float[1, 1, 4, 6] image) => (float[1, 1, 4, 6] file)
<float[1, 1, 1, 3] taps = {1, 2, 3}, float two = {2}> {
    doubled = Mul(image, two)
    summed = Conv<pads = [0, 1, 0, 1]>(doubled, taps)
    file = Relu(summed)
}"""


def by_hand(image):
    padded = np.pad(2 * image, [(0, 0), (0, 0), (0, 0), (1, 1)])
    return np.maximum(padded[..., :-2] + 2 * padded[..., 1:-1] + 3 * padded[..., 2:], 0)


@pytest.fixture
def image(in_tmp_path):
    onnx.save(onnx.parser.parse_model(TEXT), "net.onnx")
    return np.random.default_rng(0).normal(size=(2, 1, 5, 9))


def test_the_data_overrides_the_declared_shape(image, cli):
    np.save("image.npy", image)
    assert "file: 2x1x5x9" in cli("run", "net.onnx", "image.npy", "-o", "out.npz").out
    np.testing.assert_allclose(np.load("out.npz")["file"], by_hand(image), atol=1e-5)


def test_cutting_at_named_tensors(image):
    front = seamwise.load("net.onnx", outputs=["doubled"]).run({"image": image})
    np.testing.assert_allclose(front["doubled"], 2 * image, atol=1e-6)
    seamwise.load("net.onnx", inputs=["doubled"], shapes={"doubled": image.shape}).save("back.onnx")
    (result,) = onnxruntime.InferenceSession("back.onnx").run(None, front)
    np.testing.assert_allclose(result, by_hand(image), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.onnx", "x.npz"], "none.onnx: No such file"),
        (["net.onnx", "wrong.npz"], "net.onnx: input 'image' is missing; given: picture"),
        (["net.onnx", "x.npz", "--outputs", "dobled"], "no tensor 'dobled'; close names: doubled"),
        (["net.onnx", "x.npz", "--subsampling", "3"], "--subsampling does not apply"),
        (["net.onnx", "pickled.npz"], "pickled.npz: not a whole .npz or .npy file of numbers"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, image, cli, in_tmp_path):
    np.savez("x.npz", image=image)
    np.savez("wrong.npz", picture=image)
    np.savez("pickled.npz", image=np.array([{}], object))
    (line,) = cli("run", *arguments, "-o", "out.npz", status=2).err.splitlines()
    assert message in line
    assert not (in_tmp_path / "out.npz").exists()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, cli):
    assert f"seamwise {command}" in cli(command, "--help").out


def modules_loaded_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "seamwise", *arguments]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_start_up_loads_only_what_it_needs(image):
    assert "numpy" not in modules_loaded_by("--help")
    np.save("image.npy", image[:1, :, :4, :6])
    loaded = modules_loaded_by("run", "net.onnx", "image.npy", "-o", "out.npz")
    assert "onnxruntime" in loaded
    assert not loaded & {"onnx", "onnx_ir", "cv2", "numba", "torch"}
