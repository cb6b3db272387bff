import numpy as np
import pytest
import torch

import seamwise
from tests.caffe.support import (
    assert_same,
    declare,
    expected_of,
    layer,
    load,
    noise,
    run_real_caffe,
)
from tests.caffe.test_layers import ANY_SIZE, SHAPE
from tests.skipping import case_files, for_each_case
from tests.train.support import outputs_of, train_a_little

ONLY_IN_FORKS = {"jacinto_encoding", "ultraface_slim320", "yufacedetect_v1"}


def opened(folder):
    model = seamwise.load(folder / "deploy.prototxt", folder / "weights.caffemodel")
    return model.to_torch(), dict(np.load(folder / "input.npz"))


@for_each_case("caffe/*/deploy.prototxt")
def test_reproduces_the_reference_case(name, cases):
    expected = expected_of(cases / "caffe" / name)
    assert_same(outputs_of(*opened(cases / "caffe" / name)), expected, 1e-4)


def test_real_caffe_computes_the_trained_models(cases, caffe_python, tmp_path):
    ours = {}
    for name in {
        path.parent.name for path in case_files("caffe/*/deploy.prototxt")
    } - ONLY_IN_FORKS:
        module, feeds = opened(cases / "caffe" / name)
        if not list(module.parameters()):
            continue
        before, folder = outputs_of(module, feeds), tmp_path / name
        ours[folder] = outputs_of(train_a_little(module, feeds), feeds)
        assert any((before[top] != ours[folder][top]).any() for top in before), name
        folder.mkdir()
        module.save(folder / "net.prototxt")
        np.savez(folder / "input.npz", **feeds)
    for folder, expected in zip(ours, run_real_caffe(caffe_python, list(ours)), strict=True):
        assert_same(ours[folder], expected, 1e-4)


WITHOUT_WEIGHTS = {
    name: text
    for name, text in ANY_SIZE.items()
    if not any(kind in text for kind in ("onvolution", "Norm", "PReLU", "Scale", "Embed", "Inner"))
}
WITHOUT_WEIGHTS |= {
    "nearest": layer("Upsample", "upsample_param { scale: 3 }"),
    "bilinear": layer("Interp", "interp_param { height: 5 width: 13 }"),
    "unpool": layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", top="small mask")
    + layer("Upsample", "upsample_param { scale: 2 }", bottom="small mask"),
}


@pytest.mark.parametrize("name", WITHOUT_WEIGHTS)
def test_layers_equal_onnx_runtime(name, tmp_path):
    model = load(tmp_path, declare(SHAPE) + WITHOUT_WEIGHTS[name])
    feeds = {"data": noise(*SHAPE)}
    assert_same(outputs_of(model.to_torch(), feeds), model.run(feeds))


def test_a_layer_may_be_named_like_a_method_of_modules(tmp_path):
    text = declare((2, 3)) + layer("Scale", name="train", top="a")
    text += layer("Dropout", name="forward", bottom="a")
    module = load(tmp_path, text, {"train": [np.array([1.0, 2, 3])]}).to_torch()
    assert list(dict(module.named_parameters())) == ["train.weight"]
    assert module(torch.ones(1, 3)).tolist() == [[1, 2, 3]]
    assert set(module.train()(torch.ones(100, 3))[:, 0].tolist()) == {0, 2}
