import numpy as np
import pytest

from seamwise import SeamwiseError
from seamwise.runtime.session import Session
from tests.stream.networks import assert_same, from_text, noise


def network(folder, body, outputs="float[] y", image="1, 1, h, w"):
    return from_text(
        folder,
        f"""(float[{image}] x) => ({outputs})
        <float[1, 1, 3, 3] w = {{1, 2, 3, 4, 5, 6, 7, 8, 9}},
        float[4] s = {{1, 1, 4, 4}}, float[1] one = {{1}}, int64[3] flat = {{0, 1, -1}}>
        {{ {body} }}""",
    )


BLUR = "a = Conv<pads=[1, 1, 1, 1]>(x, w)  "
POOL = "p = MaxPool<kernel_shape=[4, 4], strides=[4, 4]>(a)  "


def test_each_run_sees_only_a_tile_and_its_halo(tmp_path, monkeypatch):
    model, feeds, seen = network(tmp_path, BLUR + "y = Relu(a)"), {"x": noise(1, 1, 50, 70)}, []
    expected, call = model.run(feeds), Session.__call__
    monkeypatch.setattr(Session, "__call__", lambda s, f: seen.append(f["x"].shape) or call(s, f))
    assert_same(model.run_tiled(feeds, (10, 20)), expected)
    assert (len(seen), max(seen)) == (20, (1, 1, 12, 22))


def test_a_flattening_tail_runs_beside_spatial_outputs(tmp_path):
    body = BLUR + POOL + "f = Flatten(a)  g = Flatten(p)  c = Concat<axis=1>(f, g)  y = Softmax(c)"
    model, feeds = network(tmp_path, body, "float[] y, float[] p"), {"x": noise(1, 1, 30, 45)}
    out = {"y": np.zeros((1, 30 * 45 + 7 * 11), np.float32)}
    results = model.run_tiled(feeds, (7, 9), out)
    assert_same(results, model.run(feeds))
    assert results["y"] is out["y"]


def test_channels_may_come_last(tmp_path):
    body = (
        "t = Transpose<perm=[0, 3, 1, 2]>(x)  a = Conv(t, w)  y = Transpose<perm=[0, 2, 3, 1]>(a)"
    )
    model, feeds = network(tmp_path, body, image="1, h, w, 1"), {"x": noise(1, 21, 30, 1)}
    assert_same(model.run_tiled(feeds, (8, 8)), model.run(feeds))


def test_a_size_that_the_model_refuses_names_the_multiple(tmp_path):
    model = network(tmp_path, BLUR + POOL + "u = Resize(p, , s)  y = Add(a, u)")
    with pytest.raises(
        SeamwiseError, match="30x32, but the model needs a height that is a multiple of 4"
    ):
        model.run_tiled({"x": noise(1, 1, 30, 32)}, (8, 8))


@pytest.mark.parametrize(
    "body",
    [
        "[it] y = GlobalAveragePool(a)",
        "[it] m = GlobalMaxPool(a)  y = Mul(a, m)",
        """r = Reshape(a, flat)  [it] n = InstanceNormalization(r, one, one)
           size = Shape(a)  b = Reshape(n, size)  y = Conv(b, w)""",
    ],
)
def test_what_needs_the_whole_image_is_refused(body, tmp_path):
    with pytest.raises(SeamwiseError, match=r"layer 'it'.*whole axis.*tiled up to the tensor 'a'"):
        network(tmp_path, BLUR + body).run_tiled({"x": noise(1, 1, 20, 20)}, (8, 8))


def test_bad_arguments_are_explained(tmp_path):
    model, x = network(tmp_path, BLUR + "y = Relu(a)"), noise(1, 1, 9, 9)
    for feeds, tile, out, message in [
        ({"x": x}, (0, 4), None, "positive"),
        ({"x": x[0]}, (4, 4), None, "must have 4 axes"),
        ({"x": x}, (4, 4), {"y": x}, "over an input"),
        ({"x": x}, (4, 4), {"y": np.zeros(3)}, r"shape \(1, 1, 9, 9\)"),
        ({"x": x}, (4, 4), {"z": x.copy()}, "no output 'z'"),
    ]:
        with pytest.raises(SeamwiseError, match=message):
            model.run_tiled(feeds, tile, out)
