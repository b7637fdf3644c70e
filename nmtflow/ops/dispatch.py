"""The choice between a kernel and its PyTorch reference, and the launch of CPU kernels."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

KERNEL_ROWS = 64  # fewer rows are not worth the time that loading the kernels takes
_ONE_KERNEL = threading.Lock()  # without OpenMP, numba aborts if two threads launch at once
_uses_triton = ContextVar("uses_triton", default=False)


def supports_triton(device: torch.device) -> bool:
    """Triton needs compute capability 8.0 (Ampere) or later."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0) and bool(find_spec("triton"))


@contextmanager
def enable_triton(is_enabled: bool = True) -> Iterator[None]:
    """Makes this thread's operations use the Triton kernels. The caller has checked them on its device."""
    token = _uses_triton.set(is_enabled)
    try:
        yield
    finally:
        _uses_triton.reset(token)


def get_triton_ops() -> Any:
    """Returns the module `nmtflow.ops.cuda` inside `enable_triton`, and otherwise None."""
    return import_module("nmtflow.ops.cuda") if _uses_triton.get() else None


def use_kernels(rows: Tensor) -> bool:
    least = KERNEL_ROWS // 8 if torch.is_grad_enabled() else KERNEL_ROWS  # training calls them again and again
    return rows.is_cpu and rows.dtype != torch.float16 and len(rows) >= least


def launch(kernel: Callable[..., None], *arguments: Any) -> None:
    """Call a kernel on the memory of contiguous tensors, with as many threads as PyTorch uses."""
    with _ONE_KERNEL:
        _match_threads(torch.get_num_threads())
        kernel(*(_array(value) if isinstance(value, Tensor) else value for value in arguments))


def per_thread(like: Tensor, *shape: int) -> Tensor:
    """Zeroed scratch space for a kernel, at the precision that it computes in."""
    return torch.zeros(torch.get_num_threads(), *shape, dtype=torch.promote_types(like.dtype, torch.float32))


def _array(tensor: Tensor) -> Any:
    assert tensor.is_contiguous()  # the kernels index raw memory
    tensor = tensor.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@functools.lru_cache(maxsize=1)
def _match_threads(count: int) -> None:
    import numba

    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(count)  # starting numba's pool overwrites OpenMP's count
