"""The passes that make a lowered network fast."""

import numpy as np
import onnx_ir as ir

from seamwise.graph.passes.drop_dropout import drop_dropout
from seamwise.graph.passes.fold_constants import fold_constants
from seamwise.graph.passes.frame_affine import fold_frame_affine
from seamwise.graph.passes.frame_splices import rearrange_splices


def tuned(model: ir.Model) -> ir.Model:
    with np.errstate(all="ignore"):  # Weights that are not finite stay so, as in Kaldi.
        for rewrite in (fold_constants, drop_dropout, fold_frame_affine, rearrange_splices):
            rewrite(model)
    return model
