"""A small model for each layer type and setting."""

import numpy as np

from tests.caffe.support import layer, noise

SHAPE, OTHER_SHAPE = (2, 6, 8, 10), (3, 6, 12, 14)


def conv(top, settings="", kind="Convolution", **blobs):
    return layer(kind, f"convolution_param {{ num_output: 6 {settings} }}", top=top, **blobs)


POSITIVE = layer("Exp", top="positive")
ROUNDED = layer("Threshold", top="ties")
MEANS = layer("Reduction", "reduction_param { operation: MEAN axis: 2 }", top="means")
POOLED = layer("Pooling", "pooling_param { kernel_size: 3 stride: 2 }", top="small")
SHARED = 'param { name: "w" } param { name: "b" }'

ANY_SIZE = {
    "leaky": layer("ReLU", "relu_param { negative_slope: -0.3 }"),
    "plain": "".join(layer(kind, top=kind) for kind in ("AbsVal", "BNLL", "Sigmoid", "TanH")),
    "elu": layer("ELU", "elu_param { alpha: 0.4 }"),
    "prelu": layer("PReLU") + layer("PReLU", "prelu_param { channel_shared: true }", top="b"),
    "power": POSITIVE
    + layer("Power", "power_param { power: -1.5 scale: 2 shift: 1 }", bottom="positive"),
    "power_zero": layer("Power", "power_param { power: 0 }") + layer("Power", top="same"),
    "exp": layer("Exp", "exp_param { base: 3 scale: 0.5 shift: -1 }"),
    "log": POSITIVE + layer("Log", "log_param { base: 10 scale: 2 shift: 3 }", bottom="positive"),
    "softmax": layer("Softmax", "softmax_param { axis: -2 }"),
    "dropout_split": layer("Split", top="a b") + layer("Dropout", bottom="a"),
    "silence": layer("Slice", top="a b") + 'layer { name: "s" type: "Silence" bottom: "a" }',
    "batch_norm": conv("a", "kernel_size: 1")
    + layer("BatchNorm", bottom="a", top="a", name="n")
    + layer("Scale", "scale_param { bias_term: true }", bottom="a", top="a", name="s"),
    "batch_statistics": layer("BatchNorm", "batch_norm_param { use_global_stats: false }"),
    "batch_norm_of_rows": MEANS + layer("BatchNorm", bottom="means"),
    "lrn": layer("LRN", "lrn_param { local_size: 9 alpha: 2 k: 3 }"),
    "lrn_within": layer("LRN", "lrn_param { norm_region: WITHIN_CHANNEL k: 3 }"),
    "mvn": layer("MVN")
    + layer("MVN", "mvn_param { across_channels: true eps: 0.1 }", top="b")
    + layer("MVN", "mvn_param { normalize_variance: false }", top="c"),
    "scale_by_blob": MEANS + layer("Scale", "scale_param { axis: 0 }", bottom="data means"),
    "bias_by_blob": MEANS + layer("Bias", "bias_param { axis: 0 }", bottom="data means"),
    "scalar_scale": layer("Scale", "scale_param { num_axes: 0 bias_term: true }"),
    "eltwise": POSITIVE
    + layer("Eltwise", "eltwise_param { coeff: [2, 1, -1] }", bottom="data positive data")
    + layer("Eltwise", "eltwise_param { operation: PROD }", bottom="data positive", top="b")
    + layer("Eltwise", "eltwise_param { operation: MAX }", bottom="data b", top="c"),
    "reduction": "".join(
        layer(
            "Reduction", f"reduction_param {{ operation: {name} axis: {axis} coeff: 2 }}", top=name
        )
        for name, axis in [("SUM", 1), ("ASUM", 0), ("SUMSQ", -1)]
    ),
    "argmax": ROUNDED
    + "".join(
        layer("ArgMax", f"argmax_param {{ {settings} }}", bottom="ties", top=f"out{index}")
        for index, settings in enumerate(
            [
                "",
                "axis: 1",
                "axis: -1 top_k: 3",
                "top_k: 2 out_max_val: true",
                "axis: 2 out_max_val: true",
            ]
        )
    ),
    "argmax_of_rows": MEANS + layer("ArgMax", "argmax_param { top_k: 2 }", bottom="means"),
    "slice": layer("Slice", "slice_param { axis: 3 }", top="a b")
    + layer("Slice", "slice_param { axis: 2 slice_point: [1, 4] }", top="c d e"),
    "concat": layer("Concat", "concat_param { axis: -1 }", bottom="data data")
    + layer("Concat", top="b"),
    "crop": POOLED + layer("Crop", "crop_param { offset: [1, 3] }", bottom="data small"),
    "crop_by_a_constant": conv("a", "kernel_size: 4")
    + layer("Crop", "crop_param { axis: 1 offset: [0, 1, 3] }", bottom="data a"),
    "flatten": layer("Flatten", "flatten_param { axis: 0 end_axis: 1 }")
    + layer("Flatten", "flatten_param { axis: 2 }", top="b"),
    "reshape": layer("Reshape", "reshape_param { shape { dim: [0, -1, 4] } }")
    + layer("Reshape", "reshape_param { shape { dim: [2, 3] } axis: 1 num_axes: 1 }", top="b")
    + layer("Reshape", "reshape_param { shape { dim: 1 } axis: -1 num_axes: 0 }", top="c"),
    "tile": layer("Tile", "tile_param { axis: 2 tiles: 3 }"),
    "im2col": layer("Im2col", "convolution_param { kernel_size: [2, 3] stride: 2 pad: 1 }"),
    "embed": ROUNDED + layer("Embed", "embed_param { input_dim: 2 num_output: 3 }", bottom="ties"),
    "reindex": layer("Reduction", "reduction_param { axis: 1 }", top="sums")
    + layer("Threshold", bottom="sums", top="rows")
    + layer("BatchReindex", bottom="data rows"),
    "parameter": layer("Parameter", "parameter_param { shape { dim: 6 } }", bottom="", top="p")
    + layer("Scale", bottom="data p"),
    "dummy": layer(
        "DummyData",
        "dummy_data_param { shape { dim: 6 } data_filler { value: 2 } }",
        bottom="",
        top="d",
    )
    + layer("Scale", bottom="data d"),
    "pool_mask": layer(
        "Pooling", "pooling_param { kernel_size: 3 stride: 2 pad: 1 }", top="a mask"
    ),
    "global_pool": layer("Pooling", "pooling_param { global_pooling: true }"),
    "two_bottoms": POSITIVE + conv("a b", "kernel_size: 3", bottom="data positive"),
    "shared": layer(
        "Convolution", SHARED + "convolution_param { num_output: 6 kernel_size: 3 }", top="a"
    )
    + layer(
        "Convolution", SHARED + "convolution_param { num_output: 6 kernel_size: 3 }", bottom="a"
    ),
    "one_dimension": layer("Flatten", "flatten_param { axis: 2 }", top="a")
    + conv("out", "kernel_size: 3 stride: 2", bottom="a"),
    "three_dimensions": layer(
        "Reshape", "reshape_param { shape { dim: [2, 3] } axis: 1 num_axes: 1 }", top="a"
    )
    + conv("b", "kernel_size: [2, 3, 1] pad: 1", bottom="a")
    + conv("out", "kernel_size: 2 stride: 2", "Deconvolution", bottom="b"),
}
DECLARED_SIZE = {
    "inner_product": "".join(
        layer(
            "InnerProduct", f"inner_product_param {{ num_output: 3 {settings} }}", top=f"out{index}"
        )
        for index, settings in enumerate(
            ["", "transpose: true", "axis: 0", "axis: -1 bias_term: false"]
        )
    ),
    "spatial_scale": layer("Scale", "scale_param { axis: 2 num_axes: -1 bias_term: true }"),
    "bias_by_row": layer("Bias", "bias_param { axis: 2 }"),
    "fixed_reshape": layer("Reshape", "reshape_param { shape { dim: [0, 0, 80] } }"),
    "pyramid": layer("SPP", "spp_param { pyramid_height: 3 pool: AVE }")
    + layer("SPP", "spp_param { pyramid_height: 1 }", top="b"),
}
MODELS = ANY_SIZE | DECLARED_SIZE

