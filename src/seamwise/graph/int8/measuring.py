"""Running the float graph on sample data: what each layer sees, and which must stay in float."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np
import onnx_ir as ir

from seamwise.errors import SeamwiseError
from seamwise.graph.builder import GraphBuilder, constant_of, layer_of, serialize, tidy
from seamwise.graph.int8.products import Product, hidden_layers, product_of
from seamwise.graph.int8.rounding import (
    Grid,
    IntegerLayer,
    Range,
    grid_with_one_zero,
    input_grid,
    integer_layer,
)
from seamwise.graph.int8.static import IntegerWriter, Layers
from seamwise.graph.passes.support import Array, only_reader
from seamwise.progress import with_progress
from seamwise.runtime.session import Arrays, Session, SessionOptions

# A graph, and the inputs of each call of it.
Calls = tuple[ir.Model, list[Arrays]]

# Of one layer's sample of rows.
_MOST_ROWS, _MOST_NUMBERS = 8192, 1 << 22
# Layers stay in float if they cause twice their share of the error, up to this share of the work.
_FLOAT_WORK = 0.1
# So does any layer that alone moves an output by this share of its root mean square.
_WORST_ERROR = 0.05
# Each costs a run for every layer. Of three, one may be a blank picture or a silence.
_TRIAL_CALLS = 3


@dataclass
class _Seen:
    """By all the nodes that share these weights. `readers` are the keys of `_next_convolution`."""

    product: Product
    inputs: list[Range] = field(default_factory=list)
    outputs: list[Range] = field(default_factory=list)
    rows: list[Array] = field(default_factory=list)
    readers: set[str | None] = field(default_factory=set)
    work: int = 0


def calibrated_layers(graphs: Sequence[Calls], options: SessionOptions) -> Layers:
    seen: dict[str, _Seen] = {}
    count = sum(len(calls) for _, calls in graphs)
    for model, calls in graphs:
        _watch(model.clone(), calls, count, options, seen)
    grids = {key: input_grid(one.product, _merged(one.inputs)) for key, one in seen.items()}
    layers = {
        key: integer_layer(one.product, grids[key], np.hstack(one.rows), _output_grid(one, grids))
        for key, one in with_progress(seen.items(), "layers", len(seen))
    }
    if not layers:
        return layers
    errors = _typical_errors(graphs, layers, options)
    in_float = set(_too_sensitive(errors, {key: seen[key].work for key in errors}))
    return {key: layer for key, layer in layers.items() if key not in in_float}


def _watch(
    model: ir.Model,
    calls: list[Arrays],
    count: int,
    options: SessionOptions,
    seen: dict[str, _Seen],
) -> None:
    """Add to `seen`. `count` is the number of calls of all graphs."""
    products = {node: found for node in hidden_layers(model) if (found := product_of(node))}
    build, taps = GraphBuilder(model.graph), {}
    for node, product in products.items():
        reader = products.get(after) if (after := _next_convolution(node)) else None
        seen.setdefault(product.key, _Seen(product)).readers.add(reader.key if reader else None)
        relu = only_reader(node.outputs[0])
        taps[product] = (
            product.input,
            (relu if relu and relu.op_type == "Relu" else node).outputs[0],
        )
    copies = {value: build.op("Identity", value) for pair in taps.values() for value in pair}
    model.graph.outputs.extend(copies.values())
    session, random = Session(serialize(model), options), np.random.default_rng(0)
    for feeds in calls:
        results = session(feeds)
        for product, pair in taps.items():
            x, y = (results[str(copies[value].name)] for value in pair)
            if not (x.size and y.size):
                continue
            one, (groups, size, _) = seen[product.key], product.matrix.shape
            one.inputs.append(_range(product, x))
            one.outputs.append(_range(product, y))
            most_rows = min(_MOST_NUMBERS // (groups * size), _MOST_ROWS)
            one.rows.append(_some_rows(product, x, max(most_rows // count, 1), random))
            one.work += y.size * size
    for key in [key for key, one in seen.items() if not one.work]:
        del seen[key]


def _next_convolution(node: ir.Node) -> ir.Node | None:
    """The one that alone reads this node's result, through nothing but ReLU and max pooling."""
    reader = only_reader(node.outputs[0])
    if reader and reader.op_type in ("Relu", "MaxPool"):
        return _next_convolution(reader)
    return reader if reader and reader.op_type == "Conv" else None


