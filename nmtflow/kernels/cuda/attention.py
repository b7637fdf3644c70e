"""Dot-product and additive attention on packed rows, without padding.

Sentence `i` owns rows `[starts[i], ends[i])`. Programs past `sentence_count` zero the filler rows after the last one.
Sums are computed in a fixed order, without atomics, so results are reproducible.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

LOG2_E = tl.constexpr(1.4426950408889634)
MASKED = tl.constexpr(-1e30)  # finite, so that the difference of two masked scores is not NaN


@triton.jit
def _load_tile(
    pointer: tensor, stride: tensor, rows: tensor, row_count: tensor, WIDTH: constexpr, COLUMNS: constexpr,
) -> tensor:  # fmt: skip
    columns = tl.arange(0, COLUMNS)[None, :]
    mask = (rows[:, None] < row_count) & (columns < WIDTH)
    return tl.load(pointer + rows[:, None] * stride + columns, mask=mask, other=0.0)


@triton.jit
def _store_tile(
    pointer: tensor, stride: tensor, rows: tensor, row_count: tensor, tile: tensor, WIDTH: constexpr,
    COLUMNS: constexpr,
) -> None:  # fmt: skip
    columns = tl.arange(0, COLUMNS)[None, :]
    tl.store(pointer + rows[:, None] * stride + columns, tile, mask=(rows[:, None] < row_count) & (columns < WIDTH))


@triton.jit
def _load_range(starts: tensor, ends: tensor, sentence: tensor) -> tuple[tensor, tensor]:
    start = tl.load(starts + sentence)
    return start, (tl.load(ends + sentence) - start).to(tl.int32)


@triton.jit
def _zero_filler(
    pointer: tensor, stride: tensor, ends: tensor, sentence_count: tensor, row_count: tensor, WIDTH: constexpr,
    COLUMNS: constexpr,
) -> None:  # fmt: skip
    first_row = tl.load(ends + sentence_count - 1)
    filler_count = (row_count - first_row).to(tl.int32)
    program_count = tl.num_programs(0) - sentence_count
    zeros = tl.zeros([8, COLUMNS], tl.float32)
    for row in range(8 * (tl.program_id(0) - sentence_count), filler_count, 8 * program_count):
        _store_tile(pointer + first_row * stride, stride, row + tl.arange(0, 8), filler_count, zeros, WIDTH, COLUMNS)


@triton.jit
def _compute_scores(
    q: tensor, k: tensor, query_rows: tensor, key_rows: tensor, key_count: tensor, lookahead: tensor, HEAD: constexpr,
) -> tensor:  # fmt: skip
    """Scaled dot products in base 2. Query `i` sees the keys up to `i + lookahead`."""
    scores = tl.dot(q, tl.trans(k), input_precision="ieee") * (HEAD**-0.5 * LOG2_E)
    is_visible = (key_rows[None, :] < key_count) & (key_rows[None, :] <= query_rows[:, None] + lookahead)
    return tl.where(is_visible, scores, MASKED)


@triton.jit(do_not_specialize=["sentence_count", "query_row_count", "lookahead"])
def attend(
    queries: tensor, keys: tensor, values: tensor, output: tensor, log_normalizers: tensor, query_starts: tensor,
    query_ends: tensor, key_starts: tensor, key_ends: tensor, query_stride: tensor, key_stride: tensor,
    sentence_count: tensor, query_row_count: tensor, lookahead: tensor, HEAD_COUNT: constexpr, HEAD: constexpr,
    COLUMNS: constexpr, QUERIES: constexpr, KEYS: constexpr,
) -> None:  # fmt: skip
    """One program per (sentence, head), with an online softmax over tiles of `KEYS` keys (Dao et al., 2022)."""
    sentence, head = tl.program_id(0), tl.program_id(1)
    size: tl.constexpr = HEAD_COUNT * HEAD
    if sentence >= sentence_count:
        _zero_filler(output + head * HEAD, size, query_ends, sentence_count, query_row_count, HEAD, COLUMNS)
    else:
        query_start, query_count = _load_range(query_starts, query_ends, sentence)
        key_start, key_count = _load_range(key_starts, key_ends, sentence)
        query_offset, key_offset = query_start * query_stride + head * HEAD, key_start * key_stride + head * HEAD
        output_offset = query_start * size + head * HEAD
        for first_query in range(0, query_count, QUERIES):
            query_rows = first_query + tl.arange(0, QUERIES)
            q = _load_tile(queries + query_offset, query_stride, query_rows, query_count, HEAD, COLUMNS)
            maximum, total = tl.full([QUERIES], MASKED, tl.float32), tl.zeros([QUERIES], tl.float32)
            context = tl.zeros([QUERIES, COLUMNS], tl.float32)
            for first_key in range(0, tl.minimum(key_count, first_query + QUERIES + lookahead), KEYS):
                key_rows = first_key + tl.arange(0, KEYS)
                k = _load_tile(keys + key_offset, key_stride, key_rows, key_count, HEAD, COLUMNS)
                v = _load_tile(values + key_offset, key_stride, key_rows, key_count, HEAD, COLUMNS)
                scores = _compute_scores(q, k, query_rows, key_rows, key_count, lookahead, HEAD)
                new_maximum = tl.maximum(maximum, tl.max(scores, 1))
                weights, rescale = tl.exp2(scores - new_maximum[:, None]), tl.exp2(maximum - new_maximum)
                context = tl.dot(weights.to(v.dtype), v, context * rescale[:, None], input_precision="ieee")
                maximum, total = new_maximum, total * rescale + tl.sum(weights, 1)
            total = tl.maximum(total, 1.0)  # it is 0 for a sentence without keys
            context *= (1 / total)[:, None]
            _store_tile(output + output_offset, size, query_rows, query_count, context, HEAD, COLUMNS)
            normalizer_offsets = (query_start + query_rows) * HEAD_COUNT + head
            tl.store(log_normalizers + normalizer_offsets, maximum + tl.log2(total), mask=query_rows < query_count)


@triton.jit(do_not_specialize=["sentence_count", "query_row_count", "key_row_count", "lookahead"])
def attend_backward(
    queries: tensor, keys: tensor, values: tensor, output: tensor, log_normalizers: tensor, query_starts: tensor,
    query_ends: tensor, key_starts: tensor, key_ends: tensor, d_output: tensor, d_queries: tensor, d_keys: tensor,
    d_values: tensor, query_stride: tensor, key_stride: tensor, sentence_count: tensor, query_row_count: tensor,
    key_row_count: tensor, lookahead: tensor, HEAD_COUNT: constexpr, HEAD: constexpr, COLUMNS: constexpr,
    QUERIES: constexpr, KEYS: constexpr,
) -> None:  # fmt: skip
    """One program per (sentence, head). Each tile of keys adds its part of the queries' gradient in memory."""
    sentence, head = tl.program_id(0), tl.program_id(1)
    size: tl.constexpr = HEAD_COUNT * HEAD
    if sentence >= sentence_count:
        _zero_filler(d_queries + head * HEAD, query_stride, query_ends, sentence_count, query_row_count, HEAD, COLUMNS)
        _zero_filler(d_keys + head * HEAD, key_stride, key_ends, sentence_count, key_row_count, HEAD, COLUMNS)
        _zero_filler(d_values + head * HEAD, key_stride, key_ends, sentence_count, key_row_count, HEAD, COLUMNS)
    else:
        query_start, query_count = _load_range(query_starts, query_ends, sentence)
        key_start, key_count = _load_range(key_starts, key_ends, sentence)
        query_offset, key_offset = query_start * query_stride + head * HEAD, key_start * key_stride + head * HEAD
        output_offset = query_start * size + head * HEAD
        for first_key in range(0, key_count, KEYS):
            key_rows = first_key + tl.arange(0, KEYS)
            k = _load_tile(keys + key_offset, key_stride, key_rows, key_count, HEAD, COLUMNS)
            v = _load_tile(values + key_offset, key_stride, key_rows, key_count, HEAD, COLUMNS)
            d_k, d_v = tl.zeros([KEYS, COLUMNS], tl.float32), tl.zeros([KEYS, COLUMNS], tl.float32)
            for first_query in range(tl.maximum(first_key - lookahead, 0), query_count, QUERIES):
                query_rows = first_query + tl.arange(0, QUERIES)
                q = _load_tile(queries + query_offset, query_stride, query_rows, query_count, HEAD, COLUMNS)
                o = _load_tile(output + output_offset, size, query_rows, query_count, HEAD, COLUMNS)
                d_o = _load_tile(d_output + output_offset, size, query_rows, query_count, HEAD, COLUMNS)
                written_count = tl.where(first_key > 0, query_count, 0)
                d_q = _load_tile(d_queries + query_offset, query_stride, query_rows, written_count, HEAD, COLUMNS)
                normalizer_offsets = (query_start + query_rows) * HEAD_COUNT + head
                normalizers = tl.load(log_normalizers + normalizer_offsets, mask=query_rows < query_count, other=0.0)
                scores = _compute_scores(q, k, query_rows, key_rows, key_count, lookahead, HEAD)
                weights = tl.exp2(scores - normalizers[:, None])
                d_weights = tl.dot(d_o, tl.trans(v), input_precision="ieee")
                mean_d_weights = tl.sum(o.to(tl.float32) * d_o.to(tl.float32), 1)
                d_scores = (weights * (d_weights - mean_d_weights[:, None]) * HEAD**-0.5).to(q.dtype)
                d_v = tl.dot(tl.trans(weights.to(q.dtype)), d_o, d_v, input_precision="ieee")
                d_k = tl.dot(tl.trans(d_scores), q, d_k, input_precision="ieee")
                d_q = tl.dot(d_scores, k, input_precision="ieee") + d_q.to(tl.float32)
                _store_tile(d_queries + query_offset, query_stride, query_rows, query_count, d_q, HEAD, COLUMNS)
            _store_tile(d_keys + key_offset, key_stride, key_rows, key_count, d_k, HEAD, COLUMNS)
            _store_tile(d_values + key_offset, key_stride, key_rows, key_count, d_v, HEAD, COLUMNS)
            tl.debug_barrier()  # other threads read `d_queries` in the next iteration


