"""The rewrites that make a literal Caffe graph fast, in their order."""

import onnx_ir as ir
from onnx_ir.passes.common import IdentityEliminationPass

from seamwise.graph.builder import tidy


def tune(model: ir.Model) -> ir.Model:
    IdentityEliminationPass()(model)
    tidy(model)
    return model
