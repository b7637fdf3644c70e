"""PyTorch's undocumented operators. Any release may drop one; the public path is then taken."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

_enabled = True


def disable() -> None:
    """For the rest of this process, because one of them computes wrongly here."""
    global _enabled
    _enabled = False


def operator(name: str) -> Any:
    """`torch.<name>`, or None."""
    if not _enabled:
        return None
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        return None


def has_native_bf16() -> bool:
    """Whether this CPU multiplies bfloat16 without emulation."""
    if supported := operator("cpu._is_avx512_bf16_supported"):
        return supported()
    return torch.cpu.get_capabilities().get("avx512_bf16", False)


def for_each(method: str, tensors: Sequence[Tensor], others: Sequence[Tensor] | None = None, *numbers: float) -> None:
    """Calls an in-place method, such as `add_`, on each tensor. On a GPU that takes one launch for all."""
    lists = [tensors] if others is None else [tensors, others]
    if fused := operator(f"_foreach_{method}"):
        fused(*lists, *numbers)
        return
    for tensor, *operands in zip(*lists, strict=True):
        getattr(tensor, method)(*operands, *numbers)
