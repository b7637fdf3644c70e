"""Attention for int8 decoding, which is bound by the time that it takes to fetch keys and values.

So a store keeps them in bfloat16. Its row holds a token's keys, then its values. Each head is padded to whole blocks
of 32 features, and a block takes one vector: 16 features in the lanes' upper halves, and the next 16 in the lower.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inlined, inner
from nmtflow.kernels.gru import tanh
from nmtflow.kernels.rowwise import exponentiate
from nmtflow.kernels.simd import (
    INT,
    INTS,
    LANES,
    address_of,
    constant,
    full,
    intrinsic,
    load,
    prefetch,
    repeat,
    rounded_to_bf16,
    store,
    total,
)

BLOCK = 2 * LANES
KEYS_AT_ONCE = 4


@intrinsic
def _paired(_: Any, upper: Any, lower: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        high, low = (rounded_to_bf16(builder, vector) for vector in arguments)
        return builder.bitcast(builder.or_(builder.shl(high, constant(INTS, 16)), low), arguments[0].type)

    return upper(upper, lower), emit


@intrinsic
def _halves(_: Any, pairs: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], INTS)
        halves = builder.and_(bits, constant(INTS, -1 << 16)), builder.shl(bits, constant(INTS, 16))
        vectors = [builder.bitcast(half, arguments[0].type) for half in halves]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(pairs, 2)(pairs), emit


@intrinsic
def _store_totals(_: Any, array: Any, index: Any, vectors: Any) -> Any:
    """Each of four vectors' totals. Adding neighbouring lanes of two vectors at once takes a third of the time."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        def fold(left: Any, right: Any, count: int) -> Any:
            picks = (ir.VectorType(INT, count)(list(range(first, 2 * count, 2))) for first in (0, 1))
            return builder.fadd(*(builder.shuffle_vector(left, right, pick) for pick in picks))

        a, b, c, d = (builder.extract_value(arguments[2], number) for number in range(4))
        sums = fold(fold(a, b, LANES), fold(c, d, LANES), LANES)
        for count in (8, 4):
            sums = fold(sums, sums, count)
        address, _ = address_of(context, builder, array, *arguments[:2])
        builder.store(sums, builder.bitcast(address, sums.type.as_pointer()), align=1)

    return types.void(array, types.intp, vectors), emit


