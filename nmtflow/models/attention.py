"""Attention blocks. Each reads the residual stream and returns a branch for it. D is features."""

import torch
from torch import Tensor, nn

from nmtflow import ops
from nmtflow.models.layers import Stream, gain, matrix


class SelfAttention(nn.Module):
    def __init__(self, size: int, heads: int, rotary: bool) -> None:
        super().__init__()
        self.size = size
        self.heads = heads
        self.rotary = rotary
        self.gain = gain(size)
        self.project = matrix(3 * size, size)
        self.out = matrix(size, size, 0)

    def forward(self, stream: Stream, view: ops.SelfView, cache: ops.Cache | None = None) -> Tensor:
        projected = ops.linear(stream.normed(self.gain), self.project)  # [rows, 3D]: queries, keys, values
        if self.rotary:
            projected = ops.rotate(projected, self.heads, view)
        memory = projected if cache is None else ops.remember(projected, cache)
        context = ops.dot_attention(projected, memory, self.size, self.heads, view)
        return ops.linear(context, self.out)


class SourceAttention(nn.Module):
    def __init__(self, size: int, heads: int, additive: bool = False) -> None:
        super().__init__()
        self.size = size
        self.heads = heads
        self.gain = gain(size)
        self.query = matrix(size, size)
        self.out = matrix(size, size, 0)
        self.key_value = matrix(2 * size, size)
        self.vector = nn.Parameter(torch.randn(size) * size**-0.5) if additive else None

    @torch.no_grad()
    def start_by_copying(self) -> None:
        """It looks where the source is like the query, in token or position, and passes on what it finds there.

        From random weights, a small model spends much of its training on finding that out.
        """
        keys, values = self.key_value.chunk(2)
        keys.copy_(self.query)
        values.copy_(torch.eye(self.size))
        self.out.copy_(values / 2)

    def memory(self, encoded: Tensor) -> Tensor:
        """The source's keys and values [rows, 2D]."""
        return ops.linear(encoded, self.key_value)

    def forward(self, stream: Stream, memory: Tensor, view: ops.View) -> Tensor:
        queries = ops.linear(stream.normed(self.gain), self.query)
        if self.vector is None:
            context = ops.dot_attention(queries, memory, self.size, self.heads, view)
        else:
            context = ops.additive_attention(queries, memory, self.vector, view)
        return ops.linear(context, self.out)
