"""The files for today's TIDL: the ONNX model, TI's options with the deny list, calibration data."""

import json
from pathlib import Path

import numpy as np
import onnx_ir as ir

from seamwise.arrays import write_arrays
from seamwise.graph.builder import serialize
from seamwise.targets.devices import Target
from seamwise.targets.edgeai import limits
from seamwise.targets.edgeai.placement import deny_list, in_accepted_version, place
from seamwise.targets.export import Export, Probe, part_entry, write_lines

_COMPILE_SCRIPT = '''\
"""Compile model.onnx for TIDL. Run it here, with the ONNX Runtime of TI's edgeai-tidl-tools."""

import json
import os

import numpy as np
import onnxruntime

with open("tidl_options.json", encoding="utf-8") as file:
    options = json.load(file)
options["tidl_tools_path"] = os.environ["TIDL_TOOLS_PATH"]
os.makedirs(options["artifacts_folder"], exist_ok=True)
session = onnxruntime.InferenceSession(
    "model.onnx",
    providers=["TIDLCompilationProvider", "CPUExecutionProvider"],
    provider_options=[options, {}],
)
samples = dict(np.load("calibration.npz"))
for frame in range(options["advanced_options:calibration_frames"]):
    session.run(None, {name: stack[frame] for name, stack in samples.items()})'''


def export(model: ir.Model, target: Target, folder: Path, *, strict: bool) -> Export:
    placement = place(model, target, strict=strict)
    denied = deny_list(model, placement)
    graph = model.graph
    entry = part_entry("model", "both", graph.inputs, graph.outputs, placement.steps)
    entry["deny_list"] = denied
    (folder / entry["model"]).write_bytes(serialize(in_accepted_version(model)))

    def finish(probe: Probe) -> list[str]:
        samples = probe(list(entry["inputs"]))
        if samples:
            stacks = {
                name: np.stack([sample[name] for sample in samples]) for name in entry["inputs"]
            }
            write_arrays(folder / "calibration.npz", stacks)
        options = {
            "artifacts_folder": "artifacts",
            "tensor_bits": 8,
            "accuracy_level": 1,
            "max_num_subgraphs": limits.MOST_SUBGRAPHS,
            "deny_list:layer_name": ",".join(denied),
            "advanced_options:calibration_frames": max(len(samples), 1),
        }
        write_lines(folder / "tidl_options.json", [json.dumps(options, indent=2)])
        write_lines(folder / "compile.py", [_COMPILE_SCRIPT])
        return ["python3 compile.py"]

    rewrites = list(placement.rewrites.values())
    return Export([entry], placement.steps, placement.reasons, rewrites, placement.doubts, finish)
