"""What `inspect` says about a network."""

from collections.abc import Iterator
from fractions import Fraction
from math import inf, isfinite

import numpy as np

from seamwise.facts import AxisFacts, LayerFacts
from seamwise.kaldi.lowering.convolution import height_taps
from seamwise.kaldi.lowering.plan import Plan
from seamwise.kaldi.nnet.component import Component
from seamwise.kaldi.nnet.descriptor import Descriptor
from seamwise.kaldi.nnet.steps import Step

Reach = tuple[float, float]


def chunk_causes(plan: Plan) -> dict[str, str]:
    """Why the output depends on the chunk size, by node, from the input onwards."""
    return {
        step.node.name: plan.causes[step.name] for step in plan.steps if step.name in plan.causes
    }


def layer_facts(plan: Plan) -> list[LayerFacts]:
    steps = plan.steps
    reaches = _reaches(plan)
    rows = []
    for step in steps:
        stride = plan.spans[step.name].stride
        axes, length = {}, "1"
        if step.name not in steps.steady:
            axes["time"], length = (
                _time_facts(plan, step, reaches),
                f"time/{stride}".removesuffix("/1"),
            )
        if step.kind == "TimeHeightConvolution" and step.component:
            axes["frequency"] = _frequency_facts(step.component)
        shape = ("batch", 1 if length == "1" else length, step.dim)
        rows.append(LayerFacts(step.name, step.kind, shape, axes, tuple(step.sources())))
    return rows


def _offsets(term: Descriptor, reaches: dict[str, Reach]) -> Iterator[Reach]:
    """The earliest and latest frame that each of a term's reads sees, given those of the nodes."""
    if term.name in reaches and not term.form:
        yield reaches[term.name]
    for part in term.parts:
        for first, last in _offsets(part, reaches):
            if term.form == "Offset":
                yield first + term.number, last + term.number
            elif (term.form, term.name) == ("ReplaceIndex", "t"):
                yield -inf, last + term.number
            else:
                yield first - (term.number - 1 if term.form == "Round" else 0), last


def _reach(step: Step, reaches: dict[str, Reach]) -> Reach | None:
    seen = [reach for term in step.terms for reach in _offsets(term, reaches)]
    if not seen:
        return None
    first, last = min(first for first, _ in seen), max(last for _, last in seen)
    if step.pool:
        return first - step.pool.left - step.pool.rounding + 1, last + step.pool.right
    return first, last


def _reaches(plan: Plan) -> dict[str, Reach]:
    """The input frames, relative to its own time, that a frame of each step depends on."""
    steps = plan.steps
    reaches: dict[str, Reach] = {name: (0, 0) for name in steps.inputs if name not in steps.steady}
    for group in steps.groups:
        seen = [reach for step in group if (reach := _reach(step, reaches))]
        if recurrence := plan.recurrences.get(group[0].name):
            first, last = min(first for first, _ in seen), max(last for _, last in seen)
            seen = [(first, inf) if recurrence.is_backward else (-inf, last)]
        reaches |= {step.name: seen[0] for step in group if seen}
    return reaches


def _time_facts(plan: Plan, step: Step, reaches: dict[str, Reach]) -> AxisFacts:
    stride = plan.spans[step.name].stride
    left, right = (
        int(x) if isfinite(x) else None
        for x in np.multiply(reaches.get(step.name, (0, 0)), (-1, 1))
    )
    if step.name in plan.steps.inputs:
        repeated = (plan.window.left, plan.window.right)
        return AxisFacts(Fraction(1), 0, 0, padding=repeated, padding_mode="edge")
    sources = [name for name in step.sources() if name not in plan.steps.steady]
    source_stride = min((plan.spans[name].stride for name in sources), default=stride)
    first, last = _reach(step, dict.fromkeys(sources, (0, 0))) or (0, 0)
    before, after = plan.zero_padding.get(step.name, (0, 0))
    return AxisFacts(
        Fraction(stride),
        left,
        right,
        kernel=int(last - first) // source_stride + 1 if isfinite(first) else None,
        own_stride=Fraction(stride, source_stride),
        padding=(-(-before // source_stride), -(-after // source_stride)),
    )


def _frequency_facts(component: Component) -> AxisFacts:
    """Counted in rows of the layer's own input, since frequency is no axis of the model's input."""
    taps, below, above = height_taps(component)
    step = Fraction(component["HeightSubsampleOut"])
    kernel = taps.last - taps.first + 1
    return AxisFacts(step, -taps.first, taps.last, kernel, step, (max(below, 0), max(above, 0)))
