"""Translation at the level of ids: it batches sources, searches them, and gives hypotheses."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import torch

from nmtflow.alignment.lexicon import Lexicon
from nmtflow.batching.batches import batch_of, by_length
from nmtflow.batching.sequences import Sequences
from nmtflow.decoding.beam import Finished, Hypothesis
from nmtflow.decoding.gpu_search import GpuSearch
from nmtflow.decoding.placement import DevicePlacement
from nmtflow.decoding.rules import Constraints, Rule
from nmtflow.decoding.scoring import get_batch_tokens, sentence_scores
from nmtflow.decoding.search import search
from nmtflow.decoding.settings import PRECISIONS, SearchSettings
from nmtflow.decoding.shortlist import Shortlister, pays_off
from nmtflow.decoding.strategies import BeamSearch, Sampling
from nmtflow.errors import NmtflowError
from nmtflow.hardware import keep_freed_memory
from nmtflow.models.base import IncrementalTranslator
from nmtflow.models.decoder import Decoder
from nmtflow.models.pretrained import PretrainedTranslator

BATCH_SIZE = 128  # by default, for the search on the host
_BATCH_HYPOTHESIS_TOKENS = 24_000  # source tokens times beam: bounds the caches
INT8_HYPOTHESIS_TOKENS = 4000  # and these stay within the processor's own
_PRETRAINED_HYPOTHESIS_TOKENS = 7000  # its caches and logits are wide


@dataclass
class Engine:
    """Threads may share one. It keeps a copy of the weights in int8, so make a new one if they change."""

    decoder: Decoder
    banned: Sequence[int]  # never generated, unless a sentence's rule allows them
    length_ratio: float  # target tokens per source token in training
    precision: str = "auto"
    lexicon: Lexicon | None = None  # for shortlists
    placeholders: Sequence[int] = ()  # the banned tokens that rules may allow
    may_move_to_gpu: bool = False  # whether a decoder on the CPU is copied to a GPU when that is faster

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise NmtflowError(f"no precision {self.precision}; choose from {', '.join(PRECISIONS)}")
        self._preparing = threading.Lock()
        self._placement = DevicePlacement(self.decoder) if self.may_move_to_gpu else None
        self._gpu_searches: dict[torch.dtype, GpuSearch] = {}
        keep_freed_memory()

    @cached_property
    def int8(self) -> Decoder | None:
        """The decoder's fast form, if it has one here."""
        if self.precision == "fp32" or self.decoder.device.type != "cpu":
            return None
        from nmtflow.int8.decoder import quantised  # numba is slow to import

        return quantised(self.decoder, insist=self.precision == "int8")

    @cached_property
    def shortlister(self) -> Shortlister | None:
        if self.lexicon and pays_off(self.decoder.vocabulary_size):
            return Shortlister(self.lexicon, self.decoder.special.end)
        return None

    def search(
        self,
        sources: Sequence[Sequence[int]],
        settings: SearchSettings,
        rules: Sequence[Rule | None] | None = None,
        *,
        batch_size: int | None = None,
        random: np.random.Generator | None = None,
        exact: bool = False,
    ) -> list[list[Hypothesis]]:
        """Each source's `n_best` hypotheses, best first. Sources have no end token, and `rules` has one entry for each.

        Ask for `exact` if the log-probabilities will be shown: it searches in fp32, whatever the precision.
        To sample a long text in several calls, pass them all one `random`.
        """
        if not sources:
            return []
        sequences = Sequences.of(sources, self.decoder.special.end)
        lengths = sequences.lengths()
        limits = (2 * self.length_ratio * lengths).astype(np.int64) + 10
        rules = rules or [None] * len(sources)
        uses_host_search = settings.sample or not isinstance(self.decoder, IncrementalTranslator)
        decoder = self.select_decoder(lengths, settings.width, exact, uses_host_search)
        results: list[list[Hypothesis]] = [[] for _ in sources]
        if is_on_gpu(decoder) and not uses_host_search:
            results = self._get_gpu_search(cast(IncrementalTranslator, decoder), exact).search(
                sequences, limits, rules, settings, batch_size
            )
        remaining = np.flatnonzero([not hypotheses for hypotheses in results])
        if not len(remaining):
            return results

        with self._preparing:
            int8 = None if exact or is_on_gpu(decoder) else self.int8
            shortlister = self.shortlister if int8 and settings.shortlist and settings.wants_only_the_best else None
        decoder = int8 or decoder
        special = decoder.special
        generators = (random or np.random.default_rng(settings.seed)).spawn(len(sources)) if settings.sample else []

        @torch.inference_mode()
        def search_batch(indices: np.ndarray) -> list[list[Hypothesis]]:
            batch_rules = [rules[index] for index in indices]
            source = sequences.padded(indices, special.padding)
            finished = Finished(len(indices), special.end, settings, at_equal_length=bool(int8))
            state = decoder.start(source)
            tokens = None
            if shortlister:
                allowed = [rule.allowed if rule else () for rule in batch_rules]
                state, tokens = decoder.narrowed(state, shortlister([sources[index] for index in indices], allowed))
            constraints = Constraints(decoder, limits[indices], self.banned, batch_rules, tokens)
            strategy = Sampling(settings, [generators[index] for index in indices]) if settings.sample else BeamSearch()
            return search(decoder, state, special.start, strategy, constraints, finished)

        # PyTorch shares each product among the cores. The int8 kernels run a batch on each.
        threads = torch.get_num_threads() if int8 else 1
        batch_tokens = self._hypothesis_tokens(is_int8=bool(int8)) // max(settings.width, 3)
        max_sentences = min(batch_size or BATCH_SIZE, math.ceil(len(remaining) / threads))
        batches = [remaining[group] for group in by_length(lengths[remaining], batch_tokens, max_sentences)]
        for indices, batch_results in zip(batches, _in_threads(search_batch, batches, threads), strict=True):
            for index, hypotheses in zip(indices.tolist(), batch_results, strict=True):
                results[index] = hypotheses
        return results

    def select_decoder(
        self, lengths: np.ndarray, width: int = 1, exact: bool = True, uses_host_search: bool = False
    ) -> Decoder:
        """Returns the decoder on the device that is faster for `width` hypotheses of sentences with these lengths."""
        if not self._placement:
            return self.decoder
        is_int8 = self.precision == "int8" or (
            self.precision == "auto" and not isinstance(self.decoder, PretrainedTranslator)
        )
        return self._placement.select_decoder(lengths, width, is_int8 and not exact, uses_host_search)

    def _get_gpu_search(self, model: IncrementalTranslator, exact: bool) -> GpuSearch:
        dtype = torch.float32 if exact or self.precision == "fp32" else model.half_precision
        with self._preparing:
            if dtype not in self._gpu_searches:
                self._gpu_searches[dtype] = GpuSearch(model, self.banned, self.placeholders, dtype)
            return self._gpu_searches[dtype]

    def _hypothesis_tokens(self, is_int8: bool) -> int:
        if isinstance(self.decoder, PretrainedTranslator):
            return _PRETRAINED_HYPOTHESIS_TOKENS
        return INT8_HYPOTHESIS_TOKENS if is_int8 else _BATCH_HYPOTHESIS_TOKENS

    def score(self, sources: Sequence[Sequence[int]], targets: Sequence[Sequence[int]]) -> list[float]:
        """The exact log-probability of each target with its end token."""
        source, target = (Sequences.of(side, self.decoder.special.end) for side in (sources, targets))
        return sentence_scores(self.select_decoder(source.lengths()), source, target).tolist()

    @torch.inference_mode()
    def compute_attention(self, sources: Sequence[Sequence[int]], targets: Sequence[Sequence[int]]) -> list[np.ndarray]:
        """Each pair's weights [target + 1, source + 1], with the end tokens, averaged over heads and layers."""
        source, target = (Sequences.of(side, self.decoder.special.end) for side in (sources, targets))
        decoder = self.select_decoder(source.lengths(), exact=False)
        with self._preparing:
            decoder = decoder if is_on_gpu(decoder) else self.int8 or decoder
        weights = {}
        for indices in by_length(np.maximum(source.lengths(), target.lengths()), get_batch_tokens(decoder)):
            padded = decoder.compute_attention(batch_of(source, target, indices, decoder.special))
            for index, matrix in zip(indices.tolist(), padded, strict=True):
                weights[index] = matrix[: len(targets[index]) + 1, : len(sources[index]) + 1]
        return [weights[index] for index in range(len(sources))]

    @property
    def has_used_gpu(self) -> bool:
        return bool(self._gpu_searches) or is_on_gpu(self.decoder)


def is_on_gpu(decoder: Decoder) -> bool:
    return decoder.device.type != "cpu"


def _in_threads[T](work: Callable[[np.ndarray], T], batches: list[np.ndarray], threads: int) -> Iterable[T]:
    if threads == 1 or len(batches) == 1:
        return map(work, batches)
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, batches))
