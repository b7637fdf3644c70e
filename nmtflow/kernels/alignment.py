"""IBM model 1 with a diagonal prior (Dyer et al. 2013, "A Simple, Fast, and Effective Reparameterization"), both ways.

FORWARD explains each target word by the source words, and BACKWARD the reverse. In either direction

    p(word | given) = (count(given, word) + spare(given) * frequency(word)) / total(given)

so a word that was rarely seen, or whose counts were pruned, predicts no more than word frequencies do.

A model is a tuple: a hash table of CELLs, a Bloom filter of its keys, the source's words, the target's words, and the
count that equal ids start with. A pair of S source and T target words is worked on as an array [direction, S, T].
"""

import numpy as np
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inner, serial

Side = tuple[Array, Array]  # the ids and offsets of sentences
Model = tuple[Array, Array, Array, Array, np.float32]

CELL = np.dtype([("key", "<i8"), ("forward", "<f4"), ("backward", "<f4")])  # a key of 0 marks a free row
FORWARD, BACKWARD = 0, 1
FREQUENCY, TOTAL, SPARE = 0, 1, 2  # the columns of a side's words
LENGTH, EXPLAINED, UNEXPLAINED = 0, 1, 2  # the measures of one side of a pair
MOST_TOKENS = 250  # of one sentence
SMOOTHING = 2.0  # occurrences that every word is taken to have had with words drawn by frequency
TENSION = 3.0  # how strongly links keep to the diagonal
UNLINKED = np.float32(0.08)  # the prior share of words that translate nothing
NO_LINK = -1
LEAST_COUNTED = 0.02  # a less likely link gets no cell


@inner
def _key(source: int, target: int) -> int:
    return ((np.int64(source) + 1) << 32) | np.int64(target)  # type: ignore[return-value]


@inner
def _home(rows: int, key: int) -> tuple[int, int]:
    """The row where the search for a key starts, and its bit in that row's byte of the filter."""
    mixed = key * 0x2545F4914F6CDD1D
    return (mixed >> 36) & (rows - 1), (mixed >> 33) & 7


@inner
def _row(table: Array, key: int) -> int:
    row, _ = _home(len(table), key)
    while table[row].key != key and table[row].key != 0:
        row = (row + 1) & (len(table) - 1)
    return row


@serial
def fill(table: Array, filter_: Array, sources: Array, targets: Array, counts: Array) -> None:
    for entry in range(len(sources)):
        key = _key(sources[entry], targets[entry])
        home, bit = _home(len(table), key)
        filter_[home] |= 1 << bit
        cell = table[_row(table, key)]
        cell.key = key
        cell.forward = counts[entry, FORWARD]
        cell.backward = counts[entry, BACKWARD]


@serial
def look_up(model: Model, source: Array, target: Array) -> Array:
    """The counts of every source word with every target word.

    Most have none. The filter fits the cache and sorts these out without a branch, which is four times as fast.
    """
    table, filter_, _, _, same_count = model
    size = len(source) * len(target)
    counts = np.empty((2, size), np.float32)
    keys, places = np.empty(size + 1, np.int64), np.empty(size + 1, np.uint32)
    found = place = np.uint64(0)
    for source_word in source:
        for target_word in target:
            counts[FORWARD, place] = counts[BACKWARD, place] = same_count if source_word == target_word else 0
            keys[found], places[found] = _key(source_word, target_word), place
            home, bit = _home(len(table), keys[found])
            found += np.uint64((filter_[np.uint64(home)] >> bit) & 1)
            place += np.uint64(1)
    for candidate in range(found):
        cell = table[_row(table, keys[candidate])]
        counts[FORWARD, places[candidate]] += cell.forward
        counts[BACKWARD, places[candidate]] += cell.backward
    return counts.reshape(2, len(source), len(target))


@serial
def gather(words: Array, sentence: Array) -> Array:
    """[column, position] for the words of one sentence."""
    gathered = np.empty((3, len(sentence)), np.float32)
    for position in range(len(sentence)):
        for column in range(3):
            gathered[column, position] = words[sentence[position], column]
    return gathered


