"""Rotary positions, for training and for int8 decoding."""

import numpy as np
from numba import prange
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inner, parallel
from nmtflow.kernels.simd import LANES, load, store


@inner
def rotate_row(projected: Array, row: int, turns: Array, position: int, sign: float, out: Array) -> None:
    """Turns each head of a row's queries and keys, and copies its values. `turns` has sines, then cosines."""
    width = projected.shape[1]
    head_size = turns.shape[1]
    half = head_size // 2
    values = row * width + 2 * width // 3
    for first in range(row * width, values, head_size):
        for column in range(0, half, LANES):
            at, left = first + column, half - column
            sine = load(turns, position * head_size + column, left) * sign
            cosine = load(turns, position * head_size + half + column, left)
            x = load(projected, at, left)
            y = load(projected, at + half, left)
            store(out, at, left, x * cosine - y * sine)
            store(out, at + half, left, y * cosine + x * sine)
    end = (row + 1) * width
    for at in range(values, end, LANES):
        store(out, at, end - at, load(projected, at, end - at))


@parallel
def rotate(projected: Array, turns: Array, positions: Array, sign: float, out: Array) -> None:
    for row in prange(len(projected)):
        rotate_row(projected, np.intp(row), turns, positions[row], sign, out)
