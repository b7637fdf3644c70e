"""Checks a fast path against its reference on the user's device, and reports a failure in one line."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

Check = Callable[[], str | None]  # returns a description of the mismatch, if any
log = logging.getLogger(__name__)


def get_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual.detach() - expected.detach()).norm() / expected.detach().norm().clamp(min=1e-12))


def try_check(check: Check) -> str | None:
    """Runs `check`, and treats an exception as a mismatch: compilers and drivers fail in many ways."""
    try:
        return check()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        log.debug("The check raised an exception", exc_info=True)
        return f"{type(error).__name__}: {error}".splitlines()[0]


def is_fast_path_valid(name: str, check: Check) -> bool:
    if mismatch := try_check(check):
        log.warning("%s failed their check (%s); continuing without them", name, mismatch)
    return not mismatch
