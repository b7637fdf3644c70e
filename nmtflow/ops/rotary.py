"""Rotary positions (Su et al., 2021), with which attention depends on distance. N is rows and D features."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from nmtflow.ops.attention import SelfView
from nmtflow.ops.blocks import sinusoids
from nmtflow.ops.dispatch import get_triton_ops, launch, use_kernels

ROTARY_BASE = 100.0  # the usual 10,000 would spend most of a head on distances that no sentence has


def turns(least: int, head_size: int, device: torch.device) -> Tensor:
    return sinusoids(least, head_size, device, ROTARY_BASE)


@singledispatch
def rotate(projected: Tensor, heads: int, view: SelfView) -> Tensor:
    """Of self-attention's projection [N, 3D], turns the queries and keys. A head's two halves are its coordinates."""
    table = turns(view.longest, projected.shape[1] // 3 // heads, projected.device)
    kernel = cuda.rotate if (cuda := get_triton_ops()) else _rotate_on_cpu if use_kernels(projected) else None
    if kernel:
        table = table.to(torch.promote_types(projected.dtype, table.dtype))
        return _Rotate.apply(projected, table, view.positions, kernel)
    return _plain_rotate(projected, table[view.positions])


def _plain_rotate(projected: Tensor, own_turns: Tensor) -> Tensor:
    size = projected.shape[1] // 3
    queries_and_keys, values = projected.split([2 * size, size], 1)
    x, y = queries_and_keys.unflatten(1, (-1, own_turns.shape[1])).chunk(2, 2)
    sine, cosine = own_turns[:, None].chunk(2, 2)
    turned = torch.cat([x * cosine - y * sine, y * cosine + x * sine], 2)
    return torch.cat([turned.flatten(1).to(values.dtype), values], 1)


class _Rotate(torch.autograd.Function):
    """The gradient of a rotation is the opposite rotation."""

    @staticmethod
    def forward(ctx: Any, projected: Tensor, table: Tensor, positions: Tensor, kernel: Callable[..., Tensor]) -> Tensor:
        ctx.rotate = lambda rows, sign: kernel(rows.contiguous(), table, positions, sign)
        return ctx.rotate(projected, 1.0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return ctx.rotate(gradient, -1.0), None, None, None


def _rotate_on_cpu(rows: Tensor, table: Tensor, positions: Tensor, sign: float) -> Tensor:
    from nmtflow.kernels import rotary

    output = torch.empty_like(rows)
    launch(rotary.rotate, rows, table, positions, sign, output)
    return output
