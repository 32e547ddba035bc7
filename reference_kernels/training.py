"""Cases of what surrounds the matrix work of a training step."""

from collections.abc import Iterator

import torch
from torch.nn.functional import batch_norm, conv2d

from .pairs import normal
from .work import Form, Work

_RATE, _DECAY = 1e-6, 0.01


def adamw_step() -> Iterator[Work]:
    """The gradients stay the same, so each step moves a weight by the learning rate, against its gradient's sign."""
    gradients = [normal(2048, 2048, seed=seed) for seed in range(32)]

    def updating(fused: bool) -> Form:
        weights = [torch.zeros_like(gradient) for gradient in gradients]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        optimizer = torch.optim.AdamW(weights, _RATE, weight_decay=_DECAY, fused=fused, foreach=not fused)

        def step() -> torch.Tensor:
            optimizer.step()
            return weights[-1]

        return step

    yield Work(
        {"slow": updating(fused=False), "fixed": updating(fused=True)},
        expected=lambda: -_RATE * gradients[-1].sign(),  # a form is checked on its first step
        tolerance=1e-3,
        bytes=7 * sum(gradient.nbytes for gradient in gradients),
        on_host=True,
    )


def conv_layout() -> Iterator[Work]:
    """The forward pass of six convolutions, each with a batch norm over the batch and a ReLU."""
    channels = 128
    x = normal(128, channels, 56, 56, dtype=torch.bfloat16)
    filters = [normal(channels, channels, 3, 3, seed=seed, dtype=x.dtype) / 32 for seed in range(1, 7)]
    gains, biases = 1 + normal(channels, seed=7) / 8, normal(channels, seed=8) / 8

    def network(dtype: torch.dtype, layout: torch.memory_format) -> Form:
        images, *kept = (part.to(dtype, memory_format=layout) for part in (x, *filters))

        def forward() -> torch.Tensor:
            h = images
            for weights in kept:
                h = batch_norm(conv2d(h, weights, padding=1), None, None, gains, biases, training=True).relu_()
            return h

        return forward

    yield Work(
        {"slow": network(x.dtype, torch.contiguous_format), "fixed": network(x.dtype, torch.channels_last)},
        expected=network(torch.float32, torch.contiguous_format),
        tolerance=3e-2,
    )
