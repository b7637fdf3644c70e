"""The model of TensorFlow's translate.py, with its padding masked. T is time, B sentences and D features.

The decoder feeds each step's context into the next, so it runs step by step even in training.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from nmtflow import ops
from nmtflow.models.base import Encoded, EncoderDecoder, Step
from nmtflow.models.cells import stack
from nmtflow.models.layers import matrix
from nmtflow.models.settings import ModelSettings

Carried = tuple[Tensor, ...]  # each layer's state, then the context


class TutorialTranslator(EncoderDecoder):
    def __init__(self, settings: ModelSettings, source_size: int | None, target_size: int) -> None:
        size = settings.size
        super().__init__(source_size or target_size, target_size, size, settings.dropout)
        self.own_output_rate = settings.own_output_rate
        self.encoder = stack(settings.cell, size, size, settings.layers)
        self.decoder = stack(settings.cell, size, size, settings.layers)
        self.feed = matrix(size, 2 * size)
        self.merge = matrix(size, 2 * size)
        self.query = matrix(size, settings.layers * size)
        self.key = matrix(size, size)
        self.vector = nn.Parameter(torch.randn(size) * size**-0.5)
        self.output_table = matrix(target_size, size, 0.5)
        self.state_sizes = [*(cell.state_size for cell in self.decoder), size]

    @property
    def output_weight(self) -> Tensor:
        return self.output_table

    def encode(self, source: ops.Packing, precision: torch.dtype) -> Encoded:
        """It reads backwards, so each layer's last output is in a sentence's first row."""
        rows = self._embed(source.ids, self.encoder_weight, precision)
        outputs = []
        for cell in self.encoder:
            rows = ops.recur_packed(rows, cell.weights, source, reverse=True)
            outputs.append(rows)
        return Encoded([ops.join(ops.linear(rows, self.key), rows)], outputs)

    def decode(self, inputs: Tensor, encoded: Encoded, view: ops.SentenceView, precision: torch.dtype) -> Tensor:
        target, source = view.queries, view.memory
        weights: list[Tensor] | None = None if view.record is None else []
        attend = ops.looped_additive_attention(encoded.memories[0], self.vector, source, weights)
        advance = self._stepper(attend, precision)
        given = target.pad(self._embed(inputs, self.target_table, precision))  # [T, B, D]
        carried = tuple(self.first_states(encoded, source))
        uses_samples = self.training and self.own_output_rate > 0
        steps: list[Carried] = []
        outputs: list[Tensor] = []
        for embedded in given:
            if uses_samples and outputs:  # scheduled sampling (Bengio et al., 2015)
                with torch.no_grad():
                    guess = ops.linear(outputs[-1], self.output_table).argmax(1)
                is_sampled = torch.rand(len(guess), 1, device=self.device) < self.own_output_rate
                embedded = torch.where(is_sampled, self._embed(guess, self.target_table, precision), embedded)
            carried = advance(carried, embedded)
            steps.append(carried)
            if uses_samples:
                outputs.append(self._compute_output(*carried[-2:]))
        if view.record is not None and weights:
            view.record.append(torch.cat(weights, 1))
        if uses_samples:
            return target.unpad(torch.stack(outputs))
        # No step depends on an earlier output, so all outputs take one matrix product.
        return self._compute_output(*(target.unpad(torch.stack([step[index] for step in steps])) for index in (-2, -1)))

    def advance(self, step: Step) -> tuple[Tensor, list[Tensor]]:
        def attend(queries: Tensor) -> Tensor:
            return ops.additive_attention(queries, step.memories[0], self.vector, step.source)

        embedded = self._embed(step.tokens, self.target_table, step.precision)
        states = self._stepper(attend, step.precision)(tuple(step.states), embedded)
        return self._compute_output(*states[-2:]), list(states)

    def _compute_output(self, top_state: Tensor, context: Tensor) -> Tensor:
        merged = ops.linear(ops.join(self.decoder[-1].output(top_state), context), self.merge)
        return ops.dropout(merged, self.dropout)

    def _embed(self, ids: Tensor, table: Tensor, precision: torch.dtype) -> Tensor:
        return ops.dropout(self.embed(ids, table).to(precision), self.dropout)

    def _stepper(
        self, attend: Callable[[Tensor], Tensor], precision: torch.dtype
    ) -> Callable[[Carried, Tensor], Carried]:
        steppers = [cell.stepper(precision) for cell in self.decoder]
        feed = ops.looped_linear(precision, self.feed)
        query = ops.looped_linear(precision, self.query)

        def advance(carried: Carried, embedded: Tensor) -> Carried:
            *before, context = carried
            rows = feed(ops.join(embedded, context))
            states = []
            outputs = []
            for cell, stepper, state in zip(self.decoder, steppers, before, strict=True):
                states.append(stepper(state, rows))
                rows = cell.output(states[-1])
                outputs.append(rows)
            return *states, attend(query(ops.join(*outputs)))

        return advance
