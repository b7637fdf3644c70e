"""A pre-norm Transformer (Vaswani et al., 2017) with RMS norms and no biases."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nmtflow import ops
from nmtflow.models.attention import SelfAttention, SourceAttention
from nmtflow.models.base import Encoded, EncoderDecoder, Step
from nmtflow.models.layers import FeedForward, Stream, gain, modules
from nmtflow.models.settings import ModelSettings


class EncoderLayer(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = SelfAttention(settings.size, settings.heads, settings.rotary)
        self.feed_forward = FeedForward(settings.size, settings.feed_forward)

    def forward(self, stream: Stream, view: ops.SelfView) -> None:
        stream.add(self.attention(stream, view))
        stream.add(self.feed_forward(stream))


class DecoderLayer(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.attention = SelfAttention(settings.size, settings.heads, settings.rotary)
        self.source = SourceAttention(settings.size, settings.heads)
        self.source.start_by_copying()
        self.feed_forward = FeedForward(settings.size, settings.feed_forward)

    def forward(
        self, stream: Stream, past: ops.SelfView, cache: ops.Cache | None, source: ops.View, memory: Tensor
    ) -> None:
        stream.add(self.attention(stream, past, cache))
        stream.add(self.source(stream, memory, source))
        stream.add(self.feed_forward(stream))


class Transformer(EncoderDecoder):
    computes_padding = False

    def __init__(self, settings: ModelSettings, source_size: int | None, target_size: int) -> None:
        super().__init__(source_size, target_size, settings.size, settings.dropout)
        self.encoder = modules(EncoderLayer(settings) for _ in range(settings.layers))
        self.decoder = modules(DecoderLayer(settings) for _ in range(settings.decoder_layers or settings.layers))
        self.encoder_gain = gain(settings.size)
        self.decoder_gain = gain(settings.size)
        self.cache_count = len(self.decoder)

    def encode(self, source: ops.Packing, precision: torch.dtype) -> Encoded:
        embedded = ops.add_positions(self.embed(source.ids, self.encoder_weight), source.positions, source.longest)
        stream = Stream(embedded, precision, self.dropout)
        for layer in self.encoder:
            layer(stream, ops.SentenceView(source, source))
        encoded = stream.normed(self.encoder_gain)
        return Encoded([layer.source.memory(encoded) for layer in self.decoder])

    def decode(self, inputs: Tensor, encoded: Encoded, view: ops.SentenceView, precision: torch.dtype) -> Tensor:
        target = view.queries
        embedded = ops.add_positions(self.embed(inputs, self.target_table), target.positions, target.longest)
        stream = Stream(embedded, precision, self.dropout)
        past = ops.SentenceView(target, target, causal=True)
        return self._layers(stream, past, [None] * len(self.decoder), view, encoded.memories)

    def advance(self, step: Step) -> tuple[Tensor, list[Tensor]]:
        embedded = ops.add_positions(self.embed(step.tokens, self.target_table), step.positions, step.longest)
        stream = Stream(embedded, step.precision, self.dropout)
        return self._layers(stream, step.past, step.caches, step.source, step.memories), []

    def _layers(
        self,
        stream: Stream,
        past: ops.SelfView,
        caches: Sequence[ops.Cache | None],
        source: ops.View,
        memories: list[Tensor],
    ) -> Tensor:
        for layer, cache, memory in zip(self.decoder, caches, memories, strict=True):
            layer(stream, past, cache, source, memory)
        return stream.normed(self.decoder_gain)
