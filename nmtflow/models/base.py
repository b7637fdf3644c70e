"""What our own architectures share. S is sentences, R hypotheses, N packed rows and D features."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nmtflow import ops
from nmtflow.batching.batches import Batch
from nmtflow.hardware import to_device
from nmtflow.models.decoder import Decoder
from nmtflow.models.layers import matrix


class DeviceBatch(NamedTuple):
    source: ops.DeviceIds
    target: ops.DeviceIds
    continues: bool = False


class Features(NamedTuple):
    hidden: Tensor  # [N, D] the output layer's inputs, sentence after sentence
    labels: Tensor  # [N] with PAD for filler rows
    carried: Tensor | None = None  # recurrent state for the next batch to go on from


class TokenModel(Decoder):
    """Its tables' names end in `_table`, which is how optimisers tell them from the hidden matrices."""

    target_table: Tensor

    @property
    def output_weight(self) -> Tensor:
        return self.target_table

    @property
    def vocabulary_size(self) -> int:  # type: ignore[override]
        return len(self.target_table)

    @abstractmethod
    def features(self, batch: Batch, precision: torch.dtype = torch.float32, carried: Tensor | None = None) -> Features:
        """Activations are computed at `precision`. The weights are always fp32."""

    @torch.no_grad()
    def score(self, batch: Batch, precision: torch.dtype = torch.float32) -> np.ndarray:
        hidden, labels, _ = self.features(batch, precision)
        _, losses = ops.output_loss(hidden, self.output_weight, labels)
        real = batch.target[:, 1:] != self.special.padding
        scores = np.zeros(real.shape)
        scores[real] = -losses[labels != self.special.padding].cpu().numpy()
        return scores

    def embed(self, ids: Tensor, table: Tensor) -> Tensor:
        return ops.embed(ids, table, table is self.output_weight)

    def log_probabilities(self, hidden: Tensor) -> Tensor:
        return ops.linear(hidden, self.output_weight).log_softmax(1)


class Encoded(NamedTuple):
    memories: list[Tensor]  # [N, 2D] keys and values, for each block that attends to the source
    seeds: Sequence[Tensor] = ()  # [N, D] a sentence's first row starts the decoder's recurrent state of that number


class Step(NamedTuple):
    """All that an architecture needs to extend R hypotheses by a token."""

    tokens: Tensor  # [R]
    positions: Tensor  # [R]
    longest: int  # more than any position
    memories: list[Tensor]
    source: ops.View  # each hypothesis's rows of the memories
    caches: list[ops.Cache]
    past: ops.SelfView  # and of the caches, with this step's
    states: list[Tensor]  # [R, ...] of recurrent layers
    precision: torch.dtype = torch.float32


class Lineage(NamedTuple):
    """Where each hypothesis finds its keys and values. Reordering a beam changes only this."""

    sentences: np.ndarray  # [R]
    past: np.ndarray  # [R, steps] rows of the caches
    cached: int  # how many rows the caches hold

    @classmethod
    def start(cls, sentences: int) -> Lineage:
        return cls(np.arange(sentences), np.empty((sentences, 0), np.int64), 0)

    def extended(self, parents: np.ndarray) -> Lineage:
        new_rows = np.arange(self.cached, self.cached + len(parents))
        past = np.concatenate([self.past.take(parents, axis=0), new_rows[:, None]], axis=1)
        return Lineage(self.sentences[parents], past, self.cached + len(parents))


class State(NamedTuple):
    lineage: Lineage
    source_rows: Tensor  # [S, longest source]
    memories: list[Tensor]
    caches: list[ops.Cache]
    states: list[Tensor]