def _range(product: Product, values: Array) -> Range:
    channels = 1 if product.is_convolution else values.ndim - 1
    axes = tuple(axis for axis in range(values.ndim) if axis != channels)
    low, high = values.min(axes), values.max(axes)
    if not np.isfinite([low, high]).all():
        raise SeamwiseError(f"layer {layer_of(product.node)} gets values that are not finite")
    return Range(low, high, values.size // len(low))


def _merged(ranges: list[Range]) -> Range:
    low, high = np.min([r.low for r in ranges], 0), np.max([r.high for r in ranges], 0)
    return Range(low, high, sum(r.count for r in ranges))


def _some_rows(product: Product, x: Array, most: int, random: np.random.Generator) -> Array:
    """As `integer_layer` takes them. A convolution's are patches, with zeros beyond the edges."""
    x = np.moveaxis(x, 1, -1) if product.is_convolution else x.reshape(-1, x.shape[-1])
    places = x.size // x.shape[-1]
    chosen = random.choice(places, min(most, places), replace=False)
    if not product.is_convolution:
        return np.asarray(x[None, chosen])
    kernel = np.shape(constant_of(product.node.inputs[1]))[2:]  # type: ignore[arg-type]
    dilations = product.node.attributes.get_ints("dilations", [1] * len(kernel))
    offsets = (np.array(list(np.ndindex(kernel))) - np.array(kernel) // 2) * dilations
    item, *centre = np.unravel_index(chosen, x.shape[:-1])
    taps = np.transpose(centre)[:, None] + offsets
    inside = taps.clip(0, np.array(x.shape[1:-1]) - 1)
    patches = x[item[:, None], *np.moveaxis(inside, -1, 0)] * (taps == inside).all(-1)[..., None]
    by_group = patches.reshape(len(chosen), product.taps, len(product.matrix), -1)
    rows: Array = np.moveaxis(by_group, 2, 0).reshape(len(product.matrix), len(chosen), -1)
    return rows


def _output_grid(seen: _Seen, input_grids: dict[str, Grid]) -> Grid | None:
    if not seen.product.is_convolution:
        return None
    reader, *others = seen.readers
    if reader is not None and reader in input_grids and not others:
        return input_grids[reader]
    return grid_with_one_zero(_merged(seen.outputs))


def _typical_errors(
    graphs: Sequence[Calls], layers: dict[str, IntegerLayer], options: SessionOptions
) -> dict[str, float]:
    """Each layer's median error, over a few calls from all through the sample."""
    calls = [(model, feeds) for model, all_feeds in graphs for feeds in all_feeds]
    found = defaultdict(list)
    for place in np.unique(np.linspace(0, len(calls) - 1, _TRIAL_CALLS, dtype=int)):
        model, feeds = calls[place]
        for key, error in _errors(model.clone(), feeds, layers, options).items():
            found[key].append(error)
    return {key: median(errors) for key, errors in found.items()}


def _errors(
    model: ir.Model, feeds: Arrays, layers: dict[str, IntegerLayer], options: SessionOptions
) -> dict[str, float]:
    """The relative squared error of the outputs, with each layer alone in 8 bits."""
    writer, switches = IntegerWriter(model), dict[str, ir.Value]()
    for node in list(model.graph):
        if (product := product_of(node)) and (key := product.key) in layers:
            if key not in switches:
                switches[key] = writer.build.input(None, [], ir.DataType.BOOL)
            exact, rounded = node.outputs[0], writer.result(product, layers[key])
            chosen = writer.build.op("Where", switches[key], rounded, None)
            exact.replace_all_uses_with(chosen, replace_graph_outputs=True)
            chosen.producer().replace_input_with(2, exact)  # type: ignore[union-attr]
    tidy(model)
    session = Session(serialize(model), options)

    def outputs(in_8_bits: str | None) -> list[Array]:
        choices = {str(switch.name): key == in_8_bits for key, switch in switches.items()}
        return [x for x in session(feeds | choices).values() if isinstance(x, np.ndarray)]

    expected = outputs(None)
    return {
        key: sum(map(_squared_error, expected, outputs(key)))
        for key in with_progress(switches, "layers", len(switches))
    }


def _squared_error(exact: Array, approximate: Array) -> float:
    """0 for what has no such measure: labels, or lists of detections that differ in length."""
    if exact.dtype.kind != "f" or exact.shape != approximate.shape:
        return 0.0
    is_finite = np.isfinite(exact)
    exact, approximate = exact[is_finite].astype(np.float64), approximate[is_finite]
    energy = np.square(exact).sum()
    return float(np.nansum(np.square(exact - approximate)) / energy) if energy else 0.0


def _too_sensitive(errors: dict[str, float], work: dict[str, int]) -> Iterator[str]:
    all_errors, all_work, spent = sum(errors.values()), sum(work.values()), 0.0
    for key in sorted(errors, key=lambda key: -errors[key] / work[key]):
        share = work[key] / all_work
        is_worthwhile = errors[key] > 2 * share * all_errors and spent + share <= _FLOAT_WORK
        if is_worthwhile or errors[key] > _WORST_ERROR**2:
            spent += share
            yield key
