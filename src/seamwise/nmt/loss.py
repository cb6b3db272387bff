"""Cross-entropy with label smoothing, in one array of the logits' size.

PyTorch's own makes four such arrays, which with a small model is a good part of an update.
"""

from typing import Any

import torch


class _SmoothedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, labels: torch.Tensor, smoothing: float) -> Any:
        counted, chosen = labels >= 0, labels.clamp(min=0)[:, None]
        log_p = logits.log_softmax(dim=1)
        ctx.save_for_backward(log_p, counted, chosen)
        ctx.smoothing = smoothing
        scores = (1 - smoothing) * log_p.gather(1, chosen)[:, 0] + smoothing * log_p.mean(dim=1)
        return -scores.where(counted, 0).sum()

    @staticmethod
    def backward(ctx: Any, outer: torch.Tensor) -> Any:
        log_p, counted, chosen = ctx.saved_tensors
        gradient = log_p.exp_().sub_(ctx.smoothing / log_p.shape[1])
        gradient.scatter_add_(1, chosen, gradient.new_full(chosen.shape, ctx.smoothing - 1))
        return gradient.mul_((outer * counted)[:, None]), None, None


def summed_cross_entropy(
    logits: torch.Tensor, labels: torch.Tensor, smoothing: float
) -> torch.Tensor:
    """The sum over the rows of `logits` whose label is not negative. It allows one backward."""
    loss: torch.Tensor = _SmoothedCrossEntropy.apply(logits, labels, smoothing)  # type: ignore[no-untyped-call]
    return loss
