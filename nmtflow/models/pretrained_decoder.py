"""One decoding step through the layers of a `transformers` decoder, with our attention and caches in place of its own.

A beam is then reordered without copying a cache, and a step has static shapes. R is hypotheses and D features.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nmtflow import ops
from nmtflow.models.base import Step


class AttentionBlock(NamedTuple):
    norm: nn.Module
    query: nn.Module
    key: nn.Module
    value: nn.Module
    output: nn.Module
    head_count: int
    scales_scores: bool  # T5 does not divide them by the square root of the head size

    def project_memory(self, rows: Tensor) -> Tensor:
        return torch.cat([self.key(rows), self.value(rows)], 1)

    def attend(self, rows: Tensor, memory: Tensor | ops.Cache, view: ops.View) -> Tensor:
        queries = self.query(rows)
        size = queries.shape[1]
        if not self.scales_scores:
            queries = queries * (size // self.head_count) ** 0.5
        if isinstance(memory, ops.Cache):
            memory = ops.remember(torch.cat([queries, self.key(rows), self.value(rows)], 1), memory)
        return self.output(ops.dot_attention(queries, memory, size, self.head_count, view))


class DecoderLayer(NamedTuple):
    self_attention: AttentionBlock
    source_attention: AttentionBlock
    feed_forward_norm: nn.Module
    feed_forward: Any


def list_layers(decoder: Any) -> list[DecoderLayer]:
    """Returns the modules of a T5, Marian or M2M100 `decoder` under common names."""
    if decoder.config.model_type == "t5":
        return [_describe_t5_layer(*block.layer) for block in decoder.block]
    return [_describe_bart_layer(layer) for layer in decoder.layers]


def _describe_t5_layer(first: Any, second: Any, third: Any) -> DecoderLayer:
    blocks = [
        AttentionBlock(norm, attention.q, attention.k, attention.v, attention.o, attention.n_heads, False)
        for norm, attention in ((first.layer_norm, first.SelfAttention), (second.layer_norm, second.EncDecAttention))
    ]
    return DecoderLayer(blocks[0], blocks[1], third.layer_norm, third.DenseReluDense)


def _describe_bart_layer(layer: Any) -> DecoderLayer:
    pairs = (layer.self_attn_layer_norm, layer.self_attn), (layer.encoder_attn_layer_norm, layer.encoder_attn)
    blocks = [
        AttentionBlock(norm, part.q_proj, part.k_proj, part.v_proj, part.out_proj, part.num_heads, True)
        for norm, part in pairs
    ]
    return DecoderLayer(
        blocks[0], blocks[1], layer.final_layer_norm, lambda rows: layer.fc2(layer.activation_fn(layer.fc1(rows)))
    )


def run_decoder_step(decoder: Any, embedded: Tensor, step: Step) -> Tensor:
    """Returns the hidden states [R, D] for the tokens' embeddings [R, D], as `decoder` computes them."""
    family, past = decoder.config.model_type, step.past
    if family == "t5":
        attention = decoder.block[0].layer[0].SelfAttention
        bias = attention.compute_bias(attention.relative_attention_max_distance + 1, 1)[0, :, :, 0]
        rows, past = embedded, replace(past, distance_bias=bias.contiguous())
    elif family == "marian":
        rows = embedded * decoder.embed_scale + decoder.embed_positions.weight[step.positions]
    else:
        table = decoder.embed_positions
        rows = embedded + table.weights[step.positions + table.padding_idx + 1]

    def add_block(rows: Tensor, norm: nn.Module, block: Any, *arguments: Any) -> Tensor:
        return norm(rows + block(rows, *arguments)) if family == "marian" else rows + block(norm(rows), *arguments)

    for layer, cache, memory in zip(list_layers(decoder), step.caches, step.memories, strict=True):
        rows = add_block(rows, layer.self_attention.norm, layer.self_attention.attend, cache, past)
        rows = add_block(rows, layer.source_attention.norm, layer.source_attention.attend, memory, step.source)
        rows = add_block(rows, layer.feed_forward_norm, layer.feed_forward)
    if family == "marian":
        return rows
    return decoder.final_layer_norm(rows) if family == "t5" else decoder.layer_norm(rows)
