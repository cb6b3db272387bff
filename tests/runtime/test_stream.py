"""The stream driver, as users meet it."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import seamwise
from seamwise import SeamwiseError
from tests.stream.networks import assert_same, from_text, in_chunks, noise

STRIDED = """(float[batch, 1, time] x, float[batch, 1, 1] gain) => (float[] y)
    <float[1, 1, 7] w = {1, 2, 3, 4, 5, 6, 7}, float[1] b = {1}> {
    a = Conv<strides=[3], pads=[2, 4]>(x, w, b)  y = Mul(a, gain) }"""
FEEDS = {"x": noise(2, 1, 40), "gain": noise(2, 1, 1)}


@pytest.fixture
def model(tmp_path):
    return from_text(tmp_path, STRIDED)


def frames(start, stop):
    return {**FEEDS, "x": FEEDS["x"][..., start:stop]}


def test_each_frame_comes_out_as_soon_as_its_context_is_in(model):
    stream = model.stream(2)
    counts = [stream.push(frames(t, t + 1))["y"].shape[2] for t in range(40)]
    assert stream.look_ahead == 4
    assert np.flatnonzero(counts).tolist() == list(range(4, 40, 3))


def test_no_frames_in_gives_no_frames_out(model):
    stream = model.stream(2)
    assert stream.push(frames(0, 0))["y"].shape == (2, 1, 0)
    assert stream.finish()["y"].shape == (2, 1, 0)
    assert model.stream(2).finish()["y"].size == 0


def test_the_caller_may_reuse_its_buffer_and_omit_side_inputs(model):
    stream, buffer = model.stream(2), np.empty((2, 1, 1), np.float32)
    parts = [stream.push(frames(0, 0))]
    for t in range(40):
        buffer[:] = frames(t, t + 1)["x"]
        parts.append(stream.push({"x": buffer}))
    joined = np.concatenate([part["y"] for part in [*parts, stream.finish()]], 2)
    assert_same({"y": joined}, model.run(FEEDS))


def test_results_stay_intact_while_chunk_sizes_and_side_inputs_change(model):
    sizes = [4] + [3] * 9 + [6] * 7 + [3] * 6 + [2]
    feeds, stream = {**FEEDS, "x": noise(2, 1, sum(sizes))}, model.stream(2)
    chunks = np.split(feeds["x"], np.cumsum(sizes)[:-1], 2)
    parts = [stream.push({"x": x, "gain": FEEDS["gain"] * n})["y"] for n, x in enumerate(chunks, 1)]
    parts.append(stream.finish()["y"] / len(chunks) * (len(chunks) + 1))
    joined = np.concatenate([part / n for n, part in enumerate(parts, 1)], 2)
    assert_same({"y": joined}, model.run(feeds))


def test_a_saved_stream_goes_on_in_another_and_a_reset_one_starts_again(model, tmp_path):
    one, other = model.stream(2), model.stream(2)
    start = one.push(frames(0, 18))["y"]
    np.savez(tmp_path / "saved.npz", **one.save())
    one.push(frames(0, 11))
    other.restore(np.load(tmp_path / "saved.npz"))
    rest = [other.push(frames(18, 40))["y"], other.finish()["y"]]
    assert_same({"y": np.concatenate([start, *rest], 2)}, model.run(FEEDS))
    one.reset()
    assert_same(in_chunks(one, FEEDS, [5]), model.run(FEEDS))
    with pytest.raises(SeamwiseError, match="has finished"):
        one.push(FEEDS)
    with pytest.raises(SeamwiseError, match="another model"):
        from_text(tmp_path, STRIDED.replace("[3]", "[2]")).stream(2).restore(
            np.load(tmp_path / "saved.npz")
        )


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"gain": FEEDS["gain"]}, "'x' is missing"),
        ({**FEEDS, "z": 1}, "no input 'z'"),
        ({"x": noise(3, 1, 5)}, r"shape \[2, 1, frames\], not \[3, 1, 5\]"),
        ({"x": noise(2, 5)}, "must have the shape"),
        ({"x": np.array([[["a"]]])}, "must hold float32"),
        ({"x": noise(2, 1, 5), "gain": noise(3, 1, 1)}, "cannot run"),
        ({"x": noise(2, 1, 0), "gain": noise(2)}, "must have the shape"),
    ],
)
def test_a_bad_push_is_explained_and_loses_nothing(model, feeds, message):
    stream = model.stream(2)
    start = stream.push(frames(0, 20))["y"]
    with pytest.raises(SeamwiseError, match=message):
        stream.push(feeds)
    rest = in_chunks(stream, frames(20, 40), [20])["y"]
    assert_same({"y": np.concatenate([start, rest], 2)}, model.run(FEEDS))


def test_an_exported_file_streams_and_guards_itself(model, tmp_path, cli):
    path = tmp_path / "streaming.onnx"
    cli("convert", tmp_path / "model.onnx", "--streaming", "--axis", 2, "-o", path)
    onnx.checker.check_model(path, full_check=True)
    exported = seamwise.load(path)
    assert_same(in_chunks(exported.stream(2), FEEDS, [4]), model.run(FEEDS))
    start = {
        "stream_last": False,
        "stream_seen": 0,
        "stream_state_0": model.stream(2).save()["stream_state_0"],
    }
    assert exported.run({**frames(0, 5), **start})["y"].shape == (2, 1, 1)
    with pytest.raises(SeamwiseError, match="chunk size is not allowed"):
        exported.run({**frames(0, 6), **start})

    proto = onnx.load(path)
    (entry,) = proto.metadata_props
    entry.value = json.dumps(json.loads(entry.value) | {"version": 2})
    onnx.save(proto, path)
    with pytest.raises(SeamwiseError, match="format 2 is unknown"):
        seamwise.load(path).stream(2)


def test_the_driver_does_not_load_the_graph_library():
    code = "import sys, seamwise.runtime.stream; sys.exit('onnx_ir' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
