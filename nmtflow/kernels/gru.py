"""A GRU's gates, for one step. `given` and `recurrent` are the products of the input and of the state, [B, 3D]."""

from typing import Any

import numpy as np
from numba import prange
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inner, parallel
from nmtflow.kernels.simd import LANES, exp, full, load, maximum, store


@inner
def sigmoid(value: Any) -> Any:
    zero = full(value, 0)
    below = exp(zero - maximum(zero, zero - value))  # `exp` takes no positive argument
    return below / (below + exp(zero - maximum(zero, value)))


@inner
def tanh(value: Any) -> Any:
    return sigmoid(value * 2) * 2 - 1


@inner
def gates(given: Array, recurrent: Array, at: int, size: int, left: int) -> tuple[Any, Any, Any]:
    reset = sigmoid(load(given, at, left) + load(recurrent, at, left))
    keep = sigmoid(load(given, at + size, left) + load(recurrent, at + size, left))
    proposed = load(given, at + 2 * size, left) + reset * load(recurrent, at + 2 * size, left)
    return reset, keep, tanh(proposed)


@parallel
def advance(given: Array, recurrent: Array, state: Array, out: Array) -> None:
    rows, size = state.shape
    for row in prange(rows):
        start = np.intp(row) * size
        for column in range(0, size, LANES):
            left = size - column
            _, keep, new = gates(given, recurrent, 3 * start + column, size, left)
            store(out, start + column, left, new + keep * (load(state, start + column, left) - new))


@parallel
def advance_backward(
    given: Array, recurrent: Array, state: Array, d_out: Array, d_given: Array, d_recurrent: Array, d_state: Array
) -> None:
    rows, size = state.shape
    for row in prange(rows):
        start = np.intp(row) * size
        for column in range(0, size, LANES):
            at, left = 3 * start + column, size - column
            reset, keep, new = gates(given, recurrent, at, size, left)
            upstream = load(d_out, start + column, left)
            kept = upstream * keep
            d_keep = (upstream - kept) * keep * (load(state, start + column, left) - new)
            d_new = (upstream - kept) - (upstream - kept) * new * new
            d_reset = d_new * load(recurrent, at + 2 * size, left) * (reset - reset * reset)
            store(d_state, start + column, left, kept)
            for target, d_third in ((d_given, d_new), (d_recurrent, d_new * reset)):
                store(target, at, left, d_reset)
                store(target, at + size, left, d_keep)
                store(target, at + 2 * size, left, d_third)
