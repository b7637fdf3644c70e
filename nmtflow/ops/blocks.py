"""Embeddings, norms and the feed-forward block. N is rows and D features."""

from functools import lru_cache, singledispatch
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nmtflow.batching.settings import MAX_TOKENS
from nmtflow.ops.dispatch import get_triton_ops, launch, per_thread, use_kernels
from nmtflow.ops.products import linear, product

EPSILON = 1e-6


@singledispatch
def embed(ids: Tensor, table: Tensor, is_output_layer: bool = False) -> Tensor:
    """If the table is also the output layer, a sparse gradient is added straight into that layer's dense one."""
    return functional.embedding(ids, table, sparse=is_output_layer and table.is_cpu) * table.shape[1] ** 0.5


@singledispatch
def add_positions(rows: Tensor, positions: Tensor, longest: int) -> Tensor:
    """Vaswani et al. (2017), section 3.5. All `positions` [N] are below `longest`."""
    return rows + sinusoids(longest, rows.shape[1], rows.device)[positions]


def sinusoids(least: int, size: int, device: torch.device, base: float = 10000.0) -> Tensor:
    """A row of sines, then cosines, for each of at least `least` positions."""
    # A CUDA graph cannot upload a longer table while it is captured, so a GPU's table covers any training sentence.
    min_rows = 255 if device.type == "cpu" else 2 * MAX_TOKENS - 1
    return _sinusoids(1 << max(least, min_rows).bit_length(), size, device, base)


@lru_cache(None)  # for good: a CUDA graph may hold its address
def _sinusoids(count: int, size: int, device: torch.device, base: float) -> Tensor:
    angles = np.arange(count)[:, None] * base ** (-np.arange(0, size, 2) / size)
    return torch.tensor(np.hstack([np.sin(angles), np.cos(angles)]), dtype=torch.float32, device=device)


@singledispatch
def join(first: Tensor, *others: Tensor) -> Tensor:
    """Side by side."""
    return torch.cat([first, *others], 1) if others else first


def dropout(rows: Tensor, rate: float) -> Tensor:
    return functional.dropout(rows, rate) if rate else rows


@singledispatch
def add_norm(branch: Tensor, stream: Tensor | None, gain: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    """The stream with the branch added after dropout, and the sum's RMS norm (Zhang and Sennrich, 2019).

    If the sum overflows, the norm is NaN. Scaled to zero, a diverged model would train on with a finite loss.
    """
    if stream is None:
        stream = torch.zeros_like(branch, dtype=gain.dtype)
    if cuda := get_triton_ops():
        return cuda.AddNorm.apply(stream, branch.contiguous(), gain, float(rate), EPSILON)
    if use_kernels(branch):
        return _AddNorm.apply(stream, branch.contiguous(), gain, float(rate), _seed(rate))
    return _plain_add_norm(branch, stream, gain, rate)


def _plain_add_norm(branch: Tensor, stream: Tensor, gain: Tensor, rate: float) -> tuple[Tensor, Tensor]:
    stream = stream + functional.dropout(branch, rate)
    if stream.requires_grad:
        sum_of_squares = torch.linalg.vector_norm(stream.detach()).square()
        gain = torch.where(sum_of_squares.isfinite(), gain, torch.nan)
    return stream, functional.rms_norm(stream, gain.shape, gain, EPSILON).to(branch.dtype)


@singledispatch
def feed_forward(rows: Tensor, widen: Tensor, narrow: Tensor, rate: float) -> Tensor:
    """Vaswani et al. (2017), section 3.3, with dropout after the ReLU."""
    widen, narrow = widen.to(rows.dtype), narrow.to(rows.dtype)
    if cuda := get_triton_ops():
        return cuda.FeedForward.apply(rows, widen, narrow, float(rate))
    if use_kernels(rows):
        return _FeedForward.apply(rows, widen, narrow, float(rate), _seed(rate))
    return linear(functional.dropout(linear(rows, widen).relu(), rate), narrow)


def _seed(rate: float) -> int:
    return int(torch.randint(1 << 32, ())) if rate else 0


class _AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stream: Tensor, branch: Tensor, gain: Tensor, rate: float, seed: int) -> Any:
        from nmtflow.kernels import rowwise

        summed = torch.empty_like(stream)
        normed = torch.empty_like(branch)
        scales = stream.new_empty(len(stream))
        launch(rowwise.add_norm, stream, branch, gain, rate, seed, EPSILON, summed, normed, scales)
        ctx.save_for_backward(summed, scales, gain)
        ctx.dropout = rate, seed
        return summed, normed

    @staticmethod
    def backward(ctx: Any, d_summed: Tensor, d_normed: Tensor) -> Any:
        from nmtflow.kernels import rowwise

        summed, scales, gain = ctx.saved_tensors
        d_summed, d_normed = d_summed.contiguous(), d_normed.contiguous()
        d_stream = torch.empty_like(d_summed)
        d_branch = torch.empty_like(d_normed)
        d_gain = per_thread(summed, len(gain))
        inputs = d_summed, d_normed, summed, scales, gain
        launch(rowwise.add_norm_backward, *inputs, *ctx.dropout, d_stream, d_branch, d_gain)
        return d_stream, d_branch, d_gain.sum(0), None, None


class _FeedForward(torch.autograd.Function):
    """One function for the block, so the wide activations and their gradient can be changed in place."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, widen: Tensor, narrow: Tensor, rate: float, seed: int) -> Tensor:
        from nmtflow.kernels import rowwise

        wide = product(rows, widen.T)
        launch(rowwise.relu_dropout, wide, rate, seed)
        ctx.save_for_backward(rows, wide, widen, narrow)
        ctx.rate = rate
        return product(wide, narrow.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        from nmtflow.kernels import rowwise

        rows, wide, widen, narrow = ctx.saved_tensors
        d_wide = product(gradient, narrow)
        launch(rowwise.relu_dropout_backward, d_wide, wide, ctx.rate)
        return product(d_wide, widen), product(d_wide.T, rows), product(gradient.T, wide), None, None
