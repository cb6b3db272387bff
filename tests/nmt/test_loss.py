import pytest
import torch

from seamwise.nmt.loss import summed_cross_entropy
from seamwise.nmt.settings import Recipe


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_value_and_gradient_are_pytorchs(smoothing):
    logits = torch.randn(6, 9, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    logits.requires_grad_()
    labels = torch.tensor([0, 8, -100, 3, 3, -100])
    ours = summed_cross_entropy(logits, labels, smoothing)
    expected = torch.nn.functional.cross_entropy(
        logits, labels, reduction="sum", label_smoothing=smoothing
    )
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss / 3, logits) for loss in (ours, expected))
    )


def test_the_rate_rises_and_then_falls_as_the_inverse_square_root():
    recipe = Recipe(0, dropout=0, batch_tokens=1, learning_rate=2.0, warmup=100)
    assert [recipe.rate_at(update) for update in (25, 100, 400)] == [0.5, 2.0, 1.0]
