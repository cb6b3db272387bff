"""Small models for the tests of `inspect`."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

CONVOLUTION = (
    "type=TimeHeightConvolutionComponent time-offsets=-1,0,1 required-time-offsets=0 "
    "height-offsets=-1,0,1 height-in=4 height-out=4 num-filters-in=1 num-filters-out=2"
)
PADDED_CNN = f"""input-node name=input dim=4
component name=conv {CONVOLUTION}
component-node name=conv component=conv input=input
component name=tdnn type=TdnnComponent time-offsets=-3,0,3 input-dim=8 output-dim=5
component-node name=tdnn component=tdnn input=conv
output-node name=output input=tdnn
"""
LOOP = """input-node name=input dim=4
component name=a type=AffineComponent input-dim=7 output-dim=3
component name=b type=TanhComponent dim=3
component name=c type=NoOpComponent dim=3
component-node name=a component=a input=Append(input, IfDefined(Offset(c, -1)))
component-node name=b component=b input=a
component-node name=c component=c input=b
output-node name=output input=c
"""


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def report(cli, *arguments):
    return json.loads(cli("inspect", *arguments, "--json").out)


def chain(path, layers, length="time", names=None):
    """Convolutions along time, each given as (kernel, stride, before, after), or None for Relu."""
    nodes, weights, last = [], [], "x"
    for number, layer in enumerate(layers):
        name, result = names[number] if names else f"n{number}", f"t{number}"
        if layer is None:
            nodes.append(helper.make_node("Relu", [last], [result], name))
        else:
            kernel, stride, *pads = layer
            weights.append(numpy_helper.from_array(np.ones((1, 1, kernel), "f"), f"w{number}"))
            inputs = [last, f"w{number}"]
            nodes.append(
                helper.make_node("Conv", inputs, [result], name, strides=[stride], pads=pads)
            )
        last = result
    x, y = (helper.make_tensor_value_info(n, 1, [1, 1, t]) for n, t in (("x", length), (last, "t")))
    graph = helper.make_graph(nodes, "chain", [x], [y], weights)
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def prototxt(path, name="wide", extra=""):
    """TI's importer for AM57x ignores this layer's pad_h and pad_w."""
    return written(
        path,
        f"""input: "data" input_shape {{ dim: 1 dim: 3 dim: 16 dim: 24 }}
layer {{ name: {json.dumps(name)} type: "Convolution" bottom: "data" top: "y"
  convolution_param {{ num_output: 4 kernel_h: 1 kernel_w: 7 pad_h: 0 pad_w: 3 }} }}
layer {{ name: "relu" type: "ReLU" bottom: "y" top: "y" }}
{extra}""",
    )
