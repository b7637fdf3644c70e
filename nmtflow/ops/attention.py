"""Attention. B is sentences, R hypotheses, Q queries, K keys, H heads and D features.

A matrix of queries holds them in its first D columns; a memory holds keys and values in its last 2D. So the
one projection of self-attention serves as both. A view says which rows of the memory each query may see.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nmtflow.ops.dispatch import get_triton_ops, launch, per_thread, use_kernels
from nmtflow.ops.packing import Packing, RowRanges, round_up

MAX_TRITON_HEAD_BYTES = 512  # wider heads exceed a GPU's shared memory


@dataclass
class SentenceView:
    """Whole sentences at once, as in training."""

    queries: Packing
    memory: Packing
    causal: bool = False
    record: list[Tensor] | None = None  # if given, receives the weights [B, Q, K], averaged over heads

    @property
    def positions(self) -> Tensor:
        return self.queries.positions

    @property
    def longest(self) -> int:
        return self.queries.longest

    def pad(self, queries: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries [B, Q, ...], memory [B, K, ...], and which of its rows are real [B, K]."""
        padded_memory = self.memory.pad(memory).transpose(0, 1)
        padded_queries = padded_memory if queries is memory else self.queries.pad(queries).transpose(0, 1)
        return padded_queries, padded_memory, self.memory.visible

    def unpad(self, result: Tensor) -> Tensor:
        return self.queries.unpad(result.transpose(0, 1))


