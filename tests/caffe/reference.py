"""Caffe's definitions as plain loops, independent of the code under test."""

import math
from itertools import product

import numpy as np


def convolve(x, weight, stride, pad, dilation, group):
    x = np.pad(x, [(0, 0), (0, 0), *[(size, size) for size in pad]])
    outputs, inputs, *kernel = weight.shape
    axes = zip(x.shape[2:], kernel, stride, dilation, strict=True)
    sizes = [(size - d * (k - 1) - 1) // s + 1 for size, k, s, d in axes]
    y = np.zeros((len(x), outputs, *sizes))
    for output, channel, row, column in np.ndindex(weight.shape):
        plane = x[:, output // (outputs // group) * inputs + channel]
        taps = plane[:, row * dilation[0] :: stride[0], column * dilation[1] :: stride[1]]
        y[:, output] += weight[output, channel, row, column] * taps[:, : sizes[0], : sizes[1]]
    return y


def deconvolve(x, weight, stride, pad, dilation, group):
    inputs, outputs, *kernel = weight.shape
    axes = zip(x.shape[2:], kernel, stride, dilation, strict=True)
    sizes = [s * (size - 1) + d * (k - 1) + 1 for size, k, s, d in axes]
    y = np.zeros((len(x), outputs * group, *sizes))
    for channel, output, row, column in np.ndindex(weight.shape):
        plane = y[:, channel // (inputs // group) * outputs + output]
        taps = plane[:, row * dilation[0] :: stride[0], column * dilation[1] :: stride[1]]
        taps[:, : x.shape[2], : x.shape[3]] += weight[channel, output, row, column] * x[:, channel]
    return y[:, :, pad[0] : sizes[0] - pad[0], pad[1] : sizes[1] - pad[1]]


def pool(x, method, kernel, stride, pad, rounding=math.ceil):
    """A window that holds no pixel gives the lowest float as its maximum, and 0 as its average."""
    spans = []
    for size, k, s, p in zip(x.shape[2:], kernel, stride, pad, strict=True):
        count = rounding((size + 2 * p - k) / s) + 1
        if any(pad) and (count - 1) * s >= size + p:
            count -= 1
        spans.append([(i * s - p, min(i * s - p + k, size + p)) for i in range(count)])
    y = np.zeros((*x.shape[:2], *map(len, spans)))
    for (row, (top, bottom)), (column, (left, right)) in product(*map(enumerate, spans)):
        window = x[:, :, max(top, 0) : bottom, max(left, 0) : right]
        if method == "MAX":
            y[:, :, row, column] = window.max((2, 3), initial=np.finfo(np.float32).min)
        elif window.size:
            y[:, :, row, column] = window.sum((2, 3)) / ((bottom - top) * (right - left))
    return y


def decode(move, prior, variance, coding):
    move, size = move * variance, prior[2:] - prior[:2]
    if coding == "CORNER":
        return prior + move
    if coding == "CORNER_SIZE":
        return prior + move * np.tile(size, 2)
    centre, size = (prior[:2] + prior[2:]) / 2 + move[:2] * size, np.exp(move[2:]) * size
    return np.concatenate([centre - size / 2, centre + size / 2])


def overlap(first, second):
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    if sides.min() <= 0:
        return 0
    areas = [np.prod(box[2:] - box[:2]) for box in (first, second)]
    return sides.prod() / (sum(areas) - sides.prod())


def detect(moves, scores, priors, *, coding, background, least, top_k, keep):
    """`moves` is [N, priors, 1 or classes, 4], and `scores` is [N, priors, classes]."""
    rows = []
    for picture, table in enumerate(scores):
        found = []
        for label in set(range(table.shape[1])) - {background}:
            kept = []
            for index in np.argsort(-table[:, label], kind="stable")[:top_k]:
                move = moves[picture, index, label % moves.shape[2]]
                box = decode(move, *priors[:, index], coding)
                if table[index, label] > least and all(overlap(box, old) <= 0.4 for old in kept):
                    kept.append(box)
                    found.append([picture, label, table[index, label], *box])
        best = sorted(found, key=lambda row: -row[2])[:keep]
        rows += sorted(best, key=lambda row: row[1])
    return np.array(rows or [[picture, *[-1] * 6] for picture in range(len(scores))])[None, None]