def stored_width(size: int, heads: int) -> int:
    return 2 * heads * math.ceil(size // heads / BLOCK) * LANES


@inner
def _blocks(head_size: int) -> int:
    return (head_size + BLOCK - 1) // BLOCK


@inner
def _load_block(array: Array, start: int, left: int) -> tuple[Any, Any]:
    return load(array, start, left), load(array, start + LANES, left - LANES)


@inner
def remember(rows: Array, size: int, heads: int, memory: Array, first_row: int) -> None:
    """Stores the keys and values in the last 2 x `size` columns of `rows`."""
    head_size = size // heads
    for row in range(len(rows)):
        source = (row + 1) * rows.shape[1] - 2 * size
        target = (first_row + row) * memory.shape[1]
        for head in range(2 * heads):
            for at in range(0, head_size, BLOCK):
                upper, lower = _load_block(rows, source + head * head_size + at, head_size - at)
                store(memory, target, LANES, _paired(upper, lower))
                target += LANES


@inner
def _dot(sums: Any, upper: Any, lower: Any, memory: Array, at: int) -> Any:
    key_upper, key_lower = _halves(load(memory, at, LANES))
    return sums + upper * key_upper + lower * key_lower


@inlined
def _dot_scores(query: Array, memory: Array, places: Array, seen: int, heads: int, blocks: int, scores: Array) -> None:
    values = heads * blocks * LANES
    for item in range(0, seen, KEYS_AT_ONCE):
        key_0, key_1, key_2, key_3 = places[item], places[item + 1], places[item + 2], places[item + 3]
        at = 0
        for head in range(heads):
            dot_0 = dot_1 = dot_2 = dot_3 = full(query, 0)
            for _ in range(blocks):
                upper, lower = load(query, 2 * at, LANES), load(query, 2 * at + LANES, LANES)
                dot_0 = _dot(dot_0, upper, lower, memory, key_0 + at)
                dot_1 = _dot(dot_1, upper, lower, memory, key_1 + at)
                dot_2 = _dot(dot_2, upper, lower, memory, key_2 + at)
                dot_3 = _dot(dot_3, upper, lower, memory, key_3 + at)
                for key in (key_0, key_1, key_2, key_3):
                    prefetch(memory, key + values + at)
                at += LANES
            _store_totals(scores, head * scores.shape[1] + item, (dot_0, dot_1, dot_2, dot_3))


@inner
def _additive_scores(query: Array, memory: Array, places: Array, seen: int, vector: Array, scores: Array) -> None:
    for item in range(seen):
        sums = full(query, 0)
        for at in range(0, len(vector), BLOCK):
            key_upper, key_lower = _halves(load(memory, places[item] + at // 2, LANES))
            upper, lower = _load_block(vector, at, len(vector) - at)
            sums += upper * tanh(key_upper + load(query, at, LANES))
            sums += lower * tanh(key_lower + load(query, at + LANES, LANES))
        scores[0, item] = total(sums)


@inlined
def _mixed(weights: Array, first_weight: int, memory: Array, places: Array, seen: int, at: int) -> tuple[Any, Any]:
    """One block of the weighted sum of the values. Even and odd ones are summed apart, so neither waits."""
    even_upper = even_lower = odd_upper = odd_lower = full(weights, 0)
    for item in range(0, seen, 2):
        upper, lower = _halves(load(memory, places[item] + at, LANES))
        weight = repeat(weights, first_weight + item)
        even_upper += weight * upper
        even_lower += weight * lower
        upper, lower = _halves(load(memory, places[item + 1] + at, LANES))
        weight = repeat(weights, first_weight + item + 1)
        odd_upper += weight * upper
        odd_lower += weight * lower
    return even_upper + odd_upper, even_lower + odd_lower


@inner
def attend(
    queries: Array, memory: Array, listed: Array, heads: int, vector: Array, out: Array, record: Array,
    query: Array, places: Array, scores: Array,
) -> None:  # fmt: skip
    """Each query attends to the rows of the store in its row of `listed`, which -1 ends.

    With a `vector` that is not empty, attention is additive. If `record` has rows, the weights, averaged over heads,
    are added to it. The last three arguments are scratch space.
    """
    size = out.shape[1]
    head_size = size // heads
    blocks = _blocks(head_size)
    room = scores.shape[1]
    scale = 1.0 if len(vector) else 1 / math.sqrt(head_size)
    for row in range(len(out)):
        seen = np.intp(0)
        while seen < listed.shape[1] and listed[row, seen] >= 0:
            places[seen] = listed[row, seen] * memory.shape[1]
            seen += 1
        for surplus in range(seen, seen + KEYS_AT_ONCE):
            places[surplus] = places[0]
        for head in range(heads):
            for at in range(0, blocks * BLOCK, LANES):
                part = load(queries, row * queries.shape[1] + head * head_size + at, head_size - at)
                store(query, head * blocks * BLOCK + at, LANES, part * scale)

        if len(vector):
            _additive_scores(query, memory, places, seen, vector, scores)
        else:
            _dot_scores(query, memory, places, seen, heads, blocks, scores)
        for head in range(heads):
            _, mass = exponentiate(scores, head * room, seen, scores, head * room)
            scores[head, seen] = 0
            scores[head, room - 1] = 1 / mass
            if len(record):
                for item in range(seen):
                    record[row, item] += scores[head, item] / (mass * heads)

        for head in range(heads):
            for block in range(blocks):
                upper, lower = _mixed(
                    scores, head * room, memory, places, seen, ((heads + head) * blocks + block) * LANES
                )
                at = block * BLOCK
                start = row * size + head * head_size + at
                store(out, start, head_size - at, upper * scores[head, room - 1])
                store(out, start + LANES, head_size - at - LANES, lower * scores[head, room - 1])
