"""How far a score could be off by the luck of its sentences, by resampling them (Koehn, 2004)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sacrebleu.metrics.base import Metric

RESAMPLES = 1000
SIGNIFICANCE = 0.05


@dataclass
class Estimate:
    value: float
    resampled: np.ndarray  # for sets of one size the same sentences are drawn, so that differences are paired

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, self.resampled - other.resampled)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.1f} ({low:.1f} to {high:.1f})"

    @property
    def interval(self) -> list[float]:
        """It holds 95% of the resampled values."""
        return np.quantile(self.resampled, [SIGNIFICANCE / 2, 1 - SIGNIFICANCE / 2]).round(2).tolist()

    @property
    def is_surely_positive(self) -> bool:
        return bool(np.mean(self.resampled <= 0) < SIGNIFICANCE)


def estimate_score(metric: Metric, output: Sequence[str], references: Sequence[str]) -> Estimate:
    """sacreBLEU's own resampling keeps its draws to itself, so this takes its counts for each sentence."""
    counts = np.array(metric._extract_corpus_statistics(output, [references]), np.float64)

    def score(times: np.ndarray) -> float:
        return metric._compute_score_from_stats((times @ counts).tolist()).score

    return Estimate(score(np.ones(len(counts))), np.array([score(times) for times in _draws(len(counts))]))


def estimate_count(flags: Sequence[bool]) -> Estimate:
    counted = np.array(flags, np.float64)
    return Estimate(float(counted.sum()), np.array([times @ counted for times in _draws(len(counted))]))


def _draws(count: int) -> Iterator[np.ndarray]:
    """How often each sentence is drawn."""
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.bincount(random.integers(count, size=count), minlength=count)