# Types that BVLC Caffe 1.0 lacks, each with its result for X.
X = noise(*OTHER_SHAPE) * 4
FORMULAS = {
    "relu6": (layer("ReLU6"), np.clip(X, 0, 6)),
    "clip": (layer("Clip", "clip_param { min: -1 max: 2 }"), np.clip(X, -1, 2)),
    "swish": (layer("Swish", "swish_param { beta: 2 }"), X / (1 + np.exp(-2 * X))),
    "selu": (
        layer("ELU", "elu_param { alpha: 3 lambda: 2 }"),
        np.where(X > 0, 2 * X, 3 * np.expm1(X)),
    ),
    "unscaled_dropout": (
        layer("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }"),
        X * 0.75,
    ),
    "permute": (layer("Permute", "permute_param { order: [0, 3] }"), X.transpose(0, 3, 1, 2)),
    "shuffle": (
        layer("ShuffleChannel", "shuffle_channel_param { group: 2 }"),
        X[:, [0, 3, 1, 4, 2, 5]],
    ),
    "upsample": (layer("Upsample", "upsample_param { scale: 3 }"), X.repeat(3, 2).repeat(3, 3)),
    "shrink": (
        layer("Interp", "interp_param { shrink_factor: 2 pad_end: -1 }"),
        X[:, :, :-1:2, :-1:2],
    ),
    "axpy": (
        MEANS + layer("Axpy", bottom="means data data"),
        X * X.mean((2, 3), keepdims=True) + X,
    ),
}
