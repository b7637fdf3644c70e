"""Beam search's choice among all continuations; `nmtflow.ops.ranking` says what the arguments are."""

import heapq
import math

import numpy as np
from numpy import ndarray as Array

from nmtflow.kernels.compiling import serial
from nmtflow.kernels.simd import LANES, any_above, load

_ROUNDING = 1e-2  # vectors are compared in fp32, and sums in fp64


@serial
def best_continuations(
    log_probabilities: Array, blocked: Array, sentences: Array, scores: Array,
    counts: Array, rivals: Array, margin: float,
) -> tuple[Array, Array, Array]:  # fmt: skip
    rows, size = log_probabilities.shape
    parents = np.empty(counts.sum(), np.int64)
    columns = np.empty_like(parents)
    sums = np.empty(len(parents))
    chosen = 0
    heap = [(0.0, 0)]  # sums, and places counted backwards so that the earlier wins a tie; the worst is on top
    row = 0
    while row < rows:
        sentence = sentences[row]
        heap.clear()
        floor = rivals[sentence] - margin
        bar = floor  # to enter the heap
        while row < rows and sentences[row] == sentence:
            for start in range(0, size, LANES):
                vector = load(log_probabilities, row * size + start, size - start)
                if not any_above(vector, bar - scores[row] - _ROUNDING):
                    continue
                for column in range(start, min(start + LANES, size)):
                    candidate = scores[row] + log_probabilities[row, column]
                    if candidate > bar and not blocked[sentence, column]:
                        heapq.heappush(heap, (candidate, -(row * size + column)))
                        if len(heap) > counts[sentence]:
                            heapq.heappop(heap)
                        floor = max(floor, candidate - margin)
                        bar = max(floor, heap[0][0] if len(heap) == counts[sentence] else -math.inf)
            row += 1
        while heap and heap[0][0] <= floor:
            heapq.heappop(heap)
        chosen += len(heap)
        for rank in range(len(heap)):
            at = chosen - 1 - rank
            sums[at], place = heapq.heappop(heap)
            parents[at], columns[at] = divmod(-place, size)
    return parents[:chosen], columns[:chosen], sums[:chosen]
