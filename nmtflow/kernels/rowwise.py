"""The work between matrix products, each piece in one pass over its rows.

`scratch` has a row for each thread. Rows are shared out in fixed blocks, so sums come out the same every time.
"""

import math

import numpy as np
from numba import prange
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inlined, inner, parallel
from nmtflow.kernels.simd import LANES, dropped, exp, full, head, largest, load, maximum, store, total, where_positive

LOWEST = -1e30


@inner
def share(count: int, part: int, parts: int) -> range:
    return range(count * np.intp(part) // parts, count * (np.intp(part) + 1) // parts)


@parallel
def add_norm(
    stream: Array, branch: Array, gain: Array, rate: float, seed: int, epsilon: float,
    summed: Array, normed: Array, scales: Array,
) -> None:  # fmt: skip
    rows, width = stream.shape
    for row in prange(rows):
        start = np.intp(row) * width
        squares = full(stream, 0)
        for column in range(0, width, LANES):
            at, left = start + column, width - column
            value = load(stream, at, left) + dropped(load(branch, at, left), seed + at, rate)
            store(summed, at, left, value)
            squares += value * value
        mean = total(squares) / width
        # An overflow must show as NaN: scaled to zero, a diverged model would train on with a finite loss.
        scale = scales[row] = 1 / math.sqrt(mean + epsilon) if mean < math.inf else math.nan
        for column in range(0, width, LANES):
            at, left = start + column, width - column
            store(normed, at, left, load(summed, at, left) * scale * load(gain, column, left))


@parallel
def add_norm_backward(
    d_summed: Array, d_normed: Array, summed: Array, scales: Array, gain: Array, rate: float, seed: int,
    d_stream: Array, d_branch: Array, d_gain: Array,
) -> None:  # fmt: skip
    rows, width = summed.shape
    for part in prange(len(d_gain)):
        for row in share(rows, part, len(d_gain)):
            scale = scales[row]
            along = full(summed, 0)
            for column in range(0, width, LANES):
                at, own, left = row * width + column, np.intp(part) * width + column, width - column
                product = load(d_normed, at, left) * load(summed, at, left) * scale
                store(d_gain, own, left, load(d_gain, own, left) + product)
                along += product * load(gain, column, left)
            shrink = total(along) * scale * scale / width
            for column in range(0, width, LANES):
                at, left = row * width + column, width - column
                direct = load(d_normed, at, left) * load(gain, column, left) * scale
                gradient = load(d_summed, at, left) + direct - load(summed, at, left) * shrink
                store(d_stream, at, left, gradient)
                store(d_branch, at, left, dropped(gradient, seed + at, rate))


@parallel
def relu_dropout(values: Array, rate: float, seed: int) -> None:
    for block in prange((values.size + LANES - 1) // LANES):
        at = np.intp(block) * LANES
        value = load(values, at, values.size - at)
        store(values, at, values.size - at, dropped(maximum(full(value, 0), value), seed + at, rate))


@parallel
def relu_dropout_backward(gradient: Array, output: Array, rate: float) -> None:
    scale = 1 / (1 - rate)
    for block in prange((output.size + LANES - 1) // LANES):
        at = np.intp(block) * LANES
        left = output.size - at
        store(gradient, at, left, where_positive(load(output, at, left), load(gradient, at, left) * scale))


@inlined
def exponentiate(values: Array, start: int, count: int, out: Array, out_start: int) -> tuple[float, float]:
    """Write exp(value - peak) for a run of values; return the peak and the sum of what was written."""
    peaks = full(out, LOWEST)
    for column in range(0, count, LANES):
        peaks = maximum(peaks, head(load(values, start + column, count - column), count - column, LOWEST))
    peak = largest(peaks)
    sums = full(out, 0)
    for column in range(0, count, LANES):
        left = count - column
        power = head(exp(load(values, start + column, left) - peak), left, 0)
        store(out, out_start + column, left, power)
        sums += power
    return peak, total(sums)


@parallel
def cross_entropy(logits: Array, labels: Array, ignored: int, smoothing: float, losses: Array, scratch: Array) -> None:
    """Write each row's smoothed and plain loss, and turn `logits` into the gradient of the smoothed one."""
    rows, size = logits.shape
    for part in prange(len(scratch)):
        own = np.intp(part) * size
        for row in share(rows, part, len(scratch)):
            start, label = row * size, labels[row]
            weight = 0.0 if label == ignored else 1.0
            peak, mass = exponentiate(logits, start, size, scratch, own)
            normaliser = peak + math.log(mass)
            plain = normaliser - total(load(logits, start + label, 1))
            scratch[part, label] -= (1 - smoothing) * mass
            sums = full(scratch, 0)
            for column in range(0, size, LANES):
                left = size - column
                sums += load(logits, start + column, left)
                gradient = load(scratch, own + column, left) * (weight / mass) - weight * smoothing / size
                store(logits, start + column, left, gradient)
            losses[row, 0] = weight * ((1 - smoothing) * plain + smoothing * (normaliser - total(sums) / size))
            losses[row, 1] = weight * plain


@parallel
def best_tokens(logits: Array, banned: Array, scores: Array, tokens: Array, scratch: Array) -> None:
    """Each row's likeliest tokens that are not banned, best first, with their log-probabilities."""
    rows, size = logits.shape
    last = scores.shape[1] - 1
    for part in prange(len(scratch)):
        for row in share(rows, part, len(scratch)):
            peak, mass = exponentiate(logits, row * size, size, scratch, np.intp(part) * size)
            for column in range(0, size, LANES):
                if (
                    largest(head(load(logits, row * size + column, size - column), size - column, LOWEST))
                    <= scores[row, last]
                ):
                    continue
                for token in range(column, min(column + LANES, size)):
                    if logits[row, token] > scores[row, last] and not banned[token]:
                        rank = last
                        while rank and scores[row, rank - 1] < logits[row, token]:
                            scores[row, rank], tokens[row, rank] = scores[row, rank - 1], tokens[row, rank - 1]
                            rank -= 1
                        scores[row, rank], tokens[row, rank] = logits[row, token], token
            for rank in range(last + 1):
                scores[row, rank] -= peak + math.log(mass)
