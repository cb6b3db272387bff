"""The window rule, with each cell that neighbouring windows have in common computed once.

Take a window of 9 frames and kernels of 3. L and R are the cells that its padding reaches:

    input     . . . . . . . . .
    layer 1   L . . . . . . . R
    layer 2   L L . . . . . R R

Every other cell is what the unpadded network computes at that time, whichever window asks. So a
layer keeps one shared image for all windows, and two narrow strips for each. A stride in time
becomes a dilation of the shared image, because the next window needs the frames in between.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from seamwise.train.padded.axis import Axis
from seamwise.train.padded.cellwise import gathers_statistics, normalise
from seamwise.train.padded.layers import Sliding

# Enough to share nearly everything, and few enough for the strips to stay in a CPU's cache.
WINDOWS_AT_ONCE = {"cpu": 64, "cuda": 2048}


@dataclass(frozen=True)
class Windows:
    """One layer's output for `count` neighbouring windows of each utterance.

    The strips are [batch * count, channels, columns, bins]. The k-th column between them, in
    window t, is frame t + k * spacing of `shared`. Once the strips meet, `left` holds everything.
    """

    count: int
    width: int
    shared: Tensor | None
    left: Tensor | None = None
    right: Tensor | None = None
    spacing: int = 1

    @property
    def inner(self) -> range:
        """The columns that are shared."""
        start = 0 if self.left is None else self.left.shape[2]
        return range(start, self.width - (0 if self.right is None else self.right.shape[2]))

    @property
    def parts(self) -> dict[str, Tensor]:
        named = {"left": self.left, "shared": self.shared, "right": self.right}
        return {name: image for name, image in named.items() if image is not None}

    def columns(self, start: int, end: int) -> Tensor:
        """Columns start to end of each window, with zeros outside it."""
        inner, pieces = self.inner, []
        # Pieces are [batch, window, column, bin, channel], the order in which they lie in memory.
        if self.left is not None and start < inner.start:
            pieces.append(self._by_window(self.left)[:, :, max(start, 0) : end])
        if self.shared is not None and start < inner.stop and end > inner.start:
            views = self.shared.permute(0, 2, 3, 1)
            first, last = max(start - inner.start, 0), min(end, inner.stop) - inner.start - 1
            reach = (last - first) * self.spacing + 1
            views = views.narrow(1, first * self.spacing, reach + self.count - 1)
            pieces.append(views.unfold(1, reach, 1)[..., :: self.spacing].permute(0, 1, 4, 2, 3))
        if self.right is not None and end > inner.stop:
            wanted = slice(max(start - inner.stop, 0), end - inner.stop)
            pieces.append(self._by_window(self.right)[:, :, wanted])
        zero = pieces[0].new_zeros(()).expand_as(pieces[0][:, :, :1])
        joined = torch.cat([zero] * -start + pieces + [zero] * (end - self.width), 2)
        return joined.flatten(0, 1).permute(0, 3, 1, 2)

    def _by_window(self, strip: Tensor) -> Tensor:
        return torch.unflatten(strip.permute(0, 2, 3, 1), 0, (-1, self.count))


def run_windows(layers: Sequence[nn.Module], image: Tensor, width: int, real: Tensor) -> Tensor:
    """One frame for each run of `width` frames. `real` [batch, windows] is false for filler."""
    count = real.shape[1]
    step = WINDOWS_AT_ONCE.get(image.device.type, count)
    if any(map(gathers_statistics, layers)):
        step = count
    blocks = []
    for first in range(0, count, step):
        size = min(step, count - first)
        windows = Windows(size, width, image[:, :, first : first + size + width - 1])
        for layer in layers:
            windows = _apply(layer, windows, real)
        blocks.append(windows.columns(0, 1)[:, :, 0].unflatten(0, (-1, size)))
    return torch.cat(blocks, 1).transpose(1, 2)


def _apply(layer: nn.Module, windows: Windows, real: Tensor) -> Windows:
    if isinstance(layer, Sliding):
        return _slide(layer, windows)
    parts = windows.parts
    if gathers_statistics(layer):
        counts = [_uses(windows, name, real) for name in parts]
        results = normalise(layer, list(parts.values()), counts)
    else:
        results = [layer(image) for image in parts.values()]
    named = dict(zip(parts, results, strict=True))
    return replace(
        windows, left=named.get("left"), shared=named.get("shared"), right=named.get("right")
    )


def _uses(windows: Windows, part: str, real: Tensor) -> Tensor:
    """How many real windows hold each frame of a part."""
    frames = windows.parts[part].shape[2]
    if part != "shared":
        return real.reshape(-1, 1).expand(-1, frames)
    uses = real.new_zeros((len(real), frames), dtype=torch.int64)
    for column in range(len(windows.inner)):
        uses.narrow(1, column * windows.spacing, windows.count).add_(real)
    return uses


def _slide(layer: Sliding, windows: Windows) -> Windows:
    time, inner = layer.time, windows.inner
    width = time.size_after(windows.width)
    start = -(-(inner.start + time.before) // time.stride)
    end = min(time.unpadded().size_after(inner.stop + time.before), width)

    def strip(first: int, stop: int) -> Tensor | None:
        if first == stop:
            return None
        low = first * time.stride - time.before
        high = (stop - 1) * time.stride - time.before + time.span
        return layer.slide(windows.columns(low, high), time.unpadded())

    if windows.shared is None or start >= end:
        return Windows(windows.count, width, None, strip(0, width))
    spacing = windows.spacing
    skipped = (start * time.stride - time.before - inner.start) * spacing
    needed = ((end - start - 1) * time.stride + time.span - 1) * spacing + windows.count
    dense = Axis(time.kernel, dilation=time.dilation * spacing)
    shared = layer.slide(windows.shared.narrow(2, skipped, needed), dense)
    return Windows(
        windows.count, width, shared, strip(0, start), strip(end, width), spacing * time.stride
    )
