import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from seamwise import SeamwiseError
from seamwise.train import AvgPool, Conv, MaxPool


@pytest.mark.parametrize(
    ("padding", "pads"),
    [
        ("same", (2, 2, 1, 2)),
        ("valid", (0, 0, 0, 0)),
        (("causal", "same"), (2, 2, 3, 0)),
        (("valid", "causal"), (4, 0, 0, 0)),
        ((1, 2), (2, 2, 1, 1)),
        (((0, 3), (1, 6)), (1, 6, 0, 3)),
    ],
)
@pytest.mark.parametrize("stride", [1, (2, 3)])
def test_each_spelling_of_padding(padding, pads, stride):
    conv = Conv(2, 3, (4, 3), stride=stride, dilation=(1, 2), padding=padding).double()
    image = torch.randn(2, 2, 11, 10, dtype=torch.float64)
    padded = functional.pad(image, pads)
    assert_close(conv(image), functional.conv2d(padded, conv.weight, conv.bias, stride, 0, (1, 2)))


def test_pooling_sees_zeros_in_its_padding():
    image = -torch.ones(1, 1, 1, 4)
    options = {"stride": 1, "padding": ("valid", "causal")}
    assert MaxPool((1, 3), **options)(image).flatten().tolist() == [0, 0, -1, -1]
    assert AvgPool((1, 2), **options)(image).flatten().tolist() == [-0.5, -1, -1, -1]


@pytest.mark.parametrize("padding", ["same", ("same", "causal"), ("causal", (0, 2))])
def test_backward_keeps_the_input_itself_and_no_padded_copy(padding):
    conv, image = Conv(2, 2, padding=padding), torch.randn(1, 2, 20, 16, requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        conv(image)
    assert {t.data_ptr() for t in saved} == {image.data_ptr(), conv.weight.data_ptr()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": "full"}, 'padding is "same"'),
        ({"padding": "causal"}, "which axis"),
        ({"padding": (0, -1)}, "frequency: padding"),
        ({"padding": (3, 0)}, "time: a kernel that spans 3"),
        ({"stride": 0}, "stride must be"),
        ({"kernel": (3, 3, 3)}, "one value or two"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(SeamwiseError, match=message):
        Conv(1, 1, **options)
