"""The targets, and the public sources of all that is known about them."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from seamwise.errors import SeamwiseError


class Reference(Enum):
    """A public source: what it is, and where to read it."""

    GUIDE = (
        "TI's Processor SDK guide to TIDL",
        "github.com/TexasInstruments/processor-sdk-doc @4b15503, Machine_Learning/tidl.rst",
    )
    IMPORTER = (
        "the source of TI's importer, release 01.01.03.00",
        "github.com/syzh120/PROCESSOR_SDK_VISION_03_06_00_00 @05c72de, tidl_caffeImport.cpp",
    )
    API = ("the TIDL API's headers", "github.com/rcn-ee/tidl-api @4b801ad, tidl_api/src")
    EXAMPLES = (
        "the 18 networks that TI ships",
        "github.com/rcn-ee/tidl-api @4b801ad, examples/test/testvecs/config/tidl_models",
    )
    OPERATORS = (
        "TI's table of supported ONNX operators",
        "github.com/TexasInstruments/edgeai-tidl-tools @4ccf3d6, docs/operators.md",
    )
    OLDER_OPERATORS = (
        "TI's operator table of 2023-24",
        "github.com/TexasInstruments/edgeai-tidl-tools, docs/supported_ops_rts_versions.md",
    )
    TOOLS = (
        "TI's edgeai-tidl-tools",
        "github.com/TexasInstruments/edgeai-tidl-tools @95ba2c7, examples/osrt_python/README.md",
    )

    def __init__(self, title: str, place: str) -> None:
        self.title, self.place = title, place


@dataclass(frozen=True)
class Target:
    """`dsps` and `eves` count the cores of an AM57x. `is_small` marks the AM62A and AM67A."""

    name: str
    family: Literal["am57x", "edgeai"]
    dsps: int = 0
    eves: int = 0
    is_small: bool = False


TARGETS = {
    target.name: target
    for target in (
        Target("am5706", "am57x", dsps=1),
        Target("am5708", "am57x", dsps=1),
        Target("am5716", "am57x", dsps=1),
        Target("am5718", "am57x", dsps=1),
        Target("am5726", "am57x", dsps=2),
        Target("am5728", "am57x", dsps=2),
        Target("am5746", "am57x", dsps=2),
        Target("am5749", "am57x", dsps=2, eves=2),
        Target("am62a", "edgeai", is_small=True),
        Target("am67a", "edgeai", is_small=True),
        Target("am68a", "edgeai"),
        Target("am69a", "edgeai"),
        Target("tda4vm", "edgeai"),
    )
}


def target_named(name: str) -> Target:
    if name.lower() not in TARGETS:
        raise SeamwiseError(f"unknown target {name!r}; choose from {', '.join(TARGETS)}")
    return TARGETS[name.lower()]
