"""Configs of small random networks. Every layer maps DIM columns to DIM columns."""

from tests.kaldi.support import layer

DIM, IVECTOR_DIM = 12, 3


def affine(name, source, width, output_dim=DIM):
    return layer(name, "Affine", source, input_dim=width, output_dim=output_dim, bias_stddev=0.3)


def joined(numbers):
    return ",".join(map(str, numbers))


def some_offsets(random, reach=3):
    return sorted(random.sample(range(-reach, reach + 1), random.randint(1, 3)))


def activated(name, source, random):
    kind = random.choice(["RectifiedLinear", "RectifiedLinear", "Tanh", "Sigmoid"])
    block = random.choice([DIM, DIM, 4, 2])
    return layer(f"{name}.f", kind, source, dim=DIM) + layer(
        name, "BatchNorm", f"{name}.f", dim=DIM, block_dim=block, target_rms=random.choice([1, 0.5])
    )


def splice(name, x, earlier, random):
    terms = [f"Offset({x}, {offset})" for offset in some_offsets(random)]
    width = DIM * len(terms)
    if "ivector" in earlier and random.random() < 0.7:
        terms.insert(random.randint(0, len(terms)), "ReplaceIndex(ivector, t, 0)")
        width += IVECTOR_DIM
    return affine(f"{name}.a", f"Append({', '.join(terms)})", width) + activated(
        name, f"{name}.a", random
    )


def factorized(name, x, earlier, random):
    step = random.choice([1, 3])
    first = dict(input_dim=DIM, output_dim=2, time_offsets=f"{-step},0", use_bias="false")
    return (
        layer(f"{name}.l", "Tdnn", x, **first)
        + layer(
            f"{name}.a", "Tdnn", f"{name}.l", input_dim=2, output_dim=DIM, time_offsets=f"0,{step}"
        )
        + activated(f"{name}.b", f"{name}.a", random)
        + layer(name, "NoOp", f"Sum(Scale({random.choice([0.66, -0.5])}, {x}), {name}.b)", dim=DIM)
    )


def optional(name, x, earlier, random):
    other = random.choice([node for node in earlier if node != "ivector"])
    a, b = (f"Offset({node}, {random.randint(-6, 6)})" for node in (x, other))
    term = random.choice(
        [
            f"IfDefined({a})",
            f"IfDefined({b})",
            f"IfDefined(Sum({a}, {b}))",
            f"Offset(IfDefined({a}), {random.randint(-2, 2)})",
            f"Failover({a}, {other})",
            f"Sum(IfDefined({a}), Const(0.5, {DIM}))",
            f"Sum(Scale(2, {other}), IfDefined(Scale(2, {a})))",
        ]
    )
    offsets = some_offsets(random, 2)
    settings = dict(input_dim=2 * DIM, output_dim=DIM, time_offsets=joined(offsets))
    return layer(f"{name}.a", "Tdnn", f"Append({x}, {term})", **settings) + activated(
        name, f"{name}.a", random
    )


def periodic(name, x, earlier, random):
    a, n = f"Offset({x}, {random.randint(-3, 3)})", random.randint(2, 4)
    term = random.choice(
        [
            f"Round({a}, {n})",
            f"Offset(Round({x}, {n}), {random.randint(-3, 3)})",
            f"Switch({a}, Offset({a}, {random.choice([-1, 1])}))",
            f"IfDefined(Round({a}, {n}))",
            f"IfDefined(Switch({a}, Offset({x}, 4), {x}))",
        ]
    )
    return affine(f"{name}.a", f"Append({x}, {term})", 2 * DIM) + activated(
        name, f"{name}.a", random
    )


def convolution(name, x, earlier, random):
    filters_in, filters_out, step = random.choice([(2, 2, 1), (2, 4, 2), (1, 3, 3), (4, 4, 1)])
    times = sorted({0, *some_offsets(random, 2)})
    heights = random.choice([[-1, 0, 1], [0, 1], [-2, 0, 2], [0], [-1, 0]])
    pairs = [(t, h) for t in times for h in heights if not (t and h and random.random() < 0.2)]
    settings = {
        "num_filters_in": filters_in,
        "num_filters_out": filters_out,
        "height_in": DIM // filters_in,
        "height_out": DIM // filters_out,
        "height_subsample_out": step,
        "offsets": ";".join(map(joined, pairs)),
        "required_time_offsets": joined(t for t in times if not t or random.random() < 0.6),
        "bias_stddev": 0.3,
    }
    return layer(f"{name}.c", "TimeHeightConvolution", x, **settings) + activated(
        name, f"{name}.c", random
    )


