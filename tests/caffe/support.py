"""Small Caffe models for tests, and real Caffe's results for them."""

import os
import subprocess
from itertools import takewhile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import seamwise
from seamwise.caffe.schema import NetParameter
from seamwise.caffe.writer import blob
from tests.places import CAFFE
from tests.recording import recorded
from tests.sources import source_of


def layer(kind, settings="", *, name=None, bottom="data", top="out"):
    """One layer on one line. Several bottoms or tops are separated by spaces."""
    blobs = [f'bottom: "{x}"' for x in bottom.split()] + [f'top: "{x}"' for x in top.split()]
    name = name or top.split()[0]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(blobs)} {settings} }}\n'


def declare(shape, name="data"):
    return f'input: "{name}" input_shape {{ {" ".join(f"dim: {size}" for size in shape)} }}\n'


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def write_model(folder, text, weights=None):
    """The paths of a prototxt, and of a caffemodel with `weights`: arrays by layer name."""
    folder.mkdir(exist_ok=True)
    (folder / "net.prototxt").write_text(text)
    if weights is None:
        return folder / "net.prototxt", None
    layers = [{"name": name, "blobs": list(map(blob, arrays))} for name, arrays in weights.items()]
    (folder / "net.caffemodel").write_bytes(NetParameter(layer=layers).SerializeToString())
    return folder / "net.prototxt", folder / "net.caffemodel"


def load(folder, text, weights=None, **options):
    return seamwise.load(*write_model(folder, text, weights), threads=1, **options)


def parsed(folder, text, weights=None):
    return source_of(*write_model(folder, text, weights))


def run_exported(model, feeds, folder):
    """Through a saved file, the ONNX checker and plain ONNX Runtime."""
    path = folder / "exported.onnx"
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


class RealCaffe:
    """One process for many networks, since it takes a second to start. A bad network ends it."""

    def __init__(self, python=CAFFE):
        environment = {**os.environ, "GLOG_minloglevel": "2", "OPENBLAS_NUM_THREADS": "1"}
        environment.pop("PYTHONPATH", None)
        self.process = subprocess.Popen(
            [python, "-W", "ignore", Path(__file__).with_name("real_caffe.py")],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, folder):
        (folder / "expected.npz").unlink(missing_ok=True)
        print(folder.resolve(), file=self.process.stdin, flush=True)
        said = "".join(takewhile(lambda line: line != "done\n", self.process.stdout))
        assert not said, f"{folder}: {said[:2000]}"
        return dict(np.load(folder / "expected.npz"))


def run_real_caffe(python, folders):
    caffe = RealCaffe(python)
    with caffe.process:
        return list(map(caffe.run, folders))


def real_caffe_results(name, folders):
    """`run_real_caffe`, or its recording. Either leaves the weights that Caffe drew, if it did."""
    unweighted = [folder for folder in folders if not (folder / "net.caffemodel").exists()]

    def compute():
        results = zip(folders, run_real_caffe(CAFFE, folders), strict=True)
        arrays = {f"{f.name}/{top}": x for f, tops in results for top, x in tops.items()}
        return arrays | {f.name: np.fromfile(f / "net.caffemodel", np.uint8) for f in unweighted}

    results = {folder.name: {} for folder in folders}
    arrays = recorded(f"caffe/{name}", CAFFE, compute)
    for folder in unweighted:
        arrays.pop(folder.name).tofile(folder / "net.caffemodel")
    for key, array in arrays.items():
        owner, _, top = key.partition("/")
        results[owner][top] = array
    return list(results.values())


def expected_of(folder):
    """The outputs of a reference case."""
    expected = dict(np.load(folder / "expected.npz"))
    if (rows := expected.get("detection_out")) is not None:
        expected["detection_out"] = rows[:, :, rows[0, 0, :, 2] > 0]  # Without OpenCV's padding.
    return expected


def assert_same(actual, expected, share=1e-5):
    """Within `share` of each output's largest value."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert actual[name].shape == wanted.shape, name
        largest = abs(wanted[abs(wanted) < 1e38]).max(initial=0)
        np.testing.assert_allclose(actual[name], wanted, rtol=0, atol=share * largest, err_msg=name)
