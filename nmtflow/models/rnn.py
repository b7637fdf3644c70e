"""Stacked residual recurrent layers, with attention after the decoder's first, as in Wu et al. (2016).

No layer needs the previous step of a later one, so each runs over whole sentences in one fused call.
"""

import torch
from torch import Tensor, nn

from nmtflow import ops
from nmtflow.models.attention import SourceAttention
from nmtflow.models.base import Encoded, EncoderDecoder, Step
from nmtflow.models.cells import Recurrent
from nmtflow.models.layers import Stream, gain, modules
from nmtflow.models.settings import ModelSettings


class Layer(nn.Module):
    def __init__(self, settings: ModelSettings, directions: int) -> None:
        super().__init__()
        self.gain = gain(settings.size)
        self.directions = modules(
            Recurrent(settings.cell, settings.size, settings.size // directions) for _ in range(directions)
        )

    def forward(self, stream: Stream, packing: ops.Packing) -> Tensor:
        inputs = stream.normed(self.gain)
        outputs = [
            ops.recur_packed(inputs, cell.weights, packing, reverse)
            for cell, reverse in zip(self.directions, (False, True), strict=False)
        ]
        return ops.join(*outputs)

    def advance(self, stream: Stream, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step's output and next state."""
        [cell] = self.directions
        state = cell.stepper(stream.precision)(state, stream.normed(self.gain))
        return cell.output(state), state


class RecurrentTranslator(EncoderDecoder):
    def __init__(self, settings: ModelSettings, source_size: int | None, target_size: int) -> None:
        super().__init__(source_size, target_size, settings.size, settings.dropout)
        directions = 2 if settings.bidirectional else 1
        self.encoder = modules(Layer(settings, directions) for _ in range(settings.layers))
        self.decoder = modules(Layer(settings, 1) for _ in range(settings.decoder_layers or settings.layers))
        self.attention = SourceAttention(settings.size, settings.heads, settings.attention == "additive")
        self.encoder_gain = gain(settings.size)
        self.decoder_gain = gain(settings.size)
        self.state_sizes = [layer.directions[0].state_size for layer in self.decoder]

    def encode(self, source: ops.Packing, precision: torch.dtype) -> Encoded:
        stream = Stream(self.embed(source.ids, self.encoder_weight), precision, self.dropout)
        for layer in self.encoder:
            stream.add(layer(stream, source))
        return Encoded([self.attention.memory(stream.normed(self.encoder_gain))])

    def decode(self, inputs: Tensor, encoded: Encoded, view: ops.SentenceView, precision: torch.dtype) -> Tensor:
        stream = Stream(self.embed(inputs, self.target_table), precision, self.dropout)
        for depth, layer in enumerate(self.decoder):
            stream.add(layer(stream, view.queries))
            if depth == 0:
                stream.add(self.attention(stream, encoded.memories[0], view))
        return stream.normed(self.decoder_gain)

    def advance(self, step: Step) -> tuple[Tensor, list[Tensor]]:
        stream = Stream(self.embed(step.tokens, self.target_table), step.precision, self.dropout)
        states = []
        for depth, layer in enumerate(self.decoder):
            output, state = layer.advance(stream, step.states[depth])
            states.append(state)
            stream.add(output)
            if depth == 0:
                stream.add(self.attention(stream, step.memories[0], step.source))
        return stream.normed(self.decoder_gain), states
