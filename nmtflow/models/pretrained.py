"""The encoder and decoder of a `transformers` model behind our decoder interface.

The tables are ours, in the order of our ids. S is sentences, T positions, R hypotheses, D features, V the vocabulary.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nmtflow import ops
from nmtflow.batching.batches import Batch
from nmtflow.batching.settings import MAX_TOKENS
from nmtflow.errors import require
from nmtflow.hardware import to_device
from nmtflow.models.base import Encoded, Features, IncrementalTranslator, Step
from nmtflow.models.pretrained_decoder import list_layers, run_decoder_step
from nmtflow.models.settings import PretrainedSettings
from nmtflow.ops.blocks import sinusoids
from nmtflow.tokens import BOS, PAD

BIAS_COLUMNS = 16  # one is used; the rest keep the matrix aligned
NEVER = -1e4  # as a bias. Label smoothing needs it to be finite


class PretrainedTranslator(IncrementalTranslator):
    has_filler_hypotheses = False  # with its large matrices, they cost more than they save

    def __init__(self, settings: PretrainedSettings, pieces: list[str]) -> None:
        """Its weights are unset until a state is loaded."""
        super().__init__()
        self.settings = settings
        self.pieces = pieces
        network = bare_network(settings.network)
        self.encoder = network.get_encoder()
        self.decoder = network.get_decoder()
        size = network.config.d_model
        # Given embeddings, only Marian's decoder scales them itself.
        self.target_scale = getattr(self.decoder.embed_tokens, "embed_scale", 1.0)
        self.source_scale = getattr(self.encoder, "embed_scale", self.target_scale)
        self.output_scale = size**-0.5 if getattr(network.config, "scale_decoder_outputs", False) else 1.0
        for stack in (self.encoder, self.decoder):
            stack.embed_tokens = None
            if network.config.model_type == "marian":
                _lengthen_positions(stack.embed_positions)
        if network.config.model_type == "m2m_100":
            positions = self.decoder.embed_positions
            positions.make_weights(2 * MAX_TOKENS, positions.embedding_dim, positions.padding_idx)
        self.size = size
        self.cache_count = len(list_layers(self.decoder))
        if network.config.model_type == "t5":
            self.half_precision = torch.bfloat16  # its activations overflow fp16
        for module in self.modules():
            if type(module) is nn.Linear:
                module.__class__ = _Linear

        self.target_table = nn.Parameter(torch.empty(len(pieces), size))
        self.output_table = None if settings.tied else nn.Parameter(torch.empty(len(pieces), size))
        self.output_bias = nn.Buffer(torch.empty(len(pieces)))
        self.source_prefix = [pieces.index(piece) for piece in settings.source_prefix]
        *self.target_prefix, self.first_token = (pieces.index(piece) for piece in settings.target_prefix)

    @property
    def projection(self) -> Tensor:
        return self.target_table if self.output_table is None else self.output_table

    @property
    def output_weight(self) -> Tensor:
        """With the bias as a column. Centring changes no probability, and keeps logits small enough for bf16."""
        bias = functional.pad(self.output_bias[:, None], (0, BIAS_COLUMNS - 1))
        return torch.cat([self.projection - self.projection.mean(0), bias], 1)

    def embedded(self, ids: Tensor) -> Tensor:
        return functional.embedding(ids, self.target_table)

    def features(self, batch: Batch, precision: torch.dtype = torch.float32, carried: Tensor | None = None) -> Features:
        """fp16 is taken for fp32, because T5's activations overflow it."""
        in_bf16 = precision == torch.bfloat16
        inputs = _after(self.target_prefix, batch.target[:, :-1])
        with torch.autocast(self.device.type, torch.bfloat16) if in_bf16 else nullcontext():
            encoded, visible = self._encode(batch.source)
            hidden = self._decode(inputs, encoded, visible).last_hidden_state

        labels = batch.target[:, 1:]
        sentences, positions = np.nonzero(labels != PAD)
        rows = to_device(sentences * inputs.shape[1] + len(self.target_prefix) + positions, self.device)
        hidden = hidden.flatten(0, 1).index_select(0, rows) * self.output_scale
        filler = ops.with_filler(len(rows)) - len(rows)
        hidden = functional.pad(hidden, (0, BIAS_COLUMNS, 0, filler), value=1.0)
        real_labels = to_device(np.pad(labels[sentences, positions], (0, filler), constant_values=PAD), self.device)
        return Features(hidden.to(torch.bfloat16 if in_bf16 else torch.float32), real_labels)

    def encode_source(self, source: np.ndarray, precision: torch.dtype) -> tuple[ops.Packing, Encoded]:
        packing = ops.Packing(*ops.DeviceIds.of(_after(self.source_prefix, source), self.device))
        with self._autocast(precision):
            rows = packing.unpad(self._encode(source)[0].transpose(0, 1))
            return packing, Encoded(
                [layer.source_attention.project_memory(rows) for layer in list_layers(self.decoder)]
            )

    def advance(self, step: Step) -> tuple[Tensor, list[Tensor]]:
        embedded = self.embedded(step.tokens.where(step.tokens != BOS, self.first_token)) * self.target_scale
        with self._autocast(step.precision):
            hidden = run_decoder_step(self.decoder, embedded, step) * self.output_scale
        return functional.pad(hidden.to(step.precision), (0, BIAS_COLUMNS), value=1.0), []

    def compute_attention(self, batch: Batch) -> np.ndarray:
        return super().compute_attention(batch)[:, :, len(self.source_prefix) :]

    def log_probabilities(self, hidden: Tensor) -> Tensor:
        return ops.linear(hidden[:, : self.size].contiguous(), self.projection, self.output_bias).log_softmax(1)

    def _autocast(self, precision: torch.dtype) -> AbstractContextManager[Any]:
        if precision == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, precision, cache_enabled=False)  # a CUDA graph cannot use the cache

    def _encode(self, source: np.ndarray) -> tuple[Tensor, Tensor]:
        ids = to_device(_after(self.source_prefix, source), self.device)
        visible = (ids != PAD).long()
        output = self.encoder(inputs_embeds=self.embedded(ids) * self.source_scale, attention_mask=visible)
        return output.last_hidden_state, visible

    def _decode(self, inputs: np.ndarray, encoded: Tensor, visible: Tensor) -> Any:
        ids = to_device(np.where(inputs == BOS, self.first_token, inputs), self.device)
        embedded = self.embedded(ids) * self.target_scale
        return self.decoder(
            inputs_embeds=embedded, encoder_hidden_states=encoded, encoder_attention_mask=visible, use_cache=False
        )


