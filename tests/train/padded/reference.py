"""Random stacks, and the four rules written as slowly and plainly as they are defined."""

import random

import torch
from torch import nn
from torch.nn import functional

from seamwise import SeamwiseError
from seamwise.train import AvgPool, Conv, Dense, MaxPool, Stack

RULES = ["repeat", "zeros", "chunk", "window"]


def plain_layer(layer, image, pad_time=True):
    """A layer on a padded copy, by PyTorch's unpadded operators."""
    if isinstance(layer, Dense):
        rows = image.permute(0, 2, 3, 1).flatten(2).unfold(1, layer.time.kernel, 1)
        result = functional.linear(rows.transpose(2, 3).flatten(2), layer.weight, layer.bias)
        return result.transpose(1, 2)[..., None]
    if not isinstance(layer, Conv | MaxPool | AvgPool):
        return layer(image)
    time, bins = layer.time, layer.frequency
    in_time = (time.before, time.after) if pad_time else (0, 0)
    image = functional.pad(image, (bins.before, bins.after, *in_time))
    if isinstance(layer, Conv):
        stride, dilation = (time.stride, bins.stride), (time.dilation, bins.dilation)
        return functional.conv2d(image, layer.weight, layer.bias, stride, 0, dilation)
    patches = image.unfold(2, time.span, time.stride).unfold(3, bins.span, bins.stride)
    patches = patches[..., :: time.dilation, :: bins.dilation].flatten(4)
    return patches.max(4).values if isinstance(layer, MaxPool) else patches.mean(4)


def plain_network(stack, pieces, pad_time=True):
    """Each [time, dim] piece as an image of its own. Batch norm sees the cells of them all."""
    channels = stack._input_frame.channels
    images = [piece.unflatten(1, (-1, channels)).permute(2, 0, 1)[None] for piece in pieces]
    for layer in stack.layers:
        if isinstance(layer, nn.BatchNorm2d):
            images = layer(torch.cat(images, 2)).split([image.shape[2] for image in images], 2)
        else:
            images = [plain_layer(layer, image, pad_time) for image in images]
    return [image[0].permute(1, 2, 0).flatten(1) for image in images]


def repeated(utterance, first, last):
    return utterance[[min(max(t, 0), len(utterance) - 1) for t in range(first, last + 1)]]


def plain_rule(stack, utterances):
    if stack.rule == "zeros":
        return plain_network(stack, utterances)
    if stack.rule == "repeat":
        left, right, stride = stack.context.left, stack.context.right, stack.context.stride
        padded = [repeated(u, -left, (len(u) - 1) // stride * stride + right) for u in utterances]
        return plain_network(stack, padded, pad_time=False)
    if stack.rule == "chunk":
        groups = [u.split(stack.frames) for u in utterances]
    else:
        before, after = (stack.frames - 1) // 2, stack.frames // 2
        groups = [[repeated(u, t - before, t + after) for t in range(len(u))] for u in utterances]
    results = iter(plain_network(stack, [piece for group in groups for piece in group]))
    return [torch.cat([next(results) for _ in group]) for group in groups]


def random_stack(seed, rule, *, keep_time=False, time_strides=(1, 1, 2), kaldi=False):
    """A float64 stack in eval mode, with batch-norm statistics that are not the defaults."""
    draw = random.Random(f"{seed} {rule}")
    torch.manual_seed(seed)
    while True:
        try:
            stack = _attempt(draw, rule, keep_time or rule == "chunk", time_strides, kaldi)
        except SeamwiseError:  # The kernels outgrew the bins or the window.
            continue
        for layer in stack.layers:
            if isinstance(layer, nn.BatchNorm2d):
                for tensor in (layer.running_mean, layer.running_var, *layer.parameters()):
                    tensor.data.uniform_(0.5, 1.5)
        return stack.double().eval()


def _attempt(draw, rule, keep_time, time_strides, kaldi):
    bins, first_channels, width = draw.randint(5, 9), draw.randint(1, 2), draw.randint(5, 16)
    layers, channels, stride = [], first_channels, 1
    for _ in range(draw.randint(1, 4)):
        kind = draw.choice([Conv, Conv, Conv, MaxPool, AvgPool])
        kernel = (draw.randint(1, 4), draw.randint(1, 3))
        dilation = (draw.choice([1, 1, 2]), draw.choice([1, 1, 2]))
        if kaldi and kind is MaxPool:
            dilation = (1, 1)
        explicit = [(draw.randrange(size), draw.randrange(size)) for size in kernel]
        free = [] if keep_time else ["valid", explicit[0]]
        padding = (
            draw.choice(["same", "same", "causal", *free]),
            draw.choice(["same", "valid", "causal", explicit[1], *([] if kaldi else [(3, 4)])]),
        )
        strides = (draw.choice(time_strides), draw.choice([1, 1, 2, 3]))
        options = {"stride": strides, "dilation": dilation, "padding": padding}
        stride *= strides[0]
        if kind is Conv:
            given, channels = channels, draw.randint(1, 3)
            layers.append(Conv(given, channels, kernel, bias=draw.random() < 0.8, **options))
        else:
            layers.append(kind(kernel, **options))
        norm = nn.BatchNorm2d(channels, affine=draw.random() < 0.7)
        layers += draw.choice([[nn.Tanh()], [nn.Sigmoid(), norm], [norm, nn.Tanh()], []])
    body = Stack(*layers, bins=bins, channels=first_channels, rule="zeros")
    head_frames = body.output_frames(width) if rule == "window" else 1
    if rule == "window" or draw.random() < 0.5:
        layers.append(Dense(body._output_frame.size, 3, frames=head_frames))
        layers += draw.choice([[], [nn.LogSoftmax(1)]])
    frames = {"window": width, "chunk": stride * draw.randint(1, 5)}.get(rule)
    return Stack(*layers, bins=bins, channels=first_channels, rule=rule, frames=frames)


def random_utterances(stack, extra=(0, 1, 6, 13)):
    """The shortest utterance that has an output, and longer ones."""
    shortest = next(n for n in range(1, 1000) if stack.output_frames(n))
    size, dtype = stack._input_frame.size, torch.float64
    return [torch.randn(shortest + more, size, dtype=dtype) for more in extra]


def batch_of(utterances):
    """Filled up with NaN, so that any leak is loud."""
    batch = nn.utils.rnn.pad_sequence(utterances, batch_first=True, padding_value=torch.nan)
    return batch, [len(utterance) for utterance in utterances]
