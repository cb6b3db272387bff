"""Every reference case, fitted for both families."""

import numpy as np
import pytest

import seamwise
from tests.caffe.support import expected_of, run_real_caffe
from tests.places import CASES
from tests.skipping import case_files, for_each_case
from tests.targets import ti_importer
from tests.targets.support import (
    assert_close,
    errors,
    jobs_for_real_caffe,
    read_plan,
    run_as_the_board_would,
)

BEYOND_THE_AM5728 = {
    "conv_repeated_fields": {"a"},
    "conv_stride_hw": {"a", "out"},
    "lprnet_ported": {"conv_13x1", "ctx1", "ctx3"},
}


def case(name):
    folder = CASES / "caffe" / name
    feeds, expected = dict(np.load(folder / "input.npz")), expected_of(folder)
    return (folder / "deploy.prototxt", folder / "weights.caffemodel"), feeds, expected


def first_picture(arrays):
    return {name: array[:1] for name, array in arrays.items()}


@pytest.fixture(scope="module")
def plan_for(cases, tmp_path_factory):
    root = tmp_path_factory.mktemp("plans")

    def plan_for(name, target="am5728"):
        if not (folder := root / f"{name}-{target}").exists():
            files, feeds, _ = case(name)
            model = seamwise.load(*files, shapes={k: x.shape for k, x in feeds.items()}, threads=1)
            model.fit(folder, target=target)
        return folder

    return plan_for


@pytest.mark.parametrize("target", ["am5728", "am68a"])
@for_each_case("caffe/*/deploy.prototxt")
def test_the_plan_matches_the_original_and_checks_clean(name, target, plan_for):
    _, feeds, expected = case(name)
    folder = plan_for(name, target)
    assert_close(seamwise.load(folder, threads=1).run(feeds), expected)
    assert not errors(folder, target=target)
    on_host = read_plan(folder)["host_layers"]
    assert all(layer["reason"] for layer in on_host)
    if target == "am5728":
        convolutions = {layer["layer"] for layer in on_host if layer["type"] == "Convolution"}
        assert convolutions == BEYOND_THE_AM5728.get(name, set())


def test_real_caffe_and_the_importers_reading_agree_on_every_part(plan_for, caffe_python):
    jobs = {}
    for name in (path.parent.name for path in case_files("caffe/*/deploy.prototxt")):
        _, feeds, expected = case(name)
        if "detection_out" in expected:  # Neither has SSD's layers; test_fewer_crossings.py does.
            continue
        tensors = run_as_the_board_would(plan_for(name), first_picture(feeds))
        assert_close(tensors, first_picture(expected))
        jobs.update(jobs_for_real_caffe(plan_for(name), tensors))
    for results, expected in zip(run_real_caffe(caffe_python, jobs), jobs.values(), strict=True):
        assert_close(results, expected)


def test_the_importer_misreads_pads_until_they_are_fitted(plan_for):
    files, feeds, expected = case("conv_1x7_7x1")
    assert ti_importer.run(*files, feeds, "b_relu")["b"].shape == (1, 8, 11, 23)
    with pytest.raises(ValueError, match="must match"):
        ti_importer.run(*files, feeds)
    assert_close(run_as_the_board_would(plan_for("conv_1x7_7x1"), feeds), expected)


def test_the_importer_misreads_square_layers_until_they_are_respelled(plan_for):
    files, feeds, expected = case("ultraface_slim320")
    tensors = run_as_the_board_would(plan_for("ultraface_slim320"), feeds)
    head = next(iter(read_plan(plan_for("ultraface_slim320"))["parts"][0]["outputs"]))
    assert tensors[head].shape[2:] == (30, 40)
    assert ti_importer.run(*files, feeds, head)[head].shape[2:] == (222, 302)
    assert_close(tensors, expected)


def test_the_importer_misreads_batch_norm_until_it_is_folded(plan_for):
    files, feeds, expected = case("batchnorm_factor")
    misread = ti_importer.run(*files, feeds)["out"]
    assert abs(misread - expected["out"]).max() > 0.1 * abs(expected["out"]).max()
    assert_close(run_as_the_board_would(plan_for("batchnorm_factor"), feeds), expected)


def test_a_plain_network_is_read_rightly_and_left_alone(plan_for):
    files, feeds, expected = case("plain_nonsquare_input")
    assert_close({"prob": ti_importer.run(*files, feeds)["prob"][:, 0, 0]}, expected)
    assert not errors(*files)
    folder = plan_for("plain_nonsquare_input")
    plan = read_plan(folder)
    assert (plan["rewrites"], plan["host_layers"], plan["multiply_adds"]["added"]) == ([], [], 0)
    assert (folder / "part1.prototxt").read_text().count("layer {") == 10
