"""Runs `StaticBeamSearch` for the engine: checks it on the user's GPU, and fits its batches to the memory."""

import threading
from collections.abc import Sequence

import numpy as np
import torch

from nmtflow.batching.sequences import Sequences
from nmtflow.decoding.automata import UNCONSTRAINED, RuleTable
from nmtflow.decoding.beam import Hypothesis
from nmtflow.decoding.rules import Rule
from nmtflow.decoding.scoring import sentence_scores
from nmtflow.decoding.settings import SearchSettings
from nmtflow.decoding.static_search import SearchBatch, StaticBeamSearch
from nmtflow.models.base import IncrementalTranslator
from nmtflow.ops.dispatch import enable_triton, supports_triton
from nmtflow.ops.parity import is_fast_path_valid
from nmtflow.ops.ranking import select_top_k

MEMORY_FRACTION = 0.15  # of the card, for one batch
MAX_HYPOTHESES = 20_480
SCORE_TOLERANCE = 0.03  # of a log-probability, in nats per token
_CHECK_TOKENS = 18  # more than one tile of the cache


class GpuSearch:
    """Thread-safe: batches take turns."""

    def __init__(
        self, model: IncrementalTranslator, banned: Sequence[int], placeholders: Sequence[int], dtype: torch.dtype
    ) -> None:
        self.model = model
        self.rule_tokens = [model.special.end, *placeholders]
        self._lock = threading.Lock()
        self._search: StaticBeamSearch | None = None
        for name, uses_triton in (("Triton kernels", True), ("CUDA graphs", False)):
            if supports_triton(model.device) or not uses_triton:
                search = StaticBeamSearch(model, banned, self.rule_tokens, dtype, uses_triton)
                if is_fast_path_valid(name, lambda search=search: self._check(search)):  # type: ignore[misc]
                    self._search = search
                    break
        self._batch_bytes = MEMORY_FRACTION * get_total_memory(model.device)

    def search(
        self,
        sources: Sequences,
        limits: np.ndarray,
        rules: Sequence[Rule | None],
        settings: SearchSettings,
        batch_size: int | None,
    ) -> list[list[Hypothesis]]:
        """Returns each source's hypotheses. A source that this search cannot serve gets none."""
        results: list[list[Hypothesis]] = [[] for _ in rules]
        if not self._search:
            return results
        table = RuleTable(self.rule_tokens)
        rule_starts = np.array([-1 if start is None else start for start in map(table.add_rule, rules)])
        lengths = sources.lengths()
        pending = np.flatnonzero(rule_starts >= 0)
        pending = pending[np.argsort(-lengths[pending], kind="stable")]
        while len(pending):
            count = min(self._count_fitting(self._search, lengths[pending], settings.width), batch_size or len(pending))
            indices = pending[:count]
            source = sources.padded(indices, self.model.special.padding)
            with self._lock:
                try:
                    batch = self._search.search(
                        SearchBatch(source, limits[indices], table, rule_starts[indices]), settings
                    )
                except torch.OutOfMemoryError:
                    self._search.release_buffers()
                    if count == 1:
                        raise
                    self._batch_bytes /= 2
                    continue
            for index, hypotheses in zip(indices.tolist(), batch, strict=True):
                results[index] = hypotheses
            pending = pending[count:]
        return results

    def _count_fitting(self, search: StaticBeamSearch, lengths: np.ndarray, width: int) -> int:
        """Returns how many of the sources, longest first, make the next batch."""
        model, item_size = self.model, search.dtype.itemsize
        step_bytes = 2 * model.size * max(model.cache_count, 1) * item_size
        hypothesis_bytes = 2 * lengths * step_bytes + 2 * model.vocabulary_size * item_size
        if not search.uses_triton:  # the reference attention gathers each hypothesis's keys, padded to the limit
            hypothesis_bytes += 16 * lengths[0] * 2 * model.size * item_size
        count = np.searchsorted(np.cumsum(hypothesis_bytes) * width, self._batch_bytes)
        return max(1, min(int(count), MAX_HYPOTHESES // width))

    def _check(self, search: StaticBeamSearch) -> str | None:
        """Compares the scores of a short search with teacher forcing in fp32, and its top-k with PyTorch's."""
        model, generator = self.model, np.random.default_rng(0)
        source_vocab_size = len(getattr(model, "encoder_weight", model.target_table))
        source_ids = [generator.integers(4, source_vocab_size, length).tolist() for length in (40, 7, 1)]
        sources, table = Sequences.of(source_ids, model.special.end), RuleTable(self.rule_tokens)
        source = sources.padded(np.arange(len(sources)), model.special.padding)
        starts, settings = np.full(len(sources), UNCONSTRAINED), SearchSettings()
        results = search.search(SearchBatch(source, np.full(len(sources), _CHECK_TOKENS), table, starts), settings)
        if not all(results):
            return "the search produced no hypothesis"
        targets = Sequences.of([hypotheses[0].ids for hypotheses in results], model.special.end)
        with enable_triton(False):
            expected_scores = sentence_scores(model, sources, targets)
        errors = np.abs([hypotheses[0].log_probability for hypotheses in results] - expected_scores) / targets.lengths()
        if not errors.max() <= SCORE_TOLERANCE * (8 if search.dtype == torch.bfloat16 else 1):
            return f"log-probabilities differ by {errors.max():.2f} per token"

        logits = torch.from_numpy(generator.normal(size=(4, len(search.bias)))).to(search.bias)
        selected = []
        for uses_triton in (search.uses_triton, False):
            with enable_triton(uses_triton):
                selected.append(select_top_k(logits, search.bias, search.top_k, model.vocabulary_size)[0])
        return None if torch.equal(*selected) else "the top-k differs from PyTorch's"


def get_total_memory(device: torch.device) -> int:
    """Batches are sized by this rather than by the free memory, so that a result does not depend on other programs."""
    return torch.cuda.get_device_properties(device).total_memory