@triton.jit
def attend_to_cache(
    queries: tensor, cache: tensor, cache_rows: tensor, positions: tensor, output: tensor, query_stride: tensor,
    max_steps: tensor, distance_bias: tensor, DISTANCES: constexpr, HEAD_COUNT: constexpr, HEAD: constexpr,
    COLUMNS: constexpr, KEYS: constexpr,
) -> None:  # fmt: skip
    """One program per (hypothesis, head): attends to the cache rows `cache_rows[hypothesis, : position + 1]`."""
    row, head = tl.program_id(0) // HEAD_COUNT, tl.program_id(0) % HEAD_COUNT
    size: tl.constexpr = HEAD_COUNT * HEAD
    columns = tl.arange(0, COLUMNS)
    key_count = tl.load(positions + row).to(tl.int32) + 1
    q = tl.load(queries + row * query_stride + head * HEAD + columns, mask=columns < HEAD, other=0.0)
    q = q.to(tl.float32) * (HEAD**-0.5 * LOG2_E)
    # Each of the KEYS lanes runs its own online softmax, so the loop has no reduction over keys.
    maxima, totals = tl.full([KEYS], MASKED, tl.float32), tl.zeros([KEYS], tl.float32)
    contexts = tl.zeros([KEYS, COLUMNS], tl.float32)
    for first_key in range(0, key_count, KEYS):
        steps = first_key + tl.arange(0, KEYS)
        rows = tl.load(cache_rows + row * max_steps + steps, mask=steps < key_count, other=0).to(tl.int64)
        pointers = cache + rows[:, None] * (2 * size) + head * HEAD + columns[None, :]
        mask = (steps[:, None] < key_count) & (columns[None, :] < HEAD)
        k, v = tl.load(pointers, mask=mask, other=0.0), tl.load(pointers + size, mask=mask, other=0.0)
        scores = tl.sum(k.to(tl.float32) * q[None, :], 1)
        if DISTANCES:
            distances = tl.minimum(tl.maximum(key_count - 1 - steps, 0), DISTANCES - 1)
            scores += tl.load(distance_bias + head * DISTANCES + distances).to(tl.float32) * LOG2_E
        scores = tl.where(steps < key_count, scores, MASKED)
        new_maxima = tl.maximum(maxima, scores)
        weights, rescale = tl.exp2(scores - new_maxima), tl.exp2(maxima - new_maxima)
        contexts = contexts * rescale[:, None] + weights[:, None] * v.to(tl.float32)
        maxima, totals = new_maxima, totals * rescale + weights
    rescale = tl.exp2(maxima - tl.max(maxima))
    context = tl.sum(contexts * rescale[:, None], 0) / tl.sum(totals * rescale)
    tl.store(output + row * size + head * HEAD + columns, context, mask=columns < HEAD)


