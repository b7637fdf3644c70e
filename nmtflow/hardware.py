"""Which device to use, and how to get data there."""

import ctypes
import functools
import platform
from typing import Any

import torch
from torch import Tensor

from nmtflow.errors import NmtflowError

_M_TRIM_THRESHOLD = -1  # from glibc's malloc.h
_M_MMAP_THRESHOLD = -3


def pick_device(name: str = "auto") -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise NmtflowError(f"no device {name}; choose from auto, cpu, cuda")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda":
        _prepare_gpu()
    return torch.device(name)


def _prepare_gpu() -> None:
    if not torch.cuda.is_available():
        raise NmtflowError("the device is set to cuda, but PyTorch sees no GPU; set it to auto or cpu")
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        raise NmtflowError(
            f"PyTorch {torch.__version__} cannot run on this GPU ({str(error).splitlines()[0]}): "
            "install a build that supports the card (pytorch.org/get-started), or set the device to cpu"
        ) from None
    torch.backends.cudnn.allow_tf32 = False  # or fp32 recurrences would keep only 10 bits
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would build a new plan for each shape of batch


def to_device(array: Any, device: torch.device) -> Tensor:
    """A NumPy array as a tensor. To a GPU it goes through pinned memory, so the copy does not wait."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def copy_to_device(array: Any, destination: Tensor) -> None:
    """Copies a NumPy array into `destination` without waiting for its device."""
    tensor = torch.from_numpy(array)
    destination.copy_(tensor.pin_memory() if destination.is_cuda else tensor, non_blocking=True)


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 28)
