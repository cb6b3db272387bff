"""Remove Dropout and Identity, which stand between layers that could be fused.

1. A Dropout that is not told to train, and whose mask nothing reads, is an Identity.
2. An Identity disappears, unless an output needs it for its name.
"""

import onnx_ir as ir
from onnx_ir.passes.common import IdentityEliminationPass

from seamwise.graph.builder import tidy

__all__ = ["drop_dropout"]


def drop_dropout(model: ir.Model) -> None:
    for node in model.graph:
        if node.op_type == "Dropout" and len(node.inputs) < 3 and len(node.outputs) == 1:
            node.op_type = "Identity"
            node.resize_inputs(1)
            node.attributes.clear()
    IdentityEliminationPass()(model)
    tidy(model)
