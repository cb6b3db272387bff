"""An evaluator that asks for one frame at a time, as Kaldi defines a network, with no planning."""

import sys
from functools import cache

import numpy as np

sys.setrecursionlimit(50_000)


class Naive:
    """Input exists from frame `first` to frame `last`. Values, once computed, are kept."""

    def __init__(self, network, frame_at, ivector_at, first, last):
        self.network, self.frame_at, self.ivector_at = network, frame_at, ivector_at
        self.dims = network.dims()
        self.first, self.last = first, last
        self.exists, self.value = cache(self._exists), cache(self._value)
        self.node_input = cache(self._node_input)

    def extend_to(self, last):
        self.last = last
        self.exists.cache_clear()

    def _offsets(self, component):
        """All the time offsets of a component, and the required ones."""
        if component and component.kind == "Tdnn":
            return (component["TimeOffsets"].tolist(),) * 2
        if component and component.kind == "TimeHeightConvolution":
            return set(component["Offsets"][:, 0].tolist()), component[
                "RequiredTimeOffsets"
            ].tolist()
        return [0], [0]

    def _exists(self, name, t):
        node = self.network.nodes[name]
        if node.kind == "input":
            return name == "ivector" or self.first <= t <= self.last
        _, required = self._offsets(self.network.components.get(node.component))
        return all(self.defined(node.input, t + offset) for offset in required)

    def _moved(self, term, t):
        """The parts that a descriptor reads for frame t, and at which frame."""
        if term.form == "Switch":
            return [term.parts[t % len(term.parts)]], t
        if term.form == "Round":
            return term.parts, t - t % term.number
        return term.parts, t + term.number * (term.form == "Offset")

    def defined(self, term, t):
        if not term.form:
            return self.exists(term.name, t)
        parts, t = self._moved(term, t)
        combine = any if term.form == "Failover" else all
        return term.form == "IfDefined" or combine(self.defined(part, t) for part in parts)

    def read(self, term, t):
        if not term.form:
            return self.value(term.name, t)
        parts, t = self._moved(term, t)
        if term.form == "Const":
            return np.full(term.number, term.factor)
        if term.form in ("IfDefined", "Failover"):
            usable = [part for part in parts if self.defined(part, t)]
            return self.read(usable[0], t) if usable else np.zeros(term.dim(self.dims))
        values = [self.read(part, t) for part in parts]
        return np.concatenate(values) if term.form == "Append" else term.factor * sum(values)

    def _node_input(self, name, t):
        return self.read(self.network.nodes[name].input, t)

    def _value(self, name, t):
        node = self.network.nodes[name]
        if node.kind == "input":
            return np.float64(self.ivector_at(t) if name == "ivector" else self.frame_at(t))
        component = self.network.components.get(node.component)
        offsets, _ = self._offsets(component)
        x = {o: self.node_input(name, t + o) for o in offsets if self.defined(node.input, t + o)}
        if component is None:
            return x[0][node.dim_offset :][: self.dims[name]]
        return FORMULAS[component.kind](component, x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def affine(c, x):
    y = c["LinearParams"] @ np.concatenate(list(x.values()))
    return y + c["BiasParams"] if c["BiasParams"].size else y


def batch_norm(c, x):
    blocks = x[0].reshape(-1, c["BlockDim"]) - c["StatsMean"]
    return (blocks * c["TargetRms"] / np.sqrt(c["StatsVar"] + c["Epsilon"])).ravel()


def convolution(c, x):
    y = np.tile(np.float64(c["BiasParams"]), (c["HeightOut"], 1))
    blocks = np.split(c["LinearParams"], len(c["Offsets"]), axis=1)
    for (time, height), block in zip(c["Offsets"].tolist(), blocks, strict=True):
        for row in range(c["HeightOut"]):
            source = row * c["HeightSubsampleOut"] + height
            if time in x and 0 <= source < c["HeightIn"]:
                y[row] += block @ x[time].reshape(c["HeightIn"], -1)[source]
    return y.ravel()


def lstm(c, x):
    i, f, g, o, before = np.split(x[0], 5)
    peep_i, peep_f, peep_o = c["Params"]
    cell = sigmoid(f + peep_f * before) * before + sigmoid(i + peep_i * before) * np.tanh(g)
    return np.concatenate([cell, sigmoid(o + peep_o * cell) * np.tanh(cell)])


FORMULAS = {
    "Affine": affine,
    "BackpropTruncation": lambda c, x: c["Scale"] * x[0],
    "BatchNorm": batch_norm,
    "LstmNonlinearity": lstm,
    "NoOp": lambda c, x: x[0],
    "RectifiedLinear": lambda c, x: np.maximum(x[0], 0),
    "Sigmoid": lambda c, x: sigmoid(x[0]),
    "Tanh": lambda c, x: np.tanh(x[0]),
    "Tdnn": affine,
    "TimeHeightConvolution": convolution,
}


def context(network):
    """The frames at either end of a window that have no output, at the worst phase."""
    margins = []
    for start in range(network.modulus()):
        naive = Naive(network, None, None, start, start + 99)
        exists = [naive.exists("output", start + t) for t in range(100)] + [False]
        first = exists.index(True)
        margins.append((first, 100 - exists.index(False, first)))
    return np.max(margins, axis=0).tolist()
