"""A stacked recurrent language model, regularised as in Merity et al. (2018). T is time and B sequences."""

import numpy as np
import torch
from torch import Tensor

from nmtflow import ops
from nmtflow.batching.batches import Batch
from nmtflow.hardware import to_device
from nmtflow.models.base import DeviceBatch, Features, TokenModel
from nmtflow.models.cells import stack
from nmtflow.models.layers import matrix
from nmtflow.models.settings import LanguageModelSettings


class RecurrentLanguageModel(TokenModel):
    def __init__(self, settings: LanguageModelSettings, vocabulary: int) -> None:
        super().__init__()
        self.settings = settings
        self.target_table = matrix(vocabulary, settings.size)
        self.output_table = None if settings.tied else matrix(vocabulary, settings.size)
        self.layers = stack(settings.cell, settings.size, settings.size, settings.layers)

    @property
    def output_weight(self) -> Tensor:
        return self.target_table if self.output_table is None else self.output_table

    def features(
        self, batch: Batch | DeviceBatch, precision: torch.dtype = torch.float32, carried: Tensor | None = None
    ) -> Features:
        """A batch that continues a stream starts from `carried`, the last batch's final states."""
        target = to_device(batch.target, self.device) if isinstance(batch, Batch) else batch.target.ids
        ids = target.T.contiguous()  # [T + 1, B]
        rates = self.settings if self.training else LanguageModelSettings(dropout=0)
        rows = self._embed(ids[:-1])
        if rates.word_dropout:
            word_mask = ops.dropout(rows.new_ones(len(self.target_table), 1), rates.word_dropout)
            rows = rows * word_mask[ids[:-1]]
        rows = rows.to(precision)
        if not batch.continues or carried is None or carried.shape[1] != len(target):
            carried = None  # a run may resume with another batch size
        last_states = []
        for depth, layer in enumerate(self.layers):
            start = None if carried is None else carried[depth]
            rows, state = layer(_locked_dropout(rows, rates.dropout), start, rates.weight_dropout)
            last_states.append(state.detach())
        hidden = _locked_dropout(rows, rates.dropout).transpose(0, 1).flatten(0, 1)
        return Features(hidden, ids[1:].T.flatten(), torch.stack(last_states))

    def start(self, source: np.ndarray) -> list[Tensor]:
        """`source` [B, T] is context of one length, read before the first step; it may be empty."""
        states = [self.target_table.new_zeros(len(source), layer.state_size) for layer in self.layers]
        for tokens in to_device(source, self.device).T:
            _, states = self._advance(tokens, states)
        return states

    def step(
        self, state: list[Tensor], parents: np.ndarray, tokens: np.ndarray, attention: list[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        parent_rows, ids = to_device(np.stack([parents, tokens]), self.device)
        hidden, states = self._advance(ids, [before[parent_rows] for before in state])
        return self.log_probabilities(hidden), states

    def _advance(self, tokens: Tensor, before: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        rows = self._embed(tokens)
        states = []
        for layer, state in zip(self.layers, before, strict=True):
            states.append(layer.stepper()(state, rows))
            rows = layer.output(states[-1])
        return rows.contiguous(), states

    def _embed(self, ids: Tensor) -> Tensor:
        """No norm follows, and at the translators' scale the inputs would saturate the gates."""
        return self.embed(ids, self.target_table) * self.settings.size**-0.25


def _locked_dropout(rows: Tensor, rate: float) -> Tensor:
    """One mask for all of a sequence's steps."""
    return rows * ops.dropout(torch.ones_like(rows[:1]), rate) if rate else rows
