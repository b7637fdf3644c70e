"""A table from words to their ids, for encoding text at the speed of reading it.

A word is known by a 64-bit hash. A row of `table` is that hash and a span; a span is an offset into a pool of
ids, shifted left by SPAN_BITS, plus a count. A hash of 0 marks a free row.
"""

import numpy as np
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inner, serial

SPAN_BITS = 24
COUNT_MASK = (1 << SPAN_BITS) - 1
UNKNOWN = -1
SPACE = ord(" ")


@inner
def _row(table: Array, key: int) -> int:
    row = (key >> 32) & (len(table) - 1)
    while table[row, 0] != key and table[row, 0] != 0:
        row = (row + 1) & (len(table) - 1)
    return row


@serial
def look_up(text: Array, table: Array) -> tuple[Array, Array, Array]:
    """For text whose words and line ends are each followed by a space: every word's span, or UNKNOWN; and the
    unknown words' hashes and text."""
    keys, ends, count, key = np.empty(len(text), np.int64), np.empty(len(text) + 1, np.int32), 0, 1
    ends[0] = -1
    for position, byte in enumerate(text):  # without branches, which would be mispredicted at every word
        keys[count], ends[count + 1] = key, position
        count += byte == SPACE
        key = 1 if byte == SPACE else ((key ^ (key >> 29)) + byte) * 0x2545F4914F6CDD1D
    spans, missing, unknown, size = np.empty(count, np.int64), np.empty(len(text), np.uint8), 0, 0
    for word in range(count):
        key = keys[word] | 1
        row = _row(table, key)
        spans[word] = table[row, 1] if table[row, 0] == key else UNKNOWN
        if spans[word] == UNKNOWN:
            keys[unknown] = key
            unknown += 1
            for position in range(ends[word] + 1, ends[word + 1] + 1):
                missing[size] = text[position]
                size += 1
    return spans, keys[:unknown], missing[:size]


@serial
def spell_out(spans: Array, pool: Array, new_counts: Array, new_ids: Array) -> Array:
    """All the ids. The unknown words' come, in order, from `new_ids`."""
    size = len(new_ids)
    for span in spans:
        size += 0 if span == UNKNOWN else span & COUNT_MASK
    ids, written, unknown, used = np.empty(size, pool.dtype), 0, 0, 0
    for span in spans:
        if span == UNKNOWN:
            for offset in range(new_counts[unknown]):
                ids[written + offset] = new_ids[used + offset]
            written, used, unknown = written + new_counts[unknown], used + new_counts[unknown], unknown + 1
        else:
            for offset in range(span & COUNT_MASK):
                ids[written + offset] = pool[(span >> SPAN_BITS) + offset]
            written += span & COUNT_MASK
    return ids


@serial
def remember(table: Array, pool: Array, filled: Array, keys: Array, counts: Array, ids: Array) -> None:
    """Add words while there is room. `filled` holds how many rows and how much of the pool are in use."""
    start = 0
    for word, key in enumerate(keys):
        row, count = _row(table, key), counts[word]
        if table[row, 0] == 0 and 2 * filled[0] < len(table) and filled[1] + count <= len(pool):
            for offset in range(count):
                pool[filled[1] + offset] = ids[start + offset]
            table[row, 1] = (filled[1] << SPAN_BITS) + count
            table[row, 0] = key
            filled[0] += 1
            filled[1] += count
        start += count
