"""One config that uses every component type, with a node named after each."""

from tests.kaldi.support import layer

DIM = 12
_SAME = dict(dim=DIM)
_MAPS = dict(input_dim=DIM, output_dim=6)
_RANDOM = dict(dim=DIM, param_mean=0.5, param_stddev=1)
_REPEATS = dict(_MAPS, num_repeats=3, bias_stddev=1)
_CUBE = dict(input_x_dim=3, input_y_dim=2, input_z_dim=2)
_WINDOWS = dict(pool_x_size=2, pool_y_size=2, pool_z_size=1)
_STEPS = dict(pool_x_step=1, pool_y_step=1, pool_z_step=1)

SETTINGS = {
    **dict.fromkeys(["RectifiedLinear", "Sigmoid", "Tanh", "Softmax", "LogSoftmax"], _SAME),
    **dict.fromkeys(["NoOp", "ClipGradient", "GeneralDropout", "SpecAugmentTimeMask"], _SAME),
    **dict.fromkeys(["FixedScale", "FixedBias"], _SAME),
    **dict.fromkeys(["Affine", "NaturalGradientAffine", "FixedAffine", "Linear"], _MAPS),
    **dict.fromkeys(["Pnorm", "ElementwiseProduct"], _MAPS),
    **dict.fromkeys(["PerElementScale", "NaturalGradientPerElementScale"], _RANDOM),
    **dict.fromkeys(["RepeatedAffine", "NaturalGradientRepeatedAffine"], _REPEATS),
    "BackpropTruncation": dict(dim=DIM, scale=0.8),
    "BatchNorm": dict(dim=DIM, block_dim=4, target_rms=0.5),
    "BlockAffine": dict(_MAPS, num_blocks=3),
    "Composite": dict(
        num_components=2,
        component1=f"'type=AffineComponent input-dim={DIM} output-dim=4'",
        component2="'type=TanhComponent dim=4'",
    ),
    "Constant": dict(output_dim=DIM, output_stddev=1),
    "ConstantFunction": dict(_MAPS, output_stddev=1),
    "Convolution": dict(
        _CUBE, filt_x_dim=2, filt_y_dim=2, filt_x_step=1, filt_y_step=1, num_filters=3
    ),
    "Dropout": dict(dim=DIM, dropout_proportion=0.25),
    "DropoutMask": dict(output_dim=DIM, dropout_proportion=0.25),
    "GruNonlinearity": dict(cell_dim=3),
    "GruNonlinearity.projected": dict(cell_dim=2, recurrent_dim=1),
    "LstmNonlinearity": dict(cell_dim=2),
    "Maxpooling": _CUBE | _WINDOWS | _STEPS,
    "Normalize": dict(dim=DIM, block_dim=6, target_rms=0.5, add_log_stddev="true"),
    "OutputGruNonlinearity": dict(cell_dim=4),
    "PerElementOffset": dict(_RANDOM, block_dim=4),
    "Permute": dict(column_map="3,1,4,11,5,9,2,6,0,8,7,10"),
    "RestrictedAttention": dict(key_dim=3, value_dim=3, num_left_inputs=1, num_right_inputs=1),
    "ScaleAndOffset": dict(dim=DIM, block_dim=6),
    "StatisticsExtraction": dict(input_dim=DIM),
    "StatisticsPooling": dict(
        input_dim=2 * DIM + 1, left_context=2, right_context=1, num_log_count_features=1
    ),
    "SumBlock": dict(_MAPS, scale=0.5),
    "SumGroup": dict(sizes="5,1,4,1,1"),
    "Tdnn": dict(_MAPS, time_offsets="-1,0,2"),
    "TimeHeightConvolution": dict(
        num_filters_in=2,
        num_filters_out=3,
        height_in=6,
        height_out=6,
        time_offsets="-1,0",
        height_offsets="-1,0,1",
    ),
}
_RANGES = """dim-range-node name=eight input-node=input dim-offset=0 dim=8
dim-range-node name=ten input-node=input dim-offset=0 dim=10
"""
_SOURCES = {
    "GruNonlinearity.projected": "eight",
    "LstmNonlinearity": "ten",
    "StatisticsPooling": "StatisticsExtraction",
}


def config_with(kinds=SETTINGS):
    """The components side by side on one input, appended to give the output."""
    needed = [kind for kind in SETTINGS if kind in kinds or kind in map(_SOURCES.get, kinds)]
    layers = [
        layer(name, name.partition(".")[0], _SOURCES.get(name, "input"), **SETTINGS[name])
        for name in needed
    ]
    return (
        f"input-node name=input dim={DIM}\n{_RANGES}{''.join(layers)}"
        f"output-node name=output input=Append(input, {', '.join(kinds)})\n"
    )
