"""word2vec with negative sampling (Mikolov et al., 2013).

The words of a window share their negatives (Ji et al., 2016), so a window's update is a small matrix product.
Rows are padded to whole vectors. Outputs are taken six at a time, which fits the registers.
"""

import numpy as np
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inner, serial
from nmtflow.kernels.simd import LANES, exp, full, head, load, maximum, prefetch, repeat, store, total
from nmtflow.kernels.simd import where_positive as where

GROUP = 6
SLOTS = 8  # lanes that each input's scores take
SPAN = 8192  # tokens that are subsampled and then learned from in one go
BREAK = -1


@inner
def learn(
    inputs: Array, rows: Array, count: int, outputs: Array, group: Array, signs: Array, rate: float, scores: Array
) -> float:
    """One SGD step for `count` input rows against a group of outputs; returns the summed logistic loss.

    `signs` is 1 for the true word, -1 for a negative and 0 for an unused slot, twice over to fill a vector.
    """
    width = inputs.shape[1]
    a0, a1, a2 = group[0] * width, group[1] * width, group[2] * width
    a3, a4, a5 = group[3] * width, group[4] * width, group[5] * width
    for item in range(count):
        s0 = s1 = s2 = s3 = s4 = s5 = full(inputs, 0)
        row = rows[item] * width
        for at in range(0, width, LANES):
            x = load(inputs, row + at, LANES)
            s0 += x * load(outputs, a0 + at, LANES)
            s1 += x * load(outputs, a1 + at, LANES)
            s2 += x * load(outputs, a2 + at, LANES)
            s3 += x * load(outputs, a3 + at, LANES)
            s4 += x * load(outputs, a4 + at, LANES)
            s5 += x * load(outputs, a5 + at, LANES)
        for slot, products in enumerate((s0, s1, s2, s3, s4, s5)):
            scores[np.uintp(item * SLOTS + slot)] = total(products)

    sign, zero, losses = load(signs, 0, LANES), full(inputs, 0), full(inputs, 0)
    for at in range(0, count * SLOTS, LANES):
        error = zero - load(scores, at, LANES) * sign  # positive where the model is wrong
        small = exp(zero - maximum(error, zero - error))
        lesser = small / (small + 1)
        store(scores, at, LANES, (lesser + where(error, full(inputs, 1) - lesser * 2)) * sign * rate)
        ratio = small / (small + 2)  # log(1 + small) by its series in this ratio
        square = ratio * ratio
        softplus = maximum(error, zero) + ratio * (square * (square * (square * (2 / 7) + 2 / 5) + 2 / 3) + 2)
        losses += head(softplus * sign * sign, count * SLOTS - at, 0)

    for at in range(0, width, LANES):
        y0, y1, y2 = load(outputs, a0 + at, LANES), load(outputs, a1 + at, LANES), load(outputs, a2 + at, LANES)
        y3, y4, y5 = load(outputs, a3 + at, LANES), load(outputs, a4 + at, LANES), load(outputs, a5 + at, LANES)
        d0 = d1 = d2 = d3 = d4 = d5 = zero
        for item in range(count):
            place, first = rows[item] * width + at, item * SLOTS
            g0, g1, g2 = repeat(scores, first), repeat(scores, first + 1), repeat(scores, first + 2)
            g3, g4, g5 = repeat(scores, first + 3), repeat(scores, first + 4), repeat(scores, first + 5)
            x = load(inputs, place, LANES)
            store(inputs, place, LANES, x + g0 * y0 + g1 * y1 + g2 * y2 + g3 * y3 + g4 * y4 + g5 * y5)
            d0, d1, d2, d3, d4, d5 = d0 + g0 * x, d1 + g1 * x, d2 + g2 * x, d3 + g3 * x, d4 + g4 * x, d5 + g5 * x
        for start, change in ((a0, d0), (a1, d1), (a2, d2), (a3, d3), (a4, d4), (a5, d5)):
            store(outputs, start + at, LANES, load(outputs, start + at, LANES) + change)
    return total(losses)


@inner
def _next(state: int) -> int:
    return state * 6364136223846793005 + 1442695040888963407


@inner
def _uniform(state: int) -> float:
    return ((state >> 40) & 0xFFFFFF) / 16777216


@inner
def _fetch(table: Array, row: int) -> None:
    for at in range(0, table.shape[1], LANES):
        prefetch(table, row * table.shape[1] + at)


@inner
def _add(target: Array, row: int, source: Array, other: int, scale: float) -> None:
    width = target.shape[1]
    for at in range(0, width, LANES):
        added = load(source, other * width + at, LANES) * scale
        store(target, row * width + at, LANES, load(target, row * width + at, LANES) + added)


@serial
def train_span(
    ids: Array, rows_of: Array, keep: Array, noise: Array, inputs: Array, outputs: Array,
    window: int, negatives: int, cbow: bool, first_rate: float, last_rate: float, state: int,
) -> tuple[float, int]:  # fmt: skip
    """Learn from `ids`; return the summed loss and the number of predictions.

    `rows_of` and `keep` give each id's row (BREAK ends a sentence) and chance to be kept. `noise` is a shuffled
    table of rows, read in order so that they can be fetched ahead.
    """
    words, context, group = np.empty(SPAN, np.int64), np.empty(2 * window, np.int64), np.zeros(GROUP, np.int64)
    signs, scores = np.zeros(LANES, np.float32), np.zeros(2 * window * SLOTS + LANES, np.float32)
    mean, only = np.zeros((2, inputs.shape[1]), np.float32), np.zeros(1, np.int64)
    loss, predictions = 0.0, 0
    for start in range(0, len(ids), SPAN):
        rate, length = first_rate + (last_rate - first_rate) * start / len(ids), 0
        for position in range(start, min(start + SPAN, len(ids))):
            state = _next(state)
            words[length] = rows_of[ids[position]]
            length += _uniform(state) < keep[ids[position]]
        state = _next(state)
        drawn = int(_uniform(state) * (len(noise) - (SPAN + 1) * negatives))
        opening = closing = 0
        for centre in range(length):
            word = words[centre]
            if word == BREAK:
                opening = centre + 1
                continue
            while closing <= centre or (closing < length and words[closing] != BREAK):
                closing += 1
            state = _next(state)
            reach, count = 1 + int(_uniform(state) * window), 0
            for position in range(max(opening, centre - reach), min(closing, centre + reach + 1)):
                if position != centre:
                    context[count] = words[position]
                    count += 1
            if not count:
                continue
            for ahead in range(negatives):
                _fetch(outputs, noise[drawn + negatives + ahead])
            _fetch(outputs, max(0, words[min(centre + 1, length - 1)]))
            _fetch(inputs, max(0, words[min(centre + window + 1, length - 1)]))
            if cbow:
                mean[0] = 0
                for item in range(count):
                    _add(mean, 0, inputs, context[item], 1 / count)
                mean[1] = mean[0]
            for first in range(0, negatives + 1, GROUP):
                for slot in range(GROUP):
                    place = first + slot
                    group[slot] = noise[drawn + place - 1] if 0 < place <= negatives else word
                    signs[slot] = signs[SLOTS + slot] = 1 if place == 0 else 0 if group[slot] == word else -1
                if cbow:
                    loss += learn(mean, only, len(only), outputs, group, signs, rate, scores)
                else:
                    loss += learn(inputs, context, count, outputs, group, signs, rate, scores)
            if cbow:
                _add(mean, 0, mean, 1, -1.0)
                for item in range(count):
                    _add(inputs, context[item], mean, 0, 1.0)
            drawn += negatives
            predictions += 1 if cbow else count
    return loss, predictions
