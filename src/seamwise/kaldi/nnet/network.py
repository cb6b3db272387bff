"""The network: named nodes that read each other through descriptors, and their components."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import lcm
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seamwise.errors import SeamwiseError, located
from seamwise.kaldi.nnet import descriptor
from seamwise.kaldi.nnet.component import MAX_DIM, SOURCELESS_KINDS, Component
from seamwise.kaldi.nnet.config_line import ConfigLine
from seamwise.kaldi.nnet.descriptor import MAX_MODULUS, NAME, Descriptor
from seamwise.kaldi.nnet.transitions import TransitionModel

MAX_NODES = 20_000


@dataclass(frozen=True)
class Node:
    """`kind` is "input", "component", "dim-range" or "output"."""

    kind: str
    name: str
    input: Descriptor | None = None
    component: str = ""
    dim: int = 0
    dim_offset: int = 0
    objective: str = "linear"

    @classmethod
    def parse(cls, line: ConfigLine) -> "Node":
        if not line.directive.endswith("-node"):
            raise SeamwiseError(f"expected a node or a component, found {line.directive[:40]!r}")
        node = cls(line.directive.removesuffix("-node"), valid_name(line.get("name", str)))
        match node.kind:
            case "input":
                node = replace(node, dim=line.get("dim", int))
            case "component":
                node = replace(node, component=line.get("component", str))
            case "output":
                node = replace(node, objective=line.get("objective", "linear"))
                if node.objective not in ("linear", "quadratic"):
                    raise SeamwiseError("objective must be linear or quadratic")
            case "dim-range":
                source = descriptor.node(line.get("input-node", str))
                dim, dim_offset = line.get("dim", int), line.get("dim-offset", int)
                node = replace(node, input=source, dim=dim, dim_offset=dim_offset)
            case _:
                raise SeamwiseError(f"unknown kind of node {line.directive[:40]!r}")
        if node.kind in ("component", "output"):
            node = replace(node, input=descriptor.parse_descriptor(line.get("input", str)))
        line.check_all_used()
        return node

    def __str__(self) -> str:
        details = {
            "input": f"dim={self.dim}",
            "component": f"component={self.component} input={self.input}",
            "dim-range": f"input-node={self.input} dim-offset={self.dim_offset} dim={self.dim}",
            "output": f"input={self.input} objective={self.objective}",
        }
        return f"{self.kind}-node name={self.name} {details[self.kind]}"


def valid_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise SeamwiseError(f"{name[:60]!r} is not a valid name")
    return name


@dataclass(frozen=True, eq=False)
class Network:
    """A .raw file; with `transitions` and `priors`, an .mdl file."""

    nodes: dict[str, Node] = field(default_factory=dict)
    components: dict[str, Component] = field(default_factory=dict)
    transitions: TransitionModel | None = None
    priors: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))

    def names(self, kind: str) -> list[str]:
        return [name for name, node in self.nodes.items() if node.kind == kind]

    def dims(self) -> dict[str, int]:
        """Each node's output dimension. This also checks that the network fits together."""
        if len(self.nodes) > MAX_NODES:
            raise SeamwiseError(f"the network has more than {MAX_NODES} nodes")
        if not self.names("input") or not self.names("output"):
            raise SeamwiseError("the network needs an input-node and an output-node")
        component_dims = {}
        for name, component in self.components.items():
            with located(f"component {name}"):
                component_dims[name] = component.dims()
        readable = {}
        for name, node in self.nodes.items():
            if node.kind == "component" and node.component not in component_dims:
                raise SeamwiseError(f"node {name}: there is no component {node.component[:60]!r}")
            if node.kind != "output":
                readable[name] = component_dims[node.component][1] if node.component else node.dim
                if not 0 < readable[name] <= MAX_DIM:
                    raise SeamwiseError(f"node {name}: dim must be 1 to {MAX_DIM}")
        dims = dict(readable)
        for name, node in self.nodes.items():
            if node.input is None:
                continue
            with located(f"node {name}"):
                given = sum(term.dim(readable) for term in node.input.terms())
                dims.setdefault(name, given)
                if node.component and given != (needed := component_dims[node.component][0]):
                    raise SeamwiseError(f"its input has dimension {given}, but {needed} is needed")
                if not 0 <= node.dim_offset <= given - node.dim:
                    raise SeamwiseError(f"its range lies outside its input's dimension of {given}")
        return dims

    def modulus(self) -> int:
        modulus = lcm(*(node.input.modulus() for node in self.nodes.values() if node.input))
        if modulus > MAX_MODULUS:
            raise SeamwiseError(f"Round and Switch give it a period above {MAX_MODULUS} frames")
        return modulus

    def parameter_count(self) -> int:
        return sum(component.parameter_count() for component in self.components.values())

    def sources(self, name: str) -> list[str]:
        """The nodes whose values this node uses."""
        node = self.nodes[name]
        if node.component and self.components[node.component].kind in SOURCELESS_KINDS:
            return []
        return node.input.nodes() if node.input else []

    def needed_for(self, outputs: Iterable[str]) -> set[str]:
        needed, pending = set(), list(outputs)
        while pending:
            if (name := pending.pop()) not in needed:
                needed.add(name)
                pending.extend(self.sources(name))
        return needed

    def parts(self) -> Iterator[tuple[str, Component]]:
        """Every component by name, with each Composite replaced by its parts."""
        for name, component in self.components.items():
            yield from component.parts(name)

    def with_fields(self, changes: Mapping[str, Any]) -> "Network":
        """A copy with new values for fields named `COMPONENT.Tag`, as weights are in a graph."""
        by_part: dict[str, dict[str, Any]] = {}
        for name, value in changes.items():
            part, _, tag = name.rpartition(".")
            by_part.setdefault(part, {})[tag] = value

        def changed(name: str, component: Component) -> Component:
            fields = component.fields | by_part.get(name, {})
            if component.kind == "Composite":
                fields["NumComponents"] = [changed(*part) for part in component.parts(name)]
            return Component(component.kind, fields)

        components = {name: changed(name, old) for name, old in self.components.items()}
        return replace(self, components=components)
