"""The rewrites of convolutional graphs: the same result, with the operators that they promise."""

import random
import re
from collections import Counter

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from seamwise.graph.builder import constant_of, serialize
from seamwise.graph.passes.drop_dropout import drop_dropout
from seamwise.graph.passes.expand_prelu import expand_prelu
from seamwise.graph.passes.fold_scales import fold_scales
from seamwise.graph.passes.pad_channels import pad_channels
from seamwise.graph.passes.split_deconvolution import split_deconvolution


def graph(body, **weights):
    """From x, of 8 channels, to y. A tuple stands for random weights of that shape."""
    rng = np.random.default_rng(0)
    tensors = [
        ir.tensor(np.float32(rng.random(w) + 0.1 if isinstance(w, tuple) else w), name=name)
        for name, w in weights.items()
        if re.search(rf"\b{name}\b", body)
    ]
    header = '<ir_version: 10, opset_import: ["": 18]> g (float[N,8,H,W] x) => (float[N,C,P,Q] y)'
    return ir.from_onnx_text(f"{header} {{ {body} }}", tensors)


def run(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    x = np.random.default_rng(1).normal(size=(2, 8, 7, 9)).astype(np.float32)
    return onnxruntime.InferenceSession(serialize(model), options).run(["y"], {"x": x})[0]


def operators_after(rewrite, model):
    before = run(model)
    rewrite(model)
    np.testing.assert_allclose(run(model), before, atol=1e-5 * abs(before).max(), strict=True)
    return Counter(node.op_type for node in model.graph)


def test_dropout_goes():
    model = graph("a = Dropout(x, r)  b = Relu(a)  y = Dropout(b)", r=0.5)
    assert operators_after(drop_dropout, model) == {"Relu": 1}


@pytest.mark.parametrize(
    ("op_type", "shape"), [("Conv", (6, 4, 3, 2)), ("ConvTranspose", (8, 3, 3, 2))]
)
def test_scales_fold_into_the_writer(op_type, shape):
    body = f"""a = {op_type}<group=2, pads=[1,0,1,0]>(x, w)  b = BatchNormalization(a, g, s, m, v)
        c = Mul(b, k)  y = Add(c, one)"""
    model = graph(body, w=shape, g=(6,), s=(6,), m=(6,), v=(6,), k=(6, 1, 1), one=1)
    assert operators_after(fold_scales, model) == {op_type: 1}


def test_a_gain_folds_into_its_readers():
    body = "a = Mul(x, k)  b = Conv<group=2>(a, w)  c = Conv(a, v)  y = Add(b, c)"
    model = graph(body, k=(8, 1, 1), w=(2, 4, 1, 1), v=(2, 8, 1, 1))
    model.graph[0].outputs[0].shape = model.graph.inputs[0].shape
    assert "Mul" not in operators_after(fold_scales, model)


@pytest.mark.parametrize(
    ("body", "factors"),
    [
        ("a = Conv(x, w)  y = Mul(a, k)", (9,)),  # By column.
        ("a = Conv(x, w)  b = Mul(a, k)  y = Add(a, b)", (9, 1, 1)),
        ("a = Add(x, k)  y = Conv<pads=[1,1,1,1]>(a, w)", (8, 1, 1)),
    ],
)
def test_scales_that_must_stay(body, factors):
    model = graph(body, w=(9, 8, 1, 1), k=factors)
    count = len(model.graph)
    assert operators_after(fold_scales, model).total() == count


@pytest.mark.parametrize(
    ("slopes", "expected"),
    [
        ([0.2, 0.2, 0.2], {"Conv": 1, "LeakyRelu": 1}),
        ([-0.7, 0, 1], {"Conv": 2, "Relu": 1, "Add": 1}),
        ([-2, 0.5, 3], {"Conv": 3, "Relu": 1, "Add": 1}),
    ],
)
def test_prelu(slopes, expected):
    model = graph(
        "a = Conv(x, w)  y = PRelu(a, s)", w=(3, 8, 1, 1), s=np.reshape(slopes, (3, 1, 1))
    )
    assert operators_after(expand_prelu, model) == expected


@pytest.mark.parametrize("seed", range(25))
def test_depthwise_deconvolution(seed):
    rng = random.Random(seed)
    stride, pads = rng.randint(2, 4), [rng.randint(0, 4) for _ in range(4)]
    body = f"""a = ConvTranspose<group=8, strides={[stride] * 2}, pads={pads}>(x, w, s)
        b = LeakyRelu(a)  c = Conv(b, v)  y = Conv<pads=[1,0,0,0]>(c, u)"""
    kernel = (rng.randint(1, 8), rng.randint(1, 8))
    model = graph(body, w=(8, 1, *kernel), s=(8,), v=(3, 8, 1, 1), u=(1, 3, 1, 1))
    operators = operators_after(split_deconvolution, model)
    assert (operators["ConvTranspose"], operators["Conv"]) == (0, 2 * stride**2 + 1)


def filter_counts(model):
    return [len(constant_of(node.inputs[1])) for node in model.graph if node.op_type == "Conv"]


def test_channels_are_padded_through_a_region():
    body = """a = Conv(x, w)  b = Sigmoid(a)  c = Add(a, b)  d = Concat<axis=1>(c, a)
        e = Conv<group=10>(d, v, s)  f = MaxPool<kernel_shape=[2,2]>(e)  y = Conv(f, u)"""
    model = graph(body, w=(5, 8, 1, 1), v=(10, 1, 3, 3), s=(10,), u=(3, 10, 1, 1))
    operators_after(pad_channels, model)
    assert filter_counts(model) == [16, 32, 3]


@pytest.mark.parametrize(
    "middle",
    [
        "b = Softmax<axis=1>(a)",
        "r = Conv(x, one)  b = Add(a, r)",
        "b = Conv<group=2>(a, halves)",
        "b = Add(a, k)",
    ],
)
def test_channels_that_something_else_reads_stay(middle):
    shapes = {"w": (6, 8, 1, 1), "u": (3, 6, 1, 1), "one": (1, 8, 1, 1), "halves": (6, 3, 1, 1)}
    model = graph(f"a = Conv(x, w)  {middle}  y = Conv(b, u)", k=(6, 1, 1), **shapes)
    before = filter_counts(model)
    operators_after(pad_channels, model)
    assert filter_counts(model) == before
