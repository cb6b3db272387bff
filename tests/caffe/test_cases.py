"""The reference cases: published models, and one small model for each trap."""

import numpy as np

import seamwise
from seamwise.graph.builder import LAYER, serialize
from seamwise.runtime.session import Session, SessionOptions
from tests.caffe.support import assert_same, expected_of, run_exported
from tests.skipping import for_each_case
from tests.sources import source_of


@for_each_case("caffe/*/deploy.prototxt")
def test_run_export_and_literal_graph_match(name, cases, cli, tmp_path):
    folder = cases / "caffe" / name
    prototxt, weights = folder / "deploy.prototxt", folder / "weights.caffemodel"
    feeds, expected = dict(np.load(folder / "input.npz")), expected_of(folder)

    out = tmp_path / "out.npz"
    cli("run", prototxt, folder / "input.npz", "--weights", weights, "-o", out, "--threads", 1)
    assert_same(dict(np.load(out)), expected, 1e-4)
    model = seamwise.load(prototxt, weights)
    assert_same(run_exported(model, feeds, tmp_path), expected, 1e-4)
    literal = source_of(prototxt, weights).graph()
    assert all(LAYER in node.metadata_props for node in literal.graph)
    assert_same(Session(serialize(literal), SessionOptions(1))(feeds), expected, 1e-4)

    shapes = {name: array.shape for name, array in feeds.items()}
    rows = source_of(prototxt, shapes=shapes).layer_shapes()
    tops = {
        top: shape
        for row in rows
        for top, shape in zip(row.layer.message.top, row.tops, strict=True)
    }
    assert all(tops[name] == expected[name].shape for name in expected.keys() - {"detection_out"})


def test_cutting_before_detection_output(cases):
    folder = cases / "caffe/yufacedetect_v1"
    expected = dict(np.load(folder / "intermediate.npz"))
    files = folder / "deploy.prototxt", folder / "weights.caffemodel"
    model = seamwise.load(*files, outputs=list(expected), threads=1)
    assert_same(model.run(dict(np.load(folder / "input.npz"))), expected, 1e-4)
