"""Autograd functions and launch parameters of the Triton kernels. N is rows, D features and V the vocabulary.

Importing this module imports Triton.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from nmtflow.kernels.cuda import attention, blocks, softmax
from nmtflow.ops.packing import RowRanges
from nmtflow.tokens import PAD

FILLER_PROGRAMS = 16
NORM_BACKWARD_PROGRAMS = 1024
_UNLIMITED_LOOKAHEAD = 1 << 20


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    kernel[grid](*arguments, **constants, enable_fp_fusion=True)


def _count_warps(element_count: int, elements_per_thread: int) -> int:
    return min(16, max(1, element_count // (32 * elements_per_thread)))


class Dropout(NamedTuple):
    seed: Tensor  # on the device, so that each replay of a CUDA graph draws another
    threshold: int
    keep_scale: float

    @classmethod
    def draw(cls, rate: float, device: torch.device) -> Dropout:
        seed = torch.empty((), dtype=torch.int32, device=device)
        return cls(seed.random_() if rate else seed, round(rate * 2**24), 1 / (1 - rate))


class AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stream: Tensor, branch: Tensor, gain: Tensor, rate: float, epsilon: float) -> Any:
        row_count, size = stream.shape
        summed, normed, scales = torch.empty_like(stream), torch.empty_like(branch), stream.new_empty(row_count)
        columns = next_power_of_2(size)
        rows = max(1, 2048 // columns)
        ctx.dropout = Dropout.draw(rate, stream.device)
        ctx.tile = {"SIZE": size, "COLUMNS": columns, "ROWS": rows, "num_warps": _count_warps(rows * columns, 16)}
        arguments = stream, branch, gain, summed, normed, scales, row_count, epsilon, *ctx.dropout
        launch(blocks.add_norm, (cdiv(row_count, rows),), *arguments, **ctx.tile)
        ctx.save_for_backward(summed, scales, gain)
        return summed, normed

    @staticmethod
    def backward(ctx: Any, d_summed: Tensor, d_normed: Tensor) -> Any:
        summed, scales, gain = ctx.saved_tensors
        d_summed, d_normed = d_summed.contiguous(), d_normed.contiguous()
        program_count = min(cdiv(len(summed), ctx.tile["ROWS"]), NORM_BACKWARD_PROGRAMS)
        d_stream, d_branch = torch.empty_like(d_summed), torch.empty_like(d_normed)
        d_gains = summed.new_empty(program_count, len(gain))
        arguments = d_summed, d_normed, summed, scales, gain, d_stream, d_branch, d_gains, len(summed), *ctx.dropout
        launch(blocks.add_norm_backward, (program_count,), *arguments, **ctx.tile)
        return d_stream, d_branch, d_gains.sum(0), None, None


class FeedForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, up_weight: Tensor, down_weight: Tensor, rate: float) -> Tensor:
        ctx.dropout = Dropout.draw(rate, rows.device)
        activations = _matmul_relu_dropout(rows, up_weight, None, ctx.dropout)
        ctx.save_for_backward(rows, activations, up_weight, down_weight)
        return activations @ down_weight.T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        rows, activations, up_weight, down_weight = ctx.saved_tensors
        d_activations = _matmul_relu_dropout(gradient.contiguous(), down_weight, activations, ctx.dropout)
        return d_activations @ up_weight, d_activations.T @ rows, gradient.T @ activations, None


def _matmul_relu_dropout(left: Tensor, weight: Tensor, activations: Tensor | None, dropout: Dropout) -> Tensor:
    row_count, input_size = left.shape
    output = left.new_empty(row_count, weight.numel() // input_size)
    side, depth, warp_count = (128, 64, 8) if left.itemsize == 2 else (64, 32, 4)
    tile = {"ROWS": side, "COLUMNS": side, "DEPTH": depth, "num_warps": warp_count, "num_stages": 3}
    launch(
        blocks.matmul_relu_dropout,
        (cdiv(row_count, tile["ROWS"]) * cdiv(output.shape[1], tile["COLUMNS"]),),
        *(left, weight, output if activations is None else activations, output, row_count, *dropout),
        BACKWARD=activations is not None,
        INPUTS=input_size,
        OUTPUTS=output.shape[1],
        **tile,
    )
    return output


def rotate(projected: Tensor, table: Tensor, positions: Tensor, sign: float) -> Tensor:
    """Rotates the queries and keys of `projected` [N, 3D] by the rows `positions` [N] of `table`."""
    output, half = torch.empty_like(projected), table.shape[1] // 2
    head_count = projected.shape[1] // (6 * half)
    heads, columns = next_power_of_2(3 * head_count), next_power_of_2(half)
    tile = {"HEADS": heads, "COLUMNS": columns, "num_warps": _count_warps(heads * columns, 16)}
    arguments = projected, table, positions, output, sign
    launch(blocks.rotate, (len(projected),), *arguments, HEAD_COUNT=head_count, HALF=half, **tile)
    return output


def compute_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float, vocab_size: int) -> Tensor:
    """Returns the smoothed and unsmoothed losses [N, 2], and replaces `logits` [N, >= V] by their gradient."""
    row_count, column_count = logits.shape
    losses = logits.new_empty(row_count, 2, dtype=torch.float32)
    lanes = min(4096, next_power_of_2(cdiv(column_count, 4)))
    tile = {"VOCAB": vocab_size, "COLUMNS": column_count, "LANES": lanes, "num_warps": _count_warps(lanes, 8)}
    launch(softmax.cross_entropy, (row_count,), logits, labels, losses, smoothing, PADDING_ID=PAD, **tile)
    return losses


def select_top_k(logits: Tensor, bias: Tensor, k: int, vocab_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the `k` highest `logits + bias` [N, k], their tokens [N, k] and the log-normalizers [N, 1]."""
    row_count, column_count = logits.shape
    values, normalizers = (logits.new_empty(row_count, count, dtype=torch.float32) for count in (k, 1))
    tokens = torch.empty_like(values, dtype=torch.int64)
    lanes = min(1024, next_power_of_2(column_count))
    launch(
        softmax.select_top_k,
        (row_count,),
        *(logits, bias, values, tokens, normalizers),
        VOCAB=vocab_size,
        COLUMNS=column_count,
        K=k,
        RANKS=next_power_of_2(k),
        LANES=lanes,
        LANE_LENGTH=next_power_of_2(cdiv(column_count, lanes)),
        num_warps=_count_warps(lanes, 8),
    )
    return values, tokens, normalizers