class _Linear(nn.Linear):
    """Translates with our matrix product, which on some processors is twice as fast as PyTorch's choice."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        return ops.linear(input.flatten(0, -2), self.weight, self.bias).unflatten(0, input.shape[:-1])


def bare_network(config: dict[str, Any]) -> Any:
    """The layers that a config.json describes, with no weights set and next to no tables."""
    require("transformers")
    import transformers
    from transformers.initialization import no_init_weights

    small_tables = {"vocab_size": 4, "decoder_vocab_size": 4}
    if config["model_type"] == "marian":  # its special ids lie at the end of its table
        small_tables |= {"pad_token_id": 0, "decoder_start_token_id": 0, "max_position_embeddings": 1}
    parsed = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config | small_tables)
    with no_init_weights():
        return transformers.AutoModelForSeq2SeqLM.from_config(parsed, attn_implementation="eager", dtype=torch.float32)


def _lengthen_positions(positions: nn.Embedding) -> None:
    """Marian's are sinusoids, and its table of them would end before our longest sentence."""
    del positions.weight
    table = sinusoids(2 * MAX_TOKENS, positions.embedding_dim, torch.device("cpu"))
    positions.register_buffer("weight", table, persistent=False)


def _after(prefix: Sequence[int], ids: np.ndarray) -> np.ndarray:
    return np.hstack([np.tile(np.array(prefix, np.int64), (len(ids), 1)), ids])
