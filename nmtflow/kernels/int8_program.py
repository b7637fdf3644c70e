"""Runs a recorded list of instructions in one call, on one thread and without the interpreter lock.

R is rows: hypotheses in a decoding step, or tokens in the encoder. Every operation works row by row or sentence by
sentence, so a sentence's result never depends on its batch.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inner, serial
from nmtflow.kernels.gru import gates, sigmoid, tanh
from nmtflow.kernels.int8_attention import BLOCK, attend, remember
from nmtflow.kernels.int8_products import HEADER, PANEL, multiply, quantise, word_count
from nmtflow.kernels.rotary import rotate_row
from nmtflow.kernels.rowwise import LOWEST
from nmtflow.kernels.simd import LANES, exp, full, head, largest, load, maximum, store, total

CELLS = ("gru", "lstm", "tanh", "irnn")
GRU, LSTM, TANH, IRNN = range(4)
OPERANDS = 4  # the result, then up to three inputs


class Operation(IntEnum):
    """An instruction is its operation, a slot and a width for each operand, and three options, named here."""

    EMBED = 0
    ADD_POSITIONS = 1
    ADD = 2
    NORM = 3  # where its gain and epsilon start
    LINEAR = 4  # where its matrix starts; 1 for a ReLU first
    COPY = 5  # from which column; to which; how many
    READ_STATE = 6  # the same
    WRITE_RESULT = 7  # the same
    WRITE_CACHE = 8  # which one; heads; size
    WRITE_MEMORY = 9  # the same
    ATTEND_TO_CACHE = 10  # which one; heads
    ATTEND_TO_MEMORY = 11  # which one; heads; where an additive attention's vector starts, or -1
    NEXT_STATE = 12  # cell
    RECUR = 13  # cell; where its state's matrix starts; 1 to read backwards
    ROTATE = 14


class Program(NamedTuple):
    instructions: Array
    matrices: Array  # packed, one after another
    vectors: Array  # likewise
    table: Array  # of embeddings
    slots: int
    widest: int  # of the operands
    most_heads: int


class Inputs(NamedTuple):
    ids: Array  # [R]
    positions: Array  # [R]
    sinusoids: Array
    turns: Array  # for rotary positions
    starts: Array  # each sentence's first row and, last, the end; only for the encoder
    states: Array  # [R, all recurrent states side by side]
    memories: Array  # a store of the source's keys and values, for each block that attends to them
    memory_rows: Array  # [R, keys]
    caches: Array  # likewise for self-attention
    cache_rows: Array
    first_row: int  # in the stores, for what this run writes
    record: Array  # [R or 0, keys] where the weights on the memories are summed


@inner
def _copy(source: Array, start: int, target: Array, to: int, count: int) -> None:
    for at in range(0, count, LANES):
        store(target, to + at, count - at, load(source, start + at, count - at))


@inner
def _copy_columns(source: Array, start: int, target: Array, to: int, count: int) -> None:
    for row in range(len(target)):
        _copy(source, row * source.shape[1] + start, target, row * target.shape[1] + to, count)


@inner
def _look_up(table: Array, ids: Array, scale: float, out: Array) -> None:
    width = out.shape[1]
    for row in range(len(out)):
        for at in range(0, width, LANES):
            store(out, row * width + at, width - at, load(table, ids[row] * width + at, width - at) * scale)


@inner
def _add(left: Array, right: Array, out: Array) -> None:
    for at in range(0, out.size, LANES):
        store(out, at, out.size - at, load(left, at, out.size - at) + load(right, at, out.size - at))


@inner
def _norm(rows: Array, gain: Array, epsilon: float, out: Array) -> None:
    width = out.shape[1]
    for row in range(len(out)):
        squares = full(rows, 0)
        for at in range(0, width, LANES):
            value = load(rows, row * width + at, width - at)
            squares += value * value
        scale = 1 / math.sqrt(total(squares) / width + epsilon)
        for at in range(0, width, LANES):
            value = load(rows, row * width + at, width - at)
            store(out, row * width + at, width - at, value * scale * load(gain, at, width - at))


@inner
def _linear(
    rows: Array, width: int, floor: float, matrices: Array, start: int, out: Array, words: Array, scales: Array
) -> None:
    zero = np.intp(0)
    quantise(rows, width, floor, words, scales)
    multiply(words, scales, zero, len(rows), width, matrices, start, out, zero, out.shape[1])


@serial
def linear(rows: Array, matrix: Array, out: Array) -> None:
    """One product on its own, for a model that is not recorded."""
    words = np.empty((len(rows), word_count(rows.shape[1])), np.int32)
    _linear(rows, rows.shape[1], -math.inf, matrix, np.intp(0), out, words, np.empty(len(rows), np.float32))


@inner
def _next_state(cell: int, given: Array, recurrent: Array, state: Array, out: Array) -> None:
    """For one row. `out` may be `state`."""
    size = len(state) // 2 if cell == LSTM else len(state)
    for at in range(0, size, LANES):
        left = size - at
        first = load(given, at, left) + load(recurrent, at, left)
        if cell == GRU:
            _, keep, new = gates(given, recurrent, at, size, left)
            output = new + keep * (load(state, at, left) - new)
        elif cell == LSTM:
            keep = sigmoid(load(given, size + at, left) + load(recurrent, size + at, left))
            new = tanh(load(given, 2 * size + at, left) + load(recurrent, 2 * size + at, left))
            show = sigmoid(load(given, 3 * size + at, left) + load(recurrent, 3 * size + at, left))
            memory = keep * load(state, size + at, left) + sigmoid(first) * new
            store(out, size + at, left, memory)
            output = show * tanh(memory)
        elif cell == TANH:
            output = tanh(first)
        else:
            output = maximum(first, 0)
        store(out, at, left, output)


@inner
def _recur(
    cell: int, given: Array, starts: Array, backwards: bool, matrices: Array, start: int, out: Array,
    states: Array, recurrent: Array, words: Array, scales: Array,
) -> None:  # fmt: skip
    size = out.shape[1]
    longest = 0
    for sentence in range(len(states)):
        longest = max(longest, starts[sentence + 1] - starts[sentence])
    for time in range(longest):
        _linear(states, size, -math.inf, matrices, start, recurrent, words, scales)
        for sentence in range(len(states)):
            if time < starts[sentence + 1] - starts[sentence]:
                row = starts[sentence + 1] - 1 - time if backwards else starts[sentence] + time
                _next_state(cell, given[row], recurrent[sentence], states[sentence], states[sentence])
                _copy(states, sentence * states.shape[1], out, row * size, size)


@serial
def run(program: Program, inputs: Inputs, work: Array, results: Array) -> None:
    """`work` has a row for each slot, with room for R rows of the widest operand."""
    rows = len(inputs.ids)
    words = np.empty((rows, word_count(program.widest)), np.int32)
    scales = np.empty(rows, np.float32)
    room = max(inputs.memory_rows.shape[1], inputs.cache_rows.shape[1]) + LANES
    query = np.empty(program.widest + program.most_heads * BLOCK, np.float32)
    places = np.empty(room, np.int64)
    scores = np.empty((program.most_heads, room), np.float32)

    no_vector = program.vectors[:0]
    no_record = inputs.record[:0]

    def operand(instruction: Array, number: int) -> Array:
        slot, width = instruction[1 + 2 * number], instruction[2 + 2 * number]
        return work[slot, : rows * width].reshape(rows, width)

    for instruction in program.instructions:
        operation = instruction[0]
        out = operand(instruction, 0)
        given = operand(instruction, 1)
        other = operand(instruction, 2)
        first, second, third = instruction[-3], instruction[-2], instruction[-1]
        width = out.shape[1]
        if operation == Operation.EMBED:
            _look_up(program.table, inputs.ids, math.sqrt(width), out)
        elif operation == Operation.ADD_POSITIONS:
            _look_up(inputs.sinusoids, inputs.positions, 1.0, out)
            _add(given, out, out)
        elif operation == Operation.ROTATE:
            for row in range(rows):
                rotate_row(given, row, inputs.turns, inputs.positions[row], 1.0, out)
        elif operation == Operation.ADD:
            _add(given, other, out)
        elif operation == Operation.NORM:
            _norm(given, program.vectors[first:], program.vectors[first + width], out)
        elif operation == Operation.LINEAR:
            _linear(given, given.shape[1], 0.0 if second else -math.inf, program.matrices, first, out, words, scales)
        elif operation == Operation.COPY:
            _copy_columns(given, first, out, second, third)
        elif operation == Operation.READ_STATE:
            _copy_columns(inputs.states, first, out, second, third)
        elif operation == Operation.WRITE_RESULT:
            _copy_columns(given, first, results, second, third)
        elif operation == Operation.WRITE_CACHE:
            remember(given, third, second, inputs.caches[first], inputs.first_row)
        elif operation == Operation.WRITE_MEMORY:
            remember(given, third, second, inputs.memories[first], inputs.first_row)
        elif operation == Operation.ATTEND_TO_CACHE:
            cache = inputs.caches[first]
            attend(given, cache, inputs.cache_rows, second, no_vector, out, no_record, query, places, scores)
        elif operation == Operation.ATTEND_TO_MEMORY:
            vector = program.vectors[third : third + width] if third >= 0 else no_vector
            memory = inputs.memories[first]
            attend(given, memory, inputs.memory_rows, second, vector, out, inputs.record, query, places, scores)
        elif operation == Operation.NEXT_STATE:
            state = operand(instruction, 3)
            for row in range(rows):
                _next_state(first, given[row], other[row], state[row], out[row])
        elif operation == Operation.RECUR:
            sentences = len(inputs.starts) - 1
            states = np.zeros((sentences, 2 * width if first == LSTM else width), np.float32)
            recurrent = np.empty((sentences, given.shape[1]), np.float32)
            _recur(
                first, given, inputs.starts, third == 1, program.matrices, second, out, states, recurrent, words, scales
            )


@inner
def _log_softmax(out: Array, row: int, count: int) -> None:
    """Of a row's first `count` columns. The others become minus infinity."""
    start = row * out.shape[1]
    peaks = full(out, LOWEST)
    for at in range(0, count, LANES):
        peaks = maximum(peaks, head(load(out, start + at, count - at), count - at, LOWEST))
    peak = largest(peaks)
    sums = full(out, 0)
    for at in range(0, count, LANES):
        sums += head(exp(load(out, start + at, count - at) - peak), count - at, 0)
    normaliser = peak + math.log(total(sums))
    for at in range(0, out.shape[1], LANES):
        value = head(load(out, start + at, count - at) - normaliser, count - at, -math.inf)
        store(out, start + at, out.shape[1] - at, value)


@serial
def output_layer(
    hidden: Array, width: int, common: Array, own: Array, own_starts: Array, sentences: Array, out: Array
) -> None:
    """Log-probabilities from the first `width` columns of `hidden`, for the tokens in `common`, then in `own`.

    Both are packed. `own_starts` gives each sentence's first panel in `own` and, last, the end.
    """
    rows = len(hidden)
    zero = np.intp(0)
    words = np.empty((rows, word_count(width)), np.int32)
    scales = np.empty(rows, np.float32)
    quantise(hidden, width, -math.inf, words, scales)
    shared = min(len(common) * PANEL, out.shape[1])
    multiply(words, scales, zero, rows, width, common, zero, out, zero, shared)
    first = zero
    while first < rows:
        sentence = sentences[first]
        end = first + 1
        while end < rows and sentences[end] == sentence:
            end += 1
        count = shared + (own_starts[sentence + 1] - own_starts[sentence]) * PANEL
        panel = own_starts[sentence] * (HEADER + word_count(width)) * PANEL
        multiply(words, scales, first, end, width, own, panel, out, shared, count)
        for row in range(first, end):
            _log_softmax(out, row, count)
        first = end
