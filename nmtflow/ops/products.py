"""Matrix products. Weights stay in fp32 and are cast to the precision of the activations where they are used."""

import platform
from collections.abc import Callable
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nmtflow.ops import private
from nmtflow.ops.dispatch import get_triton_ops

# PyTorch sends fp32 products to MKL, which runs at half speed on AMD processors. oneDNN is fast on all x86.
_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
_ONEDNN_ROWS = 32
_VOCAB_MULTIPLE = 64


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right + bias`, without autograd."""
    suits_onednn = _ONEDNN and left.is_cpu and left.dtype == torch.float32 and len(left) >= _ONEDNN_ROWS
    if suits_onednn and (onednn_linear := private.operator("ops.mkldnn._linear_pointwise")):
        if bias is None and not left.is_contiguous() and left.numel() > right.numel():  # it would copy the larger one
            return product(right.T.contiguous(), left.T).T.contiguous()
        bias = None if bias is None else bias.detach()
        return onednn_linear(left.detach(), right.detach().T, bias, "none", [], "")
    return left @ right if bias is None else torch.addmm(bias, left, right)


def cast_output_weight(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Casts `weight` [V, D]. For the Triton kernels it appends rows of zeros, as tensor cores need aligned logits."""
    padding = -len(weight) % _VOCAB_MULTIPLE if get_triton_ops() else 0
    return functional.pad(weight.to(dtype), (0, 0, 0, padding)) if padding else weight.to(dtype)


@singledispatch
def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """[N, In] x [Out, In] -> [N, Out]"""
    weight = weight.to(rows.dtype)
    if not torch.is_grad_enabled():
        return product(rows, weight.T, bias)
    result = _Linear.apply(rows, weight)
    return result if bias is None else result + bias


def looped_linear(precision: torch.dtype, weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """`linear` for every step of a loop. The weight's gradient is one product at the end, not a sum of one a step."""
    weight = weight.to(precision)
    bias = None if bias is None else bias.to(precision)
    if not torch.is_grad_enabled():
        return lambda rows: linear(rows, weight, bias)
    uses: list[tuple[Tensor, Tensor]] = []
    shared = _AllUses.apply(weight, bias, uses)
    return lambda rows: _OneUse.apply(rows, shared, bias, uses)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return product(rows, weight.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        rows, weight = ctx.saved_tensors
        return product(gradient, weight), product(gradient.T, rows)


class _OneUse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, uses: list[Any]) -> Tensor:
        ctx.save_for_backward(rows, weight)
        ctx.uses = uses
        return product(rows, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        rows, weight = ctx.saved_tensors
        ctx.uses.append((rows.detach(), gradient))
        return product(gradient, weight), None, None, None


class _AllUses(torch.autograd.Function):
    """Every use depends on its result, so its backward pass comes after theirs."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, uses: list[Any]) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.uses = uses
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, _: None) -> Any:
        rows = torch.cat([rows for rows, _ in ctx.uses])
        gradient = torch.cat([gradient for _, gradient in ctx.uses])
        ctx.uses.clear()
        d_bias = gradient.sum(0) if ctx.needs_input_grad[1] else None
        return product(gradient.T, rows), d_bias, None
