"""A recorded model as a decoder. S is sentences, N their tokens, R hypotheses and C the tokens that may come next."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nmtflow.batching.batches import Batch
from nmtflow.int8.matrices import QuantisedMatrix, aligned
from nmtflow.int8.pretrained import Int8Pretrained
from nmtflow.int8.recording import record
from nmtflow.kernels import int8_program
from nmtflow.kernels.int8_attention import stored_width
from nmtflow.kernels.int8_products import PANEL, SUPPORTED
from nmtflow.kernels.int8_program import Inputs, Program
from nmtflow.kernels.simd import LANES
from nmtflow.models.base import EncoderDecoder, Lineage
from nmtflow.models.decoder import Decoder, Ensemble, Shortlists
from nmtflow.models.pretrained import PretrainedTranslator
from nmtflow.ops.blocks import sinusoids
from nmtflow.ops.packing import round_up
from nmtflow.ops.rotary import turns

ENCODER_ROWS = 192  # at a time, so that their activations stay in the cache
_CPU = torch.device("cpu")
_UNUSED = np.empty(0, np.int64)
_NO_RECORD = np.empty((0, 0), np.float32)
log = logging.getLogger(__name__)


def quantised(decoder: Decoder, insist: bool = False) -> Decoder | None:
    """Its int8 form, or None if the processor lacks AVX2. An operation that cannot be recorded raises an error.

    Only those who `insist` get one of a pretrained model, which otherwise answers exactly as `transformers` does.
    """
    if not SUPPORTED:
        if insist:
            log.warning("int8 needs an x86 processor with AVX2: decoding in fp32")
        return None
    if insist and isinstance(decoder, PretrainedTranslator):
        return Int8Pretrained.of(decoder)
    if isinstance(decoder, Ensemble):
        members = [fast for member in decoder.members if (fast := quantised(member, insist))]
        return Ensemble(members) if len(members) == len(decoder.members) else None
    return Int8Decoder(decoder) if isinstance(decoder, EncoderDecoder) else None


@dataclass
class OutputLayer:
    common: np.ndarray  # panels for the tokens that every sentence may use
    own: np.ndarray  # and for each sentence's others
    own_starts: np.ndarray  # [S + 1]
    columns: int


@dataclass
class State:
    """A step changes it in place."""

    lineage: Lineage
    source_rows: np.ndarray  # [S, longest source]
    memories: np.ndarray
    caches: np.ndarray
    results: np.ndarray  # [R, ...] the output layer's input, then the recurrent states
    output: OutputLayer | None = None
    work: np.ndarray | None = None


class Int8Decoder(Decoder):
    def __init__(self, model: EncoderDecoder) -> None:
        super().__init__()
        self.model = model
        self.size = model.size
        self.vocabulary_size = model.vocabulary_size
        self.recording = record(model)
        self.head_size = model.size // max(self.recording.head_counts)
        self.output_matrix = QuantisedMatrix(model.output_weight)
        self.stored_width = max(stored_width(model.size, heads) for heads in self.recording.head_counts)
        self._packed_common: dict[bytes, np.ndarray] = {}

    def score(self, batch: Batch, precision: torch.dtype = torch.float32) -> np.ndarray:
        return self.model.score(batch, precision)

    def start(self, source: np.ndarray) -> State:
        lengths = np.count_nonzero(source != self.special.padding, axis=1)
        real = np.arange(source.shape[1]) < lengths[:, None]
        ids = source[real].astype(np.int64)
        if ids.min() < 0 or ids.max() >= len(self.recording.encoder.table):  # the kernels check no bounds
            raise IndexError("a source has an id outside the vocabulary")
        source_rows = np.where(real, real.cumsum().reshape(real.shape) - 1, -1)
        memories, seeds = self._encode(ids, source_rows)

        sizes = self.model.state_sizes
        results = np.zeros((len(source), self.size + sum(sizes)), np.float32)
        for number in range(self.recording.seed_count):
            start = self.size + sum(sizes[:number])
            results[:, start : start + self.size] = seeds[source_rows[:, 0], number]
        caches = aligned(self.model.cache_count, 8 * len(ids), self.stored_width)
        return State(Lineage.start(len(source)), source_rows, memories, caches, results)

    def _encode(self, ids: np.ndarray, source_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        program = self.recording.encoder
        sentences, positions = (np.ascontiguousarray(axis) for axis in np.nonzero(source_rows >= 0))
        starts = np.append(source_rows[:, 0], len(ids))
        longest = source_rows.shape[1]
        memories = aligned(self.recording.memory_count, len(ids), self.stored_width)
        cache = aligned(1, len(ids), self.stored_width)
        seeds = aligned(len(ids), self.recording.seed_count * self.size)
        group = max(1, ENCODER_ROWS // longest)
        work = _work_for(program, group * longest)
        for first in range(0, len(source_rows), group):
            own_starts = starts[first : first + group + 1]
            rows = slice(own_starts[0], own_starts[-1])
            visible = source_rows[sentences[rows]]
            inputs = Inputs(
                ids=ids[rows],
                positions=positions[rows],
                sinusoids=sinusoids(longest, self.size, _CPU).numpy(),
                turns=turns(longest, self.head_size, _CPU).numpy(),
                starts=own_starts - own_starts[0],
                states=seeds[rows],
                memories=memories,
                memory_rows=visible,
                caches=cache,
                cache_rows=visible,
                first_row=int(own_starts[0]),
                record=_NO_RECORD,
            )
            int8_program.run(program, inputs, work, seeds[rows])
        return memories, seeds.reshape(len(ids), self.recording.seed_count, self.size)

    def narrowed(self, state: State, shortlists: Shortlists) -> tuple[State, np.ndarray]:
        matrix = self.output_matrix
        key = shortlists.common.tobytes()
        if key not in self._packed_common:
            self._packed_common[key] = matrix.packed(shortlists.common)
        common = matrix.filled(shortlists.common)
        own = [matrix.filled(tokens) for tokens in shortlists.own]
        tokens = np.full((len(own), len(common) + max(map(len, own))), matrix.nothing)
        tokens[:, : len(common)] = common
        for row, own_tokens in zip(tokens, own, strict=True):
            row[len(common) :][: len(own_tokens)] = own_tokens
        own_starts = np.cumsum([0, *map(len, own)]) // PANEL
        packed_own = matrix.packed(np.concatenate(own))
        state.output = OutputLayer(self._packed_common[key], packed_own, own_starts, tokens.shape[1])
        return state, np.where(tokens == matrix.nothing, self.special.padding, tokens)

    @cached_property
    def _whole_output(self) -> np.ndarray:
        return self.output_matrix.packed()

    def step(
        self, state: State, parents: np.ndarray, tokens: np.ndarray, attention: list[Tensor] | None = None
    ) -> tuple[Tensor, State]:
        program = self.recording.step
        first_row = state.lineage.cached
        lineage = state.lineage = state.lineage.extended(parents)
        rows, steps = lineage.past.shape
        if lineage.cached > state.caches.shape[1]:
            grown = aligned(len(state.caches), 2 * lineage.cached, self.stored_width)
            grown[:, :first_row] = state.caches[:, :first_row]
            state.caches = grown
        if state.work is None or state.work.shape[1] < rows * program.widest:
            state.work = _work_for(program, rows)
        inputs = Inputs(
            ids=np.ascontiguousarray(tokens),
            positions=np.full(rows, steps - 1),
            sinusoids=sinusoids(steps, self.size, _CPU).numpy(),
            turns=turns(steps, self.head_size, _CPU).numpy(),
            starts=_UNUSED,
            states=state.results.take(parents, axis=0),
            memories=state.memories,
            memory_rows=state.source_rows.take(lineage.sentences, axis=0),
            caches=state.caches,
            cache_rows=lineage.past,
            first_row=first_row,
            record=_NO_RECORD if attention is None else np.zeros((rows, state.source_rows.shape[1]), np.float32),
        )
        state.results = np.empty_like(inputs.states)
        int8_program.run(program, inputs, state.work, state.results)
        if attention is not None:
            attention.append(torch.from_numpy(inputs.record / self.recording.memory_count))
        return self._log_probabilities(state), state

    def _log_probabilities(self, state: State) -> Tensor:
        output = state.output
        if output is None:
            whole = self._whole_output
            output = OutputLayer(whole, whole[:0], np.zeros(len(state.source_rows) + 1, np.int64), self.vocabulary_size)
        sentences = state.lineage.sentences
        out = torch.empty(len(sentences), output.columns)
        int8_program.output_layer(
            state.results, self.size, output.common, output.own, output.own_starts, sentences, out.numpy()
        )
        return out


def _work_for(program: Program, rows: int) -> np.ndarray:
    return aligned(program.slots, round_up(rows * program.widest, LANES))