@serial
def weigh(cells: Array, source_words: Array, target_words: Array) -> tuple[Array, Array]:
    """Turn counts, in place, into each link's posterior.

    Returns how many times likelier each source word and each target word is, given the other side, than by frequency.
    """
    _, rows, columns = cells.shape
    # exp(-tension * |a - b|) is the lesser of exp(tension * a) / exp(tension * b) and its inverse.
    rising = np.exp((np.arange(columns) + 0.5) * (TENSION / columns)).astype(np.float32)
    falling = 1 / rising
    column_scale = 1 / target_words[TOTAL]
    column_prior = np.zeros(columns, np.float32)
    column_sum = np.zeros(columns, np.float32)
    source_gain = np.empty(rows, np.float32)
    for i in range(rows):
        row_rising = np.float32(np.exp((i + 0.5) * TENSION / rows))
        row_falling = np.float32(1) / row_rising
        frequency, spare = source_words[FREQUENCY, i], source_words[SPARE, i]
        row_scale = np.float32(1) / source_words[TOTAL, i]
        row_prior, row_sum = np.float32(0), np.float32(0)
        for j in range(columns):
            prior = min(row_rising * falling[j], row_falling * rising[j])
            forward = prior * (cells[FORWARD, i, j] + spare * target_words[FREQUENCY, j]) * row_scale
            backward = prior * (cells[BACKWARD, i, j] + target_words[SPARE, j] * frequency) * column_scale[j]
            cells[FORWARD, i, j], cells[BACKWARD, i, j] = forward, backward
            column_prior[j] += prior
            column_sum[j] += forward
            row_prior += prior
            row_sum += backward
        linked = (np.float32(1) - UNLINKED) / row_prior
        likelihood = UNLINKED * frequency + linked * row_sum
        source_gain[i] = likelihood / frequency
        for j in range(columns):
            cells[BACKWARD, i, j] *= linked / likelihood
    column_linked = (np.float32(1) - UNLINKED) / column_prior
    column_likelihood = UNLINKED * target_words[FREQUENCY] + column_linked * column_sum
    column_linked /= column_likelihood
    for i in range(rows):
        for j in range(columns):
            cells[FORWARD, i, j] *= column_linked[j]
    return source_gain, column_likelihood / target_words[FREQUENCY]


@serial
def posteriors(model: Model, source: Array, target: Array) -> Array:
    cells = look_up(model, source, target)
    weigh(cells, gather(model[2], source), gather(model[3], target))
    return cells


@serial
def sentence(side: Side, number: int) -> Array:
    """From ids and offsets, without the id that ends it."""
    ids, offsets = side
    return ids[offsets[number] : offsets[number + 1] - 1]


@serial
def count_links(model: Model, sources: Side, targets: Side, table: Array, totals: tuple[Array, Array]) -> None:
    """The E step: add each pair's expected links to an empty `table`, and to each side's totals."""
    room = len(table) * 3 // 4
    for number in range(len(sources[1]) - 1):
        source, target = sentence(sources, number), sentence(targets, number)
        cells = posteriors(model, source, target)
        least = min(LEAST_COUNTED, 1 / max(len(source), len(target)))
        for i in range(len(source)):
            for j in range(len(target)):
                forward, backward = cells[FORWARD, i, j], cells[BACKWARD, i, j]
                totals[0][source[i]] += forward
                totals[1][target[j]] += backward
                if max(forward, backward) < least:
                    continue
                key = _key(source[i], target[j])
                cell = table[_row(table, key)]
                if cell.key == 0:
                    if room == 0:
                        continue
                    cell.key = key
                    room -= 1
                cell.forward += forward
                cell.backward += backward


@serial
def confident_links(model: Model, sources: Array, targets: Array, lengths: Array, least: float) -> Array:
    """For padded pairs: the target position that both directions give each source position, or NO_LINK."""
    links = np.full(sources.shape, NO_LINK, np.int64)
    for pair in range(len(sources)):
        rows, columns = lengths[0, pair], lengths[1, pair]
        if rows == 0 or columns == 0:
            continue
        cells = posteriors(model, sources[pair, :rows], targets[pair, :columns])
        for i in range(rows):
            j = np.argmax(cells[BACKWARD, i])
            if min(cells[FORWARD, i, j], cells[BACKWARD, i, j]) > least:
                links[pair, i] = j
    return links


@serial
def _measure(model: Model, source: Array, target: Array, measures: Array) -> None:
    """Fill `measures`, which is [side, measure]."""
    longest = max(len(source), len(target))
    if longest > MOST_TOKENS:  # the same share of both sides
        source, target = source[: len(source) * MOST_TOKENS // longest], target[: len(target) * MOST_TOKENS // longest]
    if len(source) == 0 or len(target) == 0:
        return
    words = gather(model[2], source), gather(model[3], target)
    gains = weigh(look_up(model, source, target), words[0], words[1])
    for side in range(2):
        measures[side, LENGTH] = len(gains[side])
        for position in range(len(gains[side])):
            surprise = np.log(gains[side][position])
            if surprise > 0:
                measures[side, EXPLAINED] += surprise
            else:  # says little about a word that was hardly seen
                seen = max(words[side][TOTAL, position] - SMOOTHING, 0)
                measures[side, UNEXPLAINED] -= surprise * seen / (seen + SMOOTHING)


@serial
def measure_pairs(model: Model, sources: Side, targets: Side, pairs: Array) -> Array:
    """[pair, side, measure]: how well each side is explained by the other, in nats. `pairs` numbers the sentences."""
    measures = np.zeros((len(pairs), 2, 3), np.float32)
    for number in range(len(pairs)):
        _measure(model, sentence(sources, pairs[number, 0]), sentence(targets, pairs[number, 1]), measures[number])
    return measures
