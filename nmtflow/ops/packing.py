"""A padded batch with its padding taken out.

Layers work on a matrix with one row per real token. B is sentences, T positions, N rows and D features. Only shapes
come from the host, so nothing here waits for a GPU, and a CUDA graph serves every batch of its shapes.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nmtflow.hardware import to_device
from nmtflow.tokens import PAD

ROW_MULTIPLE = 64


def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


def with_filler(rows: int) -> int:
    """Filler rows keep the shapes few, and each new shape costs the matrix library a compilation."""
    return rows if rows < ROW_MULTIPLE // 2 else round_up(rows, ROW_MULTIPLE)


def round_up_geometrically(count: int, steps_per_doubling: int) -> int:
    """Rounds `count` up to one of `steps_per_doubling` (a power of two) sizes between consecutive powers of two."""
    return round_up(count, max(1, (1 << count.bit_length()) // (2 * steps_per_doubling)))


class RowRanges(NamedTuple):
    """Sentence `i` has the rows from `starts[i]` up to `ends[i]`."""

    starts: Tensor
    ends: Tensor


class DeviceIds(NamedTuple):
    """One side of a batch on the device."""

    ids: Tensor  # [B, T]
    rows: int  # at least as many as its tokens

    @classmethod
    def of(cls, ids: np.ndarray, device: torch.device, skipped: int = 0) -> DeviceIds:
        """The first `skipped` columns get no rows."""
        tokens = int(np.count_nonzero(ids[:, skipped:] != PAD))
        return cls(to_device(ids, device), with_filler(tokens))


class Packing:
    """Which row holds which token."""

    def __init__(self, ids: Tensor, count: int) -> None:
        """A sentence's padding comes after its tokens."""
        self.count = count
        self.longest = ids.shape[1]
        self.real = ids != PAD
        self.lengths = self.real.sum(1)
        self.starts = functional.pad(self.lengths.cumsum(0), (1, 0))
        self.columns = torch.arange(self.longest, device=ids.device).expand_as(ids)
        self.rows = torch.where(self.real, self.starts[:-1, None] + self.columns, -1)  # [B, T]
        self.ids = self.pack(ids)
        self._orders: dict[bool, tuple[Tensor, Tensor]] = {}

    def pack(self, padded: Tensor, filler: int = PAD) -> Tensor:
        """Integers [B, T] -> [N]."""
        places = torch.where(self.real, self.rows, self.count)
        return _scattered(padded.flatten(), places.flatten(), self.count, filler)

    @property
    def ranges(self) -> RowRanges:
        return RowRanges(self.starts[:-1], self.starts[1:])

    @cached_property
    def visible(self) -> Tensor:
        """The keys [B, T] that attention may use. An empty sentence keeps one, or its softmax would be NaN."""
        return self.real | (self.columns == 0)

    @cached_property
    def positions(self) -> Tensor:
        return self.pack(self.columns)

    def pad(self, rows: Tensor, reverse: bool = False) -> Tensor:
        """[N, D] -> [T, B, D] with zeros for padding, which comes last even if sentences are reversed."""
        row_of_slot, slot_of_row = self._order(reverse)
        return _Reorder.apply(rows, row_of_slot, slot_of_row).unflatten(0, (self.longest, len(self.real)))

    def unpad(self, padded: Tensor, reverse: bool = False) -> Tensor:
        row_of_slot, slot_of_row = self._order(reverse)
        return _Reorder.apply(padded.flatten(0, 1), slot_of_row, row_of_slot)

    def _order(self, reverse: bool) -> tuple[Tensor, Tensor]:
        if reverse not in self._orders:
            sentences = torch.arange(len(self.real), device=self.ids.device)
            rows = torch.arange(self.count, device=self.ids.device)
            times = self.lengths[:, None] - 1 - self.columns if reverse else self.columns
            slots = self.real.numel()
            slot_of_row = self.pack(times * len(sentences) + sentences[:, None], slots)
            self._orders[reverse] = _scattered(rows, slot_of_row, slots, self.count), slot_of_row
        return self._orders[reverse]


def _scattered(values: Tensor, places: Tensor, size: int, filler: int) -> Tensor:
    """Values whose place is one past the end are dropped."""
    return values.new_full((size + 1,), filler).scatter_(0, places, values)[:size]


def _picked(rows: Tensor, picks: Tensor) -> Tensor:
    return functional.pad(rows, (0, 0, 0, 1)).index_select(0, picks)


class _Reorder(torch.autograd.Function):
    """Pick rows, each at most once; one past the end picks zeros. So the backward pass is a gather too."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, picks: Tensor, inverse: Tensor) -> Tensor:
        ctx.inverse = inverse
        return _picked(rows.detach(), picks)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _picked(gradient, ctx.inverse), None, None
