"""PriorBox and DetectionOutput."""

from itertools import product

import numpy as np
import pytest

from tests.caffe import reference
from tests.caffe.support import assert_same, declare, layer, load, noise, run_exported

PRIORS, CLASSES = 40, 4


@pytest.mark.parametrize(
    ("settings", "extent", "step", "offset", "variances"),
    [
        ("", (20, 30), (4, 30 / 8), 0.5, [0.1] * 4),
        ("step: 5 offset: 0 variance: [1, 2, 3, 4]", (20, 30), (5, 5), 0, [1, 2, 3, 4]),
        ("img_h: 9 img_w: 11 step_h: 2 step_w: 3 clip: true", (9, 11), (2, 3), 0.5, [0.1] * 4),
    ],
)
def test_prior_box(settings, extent, step, offset, variances, tmp_path):
    sizes = "min_size: [4.9, 8] max_size: [9, 18] aspect_ratio: [1, 4, 4]"
    text = declare((1, 1, 16, 16))
    text += layer("Pooling", "pooling_param { kernel_size: 4 stride: 4 }", top="cells")
    text += layer("PriorBox", f"prior_box_param {{ {sizes} {settings} }}", bottom="cells data")
    widths_and_heights = [(4, 4), (6, 6), (8, 2), (2, 8), (8, 8), (12, 12), (16, 4), (4, 16)]
    boxes = []
    for row, column, (width, height) in product(range(5), range(8), widths_and_heights):
        y, x = (row + offset) * step[0], (column + offset) * step[1]
        boxes.append([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    boxes = np.array(boxes) / (extent[::-1] * 2)
    boxes = boxes.clip(0, 1) if "clip" in settings else boxes
    expected = np.array([[boxes.ravel(), variances * len(boxes)]])
    result = run_exported(load(tmp_path, text), {"data": noise(2, 1, 20, 30)}, tmp_path)
    assert_same(result, {"out": expected})


@pytest.mark.parametrize(
    ("coding", "shared", "background", "least", "top_k", "keep"),
    [
        ("CENTER_SIZE", True, 0, 0.3, 15, 12),
        ("CENTER_SIZE", False, 2, 0.6, None, None),
        ("CORNER", True, -1, 0.1, 400, 200),
        ("CORNER_SIZE", True, 0, 0.9, 5, None),
        ("CENTER_SIZE", True, 0, 2.0, 15, 12),
    ],
)
def test_detection_output(coding, shared, background, least, top_k, keep, tmp_path):
    rng = np.random.default_rng(1)
    moves = noise(3, PRIORS, 1 if shared else CLASSES, 4)
    scores = rng.random((3, PRIORS, CLASSES), np.float32)
    scores[1] = 0  # A picture without detections, between two with some.
    corners = rng.random((PRIORS, 2)) / 2
    priors = np.array([np.hstack([corners, corners + 0.4]), [[0.1, 0.1, 0.2, 0.2]] * PRIORS], "f")
    settings = f"""detection_output_param {{
        num_classes: {CLASSES} share_location: {shared} background_label_id: {background}
        code_type: {coding} confidence_threshold: {least} keep_top_k: {keep or -1}
        nms_param {{ nms_threshold: 0.4 {f"top_k: {top_k}" if top_k else ""} }}
        save_output_param {{ label_map_file: "labels.prototxt" }} }}"""
    feeds = {
        "loc": moves.reshape(3, -1),
        "conf": scores.reshape(3, -1),
        "priors": priors.reshape(1, 2, -1),
    }
    text = "".join(declare((1, *array.shape[1:]), name) for name, array in feeds.items())
    model = load(tmp_path, text + layer("DetectionOutput", settings, bottom="loc conf priors"))
    choices = {"coding": coding, "background": background, "least": least, "top_k": top_k}
    expected = {"out": reference.detect(moves, scores, priors, keep=keep, **choices)}
    assert_same(model.run(feeds), expected)
    assert_same(run_exported(model, feeds, tmp_path), expected)
