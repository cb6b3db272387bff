"""The rewrites that make a literal Caffe graph fast, in their order."""

import numpy as np
import onnx_ir as ir

from seamwise.graph.passes.drop_dropout import drop_dropout
from seamwise.graph.passes.expand_prelu import expand_prelu
from seamwise.graph.passes.fold_constants import fold_constants
from seamwise.graph.passes.fold_scales import fold_scales
from seamwise.graph.passes.pad_channels import pad_channels
from seamwise.graph.passes.split_deconvolution import split_deconvolution

PASSES = (
    fold_constants,
    drop_dropout,
    fold_scales,
    split_deconvolution,
    expand_prelu,
    pad_channels,
)


def tune(model: ir.Model) -> ir.Model:
    with np.errstate(all="ignore"):  # Weights that are not finite stay so, as in Caffe.
        for rewrite in PASSES:
            rewrite(model)
    return model
