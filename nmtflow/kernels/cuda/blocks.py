"""Residual addition with dropout and RMS norm, the feed-forward activation, and rotary positions.

A dropout mask is a hash of a seed and the element's index, so the backward pass recomputes it.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _apply_dropout(values: tensor, indices: tensor, seed: tensor, threshold: tensor, keep_scale: tensor) -> tensor:
    """Zeroes the values whose 24-bit hash is below `threshold`, and multiplies the others by `keep_scale`."""
    bits = indices.to(tl.uint32) * 0x61C88647 + tl.load(seed).to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD
    bits = (bits ^ (bits >> 15)) * 0x735A2D97
    return tl.where((bits >> 8).to(tl.int32) >= threshold, values * keep_scale, 0.0)


@triton.jit
def _get_offsets(rows: tensor, row_count: tensor, SIZE: constexpr, COLUMNS: constexpr) -> tuple[tensor, tensor]:
    columns = tl.arange(0, COLUMNS)[None, :]
    return rows[:, None].to(tl.int64) * SIZE + columns, (rows[:, None] < row_count) & (columns < SIZE)


@triton.jit(do_not_specialize=["row_count", "threshold"])
def add_norm(
    stream: tensor, branch: tensor, gain: tensor, summed: tensor, normed: tensor, scales: tensor, row_count: tensor,
    epsilon: tensor, seed: tensor, threshold: tensor, keep_scale: tensor, SIZE: constexpr, COLUMNS: constexpr,
    ROWS: constexpr,
) -> None:  # fmt: skip
    """Writes `summed = stream + dropout(branch)`, its RMS norm, and each row's inverse RMS."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    offsets, mask = _get_offsets(rows, row_count, SIZE, COLUMNS)
    added = tl.load(branch + offsets, mask=mask, other=0.0).to(tl.float32)
    total = tl.load(stream + offsets, mask=mask, other=0.0) + _apply_dropout(
        added, offsets, seed, threshold, keep_scale
    )
    mean_square = tl.sum(total * total, 1) / SIZE
    scale = tl.where(mean_square < float("inf"), tl.rsqrt(mean_square + epsilon), float("nan"))
    gains = tl.load(gain + columns, mask=columns < SIZE, other=0.0)
    tl.store(summed + offsets, total, mask=mask)
    tl.store(normed + offsets, total * scale[:, None] * gains[None, :], mask=mask)
    tl.store(scales + rows, scale, mask=rows < row_count)


@triton.jit(do_not_specialize=["row_count", "threshold"])
def add_norm_backward(
    d_summed: tensor, d_normed: tensor, summed: tensor, scales: tensor, gain: tensor, d_stream: tensor,
    d_branch: tensor, d_gains: tensor, row_count: tensor, seed: tensor, threshold: tensor, keep_scale: tensor,
    SIZE: constexpr, COLUMNS: constexpr, ROWS: constexpr,
) -> None:  # fmt: skip
    """Row `i` of `d_gains` gets program `i`'s part of the gradient of `gain`."""
    columns = tl.arange(0, COLUMNS)
    gains = tl.load(gain + columns, mask=columns < SIZE, other=0.0)
    d_gain = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first_row in range(tl.program_id(0) * ROWS, row_count, tl.num_programs(0) * ROWS):
        rows = first_row + tl.arange(0, ROWS)
        offsets, mask = _get_offsets(rows, row_count, SIZE, COLUMNS)
        scale = tl.load(scales + rows, mask=rows < row_count, other=0.0)[:, None]
        unit = tl.load(summed + offsets, mask=mask, other=0.0) * scale
        d_output = tl.load(d_normed + offsets, mask=mask, other=0.0).to(tl.float32)
        d_total = tl.load(d_summed + offsets, mask=mask, other=0.0)
        d_unit = d_output * gains[None, :]
        d_total += scale * (d_unit - unit * (tl.sum(d_unit * unit, 1) / SIZE)[:, None])
        d_gain += d_output * unit
        tl.store(d_stream + offsets, d_total, mask=mask)
        tl.store(d_branch + offsets, _apply_dropout(d_total, offsets, seed, threshold, keep_scale), mask=mask)
    tl.store(d_gains + tl.program_id(0) * SIZE + columns, tl.sum(d_gain, 0), mask=columns < SIZE)


