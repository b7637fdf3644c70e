"""Parameters, the residual stream and the feed-forward block."""

import copy
from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn

from nmtflow import ops


def matrix(rows: int, columns: int, scale: float = 1.0) -> nn.Parameter:
    """Scale 0 is for a block's last matrix: the block then starts as the identity, and learns sooner."""
    bound = scale * (3 / columns) ** 0.5
    return nn.Parameter(torch.empty(rows, columns).uniform_(-bound, bound))


def modules[M: nn.Module](items: Iterable[M]) -> list[M]:
    """An `nn.ModuleList` whose items keep their type."""
    return cast(list[M], nn.ModuleList(items))


def gain(size: int) -> nn.Parameter:
    return nn.Parameter(torch.ones(size))


def is_hidden_matrix(name: str, weight: Tensor) -> bool:
    """Returns whether the parameter `name` is a matrix other than an embedding table."""
    return weight.ndim == 2 and not name.endswith("_table")


def cast_hidden_matrices[M: nn.Module](model: M, dtype: torch.dtype) -> M:
    """Returns a copy of `model` with its hidden matrices in `dtype`. It shares all other parameters with `model`."""
    replacements = {
        id(weight): nn.Parameter(weight.detach().to(dtype))
        if is_hidden_matrix(name, weight) and weight.dtype != dtype
        else weight
        for name, weight in model.named_parameters()
    }
    return copy.deepcopy(model, replacements)


class Stream:
    """A pre-norm residual stream, summed in fp32. Each branch passes through dropout.

    The newest branch is added only when the stream is next normed, so that both take one pass over memory.
    """

    def __init__(self, embedded: Tensor, precision: torch.dtype, dropout: float) -> None:
        self.precision = precision
        self.dropout = dropout
        self._sum: Tensor | None = None
        self._branch: Tensor | None = embedded.to(precision)

    def add(self, branch: Tensor) -> None:
        if self._branch is not None:
            waiting = ops.dropout(self._branch, self.dropout).float()
            self._sum = waiting if self._sum is None else self._sum + waiting
        self._branch = branch

    def normed(self, gain: Tensor) -> Tensor:
        if self._branch is None:
            self._branch = torch.zeros_like(cast(Tensor, self._sum), dtype=self.precision)
        self._sum, normed = ops.add_norm(self._branch, self._sum, gain, self.dropout)
        self._branch = None
        return normed


class FeedForward(nn.Module):
    def __init__(self, size: int, inner: int) -> None:
        super().__init__()
        self.gain = gain(size)
        self.widen = matrix(inner, size)
        self.narrow = matrix(size, inner, 0)

    def forward(self, stream: Stream) -> Tensor:
        return ops.feed_forward(stream.normed(self.gain), self.widen, self.narrow, stream.dropout)
