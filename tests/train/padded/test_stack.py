import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from seamwise import SeamwiseError
from seamwise.train import Context, Conv, Dense, MaxPool, Stack
from tests.train.padded.reference import (
    RULES,
    batch_of,
    plain_rule,
    random_stack,
    random_utterances,
)

TIGHT = {"rtol": 1e-8, "atol": 1e-9}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("training", [False, True])
def test_outputs_gradients_and_statistics_equal_the_plain_rule(rule, training):
    for seed in range(30):
        stack = random_stack(seed, rule).train(training)
        twin = copy.deepcopy(stack)
        utterances = [u.requires_grad_() for u in random_utterances(stack)]
        expected = nn.utils.rnn.pad_sequence(plain_rule(twin, utterances), batch_first=True)
        actual = stack(*batch_of(utterances))
        assert_close(actual, expected, **TIGHT)
        direction = torch.randn_like(expected)
        assert_close(
            torch.autograd.grad(actual, [*utterances, *stack.parameters()], direction),
            torch.autograd.grad(expected, [*utterances, *twin.parameters()], direction),
            **TIGHT,
        )
        assert_close(stack.state_dict(), twin.state_dict(), **TIGHT)


@pytest.mark.parametrize("rule", RULES)
def test_gradcheck(rule):
    for seed in range(100, 106):
        stack = random_stack(seed, rule).train(seed % 2 == 0)
        batch, lengths = batch_of(random_utterances(stack, (2, 5)))
        names, weights = list(dict(stack.named_parameters())), list(stack.parameters())

        def run(batch, *weights, stack=stack, names=names, lengths=lengths):
            named = dict(zip(names, weights, strict=True))
            return torch.func.functional_call(stack, named, (batch, lengths))

        inputs = (batch.nan_to_num().requires_grad_(), *weights)
        assert torch.autograd.gradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("rule", RULES)
def test_an_utterance_alone_needs_no_lengths(rule):
    for seed in range(20):
        stack = random_stack(seed, rule)
        for utterance in random_utterances(stack, (0, 7, 70)):
            assert_close(stack(utterance[None])[0], plain_rule(stack, [utterance])[0], **TIGHT)


@pytest.mark.parametrize("rule", RULES)
def test_chunks_cut_anywhere_join_up_to_the_whole(rule):
    for seed in range(30):
        stack = random_stack(seed, rule)
        context = stack.context
        count = stack.frames // context.stride if rule == "chunk" else 1 + seed % 5
        size = context.input_frames(count)
        utterances = random_utterances(stack)
        chunks, lengths, starts, expected = [], [], [], []
        for utterance, whole in zip(utterances, plain_rule(stack, utterances), strict=True):
            framed = nn.functional.pad(utterance, (0, 0, context.left, 2 * size), value=torch.nan)
            for first in range(0, len(whole), count):
                chunks.append(framed[first * context.stride :][:size])
                lengths.append(len(utterance))
                starts.append(first * context.stride)
                expected.append(nn.functional.pad(whole, (0, 0, 0, count))[first : first + count])
        assert_close(stack(torch.stack(chunks), lengths, starts), torch.stack(expected), **TIGHT)


def deep(rule, width=41, depth=8, channels=4):
    torch.manual_seed(0)
    layers = [layer for _ in range(depth) for layer in (Conv(channels, channels), nn.Tanh())]
    head = Dense(6 * channels, 2, frames=width)
    frames = width if rule == "window" else None
    return Stack(*layers, head, bins=6, channels=channels, rule=rule, frames=frames)


def test_window_differs_from_zeros_in_mid_utterance():
    features = torch.randn(1, 60, 24)
    # Under zeros the head is unpadded, so its frame 20 reads the columns of window 24.
    difference = deep("window", 9, 2)(features)[0, 24] - deep("zeros", 9, 2)(features)[0, 20]
    assert difference.abs().max() > 1e-3


def test_window_does_a_quarter_of_the_work_of_all_windows():
    stack, features = deep("window", channels=16), torch.randn(1, 128, 96)
    with torch.no_grad(), FlopCounterMode(display=False) as ours:
        stack(features)
    with torch.no_grad(), FlopCounterMode(display=False) as plain:
        nn.Sequential(*stack.layers)(torch.zeros(128, 16, 41, 6))
    assert plain.get_total_flops() / ours.get_total_flops() > 3.8


def test_context_is_what_an_output_frame_depends_on():
    layers = [
        Conv(1, 2, 3),
        Conv(2, 2, (2, 3), stride=(3, 1), padding=("causal", "same")),
        Conv(2, 2, 3, dilation=2, padding="valid"),
    ]
    for rule, context in [("repeat", Context(8, 7, 3)), ("zeros", Context(2, 13, 3))]:
        stack = Stack(*layers, bins=8, rule=rule)
        features = torch.randn(1, 60, 8, requires_grad=True)
        stack(features)[0, 10].sum().backward()
        seen = features.grad[0].abs().sum(1).nonzero()
        assert stack.context == context
        assert (seen.min(), seen.max()) == (30 - context.left, 30 + context.right)


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        ([nn.Conv2d(1, 1, 3)], {}, r"layer 0 \(Conv2d\): a stack takes Conv"),
        ([Conv(1, 4), Conv(3, 4)], {}, r"layer 1 \(Conv\): takes 3 channels, but gets 4"),
        ([Conv(1, 4), Dense(8, 2)], {}, "a frame has 32: 8 bins of 4 channels"),
        ([MaxPool((1, 9))], {}, "spans 9 of only 8 bins"),
        ([nn.LogSoftmax(-1)], {}, "dim=1"),
        ([Conv(1, 1)], {"rule": "reflect"}, "rule is one of"),
        ([Conv(1, 1)], {"rule": "window"}, "frames="),
        ([Conv(1, 2)], {"rule": "window", "frames": 9}, r"Dense\(16, outputs, frames=9\)"),
        ([MaxPool(2)], {"rule": "chunk", "frames": 9}, "would not join up"),
    ],
)
def test_a_stack_that_cannot_work_is_refused(layers, options, message):
    with pytest.raises(SeamwiseError, match=message):
        Stack(*layers, **{"bins": 8, "rule": "zeros", **options})


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 9, 7), {}, r"\[batch, time, 8\], not \[2, 9, 7\]"),
        ((2, 0, 8), {}, "too few"),
        ((2, 9, 8), {"lengths": [9, 10]}, "a length is 10"),
        ((2, 9, 8), {"lengths": [9]}, "2 whole numbers"),
        ((2, 9, 8), {"start": 0}, "needs lengths"),
        ((2, 9, 8), {"start": 1, "lengths": 20}, "multiple of the stride"),
        ((2, 2, 8), {"start": 0, "lengths": 20}, "lacks its context"),
    ],
)
def test_bad_input_is_refused(shape, options, message):
    with pytest.raises(SeamwiseError, match=message):
        Stack(Conv(1, 1, stride=2), bins=8, rule="zeros")(torch.zeros(shape), **options)
