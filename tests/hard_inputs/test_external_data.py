"""An ONNX model's external data works inside its folder, and is refused outside it."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import seamwise
from seamwise import SeamwiseError

WEIGHTS = np.array([1, 2, 3, 4], np.float32)
FEEDS = {"x": np.full(4, 10, np.float32)}
HOLDERS = ["initializer", "constant", "branch", "function", "function default"]


@pytest.fixture(autouse=True)
def files(in_tmp_path):
    for name in ("model/inside.bin", "model/sub/inside.bin", "outside.bin", "model2/other.bin"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(b"skip" + WEIGHTS.tobytes())
    Path("model/link.bin").symlink_to("../outside.bin")
    Path("model/up").symlink_to("..")


def vector(name):
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4])


def write_model(location, holder="initializer", length=16, path="model/add.onnx"):
    """y = x + w, where w's data is external."""
    tensor = onnx.TensorProto(name="w", dims=[4], data_type=1, data_location="EXTERNAL")
    for key, value in dict(location=location, offset=4, length=length).items():
        tensor.external_data.add(key=key, value=str(value))
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
    constant = helper.make_node("Constant", [], ["w"], value=tensor)
    nodes, weights, functions = [constant], [], []
    if holder == "initializer":
        nodes, weights = [], [tensor]
    elif holder == "branch":
        tensor.name = "inner"
        copy = helper.make_node("Identity", ["inner"], ["result"])
        branch = helper.make_graph([copy], "branch", [], [vector("result")], [tensor])
        nodes = [helper.make_node("If", ["yes"], ["w"], then_branch=branch, else_branch=branch)]
        weights = [onnx.numpy_helper.from_array(np.array(True), "yes")]
    elif holder.startswith("function"):
        functions = [helper.make_function("own", "Weights", [], ["w"], nodes, opsets[:1])]
        nodes = [helper.make_node("Weights", [], ["w"], domain="own")]
        if holder == "function default":
            functions[0].attribute_proto.append(constant.attribute[0])
            functions[0].node[0].attribute[0].ClearField("t")
            functions[0].node[0].attribute[0].ref_attr_name = "value"
    nodes.append(helper.make_node("Add", ["x", "w"], ["y"]))
    graph = helper.make_graph(nodes, "add", [vector("x")], [vector("y")], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets, functions=functions)
    Path(path).write_bytes(model.SerializeToString())
    return path


def converted(path):
    seamwise.load(path).save("converted.onnx")
    return seamwise.load("converted.onnx").run(FEEDS)


ROUTES = {
    "run": lambda path: seamwise.load(path).run(FEEDS),
    "cut": lambda path: seamwise.load(path, outputs=["y"]).run(FEEDS),
    "convert": converted,
}
each_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)


@each_route
@pytest.mark.parametrize("holder", HOLDERS)
def test_data_inside_the_folder_is_used(route, holder):
    for location in ("inside.bin", "sub/inside.bin"):
        assert route(write_model(location, holder))["y"].tolist() == [11, 12, 13, 14]


@each_route
@pytest.mark.parametrize("holder", HOLDERS)
def test_data_outside_the_folder_is_refused(route, holder):
    absolute = Path("outside.bin").resolve()
    for place in (absolute, "../outside.bin", "../model2/other.bin", "link.bin", "up/outside.bin"):
        with pytest.raises(SeamwiseError, match="within the model's folder"):
            route(write_model(place, holder))
    with pytest.raises(SeamwiseError, match="missing from the model's folder"):
        route(write_model("outside.bin", holder))  # It is in the working directory.


@each_route
def test_a_cache_of_links_to_one_folder_works(route):
    write_model("weights.bin", path="model/1234")
    Path("model2/add.onnx").symlink_to("../model/1234")
    Path("model2/weights.bin").symlink_to("../model/inside.bin")
    assert route("model2/add.onnx")["y"].tolist() == [11, 12, 13, 14]


@each_route
def test_truncated_data_is_named(route):
    with pytest.raises(SeamwiseError, match=r"'inside\.bin', which is too short"):
        route(write_model("inside.bin", length=17))


def test_the_limit_of_two_gigabytes_is_stated(cli):
    os.truncate("model/inside.bin", 2**31 + 4)  # Sparse, so it takes no room.
    path = write_model("inside.bin", length=2**31)
    assert "limit of 2 GB" in cli("convert", path, "-o", "out.onnx", status=2).err
    os.truncate(path, 2**31)
    assert "at most 2 GB" in cli("inspect", path, status=2).err
