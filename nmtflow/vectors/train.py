"""Word vectors from memory-mapped ids, by word2vec or by counting."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from nmtflow.errors import NmtflowError
from nmtflow.parallel import cores
from nmtflow.progress import progress
from nmtflow.tokens import EOS, RESERVED
from nmtflow.vectors.settings import VectorSettings
from nmtflow.vectors.table import WordVectors

BLOCK = 1 << 17
BREAK = -1


def train_vectors(
    texts: Sequence[np.ndarray], names: Sequence[str], settings: VectorSettings
) -> tuple[WordVectors, dict[str, Any]]:
    """One space for all the `texts`, which are flat ids. Past `max_tokens`, blocks are taken evenly from all over."""
    blocks = [text[start : start + BLOCK] for text in texts for start in range(0, len(text), BLOCK)]
    if settings.max_tokens and (most := -(-settings.max_tokens // BLOCK)) < len(blocks):
        blocks = [blocks[number * len(blocks) // most] for number in range(most)]
    counts = np.zeros(len(names), np.int64)
    for block in blocks:
        counts += np.bincount(block, minlength=len(names))
    counts[: len(RESERVED)] = 0
    ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= settings.min_count)]
    if len(ranked) < 2:
        raise NmtflowError(f"fewer than two words occur {settings.min_count} times: lower word2vec.min_count")
    rows_of = np.full(len(names), BREAK)
    rows_of[ranked] = np.arange(len(ranked))
    report: dict[str, Any] = {"words": len(ranked), "tokens": int(counts[ranked].sum())}
    if settings.method == "counts":
        from nmtflow.vectors.counting import count_vectors

        matrix = count_vectors(blocks, rows_of, settings)
    else:
        matrix, report["epoch_losses"] = _word2vec(blocks, rows_of, counts, ranked, settings)
    return WordVectors([names[number] for number in ranked], matrix), report


def _aligned_table(rows: int, size: int) -> np.ndarray:
    """Zeros whose rows fill whole cache lines."""
    width = size + -size % 16
    memory = np.zeros(rows * width + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][: rows * width].reshape(rows, width)


def _word2vec(
    blocks: list[np.ndarray], rows_of: np.ndarray, counts: np.ndarray, ranked: np.ndarray, settings: VectorSettings
) -> tuple[np.ndarray, list[float]]:
    from nmtflow.kernels.word2vec import train_span

    random, size = np.random.default_rng(settings.seed), settings.size
    keep = np.zeros(len(counts), np.float32)
    usual = (settings.sample or 1) * counts[ranked].sum() / counts[ranked]
    keep[ranked], keep[EOS] = np.sqrt(usual) + usual, 1
    shares = np.cumsum(counts[ranked] ** 0.75)
    slots = np.diff(np.round(shares / shares[-1] * max(1 << 21, 16 * len(ranked))), prepend=0).astype(np.int64)
    noise = random.permutation(np.repeat(np.arange(len(ranked), dtype=np.int32), slots))
    inputs, outputs = _aligned_table(len(ranked), size), _aligned_table(len(ranked), size)
    inputs[:, :size] = (random.random((len(ranked), size), np.float32) * 2 - 1) / size

    rates = np.linspace(settings.learning_rate, settings.learning_rate * 0.004, settings.epochs * len(blocks) + 1)
    seeds = random.integers(1 << 62, size=len(rates))
    shape = settings.window, settings.negatives, settings.method == "cbow"

    def learn(turn: int, block: int) -> tuple[float, int]:
        return train_span(
            blocks[block], rows_of, keep, noise, inputs, outputs, *shape, *rates[turn : turn + 2], seeds[turn]
        )

    losses = []
    with ThreadPoolExecutor(settings.threads or cores()) as pool, progress("word2vec") as show:
        for epoch in range(settings.epochs):
            sums = np.zeros(2)
            turns = range(epoch * len(blocks), (epoch + 1) * len(blocks))
            for turn, result in zip(turns, pool.map(learn, turns, random.permutation(len(blocks))), strict=True):
                sums += result
                show((turn + 1) / (len(rates) - 1), f"epoch {epoch + 1}")
            losses.append(round(sums[0] / max(sums[1], 1), 5))
    if not np.isfinite(inputs).all():
        raise NmtflowError(f"word2vec diverged: lower its learning_rate ({settings.learning_rate})")
    return inputs[:, :size], losses
