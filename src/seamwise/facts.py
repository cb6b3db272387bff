"""What `inspect` reports about each layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class AxisFacts:
    """One layer along one axis of the model's input.

    `stride` is the number of input frames between two of the layer's frames. Its frame i sees
    input frames i * stride - left_context to i * stride + right_context; None is unbounded.
    `kernel`, `own_stride` and `padding` (before, after) count frames of the layer's own input.
    """

    stride: Fraction
    left_context: int | None
    right_context: int | None
    kernel: int | None = 1
    own_stride: Fraction = Fraction(1)
    padding: tuple[int, int] = (0, 0)
    padding_mode: str = "zeros"


@dataclass(frozen=True)
class LayerFacts:
    """`axes` is keyed by a name such as "time" or "height"; `reads` names the layers before."""

    name: str
    kind: str
    shape: tuple[int | str, ...]
    axes: Mapping[str, AxisFacts]
    reads: tuple[str, ...] = ()
    multiply_adds: int | None = None
