"""Cross-entropy and top-k over rows of logits. A row has `COLUMNS` entries, of which the first `VOCAB` are tokens."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

MASKED = tl.constexpr(-1e30)


@triton.jit
def _load_logits(logits: tensor, columns: tensor, VOCAB: constexpr, COLUMNS: constexpr) -> tensor:
    """Masking the load by `COLUMNS`, which is aligned, keeps it vectorized for any `VOCAB`."""
    values = tl.load(logits + columns, mask=columns < COLUMNS, other=0.0).to(tl.float32)
    return tl.where(columns < VOCAB, values, MASKED)


@triton.jit
def _update_softmax(maxima: tensor, totals: tensor, values: tensor) -> tuple[tensor, tensor]:
    """One step of an online softmax in each lane, with a single exponential."""
    ratios = tl.exp(-tl.abs(values - maxima))
    return tl.maximum(maxima, values), tl.where(values > maxima, totals * ratios + 1, totals + ratios)


@triton.jit
def _get_log_normalizer(maxima: tensor, totals: tensor) -> tensor:
    maximum = tl.max(maxima)
    return maximum + tl.log(tl.sum(totals * tl.exp(maxima - maximum)))


@triton.jit
def cross_entropy(
    logits: tensor, labels: tensor, losses: tensor, smoothing: tensor, PADDING_ID: constexpr, VOCAB: constexpr,
    COLUMNS: constexpr, LANES: constexpr,
) -> None:  # fmt: skip
    """One program per row: writes its smoothed and unsmoothed loss, and replaces its logits by their gradient."""
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    logits += row * COLUMNS
    label = tl.load(labels + row).to(tl.int32)
    label_logit = tl.load(logits + label).to(tl.float32)
    maxima, totals = tl.full([LANES], MASKED, tl.float32), tl.zeros([LANES], tl.float32)
    sums = tl.zeros([LANES], tl.float32)
    for start in range(0, COLUMNS, LANES):
        values = _load_logits(logits, start + lanes, VOCAB, COLUMNS)
        maxima, totals = _update_softmax(maxima, totals, values)
        sums += tl.where(start + lanes < VOCAB, values, 0.0)
    normalizer = _get_log_normalizer(maxima, totals)
    row_weight = (label != PADDING_ID).to(tl.float32)
    loss = normalizer - label_logit
    tl.store(losses + 2 * row, row_weight * ((1 - smoothing) * loss + smoothing * (normalizer - tl.sum(sums) / VOCAB)))
    tl.store(losses + 2 * row + 1, row_weight * loss)
    tl.debug_barrier()  # every thread has read `label_logit` before one overwrites it
    for start in range(0, COLUMNS, LANES):
        columns = start + lanes
        target = tl.where(columns == label, 1 - smoothing, 0.0) + smoothing / VOCAB
        gradient = tl.exp(_load_logits(logits, columns, VOCAB, COLUMNS) - normalizer) - target
        tl.store(logits + columns, tl.where(columns < VOCAB, row_weight * gradient, 0.0), mask=columns < COLUMNS)


@triton.jit
def select_top_k(
    logits: tensor, bias: tensor, top_logits: tensor, top_tokens: tensor, log_normalizers: tensor, VOCAB: constexpr,
    COLUMNS: constexpr, K: constexpr, RANKS: constexpr, LANES: constexpr, LANE_LENGTH: constexpr,
) -> None:  # fmt: skip
    """One program per row: writes the `K` highest `logits + bias` and the log-sum-exp of `logits`, in one pass.

    Column `c` belongs to lane `c % LANES`. The `K` best columns lie in the `K` lanes with the highest maxima.
    """
    row, lanes, ranks = tl.program_id(0).to(tl.int64), tl.arange(0, LANES), tl.arange(0, RANKS)
    logits += row * COLUMNS
    maxima, totals = tl.full([LANES], MASKED, tl.float32), tl.zeros([LANES], tl.float32)
    lane_scores = tl.full([LANES], -float("inf"), tl.float32)
    for start in range(0, COLUMNS, LANES):
        values = _load_logits(logits, start + lanes, VOCAB, COLUMNS)
        biases = tl.load(bias + start + lanes, mask=start + lanes < COLUMNS, other=-float("inf"))
        maxima, totals = _update_softmax(maxima, totals, values)
        lane_scores = tl.maximum(lane_scores, values + biases.to(tl.float32))
    tl.store(log_normalizers + row, _get_log_normalizer(maxima, totals))

    best_lanes = tl.full([RANKS], COLUMNS, tl.int32)
    for rank in range(K):
        best_score, lane = tl.max(lane_scores, 0, return_indices=True)
        best_lanes = tl.where(ranks == rank, tl.where(best_score > -float("inf"), lane, COLUMNS), best_lanes)
        lane_scores = tl.where(lanes == lane, -float("inf"), lane_scores)
    columns = tl.reshape(best_lanes[:, None] + LANES * tl.arange(0, LANE_LENGTH)[None, :], [RANKS * LANE_LENGTH])
    scores = tl.load(logits + columns, mask=columns < VOCAB, other=-float("inf")).to(tl.float32)
    scores += tl.load(bias + columns, mask=columns < VOCAB, other=0.0).to(tl.float32)
    for rank in range(K):
        best_score = tl.max(scores)
        token = tl.minimum(tl.min(tl.where(scores == best_score, columns, VOCAB)), VOCAB - 1)
        tl.store(top_logits + row * K + rank, best_score)
        tl.store(top_tokens + row * K + rank, token)
        scores = tl.where(columns == token, -float("inf"), scores)