@triton.jit
def _compute_additive_scores(q: tensor, k: tensor, v: tensor) -> tuple[tensor, tensor]:
    activations = 2 * tl.sigmoid(2 * (q[None, :] + k.to(tl.float32))) - 1  # tanh
    return activations, tl.sum(activations * v[None, :], 1)


@triton.jit
def attend_additively(
    queries: tensor, memory: tensor, vector: tensor, output: tensor, log_normalizers: tensor, key_starts: tensor,
    key_ends: tensor, queries_per_sentence: tensor, SIZE: constexpr, COLUMNS: constexpr, KEYS: constexpr,
) -> None:  # fmt: skip
    """One program per query (Bahdanau et al., 2015). `memory` holds keys, then values."""
    row, columns = tl.program_id(0), tl.arange(0, COLUMNS)
    key_start, key_count = _load_range(key_starts, key_ends, row // queries_per_sentence)
    q = tl.load(queries + row * SIZE + columns, mask=columns < SIZE, other=0.0).to(tl.float32)
    score_weights = tl.load(vector + columns, mask=columns < SIZE, other=0.0).to(tl.float32)
    keys = memory + key_start * 2 * SIZE
    maximum, total, context = tl.full([], MASKED, tl.float32), tl.zeros([], tl.float32), tl.zeros([COLUMNS], tl.float32)
    for first_key in range(0, key_count, KEYS):
        key_rows = first_key + tl.arange(0, KEYS)
        k = _load_tile(keys, 2 * SIZE, key_rows, key_count, SIZE, COLUMNS)
        v = _load_tile(keys + SIZE, 2 * SIZE, key_rows, key_count, SIZE, COLUMNS)
        _, scores = _compute_additive_scores(q, k, score_weights)
        scores = tl.where(key_rows < key_count, scores, MASKED)
        new_maximum = tl.maximum(maximum, tl.max(scores))
        weights, rescale = tl.exp(scores - new_maximum), tl.exp(maximum - new_maximum)
        context = context * rescale + tl.sum(weights[:, None] * v.to(tl.float32), 0)
        maximum, total = new_maximum, total * rescale + tl.sum(weights)
    total = tl.maximum(total, 1.0)
    tl.store(output + row * SIZE + columns, context / total, mask=columns < SIZE)
    tl.store(log_normalizers + row, maximum + tl.log(total))


@triton.jit(do_not_specialize=["sentence_count", "key_row_count"])
def attend_additively_backward(
    queries: tensor, memory: tensor, vector: tensor, output: tensor, log_normalizers: tensor, key_starts: tensor,
    key_ends: tensor, d_output: tensor, d_queries: tensor, d_memory: tensor, d_vectors: tensor, sentence_count: tensor,
    key_row_count: tensor, SIZE: constexpr, COLUMNS: constexpr, KEYS: constexpr,
) -> None:  # fmt: skip
    """One program per sentence, which has one query. `d_vectors` gets each sentence's gradient of `vector`."""
    row, columns = tl.program_id(0), tl.arange(0, COLUMNS)
    if row >= sentence_count:
        _zero_filler(d_memory, 2 * SIZE, key_ends, sentence_count, key_row_count, 2 * SIZE, 2 * COLUMNS)
    else:
        key_start, key_count = _load_range(key_starts, key_ends, row)
        offsets, mask = row * SIZE + columns, columns < SIZE
        q = tl.load(queries + offsets, mask=mask, other=0.0).to(tl.float32)
        d_o = tl.load(d_output + offsets, mask=mask, other=0.0).to(tl.float32)
        mean_d_weights = tl.sum(tl.load(output + offsets, mask=mask, other=0.0).to(tl.float32) * d_o)
        score_weights = tl.load(vector + columns, mask=mask, other=0.0).to(tl.float32)
        normalizer = tl.load(log_normalizers + row)
        keys, d_keys = memory + key_start * 2 * SIZE, d_memory + key_start * 2 * SIZE
        d_q, d_vector = tl.zeros([KEYS, COLUMNS], tl.float32), tl.zeros([KEYS, COLUMNS], tl.float32)
        for first_key in range(0, key_count, KEYS):
            key_rows = first_key + tl.arange(0, KEYS)
            k = _load_tile(keys, 2 * SIZE, key_rows, key_count, SIZE, COLUMNS)
            v = _load_tile(keys + SIZE, 2 * SIZE, key_rows, key_count, SIZE, COLUMNS)
            activations, scores = _compute_additive_scores(q, k, score_weights)
            weights = tl.exp(tl.where(key_rows < key_count, scores, MASKED) - normalizer)
            d_scores = weights * (tl.sum(v.to(tl.float32) * d_o[None, :], 1) - mean_d_weights)
            d_k = d_scores[:, None] * score_weights[None, :] * (1 - activations * activations)
            _store_tile(d_keys, 2 * SIZE, key_rows, key_count, d_k, SIZE, COLUMNS)
            _store_tile(d_keys + SIZE, 2 * SIZE, key_rows, key_count, weights[:, None] * d_o[None, :], SIZE, COLUMNS)
            d_q += d_k
            d_vector += d_scores[:, None] * activations
        tl.store(d_queries + offsets, tl.sum(d_q, 0), mask=mask)
        tl.store(d_vectors + offsets, tl.sum(d_vector, 0), mask=mask)