def recurrent(name, x, earlier, random, directions=(-1, -1, 1)):
    delay = random.choice(directions) * random.randint(1, 3)
    past = f"Offset({name}, {delay})"
    term = random.choice(
        [
            f"IfDefined({past})",
            f"IfDefined({past})",
            f"Sum(IfDefined({past}), IfDefined(Offset({name}, {2 * delay})))",
            f"IfDefined(Sum({past}, Offset({x}, {random.randint(-2, 2)})))",
        ]
    )
    return affine(f"{name}.a", f"Append({x}, {term})", 2 * DIM) + layer(
        name, "Tanh", f"{name}.a", dim=DIM
    )


def forward_recurrent(name, x, earlier, random):
    return recurrent(name, x, earlier, random, directions=[-1])


def lstm(name, x, earlier, random):
    delay = random.choice([-1, -3, 2])
    return (
        affine(f"{name}.a", f"Append({x}, IfDefined(Offset({name}, {delay})))", 2 * DIM, 4 * DIM)
        + layer(
            f"{name}.n",
            "LstmNonlinearity",
            f"Append({name}.a, IfDefined(Offset({name}.c, {delay})))",
            cell_dim=DIM,
        )
        + layer(f"{name}.t", "BackpropTruncation", f"{name}.n", dim=2 * DIM, scale=0.9)
        + f"dim-range-node name={name}.c input-node={name}.t dim-offset=0 dim={DIM}\n"
        + f"dim-range-node name={name} input-node={name}.t dim-offset={DIM} dim={DIM}\n"
    )


def attention(name, x, earlier, random):
    left, right = random.randint(1, 2), random.randint(0, 2)
    settings = {
        "num_heads": 2,
        "key_dim": 2,
        "value_dim": DIM // 2,
        "num_left_inputs": left,
        "num_right_inputs": right,
        "num_left_inputs_required": random.randint(0, left),
        "num_right_inputs_required": random.randint(0, right),
        "time_stride": random.choice([1, 3]),
        "output_context": "false",
    }
    width = 2 * (4 + DIM // 2 + left + right + 1)
    return affine(f"{name}.a", x, DIM, width) + layer(
        name, "RestrictedAttention", f"{name}.a", **settings
    )


def statistics(name, x, earlier, random):
    step, period = random.choice([(1, 1), (1, 2), (3, 3), (2, 6)])
    extraction = dict(input_period=step, output_period=period, include_variance="false")
    pooling = dict(
        input_period=period, left_context=2 * period, right_context=period * random.randint(0, 2)
    )
    return (
        layer(f"{name}.e", "StatisticsExtraction", x, input_dim=DIM, **extraction)
        + layer(
            f"{name}.p",
            "StatisticsPooling",
            f"{name}.e",
            input_dim=DIM + 1,
            num_log_count_features=1,
            **pooling,
        )
        + affine(name, f"Append({x}, Round({name}.p, {period}))", 2 * DIM + 1)
    )


REGULAR = [splice, factorized, optional, convolution]
ALL = [*REGULAR, periodic, recurrent, lstm, attention, statistics]


def random_config(random, makers=ALL):
    """The config, and whether the network reads an i-vector."""
    earlier = ["input", *(["ivector"] if random.random() < 0.5 else [])]
    layers, top = "", "input"
    for number in range(random.randint(1, 4)):
        layers += random.choice(makers)(f"n{number}", top, earlier, random)
        top = f"n{number}"
        earlier.append(top)
    has_ivector = "ivector" in layers
    inputs = f"input-node name=input dim={DIM}\n"
    inputs += f"input-node name=ivector dim={IVECTOR_DIM}\n" * has_ivector
    output = f"output-node name=output input=Offset({top}, {random.choice([0, 0, 2, -1])})\n"
    return inputs + layers + output, has_ivector
