"""Learns, without labels, to tell translations from mismatched pairs.

The corpus is a mixture: a share `noise` of mismatched pairs, and translations. Mismatched pairs can be made at will,
so a pair is `noise + (1 - noise) * exp(evidence)` times likelier to come from the corpus than from those made. Fitting
that ratio gives both the share and the evidence, which is linear in the aligner's measures.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from nmtflow.kernels.alignment import EXPLAINED, LENGTH, UNEXPLAINED

_STEPS = 100
_PENALTY = 2.0  # on the squares of the weights
_NOISE_RANGE = (1e-4, 0.9)
_LEAST_MISMATCHES = 100
_LEAST_OUTSTANDING = 0.25  # the share of pairs that must beat nine in ten mismatches
_LONG_STEMS = 18  # of both sides together
_LIKE_STRANGERS = 0.6  # the share of the noise above which it counts as shuffled


@dataclass
class Classifier:
    usual_ratio: float  # the logarithm of target stems per source stem
    short_weights: np.ndarray
    long_weights: np.ndarray
    noise: float

    @property
    def prior_odds(self) -> float:
        return float(np.log((1 - self.noise) / self.noise))

    def evidence(self, measures: np.ndarray) -> np.ndarray:
        """How much likelier each pair is as a translation than as a mismatch, in nats."""
        weights = np.where(_is_long(measures)[:, None], self.long_weights, self.short_weights)
        return np.sum(_features(measures, self.usual_ratio) * weights, axis=1)


def choose_classifier(observed: np.ndarray, neighbours: np.ndarray, strangers: np.ndarray) -> Classifier | None:
    """From the measures of a corpus's pairs, and of its sources with the next target and with any target.

    None if translations cannot be told from mismatches.
    """
    if len(strangers) < _LEAST_MISMATCHES:
        return None
    lengths = np.maximum(observed[:, :, LENGTH], 1)
    ratio = float(np.median(np.log(lengths[:, 1] / lengths[:, 0])))
    weights, noise = _fit(_features(observed, ratio), _features(strangers, ratio))
    lenient = Classifier(ratio, weights, weights, noise)
    if np.mean(lenient.evidence(observed) > np.quantile(lenient.evidence(strangers), 0.9)) < _LEAST_OUTSTANDING:
        return None

    # Neighbours share a subject, so it takes a stricter eye to find them. Short pairs are spared it: in a sorted list
    # their neighbours are nearly translations, and look better than a true pair with an idiom.
    observed, neighbours = observed[_is_long(observed)], neighbours[_is_long(neighbours)]
    if min(len(observed), len(neighbours)) < _LEAST_MISMATCHES:
        return lenient
    strict_weights, strict_noise = _fit(_features(observed, ratio), _features(neighbours, ratio))
    if noise > _LIKE_STRANGERS * strict_noise:
        return lenient
    return Classifier(ratio, weights, strict_weights, strict_noise)


def _is_long(measures: np.ndarray) -> np.ndarray:
    return measures[:, :, LENGTH].sum(axis=1) >= _LONG_STEMS


def _features(measures: np.ndarray, usual_ratio: float) -> np.ndarray:
    lengths = np.maximum(measures[:, :, LENGTH], 1).astype(np.float64)
    scale = np.sqrt(lengths.sum(axis=1))
    explained = measures[:, :, EXPLAINED].sum(axis=1)
    unexplained = measures[:, :, UNEXPLAINED].sum(axis=1)
    disproportion = np.abs(np.log(lengths[:, 1] / lengths[:, 0]) - usual_ratio)
    ones = np.ones(len(measures))
    return np.column_stack([ones, scale / 5, explained / scale, unexplained / scale, disproportion * scale])


def _fit(observed: np.ndarray, mismatched: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights and the noise. Sums avoid BLAS, whose rounding depends on the number of threads."""
    features = np.concatenate([observed, mismatched])
    is_observed = np.arange(len(features)) < len(observed)
    balance = np.log(len(observed) / len(mismatched))

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        noise, weights = values[0], values[1:]
        log_ratio = np.logaddexp(np.log(noise), np.log1p(-noise) + np.einsum("pf,f->p", features, weights))
        logits = log_ratio + balance
        loss = np.logaddexp(0, np.where(is_observed, -logits, logits)).sum() + _PENALTY * (weights[1:] ** 2).sum() / 2
        errors = expit(logits) - is_observed
        is_noise = np.exp(np.log(noise) - log_ratio)
        by_noise = (errors * (is_noise / noise - (1 - is_noise) / (1 - noise))).sum()
        by_weights = np.einsum("pf,p->f", features, errors * (1 - is_noise))
        by_weights[1:] += _PENALTY * weights[1:]
        return loss / len(features), np.append(by_noise, by_weights) / len(features)

    start = np.array([0.1, 0, 0, 1, -1, -1])
    # More that is explained, less that is not, and usual lengths can only speak for a translation.
    bounds = [_NOISE_RANGE, (None, None), (None, None), (0, None), (None, 0), (None, 0)]
    best = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options={"maxiter": _STEPS}).x
    return best[1:], float(best[0])
