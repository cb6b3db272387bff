import numpy as np
import onnx_ir as ir
import pytest

from seamwise import SeamwiseError
from seamwise.graph.builder import GraphBuilder
from seamwise.graph.shapes import infer_shapes


def parsed(text):
    return ir.from_onnx_text(f'<ir_version: 8, opset_import: ["" : 18]> main {text}')


def output_shapes(model, **shapes):
    tensors = infer_shapes(model, shapes)
    return [tensors[value].shape for value in model.graph.outputs]


def test_shape_arithmetic_is_followed_and_stale_shapes_are_ignored():
    model = parsed("""(float[b, 6, t] x) => (float[9, 9] y)
        <int64[3] d = {1, 2, 1}, int64[3] m = {1, 1, 2}> {
        s = Shape(x)  half = Div(s, d)  target = Mul(half, m)  y = Reshape(x, target) }""")
    assert output_shapes(model, x=(2, 6, 5)) == [(2, 3, 10)]


def test_a_last_window_that_would_start_in_the_padding_is_dropped():
    model = parsed("""(float[1, 1, t] x) => (float[1, 1, u] y) {
        y = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(x) }""")
    assert output_shapes(model, x=(1, 1, 5)) == [(1, 1, 3)]


def test_weights_need_no_data():
    build = GraphBuilder()
    weight = ir.val("weight", ir.DataType.FLOAT, [8, 3, 3, 3])
    build.output(build.op("Conv", build.input("x", [1, 3, 9, 7]), weight), "y", [None] * 4)
    assert output_shapes(ir.Model(build.graph, ir_version=10)) == [(1, 8, 7, 5)]


def test_a_scan_stacks_its_body_with_outer_weights():
    model = parsed("""(float[b, t, 2] x, float[b, 2] h) => (float[] last, float[] y)
        <float[2, 1] w = {1, 2}> {
        last, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
            body=step(float[] state, float[] frame) => (float[] next, float[] out) {
                next = Add(state, frame)  out = MatMul(next, w) }>(h, x) }""")
    assert output_shapes(model, x=(3, 7, 2), h=np.array([3, 2])) == [(3, 2), (3, 7, 1)]


def test_a_misfit_names_its_layer():
    model = parsed("(float[n] x, float[m] z) => (float[n] y) { y = Add(x, z) }")
    with pytest.raises(SeamwiseError, match=r"\(Add\): cannot take 3 and 4"):
        infer_shapes(model, {"x": [3], "z": [4]})
    assert model.graph.outputs[0] not in infer_shapes(model, {"x": [3], "z": [4]}, strict=False)
