"""What nnet3-info prints."""

from collections.abc import Iterator

from seamwise.kaldi.nnet.context import context_of
from seamwise.kaldi.nnet.network import Network
from seamwise.kaldi.nnet.settings import key_of
from seamwise.kaldi.nnet.steps import IVECTOR, Steps


def info_lines(network: Network) -> Iterator[str]:
    """The header and node lines are Kaldi's; a component's line holds its settings."""
    dims = network.dims()
    if (
        "output" in network.nodes
        and "input" in dims
        and set(network.names("input")) <= {"input", IVECTOR}
    ):
        left, right = context_of(Steps(network))
        yield from (f"left-context: {left}", f"right-context: {right}")
    yield f"num-parameters: {network.parameter_count()}"
    yield f"modulus: {network.modulus()}"
    for name, node in network.nodes.items():
        line = str(node)
        if node.kind == "component":
            line += " input-dim={} output-dim={}".format(*network.components[node.component].dims())
        elif node.kind == "output":
            line = line.replace(" objective=", f" dim={dims[name]} objective=")
        yield line
    for name, component in network.components.items():
        settings = dict(zip(("input-dim", "output-dim"), map(str, component.dims()), strict=True))
        for tag, value in component.fields.items():
            if isinstance(value, int | float):
                settings[key_of(tag)] = (
                    str(value).lower() if isinstance(value, int) else f"{value:g}"
                )
            elif tag.endswith("TimeOffsets"):
                settings[key_of(tag)] = ",".join(map(str, value))
        details = "".join(f", {key}={value}" for key, value in settings.items())
        yield f"component name={name} type={component.kind}Component{details}"
