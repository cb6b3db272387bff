"""The window rule against a batch of all windows, and frequency padding against F.pad."""

import argparse
import sys
from functools import partial

import torch
from torch import nn
from torch.nn import functional

from benchmarks.measure import best_seconds, hardware, peak_megabytes, print_table
from seamwise.train import Conv, Dense, Stack

BINS, DEPTH, WINDOW = 40, 8, 41


def convolutions(channels):
    torch.manual_seed(0)
    widths = [1] + [channels] * (DEPTH - 1)
    return [layer for width in widths for layer in (Conv(width, channels), nn.ReLU())]


def all_windows(stack, features, batch):
    """Every window as an image, in PyTorch's faster layout and `batch` windows at a time."""
    padded = functional.pad(features.mT, (WINDOW // 2, WINDOW // 2), mode="replicate").mT
    windows = padded.unfold(1, WINDOW, 1).flatten(0, 1).mT.contiguous()
    images = windows[..., None].permute(0, 3, 1, 2)
    network = nn.Sequential(*stack.layers)
    return torch.cat([network(part) for part in images.split(batch)]).flatten(1)[None]


def with_backward(function, *arguments):
    function(*arguments).sum().backward()


def window(quick, rounds):
    frames, rows = 20 if quick else 256, []
    features = torch.randn(1, frames, BINS)
    for channels, trains in [(4, False)] if quick else [(32, False), (64, False), (32, True)]:
        head = Dense(BINS * channels, 64, frames=WINDOW)
        stack = Stack(*convolutions(channels), head, bins=BINS, rule="window", frames=WINDOW)
        runs = {
            "rule": partial(stack, features),
            "batch": partial(all_windows, stack, features, frames),
            "small batches": partial(all_windows, stack, features, 16),
        }
        with torch.no_grad():
            error = (runs["rule"]() - runs["batch"]()).abs().max()
        if trains:
            runs = {name: partial(with_backward, run) for name, run in runs.items()}
        with torch.set_grad_enabled(trains):
            best = best_seconds(runs, rounds)
        ours = best.pop("rule")
        rows.append(
            [channels, "forward and backward" if trains else "forward", f"{ours * 1e3:.0f} ms"]
            + [f"{seconds * 1e3:.0f} ms ({seconds / ours:.2f}x)" for seconds in best.values()]
            + [f"{error:.0e}"]
        )
    print_table(
        f"The window rule: {DEPTH} 3x3 layers, W = {WINDOW}, {frames} frames of {BINS} bins",
        ["Channels", "Pass", "Window rule", "All windows at once", "16 at a time", "Difference"],
        rows,
    )


def padded_copies(stack, features):
    image = features[..., None].permute(0, 3, 1, 2)
    for layer in stack.layers:
        if isinstance(layer, Conv):
            padded = functional.pad(image, (1, 1))
            image = functional.conv2d(padded, layer.weight, layer.bias, padding=(1, 0))
        else:
            image = layer(image)
    return image.permute(0, 2, 3, 1).flatten(2)


def training_steps(quick):
    stack = Stack(*convolutions(4 if quick else 64), bins=BINS, rule="zeros")
    features = torch.randn(2 if quick else 16, 150, BINS)
    return {
        "Stack": partial(with_backward, stack, features),
        "F.pad before each convolution": partial(with_backward, padded_copies, stack, features),
    }


def frequency(quick, rounds):
    steps = training_steps(quick)
    command = [sys.executable, "-m", "benchmarks.padding", *(["--quick"] if quick else [])]
    idle = peak_megabytes([*command, "--one-step", "none"])
    memory = {name: peak_megabytes([*command, "--one-step", name]) - idle for name in steps}
    best = best_seconds(steps, rounds)
    print_table(
        f"Symmetric frequency padding: {DEPTH} 3x3 layers, forward and backward",
        ["Padding", "Time", "Against Stack", "Peak memory of a step", "Against Stack"],
        [
            [
                name,
                f"{best[name] * 1e3:.0f} ms",
                f"{best[name] / best['Stack']:.2f}x",
                f"{memory[name]:.0f} MB",
                f"{memory[name] / memory['Stack']:.2f}x",
            ]
            for name in best
        ],
    )


def main():
    sections = {"frequency": frequency, "window": window}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="|".join(sections))
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--one-step", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    if arguments.one_step:
        training_steps(arguments.quick).get(arguments.one_step, lambda: None)()
        return
    print(f"{hardware()}, PyTorch {torch.__version__}, {arguments.threads} thread(s)")
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"there is no section {min(unknown)}")
    for name, section in sections.items():
        if name in (arguments.sections or sections):
            section(arguments.quick, 1 if arguments.quick else 3)


if __name__ == "__main__":
    main()
