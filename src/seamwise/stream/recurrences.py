"""Streaming forms of forward GRU, LSTM, RNN and Scan: the state is carried from call to call."""

import numpy as np
import onnx_ir as ir

from seamwise.graph.geometry.steps import Site
from seamwise.stream.clock import at_ends_only
from seamwise.stream.flows import Span
from seamwise.stream.job import Job, Streamed

_LENGTHS_INPUT = 4


def recurrence(job: Job) -> list[Streamed]:
    """Filler must not reach the state, so the node runs on the true frames alone."""
    op, clock, node = job.clock.op, job.clock, job.node
    latest = max(job.flows.within_length(flow).delay for flow in job.sources)
    flows = [flow.delayed_to(latest) for flow in job.sources]
    job.flows.flush(flows[0])
    first, stop = job.flows.bounds(Span(flows[0]))
    count = op("Sub", stop, first)
    begin = clock.clip(op("Neg", first), 0, count)
    end = clock.clip(op("Sub", clock.length(flows[0].track.length), first), 0, count)
    has_frames = op("Less", begin, end)
    # ONNX Runtime aborts on an empty sequence, so a call without true frames runs on one filler.
    begin = op("Min", begin, op("Add", count, -1))
    end = op("Max", end, op("Add", begin, 1))

    states = _scan_states(job) if node.op_type == "Scan" else _layer_states(job)
    first_scanned = len(states) if node.op_type == "Scan" else 0
    for place, flow in enumerate(flows, first_scanned):
        job.set_input(place, clock.slice(job.read(flow), flow.axis, begin, end))
    for place, result, rank, dtype in states:
        state = job.flows.state(dtype, [None] * rank)
        current = at_ends_only(job.build.op("Where", clock.is_first, job.input(place), state), 2)
        job.set_input(place, current)
        readers = list(result.uses())
        held = at_ends_only(job.build.op("Where", has_frames, result, current), 1)
        for reader, index in readers:
            reader.replace_input_with(index, held)
        job.flows.carry(state, held)

    places = op("Sub", clock.clip(op("Range", 0, count, 1), begin, op("Add", end, -1)), begin)
    return [
        Streamed(at_ends_only(job.build.op("Gather", value, places, axis=track.axis), 0), latest)
        for value, track in zip(node.outputs, job.step.outputs, strict=False)
        if track and value in job.site.tracks
    ]


# The place of a state's initial value among the inputs, its result, its rank and its type.
_State = tuple[int, ir.Value, int, ir.DataType]


def _scan_states(job: Job) -> list[_State]:
    site: Site = job.site
    results = job.node.outputs[: job.step.outputs.count(None)]
    return [
        (place, result, len(site.shape(result)), site.tensors[result].dtype)
        for place, result in enumerate(results)
    ]


def _layer_states(job: Job) -> list[_State]:
    """Spell out the initial values and the results that the node left out."""
    node, flow, count = job.node, job.source, 2 if job.node.op_type == "LSTM" else 1
    sizes = [1, 1, job.site.shape(node.inputs[2])[-1]]
    is_batch = np.arange(3) == 1 - flow.axis
    shape = job.build.op("Where", is_batch, job.clock.op("Shape", flow.value), sizes)
    job.set_input(_LENGTHS_INPUT, None)
    node.resize_outputs(1 + count)
    states = []
    for place, result in enumerate(node.outputs[1:], _LENGTHS_INPUT + 1):
        result.name = result.name or f"{node.name}_state_{place}"
        if job.input(place) is None:
            job.set_input(place, job.build.op("Expand", job.zero(), shape))
        states.append((place, result, 3, flow.dtype))
    return states