class AttentionLayout(NamedTuple):
    size: int
    head_count: int
    queries: RowRanges
    keys: RowRanges
    is_causal: bool
    is_decoding: bool = False  # a sentence's queries are its few hypotheses


class DotAttention(torch.autograd.Function):
    """If `memory` is None, `queries` [N, 3D] also holds the keys and values, and gets one gradient for all three."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, memory: Tensor | None, layout: AttentionLayout) -> Tensor:
        output = queries.new_empty(len(queries), layout.size)
        normalizers = queries.new_empty(len(queries), layout.head_count, dtype=torch.float32)
        ctx.save_for_backward(queries, memory, output, normalizers)
        ctx.layout = layout
        _launch_attention(attention.attend, layout, queries, memory, output, normalizers, (), (len(queries),))
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> Any:
        queries, memory, output, normalizers = ctx.saved_tensors
        d_queries, d_memory = torch.empty_like(queries), None if memory is None else torch.empty_like(memory)
        d_keys, d_values = _split_memory(d_queries, d_memory, ctx.layout.size)
        gradients, row_counts = (d_output.contiguous(), d_queries, d_keys, d_values), (len(queries), len(d_keys))
        _launch_attention(
            attention.attend_backward, ctx.layout, queries, memory, output, normalizers, gradients, row_counts
        )
        return d_queries, d_memory, None


def _split_memory(queries: Tensor, memory: Tensor | None, size: int) -> tuple[Tensor, Tensor]:
    memory = queries if memory is None else memory
    return memory[:, -2 * size : -size], memory[:, -size:]


def _launch_attention(
    kernel: Any,
    layout: AttentionLayout,
    queries: Tensor,
    memory: Tensor | None,
    output: Tensor,
    normalizers: Tensor,
    gradients: tuple[Tensor, ...],
    row_counts: tuple[int, ...],
) -> None:
    keys, values = _split_memory(queries, memory, layout.size)
    head_size, sentence_count = layout.size // layout.head_count, len(layout.queries.starts)
    columns = max(16, next_power_of_2(head_size))
    side = 32 if columns * queries.itemsize <= 256 else 16
    launch(
        kernel,
        (sentence_count + FILLER_PROGRAMS, layout.head_count),
        *(queries, keys, values, output, normalizers, *layout.queries, *layout.keys, *gradients),
        *(queries.stride(0), keys.stride(0), sentence_count, *row_counts),
        0 if layout.is_causal else _UNLIMITED_LOOKAHEAD,
        HEAD_COUNT=layout.head_count,
        HEAD=head_size,
        COLUMNS=columns,
        QUERIES=16 if layout.is_decoding else side,
        KEYS=side,
        num_warps=_count_warps(side * columns, 32),
        num_stages=1,  # the loops rarely run twice, and the backward pass reads what it has stored
    )


def attend_to_cache(
    queries: Tensor, cache: Tensor, cache_rows: Tensor, positions: Tensor, distance_bias: Tensor | None, head_count: int
) -> Tensor:
    """Row `i` of `queries` attends to the rows `cache_rows[i, : positions[i] + 1]` of `cache` [any, 2D]."""
    size = cache.shape[1] // 2
    output, columns = queries.new_empty(len(queries), size), next_power_of_2(size // head_count)
    launch(
        attention.attend_to_cache,
        (len(queries) * head_count,),
        *(queries, cache, cache_rows, positions, output, queries.stride(0), cache_rows.stride(0)),
        queries if distance_bias is None else distance_bias,
        DISTANCES=0 if distance_bias is None else distance_bias.shape[1],
        HEAD_COUNT=head_count,
        HEAD=size // head_count,
        COLUMNS=columns,
        KEYS=16,
        num_warps=_count_warps(16 * columns, 32),
    )
    return output


class AdditiveAttention(torch.autograd.Function):
    """Each sentence has the same number of consecutive queries; the backward pass requires that it be 1."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, memory: Tensor, vector: Tensor, keys: RowRanges) -> Tensor:
        row_count, size = queries.shape
        output, normalizers = torch.empty_like(queries), queries.new_empty(row_count, dtype=torch.float32)
        columns = next_power_of_2(size)
        key_count = min(16, max(1, 8192 // columns))
        ctx.tile = {"SIZE": size, "COLUMNS": columns, "KEYS": key_count}
        ctx.tile["num_warps"] = _count_warps(key_count * columns, 16)
        arguments = queries, memory, vector, output, normalizers, *keys
        launch(attention.attend_additively, (row_count,), *arguments, row_count // len(keys.starts), **ctx.tile)
        ctx.save_for_backward(*arguments)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> Any:
        queries, memory, *_ = ctx.saved_tensors
        d_queries, d_memory = torch.empty_like(queries), torch.empty_like(memory)
        d_vectors = torch.empty_like(queries, dtype=torch.float32)
        arguments = *ctx.saved_tensors, d_output.contiguous(), d_queries, d_memory, d_vectors, len(queries), len(memory)
        launch(attention.attend_additively_backward, (len(queries) + FILLER_PROGRAMS,), *arguments, **ctx.tile)
        return d_queries, d_memory, d_vectors.sum(0), None
