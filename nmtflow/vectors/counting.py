"""Co-occurrence counts, optionally as PPMI, reduced by truncated SVD (Levy, Goldberg and Dagan, 2015)."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

from nmtflow.errors import NmtflowError
from nmtflow.tokens import EOS
from nmtflow.vectors.settings import VectorSettings


def cooccurrences(blocks: list[np.ndarray], rows_of: np.ndarray, window: int) -> sparse.csr_array:
    """How often two words are within `window` of each other in a sentence."""
    shape, parts = (rows_of.max() + 1,) * 2, list[sparse.csr_array]()
    for block in blocks:
        rows, sentences = rows_of[block], np.cumsum(block == EOS)
        rows, sentences = rows[rows >= 0].astype(np.int32), sentences[rows >= 0]
        near = [np.flatnonzero(sentences[gap:] == sentences[:-gap]) for gap in range(1, window + 1)]
        left, right = rows[np.concatenate(near)], rows[np.concatenate([at + gap for gap, at in enumerate(near, 1)])]
        part = sparse.csr_array((np.ones(len(left)), (left, right)), shape)
        while parts and parts[-1].nnz <= 2 * part.nnz:  # adding like to like keeps the work near linear
            part += parts.pop()
        parts.append(part)
    counts = sum(parts[1:], parts[0])
    return counts + counts.T


def count_vectors(blocks: list[np.ndarray], rows_of: np.ndarray, settings: VectorSettings) -> np.ndarray:
    matrix = cooccurrences(blocks, rows_of, settings.window).tocoo()
    if settings.ppmi:
        totals = matrix.sum(1)
        contexts = totals**0.75 / max((totals**0.75).sum(), 1)
        matrix.data = np.maximum(np.log(matrix.data / totals[matrix.row] / contexts[matrix.col]), 0)
        matrix.eliminate_zeros()
    if not matrix.nnz:
        raise NmtflowError("no two words occur together in a line")
    if matrix.shape[0] <= 4 * settings.size:
        left, values, _ = np.linalg.svd(matrix.toarray())
    else:
        left, values, _ = svds(matrix.tocsr().astype(np.float32), settings.size, tol=1e-3, rng=settings.seed)
    order = np.argsort(-values)[: settings.size]
    vectors = (left[:, order] * np.sqrt(values[order])).astype(np.float32)
    return np.pad(vectors, ((0, 0), (0, settings.size - len(order))))
