"""Scaled dot-product attention over packed sentences, one sentence and head at a time in the first-level cache.

Queries are the first `width` columns of `queries`; keys and values are the last 2 x `width` columns of `memory`.
`*_starts` give each sentence's first row and, last, the end. Each thread has scratch matrices `tiles`, all
square and of one side, a multiple of 16, so products may run past a sentence's end and ignore the surplus.
"""

import math

import numpy as np
from numba import prange
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inner, parallel
from nmtflow.kernels.rowwise import exponentiate, share
from nmtflow.kernels.simd import LANES, full, head, load, prefetch, repeat, store, total, transpose

QUERIES, KEYS, VALUES, FLIPPED, WEIGHTS, RESULT, UPSTREAM, SLOPES = range(8)
TILES = 8


@inner
def _multiply(tiles: Array, out: int, left: int, flip: bool, right: int, rows: int, depth: int, columns: int) -> None:
    """tiles[out] = tiles[left] @ tiles[right], with the left one transposed if `flip`."""
    side = tiles.shape[1]
    down, along = (1, side) if flip else (side, 1)
    for row in range(0, rows, 8):
        for column in range(0, columns, LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = full(tiles, 0)
            for k in range(depth):
                b = load(tiles, (right * side + k) * side + column, LANES)
                a = left * side * side + row * down + k * along
                s0 += repeat(tiles, a) * b
                s1 += repeat(tiles, a + down) * b
                s2 += repeat(tiles, a + 2 * down) * b
                s3 += repeat(tiles, a + 3 * down) * b
                s4 += repeat(tiles, a + 4 * down) * b
                s5 += repeat(tiles, a + 5 * down) * b
                s6 += repeat(tiles, a + 6 * down) * b
                s7 += repeat(tiles, a + 7 * down) * b
            for offset, result in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                store(tiles, (out * side + row + offset) * side + column, LANES, result)


@inner
def _copy(source: Array, start: int, target: Array, to: int, rows: int, columns: int, scale: float) -> None:
    for row in range(rows):
        for column in range(0, columns, LANES):
            value = load(source, start + row * source.shape[-1] + column, columns - column)
            store(target, to + row * target.shape[-1] + column, columns - column, value * scale)


@inner
def _multiply_flipped(tiles: Array, out: int, left: int, right: int, rows: int, depth: int, columns: int) -> None:
    """tiles[out] = tiles[left] @ tiles[right].T"""
    side = tiles.shape[1]
    for column in range(0, columns, LANES):
        for k in range(0, depth, LANES):
            transpose(tiles, (right * side + column) * side + k, (FLIPPED * side + k) * side + column, side)
    _multiply(tiles, out, left, side < 0, np.intp(FLIPPED), rows, depth, columns)


@inner
def _weigh(
    tiles: Array, queries: Array, query: int, count: int, memory: Array, key: int, seen: int,
    width: int, size: int, causal: bool,
) -> None:  # fmt: skip
    """Fill the tiles of scaled queries, keys, values and attention weights for one head."""
    side = tiles.shape[1]
    _copy(queries, query, tiles, QUERIES * side * side, count, size, 1 / math.sqrt(size))
    _copy(memory, key, tiles, KEYS * side * side, seen, size, 1.0)
    _copy(memory, key + width, tiles, VALUES * side * side, seen, size, 1.0)
    _multiply_flipped(tiles, np.intp(WEIGHTS), np.intp(QUERIES), np.intp(KEYS), count, size, seen)
    for row in range(count):
        start, visible = (WEIGHTS * side + row) * side, row + 1 if causal else seen
        scale = 1 / exponentiate(tiles, start, visible, tiles, start)[1]
        for column in range(0, seen, LANES):
            store(tiles, start + column, LANES, head(load(tiles, start + column, LANES) * scale, visible - column, 0))


@inner
def _emit(
    tiles: Array, left: int, flip: bool, right: int, rows: int, depth: int, size: int,
    target: Array, to: int, scale: float,
) -> None:  # fmt: skip
    _multiply(tiles, np.intp(RESULT), np.intp(left), np.bool_(flip), np.intp(right), rows, depth, size)
    _copy(tiles, RESULT * tiles.shape[1] ** 2, target, to, rows, size, scale)


@parallel
def attend(
    queries: Array, query_starts: Array, memory: Array, memory_starts: Array, heads: int, causal: bool,
    out: Array, scratch: Array,
) -> None:  # fmt: skip
    width = out.shape[1]
    size = width // heads
    for part in prange(len(scratch)):
        tiles = scratch[part]
        for sentence in share(len(query_starts) - 1, part, len(scratch)):
            first, count = query_starts[sentence], query_starts[sentence + 1] - query_starts[sentence]
            seen = memory_starts[sentence + 1] - memory_starts[sentence]
            for column in range(0, width, size):
                key = (memory_starts[sentence] + 1) * memory.shape[1] - 2 * width + column
                _weigh(tiles, queries, first * queries.shape[1] + column, count, memory, key, seen, width, size, causal)
                _emit(tiles, WEIGHTS, False, VALUES, count, seen, size, out, first * width + column, 1.0)


@parallel
def attend_backward(
    queries: Array, query_starts: Array, memory: Array, memory_starts: Array, heads: int, causal: bool,
    d_out: Array, d_queries: Array, d_memory: Array, scratch: Array,
) -> None:  # fmt: skip
    width, side = d_out.shape[1], scratch.shape[-1]
    size = width // heads
    for part in prange(len(scratch)):
        tiles = scratch[part]
        for sentence in share(len(query_starts) - 1, part, len(scratch)):
            first, count = query_starts[sentence], query_starts[sentence + 1] - query_starts[sentence]
            seen = memory_starts[sentence + 1] - memory_starts[sentence]
            for column in range(0, width, size):
                query = first * queries.shape[1] + column
                key = (memory_starts[sentence] + 1) * memory.shape[1] - 2 * width + column
                _weigh(tiles, queries, query, count, memory, key, seen, width, size, causal)
                _copy(d_out, first * width + column, tiles, UPSTREAM * side * side, count, size, 1.0)
                _emit(tiles, WEIGHTS, True, UPSTREAM, seen, count, size, d_memory, key + width, 1.0)
                _multiply_flipped(tiles, np.intp(SLOPES), np.intp(UPSTREAM), np.intp(VALUES), count, size, seen)
                for row in range(count):
                    weights, slopes = (WEIGHTS * side + row) * side, (SLOPES * side + row) * side
                    products = full(tiles, 0)
                    for at in range(0, seen, LANES):
                        products += load(tiles, weights + at, LANES) * load(tiles, slopes + at, seen - at)
                    mean = total(products)
                    for at in range(0, seen, LANES):
                        centred = load(tiles, slopes + at, LANES) - mean
                        store(tiles, slopes + at, LANES, load(tiles, weights + at, LANES) * centred)
                _emit(tiles, SLOPES, False, KEYS, count, seen, size, d_queries, query, 1 / math.sqrt(size))
                _emit(tiles, SLOPES, True, QUERIES, seen, count, size, d_memory, key, 1.0)


@parallel
def attend_listed(queries: Array, memory: Array, listed: Array, heads: int, out: Array, scratch: Array) -> None:
    """One decoding step: each query attends to the rows of `memory` in its row of `listed`, which -1 ends.

    Those rows lie far apart, so each key is read in one sweep for all heads, while its value is fetched.
    """
    rows, width = out.shape
    size, stride, room = width // heads, memory.shape[1], scratch.shape[2]
    scale = 1 / math.sqrt(size)
    for part in prange(len(scratch)):
        weights = scratch[part]  # a row for each head
        for row in share(rows, part, len(scratch)):
            seen, query = listed.shape[1], row * queries.shape[1]
            while listed[row, seen - 1] < 0:
                seen -= 1
            for item in range(seen):
                key = (listed[row, item] + 1) * stride - 2 * width
                for number in range(heads):
                    dot = full(out, 0)
                    for at in range(number * size, (number + 1) * size, LANES):
                        left = (number + 1) * size - at
                        prefetch(memory, key + width + at)
                        dot += load(queries, query + at, left) * load(memory, key + at, left)
                    weights[number, item] = total(dot) * scale
            for number in range(heads):
                mass = exponentiate(weights, number * room, seen, weights, number * room)[1]
                for at in range(number * size, (number + 1) * size, LANES):
                    mixed, left = full(out, 0), (number + 1) * size - at
                    for item in range(seen):
                        value = (listed[row, item] + 1) * stride - width + at
                        mixed += repeat(weights, number * room + item) * load(memory, value, left)
                    store(out, row * width + at, left, mixed / mass)