@dataclass
class StepView:
    """One decoding step. Each query lists its rows of the memory, so a beam is reordered without copying it."""

    rows: Tensor  # [R, K], with -1 for padding
    record: list[Tensor] | None = None  # if given, receives the weights [R, 1, K], averaged over heads
    distance_bias: Tensor | None = None  # [H, any] added to a key's score by its distance; the last serves all beyond
    causal = False

    @property
    def positions(self) -> Tensor:
        """In self-attention, where each query is the last of its rows."""
        return self.rows.new_full((len(self.rows),), self.longest - 1)

    @property
    def longest(self) -> int:
        return self.rows.shape[1]

    def pad(self, queries: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return queries[:, None], memory[self.rows], self.rows >= 0

    def unpad(self, result: Tensor) -> Tensor:
        return result[:, 0]


@dataclass
class BeamSourceView:
    """One decoding step in which a sentence's hypotheses are consecutive queries with the same keys."""

    queries: RowRanges
    keys: RowRanges
    longest: int  # no sentence has more keys
    causal = False
    record = None

    def pad(self, queries: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows = self.keys.starts[:, None] + torch.arange(self.longest, device=memory.device)
        visible = rows < self.keys.ends[:, None]
        return queries.unflatten(0, (len(rows), -1)), memory[rows * visible], visible

    def unpad(self, result: Tensor) -> Tensor:
        return result.flatten(0, 1)


@dataclass
class BeamPastView:
    """Self-attention in a step of static shape. Query `i` sees the cache rows `rows[i, : positions[i] + 1]`."""

    rows: Tensor  # [R, K]
    positions: Tensor  # [R]
    distance_bias: Tensor | None = None  # as in `StepView`
    causal = False
    record = None

    @property
    def longest(self) -> int:
        return self.rows.shape[1]

    def pad(self, queries: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        visible = torch.arange(self.longest, device=memory.device) <= self.positions[:, None]
        return queries[:, None], memory[self.rows * visible], visible

    def unpad(self, result: Tensor) -> Tensor:
        return result[:, 0]


SelfView = SentenceView | StepView | BeamPastView
View = SelfView | BeamSourceView


class Cache:
    """The keys and values of every hypothesis so far, in the order they were made."""

    def __init__(self) -> None:
        self.rows = torch.empty(0)
        self.used = 0


@dataclass
class StaticCache(Cache):
    """A preallocated cache whose write position is on the device, as a CUDA graph needs."""

    rows: Tensor  # [capacity, 2D]
    new_rows: Tensor  # [R] the indices that this step writes


@singledispatch
def remember(projected: Tensor, cache: Cache) -> Tensor:
    """Appends the keys and values of a step's projection [R, 3D] to the cache, and returns all as a memory."""
    new = projected[:, projected.shape[1] // 3 :]
    if isinstance(cache, StaticCache):
        cache.rows.view(torch.int32).index_copy_(0, cache.new_rows, new.view(torch.int32))  # copies wider elements
        return cache.rows
    end = cache.used + len(new)
    if not cache.used:
        cache.rows = new.new_empty(128 * end, new.shape[1])
    elif end > len(cache.rows):
        cache.rows = torch.cat([cache.rows, new.new_empty(end, new.shape[1])])
    cache.rows[cache.used : end] = new
    cache.used = end
    return cache.rows


@singledispatch
def dot_attention(queries: Tensor, memory: Tensor, size: int, heads: int, view: View) -> Tensor:
    """Vaswani et al. (2017), section 3.2."""
    cuda = get_triton_ops()
    if cuda and view.record is None and size // heads * queries.itemsize <= MAX_TRITON_HEAD_BYTES:
        match view:
            case SentenceView():
                layout = cuda.AttentionLayout(size, heads, view.queries.ranges, view.memory.ranges, view.causal)
                return cuda.DotAttention.apply(queries, None if memory is queries else memory, layout)
            case BeamSourceView():
                layout = cuda.AttentionLayout(size, heads, view.queries, view.keys, False, is_decoding=True)
                return cuda.DotAttention.apply(queries, memory, layout)
            case BeamPastView():
                return cuda.attend_to_cache(queries, memory, view.rows, view.positions, view.distance_bias, heads)
    has_cpu_kernel = isinstance(view, SentenceView) or (isinstance(view, StepView) and view.distance_bias is None)
    if not use_kernels(queries) or view.record is not None or not has_cpu_kernel:
        return _plain_dot_attention(queries, memory, size, heads, view)
    if isinstance(view, SentenceView):
        return _Attention.apply(queries, None if memory is queries else memory, size, heads, view)
    assert isinstance(view, StepView)
    from nmtflow.kernels import attention

    out = queries.new_empty(len(queries), size)
    scratch = per_thread(queries, heads, view.rows.shape[1] + 32)
    launch(attention.attend_listed, queries, memory, view.rows, heads, out, scratch)
    return out


def _plain_dot_attention(queries: Tensor, memory: Tensor, size: int, heads: int, view: View) -> Tensor:
    queries, memory, real = view.pad(queries, memory)
    parts = memory.split(size, 2)  # one split for all that it holds, so that its gradient is one join
    if queries is not memory:
        parts = (queries[..., :size], *parts)
    q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)  # [B, H, Q or K, D/H]
    mask = real[:, None, None]
    if view.record is not None:
        scores = q @ k.mT * q.shape[3] ** -0.5
        view.record.append(scores.masked_fill(~mask, -torch.inf).softmax(3).mean(1))
    if isinstance(view, StepView | BeamPastView) and view.distance_bias is not None:
        distances = view.positions[:, None] - torch.arange(view.longest, device=q.device)
        bias = view.distance_bias[:, distances.clamp(0, view.distance_bias.shape[1] - 1)].transpose(0, 1)
        mask = bias[:, :, None].to(q.dtype).masked_fill(~mask, -torch.inf)
    # Padding comes last, so the causal mask hides it too.
    mixed = functional.scaled_dot_product_attention(q, k, v, None if view.causal else mask, is_causal=view.causal)
    return view.unpad(mixed.transpose(1, 2).flatten(2))


@singledispatch
def additive_attention(queries: Tensor, memory: Tensor, vector: Tensor, view: View) -> Tensor:
    """Bahdanau et al. (2015), appendix A.1.2."""
    if (cuda := get_triton_ops()) and isinstance(view, BeamSourceView):
        return cuda.AdditiveAttention.apply(queries, memory, vector, view.keys)
    queries, memory, real = view.pad(queries, memory)
    keys, values = memory.chunk(2, 2)
    contexts, weights = _padded_additive_attention(queries, keys, values, real, vector)
    if view.record is not None:
        view.record.append(weights)
    return view.unpad(contexts)


def looped_additive_attention(
    memory: Tensor, vector: Tensor, source: Packing, record: list[Tensor] | None = None
) -> Callable[[Tensor], Tensor]:
    """`additive_attention` for every step of a loop: a function from one query per sentence [B, D] to contexts.

    If `record` is a list, it receives each step's weights [B, 1, K].
    """
    if (cuda := get_triton_ops()) and record is None:
        return lambda queries: cuda.AdditiveAttention.apply(queries, memory, vector, source.ranges)
    keys, values = (half.contiguous() for half in source.pad(memory).transpose(0, 1).chunk(2, 2))

    def attend(queries: Tensor) -> Tensor:
        contexts, weights = _padded_additive_attention(queries[:, None], keys, values, source.visible, vector)
        if record is not None:
            record.append(weights)
        return contexts[:, 0]

    return attend


def _padded_additive_attention(
    queries: Tensor, keys: Tensor, values: Tensor, real: Tensor, vector: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns contexts [B, Q, D] and weights [B, Q, K]."""
    scores = torch.tanh(queries[:, :, None] + keys[:, None]) @ vector.to(queries.dtype)  # [B, Q, K]
    weights = scores.masked_fill(~real[:, None], -torch.inf).softmax(2)
    return weights @ values, weights


class _Attention(torch.autograd.Function):
    """Without a memory, the queries' matrix is the memory too, and gets one gradient for both."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, memory: Tensor | None, size: int, heads: int, view: SentenceView) -> Tensor:
        from nmtflow.kernels import attention

        ctx.save_for_backward(queries, memory)
        ctx.heads = heads
        ctx.view = view
        out = _with_zero_filler(queries, size, view.queries)
        _launch(attention.attend, queries, memory, heads, view, out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        from nmtflow.kernels import attention

        queries, memory = ctx.saved_tensors
        d_queries = _with_zero_filler(queries, queries.shape[1], ctx.view.queries)
        d_memory = None if memory is None else _with_zero_filler(memory, memory.shape[1], ctx.view.memory)
        outputs = d_queries, d_queries if d_memory is None else d_memory
        _launch(attention.attend_backward, queries, memory, ctx.heads, ctx.view, gradient.contiguous(), *outputs)
        return d_queries, d_memory, None, None, None


def _with_zero_filler(like: Tensor, columns: int, packing: Packing) -> Tensor:
    result = like.new_empty(len(like), columns)
    result[packing.starts[-1] :] = 0
    return result


def _launch(kernel: Any, queries: Tensor, memory: Tensor | None, heads: int, view: SentenceView, *rest: Tensor) -> None:
    from nmtflow.kernels.attention import TILES

    head_size = rest[0].shape[1] // heads
    side = round_up(max(view.queries.longest, view.memory.longest, head_size), 16)
    memory = queries if memory is None else memory
    scratch = per_thread(queries, TILES, side, side)
    launch(kernel, queries, view.queries.starts, memory, view.memory.starts, heads, view.causal, *rest, scratch)
