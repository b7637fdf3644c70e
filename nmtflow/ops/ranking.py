"""Beam search's choice among all continuations. S is sentences, R hypotheses, K the beam and V the vocabulary."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmtflow.hardware import to_device
from nmtflow.ops.dispatch import get_triton_ops

MAX_TRITON_K = 16  # the kernel's time grows with k


class Choices(NamedTuple):
    """Continuations, sentence after sentence."""

    parents: np.ndarray  # the rows that they extend
    columns: np.ndarray
    scores: np.ndarray


def select_top_k(logits: Tensor, bias: Tensor, k: int, vocab_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the `k` highest `logits + bias` [R, k], their tokens [R, k], and the log-sum-exp of `logits` [R, 1].

    Columns from `vocab_size` on are padding, and their `bias` is minus infinity.
    """
    if (cuda := get_triton_ops()) and k <= MAX_TRITON_K:
        return cuda.select_top_k(logits, bias, k, vocab_size)
    values, tokens = (logits + bias)[:, :vocab_size].topk(k)
    return values.float(), tokens, logits[:, :vocab_size].float().logsumexp(1, keepdim=True)


def best_continuations(
    log_probabilities: Tensor,
    blocked: Tensor,
    sentences: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
    rivals: np.ndarray,
    margin: float,
) -> Choices:
    """Each sentence's `counts` [S] highest sums of a row's score [R] and a log-probability [R, V], best first.

    Rows belong to `sentences` [R], which ascend. Left out are columns that are `blocked` [S, V], and sums that are
    `margin` or more behind the sentence's highest or its entry in `rivals` [S].
    """
    arguments = sentences, scores, counts, rivals, margin
    if not log_probabilities.is_cpu:
        return plain_best_continuations(log_probabilities, blocked, *arguments)
    from nmtflow.kernels import ranking

    return Choices(*ranking.best_continuations(log_probabilities.contiguous().numpy(), blocked.numpy(), *arguments))


def plain_best_continuations(
    log_probabilities: Tensor,
    blocked: Tensor,
    sentences: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
    rivals: np.ndarray,
    margin: float,
) -> Choices:
    device = log_probabilities.device
    live, first_rows, groups = np.unique(sentences, return_index=True, return_inverse=True)
    ranks = np.arange(len(sentences)) - first_rows[groups]
    allowed = log_probabilities.masked_fill(blocked[to_device(sentences, device)], -torch.inf)
    steps, columns = allowed.topk(min(counts.max(), allowed.shape[1]))  # [R, K]

    width = steps.shape[1]
    table = torch.full((len(live), ranks.max() + 1, width), -torch.inf, dtype=torch.float64, device=device)
    table[to_device(groups, device), to_device(ranks, device)] = to_device(scores, device)[:, None] + steps
    best = table.flatten(1).topk(min(counts.max(), table[0].numel()))
    sums = best.values.cpu().numpy()  # [live sentences, K]
    places = best.indices.cpu().numpy()

    floors = np.maximum(sums[:, 0], rivals[live]) - margin
    kept = (np.arange(sums.shape[1]) < counts[live, None]) & (sums > floors[:, None])
    parents = (first_rows[:, None] + places // width)[kept]
    return Choices(parents, columns.cpu().numpy()[parents, places[kept] % width], sums[kept])
