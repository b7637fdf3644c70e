"""Beam search with static shapes, whose step is a CUDA graph. It finds what `search.search` finds.

S is sentences, W the beam width, R = S * W hypotheses, T steps and V the vocabulary. Every sentence keeps W slots,
live or not. All graphs work on a prefix of the same buffers, so ended sentences are dropped by moving the others to
the front and replaying a smaller graph. Keys and values never move: a hypothesis lists its rows of the cache.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmtflow import ops
from nmtflow.decoding.automata import FORCED_END, RuleTable
from nmtflow.decoding.beam import Hypothesis
from nmtflow.decoding.settings import SearchSettings
from nmtflow.hardware import copy_to_device
from nmtflow.models.base import IncrementalTranslator, Step
from nmtflow.models.layers import cast_hidden_matrices
from nmtflow.ops.dispatch import enable_triton
from nmtflow.ops.graphs import GraphPool, Replay
from nmtflow.ops.packing import round_up_geometrically
from nmtflow.ops.products import cast_output_weight
from nmtflow.ops.ranking import select_top_k

STEPS_PER_POLL = 4  # after which the host reads how many sentences are live
MIN_GRAPH_SENTENCES = 16  # a step of fewer is no faster
_NO_ENTRY = -1


class Capacity(NamedTuple):
    """The sizes of the buffers. Exceeding one reallocates them, and the graphs are captured again."""

    sentences: int
    source_tokens: int
    source_length: int
    steps: int
    rule_states: int


class SearchBatch(NamedTuple):
    source: np.ndarray  # [S, any] padded
    limits: np.ndarray  # [S] the most tokens before the end token
    rules: RuleTable
    rule_starts: np.ndarray  # [S] states in `rules`


class BeamState(NamedTuple):
    """What moves with a sentence when the batch is compacted."""

    sentence_ids: Tensor  # [S, 1] indices in the batch
    source_starts: Tensor  # [S] rows of the memories
    source_ends: Tensor  # [S]
    limits: Tensor  # [S, 1] the step that must write the end token
    open_slots: Tensor  # [S, 1]
    best_ended: Tensor  # [S, 1] see `Finished.rivals`
    scores: Tensor  # [S, W] minus infinity for a dead slot
    penalties: Tensor  # [S, W]
    tokens: Tensor  # [S, W]
    rule_states: Tensor  # [S, W]
    entries: Tensor  # [S, W] where the newest token is in the trace
    cache_rows: Tensor  # [S, W, T]


def get_graph_size(sentence_count: int) -> int:
    return round_up_geometrically(max(sentence_count, MIN_GRAPH_SENTENCES), 1 if sentence_count < 256 else 2)


class StaticBeamSearch:
    """Not thread-safe. It keeps a copy of the weights in `dtype`, and serves one beam `width` at a time."""

    def __init__(
        self,
        model: IncrementalTranslator,
        banned: Sequence[int],
        rule_tokens: Sequence[int],
        dtype: torch.dtype,
        uses_triton: bool,
    ) -> None:
        """`rule_tokens` are those of every `RuleTable` that it is given."""
        self.model, self.dtype, self.uses_triton = cast_hidden_matrices(model, dtype), dtype, uses_triton
        self.device = model.device
        with enable_triton(uses_triton):
            self.output_weight = cast_output_weight(model.output_weight.detach(), dtype)
        # The top-k skips the rules' tokens, which are candidates at every step.
        self.bias = self.output_weight.new_zeros(len(self.output_weight))
        self.bias[[*banned, *rule_tokens, *range(model.vocabulary_size, len(self.bias))]] = -math.inf
        self.rule_tokens = torch.tensor(rule_tokens, device=self.device)
        self.release_buffers()

    def release_buffers(self) -> None:
        """Frees the large buffers and the graphs. The next search allocates what it needs."""
        self.width, self.capacity = 0, Capacity(0, 0, 0, 0, 0)
        self.memories: list[Tensor] = []
        self.caches: list[Tensor] = []
        self.graphs: dict[int, Replay] = {}

    @torch.inference_mode(False)  # the buffers outlive a caller's inference mode
    @torch.no_grad()
    def search(self, batch: SearchBatch, settings: SearchSettings) -> list[list[Hypothesis]]:
        """Returns the `n_best` hypotheses of each source; none if the model's output was not finite."""
        with enable_triton(self.uses_triton):
            self._start(batch, settings)
            size = get_graph_size(len(batch.source))
            used_rows = len(self.model.target_prefix) * size * self.width
            while True:
                needed_rows = used_rows + STEPS_PER_POLL * size * self.width
                if needed_rows > len(self.trace_ids):
                    self._allocate_caches(needed_rows + needed_rows // 2, used_rows)
                replay = self._get_graph(size)
                for _ in range(STEPS_PER_POLL):
                    replay()
                used_rows = needed_rows
                is_live = (self.state.scores[:size] > -math.inf).any(1)
                if not (live_count := int(is_live.sum())):
                    return self._backtrack(len(batch.source), used_rows, settings.n_best)
                if get_graph_size(live_count) < size:
                    size = get_graph_size(live_count)
                    kept = is_live.argsort(descending=True, stable=True)[:size]
                    for buffer in (*self.state, *self.recurrent_states):
                        buffer[:size] = buffer.index_select(0, kept)

    def _start(self, batch: SearchBatch, settings: SearchSettings) -> None:
        source, limits, rules, rule_starts = batch
        count, (packing, encoded) = len(source), self.model.encode_source(source, self.dtype)
        max_steps = len(self.model.target_prefix) + int(limits.max()) + 1 + STEPS_PER_POLL
        needed = Capacity(get_graph_size(count), packing.count, packing.longest, max_steps, len(rules.penalties))
        self._reserve(needed, settings.width, encoded.memories)
        for buffer, memory in zip(self.memories, encoded.memories, strict=True):
            buffer[: len(memory)] = memory
        for buffer, first in zip(self.recurrent_states, self.model.first_states(encoded, packing), strict=True):
            buffer[:count] = first[:, None]

        # A candidate's column is one of the top k, for which the table has its column 0, or one of the rules' tokens.
        columns = [0] * self.top_k + list(range(1, 1 + len(rules.tokens)))
        for buffer, rows in ((self.rule_penalties, rules.penalties), (self.rule_transitions, rules.transitions)):
            copy_to_device(np.array(rows).take(columns, 1), buffer[: len(rows)])
        # As on a CPU, only fp32 compares ended hypotheses without scaling them to the current length.
        exponents = settings.length_penalty, settings.length_penalty if self.dtype != torch.float32 else 0
        copy_to_device(np.array([settings.pruning_margin, *exponents], np.float32), self.options)

        state = self.state
        for buffer in (self.counters, state.penalties, state.rule_states, state.source_starts):
            buffer.zero_()
        state.sentence_ids[:count, 0] = torch.arange(count, device=self.device)
        state.source_ends.fill_(1)
        state.source_starts[:count], state.source_ends[:count] = packing.ranges
        copy_to_device(limits[:, None], state.limits[:count])
        copy_to_device(rule_starts[:, None], state.rule_states[:count, :1])
        state.open_slots.fill_(self.width)
        state.best_ended.fill_(-math.inf)
        state.scores.fill_(-math.inf)[:count, 0].zero_()
        for token in self.model.target_prefix:
            state.tokens.fill_(token)
            _, new_rows, _ = self._compute_logits(get_graph_size(count))
            self.trace_scores.index_fill_(0, new_rows, -math.inf)
            self._advance_counters(len(new_rows))
        state.tokens.fill_(self.model.special.start)
        state.entries.fill_(_NO_ENTRY)

    def _reserve(self, needed: Capacity, width: int, memories: list[Tensor]) -> None:
        if width == self.width and all(size <= limit for size, limit in zip(needed, self.capacity, strict=True)):
            return
        sizes = (round_up_geometrically(max(size, 64), 1) for size in needed)
        capacity = Capacity(*map(max, sizes, self.capacity) if width == self.width else sizes)
        self.release_buffers()
        self.capacity = capacity
        self.width, self.top_k = width, min(width, self.model.vocabulary_size)
        count, column_count = self.capacity.sentences, self.top_k + len(self.rule_tokens)

        def allocate(*shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=self.device)

        self.state = BeamState(
            sentence_ids=allocate(count, 1),
            source_starts=allocate(count),
            source_ends=allocate(count),
            limits=allocate(count, 1),
            open_slots=allocate(count, 1),
            best_ended=allocate(count, 1, dtype=torch.float32),
            scores=allocate(count, width, dtype=torch.float32),
            penalties=allocate(count, width, dtype=torch.float32),
            tokens=allocate(count, width),
            rule_states=allocate(count, width),
            entries=allocate(count, width),
            cache_rows=allocate(count, width, self.capacity.steps, dtype=torch.int32),
        )
        self.recurrent_states = [allocate(count, width, size, dtype=self.dtype) for size in self.model.state_sizes]
        self.memories = [
            allocate(self.capacity.source_tokens, memory.shape[1], dtype=self.dtype) for memory in memories
        ]
        self.rule_penalties = allocate(self.capacity.rule_states, column_count, dtype=torch.float32)
        self.rule_transitions = allocate(self.capacity.rule_states, column_count)
        self.counters = allocate(2)  # steps taken, and rows of the caches used
        self.options = allocate(3, dtype=torch.float32)  # margin, and the length exponents of ranking and of pruning
        self.row_indices = torch.arange(count * width, device=self.device)
        self.query_starts = torch.arange(count + 1, device=self.device) * width
        self._allocate_caches(width * (self.capacity.source_tokens + STEPS_PER_POLL * count), 0)

    def _allocate_caches(self, row_count: int, kept_rows: int) -> None:
        """The caches and the trace have a row for each slot of each step."""

        def reallocate(old: Tensor | None, column_count: int, dtype: torch.dtype) -> Tensor:
            new = torch.empty(row_count, column_count, dtype=dtype, device=self.device)
            if old is not None:
                new[:kept_rows] = old[:kept_rows]
            return new

        old_caches: list[Tensor | None] = [*self.caches] or [None] * self.model.cache_count
        self.caches = []
        while old_caches:  # one at a time, so that old and new caches are not all held at once
            self.caches.append(reallocate(old_caches.pop(0), self.memories[0].shape[1], self.dtype))
        # (previous entry, token, sentence), and (ranking score if it has ended, log-probability)
        self.trace_ids: Tensor = reallocate(self.trace_ids if kept_rows else None, 3, torch.int64)
        self.trace_scores: Tensor = reallocate(self.trace_scores if kept_rows else None, 2, torch.float32)
        self.graphs = {}
        self.pool = GraphPool()

    def _get_graph(self, size: int) -> Replay:
        if size not in self.graphs:
            if not self.graphs:
                self.pool.warm_up(lambda: self._compute_logits(MIN_GRAPH_SENTENCES))  # the next step repeats its writes
            self.graphs[size] = self.pool.capture(lambda: self.run_step(size))
        return self.graphs[size]

    def _compute_logits(self, size: int) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Returns the logits [R, >= V] of the first `size` sentences, their new cache rows and recurrent states."""
        state, row_count = BeamState(*(buffer[:size] for buffer in self.state)), size * self.width
        step_index, used_rows = self.counters.split(1)
        new_rows = self.row_indices[:row_count] + used_rows
        cache_rows = state.cache_rows.flatten(0, 1).index_copy_(1, step_index, new_rows.int()[:, None])
        positions = step_index.expand(row_count).contiguous()
        queries = ops.RowRanges(self.query_starts[:size], self.query_starts[1 : size + 1])
        keys = ops.RowRanges(state.source_starts, state.source_ends)
        step = Step(
            tokens=state.tokens.flatten(),
            positions=positions,
            longest=self.capacity.steps,
            memories=self.memories,
            source=ops.BeamSourceView(queries, keys, self.capacity.source_length),
            caches=[ops.StaticCache(cache, new_rows) for cache in self.caches],
            past=ops.BeamPastView(cache_rows, positions),
            states=[buffer[:size].flatten(0, 1) for buffer in self.recurrent_states],
            precision=self.dtype,
        )
        hidden, recurrent_states = self.model.advance(step)
        return ops.linear(hidden, self.output_weight), new_rows, recurrent_states

    def run_step(self, size: int) -> None:
        """Extends the first `size` sentences by one token, without reading from the device."""
        state, width = BeamState(*(buffer[:size] for buffer in self.state)), self.width
        step_index, margin = self.counters[:1] - len(self.model.target_prefix), self.options[0]
        logits, new_rows, recurrent_states = self._compute_logits(size)
        top_logits, top_tokens, log_normalizers = select_top_k(
            logits, self.bias, self.top_k, self.model.vocabulary_size
        )
        log_probabilities = (
            torch.cat([top_logits, logits.index_select(1, self.rule_tokens).float()], 1) - log_normalizers
        )
        candidates = torch.cat([top_tokens, self.rule_tokens.expand(len(logits), -1)], 1)
        rule_states = state.rule_states.masked_fill(state.limits <= step_index, FORCED_END).flatten()
        penalties = self.rule_penalties.index_select(0, rule_states)
        sums = (state.scores.view(-1, 1) + log_probabilities - penalties).nan_to_num(-math.inf, -math.inf, -math.inf)
        sums, columns = sums.view(size, -1).topk(width)

        # Indices into the flattened candidates, and the rows that the chosen ones extend.
        choices = columns.add(self.query_starts[:size, None], alpha=candidates.shape[1])
        parents = choices // candidates.shape[1]
        state.tokens.copy_(candidates.take(choices))
        state.rule_states.copy_(self.rule_transitions.index_select(0, rule_states).take(choices))
        torch.add(state.penalties.take(parents), penalties.take(choices), out=state.penalties)
        cache_rows = state.cache_rows.flatten(0, 1) if self.caches else None
        buffers = [buffer[:size].flatten(0, 1) for buffer in self.recurrent_states]
        for buffer, values in zip(buffers, recurrent_states, strict=True):
            torch.index_select(values, 0, parents.flatten(), out=buffer)
        if cache_rows is not None:
            cache_rows.copy_(cache_rows.index_select(0, parents.flatten()))

        ranking_divisor, pruning_divisor = (step_index + 1) ** self.options[1:]
        floors = torch.maximum(sums[:, :1], state.best_ended * pruning_divisor) - margin
        sums.masked_fill_((self.row_indices[:width] >= state.open_slots) | (sums <= floors), -math.inf)
        is_end = state.tokens == self.model.special.end
        ended_sums = sums.where(is_end, -math.inf)
        state.open_slots.sub_((ended_sums > -math.inf).sum(1, keepdim=True))
        state.best_ended.clamp_(min=ended_sums.amax(1, keepdim=True) / pruning_divisor)
        state.scores.copy_(sums.masked_fill(is_end, -math.inf))

        ids = state.entries.take(parents), state.tokens, state.sentence_ids.expand(-1, width)
        scores = ended_sums / ranking_divisor, sums + state.penalties
        self.trace_ids.index_copy_(0, new_rows, torch.stack(ids, 2).flatten(0, 1))
        self.trace_scores.index_copy_(0, new_rows, torch.stack(scores, 2).flatten(0, 1))
        state.entries.copy_(new_rows.view(size, width))
        self._advance_counters(size * width)

    def _advance_counters(self, row_count: int) -> None:
        self.counters[0].add_(1)
        self.counters[1].add_(row_count)

    def _backtrack(self, sentence_count: int, used_rows: int, n_best: int) -> list[list[Hypothesis]]:
        """Ranks the ended hypotheses, and follows the best ones back through the trace."""
        ended = (self.trace_scores[:used_rows, 0] > -math.inf).nonzero()[:, 0]
        ranking_scores, log_probabilities = self.trace_scores[ended].cpu().numpy().T
        sentences = self.trace_ids[ended, 2].cpu().numpy()
        previous_entries, tokens = self.trace_ids[:used_rows, :2].T.int().contiguous().cpu().numpy()
        order = np.lexsort((-ranking_scores, sentences))
        order = order[np.arange(len(order)) - np.searchsorted(sentences[order], sentences[order]) < n_best]

        entries = previous_entries[ended.cpu().numpy()[order]]
        owners, reversed_ids = [np.arange(len(order))], []
        while len(entries):
            owners.append(owners[-1][entries != _NO_ENTRY])
            entries = entries[entries != _NO_ENTRY]
            reversed_ids.append(tokens[entries])
            entries = previous_entries[entries]
        results: list[list[Hypothesis]] = [[] for _ in range(sentence_count)]
        if not len(order):
            return results
        token_owners = np.concatenate(owners[1:])[::-1]
        ids = np.concatenate(reversed_ids)[::-1][np.argsort(token_owners, kind="stable")].tolist()
        ends = np.bincount(token_owners, minlength=len(order)).cumsum().tolist()
        for sentence, start, end, log_probability in zip(
            sentences[order].tolist(), [0, *ends], ends, log_probabilities[order].tolist(), strict=False
        ):
            results[sentence].append(Hypothesis(ids[start:end], log_probability))
        return results