class IncrementalTranslator(TokenModel):
    """Decodes one token at a time from caches that are never reordered, which both searches build on."""

    cache_count = 0  # layers of self-attention
    state_sizes: Sequence[int] = ()  # of recurrent states
    target_prefix: Sequence[int] = ()  # tokens that the decoder reads before the start token
    size: int
    has_filler_hypotheses = True  # in a step on the host, so that the matrix library sees few shapes
    half_precision = torch.float16  # for search on a GPU; it resolves close logits better than bf16

    @abstractmethod
    def encode_source(self, source: np.ndarray, precision: torch.dtype) -> tuple[ops.Packing, Encoded]:
        """Returns the rows of each padded `source` [S, T], and their keys and values."""

    @abstractmethod
    def advance(self, step: Step) -> tuple[Tensor, list[Tensor]]:
        """The output layer's inputs for one step, and the next recurrent states."""

    def first_states(self, encoded: Encoded, source: ops.Packing) -> list[Tensor]:
        """Zeros, but for the columns that the encoder seeds."""
        states = [encoded.memories[0].new_zeros(len(source.real), size) for size in self.state_sizes]
        for number, seed in enumerate(encoded.seeds):
            first_rows = seed.index_select(0, source.starts[:-1].clamp(max=len(seed) - 1))  # for empty sentences
            states[number] = functional.pad(first_rows, (0, self.state_sizes[number] - seed.shape[1]))
        return states

    def start(self, source: np.ndarray) -> State:
        packing, encoded = self.encode_source(source, torch.float32)
        caches = [ops.Cache() for _ in range(self.cache_count)]
        states = self.first_states(encoded, packing)
        state = State(Lineage.start(len(source)), packing.rows, encoded.memories, caches, states)
        for token in self.target_prefix:
            _, state = self.step(state, np.arange(len(source)), np.full(len(source), token))
        return state

    def step(
        self, state: State, parents: np.ndarray, tokens: np.ndarray, attention: list[Tensor] | None = None
    ) -> tuple[Tensor, Any]:
        count = len(tokens)
        row_count = ops.with_filler(count) if self.has_filler_hypotheses else count
        parents, tokens = (np.resize(values, row_count) for values in (parents, tokens))
        lineage = state.lineage.extended(parents)
        steps = lineage.past.shape[1]
        columns = np.stack([tokens, parents, lineage.sentences, np.full_like(tokens, steps - 1)])
        ids, parent_rows, sentences, positions = to_device(columns, self.device)  # one copy for all
        step = Step(
            tokens=ids,
            positions=positions,
            longest=steps,
            memories=state.memories,
            source=ops.StepView(state.source_rows[sentences], attention),
            caches=state.caches,
            past=ops.StepView(to_device(lineage.past, self.device)),
            states=[before[parent_rows] for before in state.states],
        )
        hidden, states = self.advance(step)
        return self.log_probabilities(hidden)[:count], state._replace(lineage=lineage, states=states)


class EncoderDecoder(IncrementalTranslator):
    """The decoder's table is also its output layer and, with a joint vocabulary, the encoder's table.

    An architecture defines `encode`, `decode` and `advance`, and says what a hypothesis keeps between steps.
    """

    computes_padding = True  # recurrent layers run over a padded batch

    def __init__(self, source_size: int | None, target_size: int, size: int, dropout: float) -> None:
        super().__init__()
        self.size = size
        self._dropout = dropout
        self.target_table = matrix(target_size, size, 0.5)
        self.source_table = None if source_size is None else matrix(source_size, size, 0.5)

    @abstractmethod
    def encode(self, source: ops.Packing, precision: torch.dtype) -> Encoded: ...

    @abstractmethod
    def decode(self, inputs: Tensor, encoded: Encoded, view: ops.SentenceView, precision: torch.dtype) -> Tensor:
        """The output layer's inputs for whole sentences, given the tokens before, `inputs` [N].

        The queries of `view` are the target, and its memory is the source.
        """

    @property
    def dropout(self) -> float:
        return self._dropout if self.training else 0.0

    @property
    def encoder_weight(self) -> Tensor:
        return self.target_table if self.source_table is None else self.source_table

    def features(
        self, batch: Batch | DeviceBatch, precision: torch.dtype = torch.float32, carried: Tensor | None = None
    ) -> Features:
        return self._run_teacher_forced(batch, precision)

    def compute_attention(self, batch: Batch) -> np.ndarray:
        weights: list[Tensor] = []
        self._run_teacher_forced(batch, torch.float32, weights)
        return torch.stack(weights).mean(0).cpu().numpy()

    def _run_teacher_forced(
        self, batch: Batch | DeviceBatch, precision: torch.dtype, attention: list[Tensor] | None = None
    ) -> Features:
        if isinstance(batch, Batch):
            source_ids = ops.DeviceIds.of(batch.source, self.device)
            batch = DeviceBatch(source_ids, ops.DeviceIds.of(batch.target, self.device, skipped=1))
        source = ops.Packing(*batch.source)
        target = ops.Packing(batch.target.ids[:, 1:], batch.target.rows)
        inputs = target.pack(batch.target.ids[:, :-1])
        hidden = self.decode(
            inputs, self.encode(source, precision), ops.SentenceView(target, source, record=attention), precision
        )
        return Features(hidden, target.ids)

    def encode_source(self, source: np.ndarray, precision: torch.dtype) -> tuple[ops.Packing, Encoded]:
        packing = ops.Packing(*ops.DeviceIds.of(source, self.device))
        return packing, self.encode(packing, precision)
