"""Networks as PyTorch's two exporters write them, with their shape arithmetic."""

import math
import warnings

import onnx
import pytest

import seamwise
from tests.stream.networks import assert_same, in_chunks, noise

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional


class Codec(nn.Module):
    """Causal reflect padding, rounded up to whole frames, and weight norm."""

    def __init__(self):
        super().__init__()
        self.down = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 8, 8, stride=4))
        self.up = nn.ConvTranspose1d(8, 4, 8, stride=4)
        self.last = nn.Conv1d(4, 4, 3, padding=2, dilation=2, padding_mode="replicate")

    def forward(self, x):
        length = x.shape[-1]
        x = functional.pad(x, (4, (length + 3) // 4 * 4 - length), mode="reflect")
        x = self.up(functional.elu(self.down(x)))[..., :-4]
        return self.last(x[..., :length])


class Folded(nn.Module):
    """A convolutional front, with frequency folded into the features."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 3, 3, stride=(2, 1), padding=1)
        self.norm = nn.LayerNorm(12)

    def forward(self, x):
        x = self.conv(x.transpose(1, 2).unsqueeze(1)).relu()
        batch, filters, frames, height = x.shape
        return self.norm(x.transpose(1, 2).reshape(batch, frames, filters * height))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(4, 12, 3, padding=1)
        self.gru = nn.GRU(12, 6, batch_first=True)
        self.lstm = nn.LSTM(6, 5, num_layers=2, batch_first=True)

    def forward(self, x):
        y, (hidden, _) = self.lstm(self.gru(self.conv(x).transpose(1, 2))[0])
        return y.log_softmax(-1), hidden[-1], y[:, -1]


class Gated(nn.Module):
    """Zeros joined on in front, a gate, and two rates."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(4, 8, 3, dilation=2)
        self.same = nn.Conv1d(4, 4, 4, padding="same", groups=4)
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        y = functional.glu(self.conv(torch.cat([x.new_zeros(x.shape[0], 4, 4), x], 2)), 1)
        y = functional.interpolate(functional.avg_pool1d(self.same(y + x), 2), scale_factor=4.0)
        return self.head(y.transpose(1, 2)).squeeze(-1)


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(16))
        self.conv = nn.Conv1d(9, 2, 3, padding=1)

    def forward(self, x):
        spectra = torch.stft(x.sum(1), 16, 4, window=self.window, return_complex=False)
        return self.conv(spectra.square().sum(-1) / math.sqrt(16))


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect")
        self.coarse = nn.Conv2d(4, 4, 3, padding=1)

    def forward(self, x):
        x = self.fine(x)
        coarse = self.coarse(functional.max_pool2d(x, 2))
        y = x + functional.interpolate(coarse, size=x.shape[2:], mode="bilinear")
        return functional.pixel_shuffle(y, 2), coarse.flatten(2).softmax(-1)


def exported(kind, shape, free_axes, dynamo, path):
    torch.manual_seed(0)
    module = kind().eval()
    names = {axis: f"size{axis}" for axis in free_axes}
    sizes = {"dynamic_shapes": (dict.fromkeys(names, torch.export.Dim.DYNAMIC),)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (torch.zeros(shape),),
            path,
            input_names=["x"],
            opset_version=18,
            dynamo=dynamo,
            verbose=False,
            **(sizes if dynamo else {"dynamic_axes": {"x": names}}),
        )
    model = seamwise.load(path, threads=1)

    def in_pytorch(x):
        with torch.no_grad():
            results = module(torch.from_numpy(x))
        results = results if isinstance(results, tuple) else [results]
        names = [output.name for output in onnx.load(path).graph.output]
        return {name: result.numpy() for name, result in zip(names, results, strict=True)}

    return model, in_pytorch


EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


@EXPORTERS
@pytest.mark.parametrize("kind", [Codec, Folded, Recurrent, Gated, Spectral])
def test_streams(kind, dynamo, tmp_path):
    model, in_pytorch = exported(kind, (2, 4, 40), [0, 2], dynamo, tmp_path / "net.onnx")
    for batch, length, sizes in [(1, 9, [1]), (2, 61, [3, 0, 10]), (3, 64, [16])]:
        feeds = {"x": noise(batch, 4, length)}
        assert_same(in_chunks(model.stream(2), feeds, sizes), in_pytorch(**feeds))


@EXPORTERS
def test_tiles(dynamo, tmp_path):
    model, in_pytorch = exported(Pyramid, (1, 4, 16, 20), [2, 3], dynamo, tmp_path / "net.onnx")
    feeds = {"x": noise(1, 4, 46, 38)}
    assert_same(model.run_tiled(feeds, (10, 16)), in_pytorch(**feeds))