@triton.jit(do_not_specialize=["row_count", "threshold"])
def matmul_relu_dropout(
    left: tensor, weight: tensor, activations: tensor, output: tensor, row_count: tensor, seed: tensor,
    threshold: tensor, keep_scale: tensor, BACKWARD: constexpr, INPUTS: constexpr, OUTPUTS: constexpr, ROWS: constexpr,
    COLUMNS: constexpr, DEPTH: constexpr,
) -> None:  # fmt: skip
    """Writes `dropout(relu(left @ weight.T))` or, if `BACKWARD`, `left @ weight` times the derivative of the two."""
    column_blocks: tl.constexpr = (OUTPUTS + COLUMNS - 1) // COLUMNS
    first_row = tl.program_id(0) // column_blocks * ROWS
    rows, depths = tl.arange(0, ROWS)[:, None], tl.arange(0, DEPTH)
    columns = (tl.program_id(0) % column_blocks * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    has_row, has_column = first_row + rows < row_count, columns < OUTPUTS
    left += first_row.to(tl.int64) * INPUTS
    result = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first_depth in range(0, INPUTS, DEPTH):
        inner = first_depth + depths
        weight_offsets = inner[:, None] * OUTPUTS + columns if BACKWARD else inner[:, None] + columns * INPUTS
        a = tl.load(left + rows * INPUTS + inner[None, :], mask=has_row & (inner[None, :] < INPUTS), other=0.0)
        b = tl.load(weight + weight_offsets, mask=has_column & (inner[:, None] < INPUTS), other=0.0)
        result = tl.dot(a, b, result, input_precision="ieee")
    start, offsets, mask = first_row.to(tl.int64) * OUTPUTS, rows * OUTPUTS + columns, has_row & has_column
    if BACKWARD:
        is_active = tl.load(activations + start + offsets, mask=mask, other=0.0) > 0
        result = tl.where(is_active, result * keep_scale, 0.0)
    else:
        result = tl.where(result < 0, 0.0, result)  # unlike tl.maximum, this propagates NaN
        if threshold > 0:
            result = _apply_dropout(result, first_row * OUTPUTS + offsets, seed, threshold, keep_scale)
    tl.store(output + start + offsets, result, mask=mask)


@triton.jit
def rotate(
    projected: tensor, table: tensor, positions: tensor, output: tensor, sign: tensor, HEAD_COUNT: constexpr,
    HALF: constexpr, HEADS: constexpr, COLUMNS: constexpr,
) -> None:  # fmt: skip
    """One program per row: rotates the heads of queries and keys by `sign` times their angles, and copies values."""
    row = tl.program_id(0).to(tl.int64)
    heads, columns = tl.arange(0, HEADS)[:, None], tl.arange(0, COLUMNS)[None, :]
    angles = table + tl.load(positions + row) * (2 * HALF) + columns
    is_rotated = heads < 2 * HEAD_COUNT
    sine = tl.where(is_rotated, tl.load(angles, mask=columns < HALF, other=0.0) * sign, 0.0)
    cosine = tl.where(is_rotated, tl.load(angles + HALF, mask=columns < HALF, other=0.0), 1.0)
    offsets, mask = (row * 3 * HEAD_COUNT + heads) * (2 * HALF) + columns, (heads < 3 * HEAD_COUNT) & (columns < HALF)
    x = tl.load(projected + offsets, mask=mask, other=0.0).to(tl.float32)
    y = tl.load(projected + offsets + HALF, mask=mask, other=0.0).to(tl.float32)
    tl.store(output + offsets, x * cosine - y * sine, mask=mask)
    tl.store(output + offsets + HALF, y * cosine + x * sine, mask=mask)
