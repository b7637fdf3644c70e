"""Turns a model's own `encode` and `advance` into programs, by calling them on stand-ins for tensors.

Each recordable operation of `nmtflow.ops` gets a second form here, which notes an instruction and computes nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmtflow import ops
from nmtflow.int8.matrices import QuantisedMatrix, aligned
from nmtflow.kernels.int8_program import CELLS, OPERANDS, Operation, Program
from nmtflow.models.base import EncoderDecoder, Step
from nmtflow.ops.blocks import EPSILON


@dataclass(eq=False)
class Value:
    """Stands in for a matrix with a row for each hypothesis or token."""

    recorder: Recorder
    width: int

    def to(self, precision: torch.dtype) -> Value:
        return self

    def __getitem__(self, index: tuple[Any, slice]) -> Value:
        rows, columns = index
        if rows is not ... or columns.step:
            raise TypeError("only a run of columns can be recorded")
        start, end, _ = columns.indices(self.width)
        return self.recorder.add(Operation.COPY, end - start, [self], start, 0, end - start)


@dataclass
class Store:
    """Stands in for a memory or a cache."""

    number: int
    heads: int = 1  # known once it is attended to


class Instruction(NamedTuple):
    operation: Operation
    operands: list[Value]  # the result first
    options: tuple[int, ...]


class Recorder:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.matrices: list[np.ndarray] = []
        self.vectors: list[np.ndarray] = []
        self.table = np.empty((0, 0), np.float32)
        self.most_heads = 1
        self.result_width = 0

    def add(self, operation: Operation, result: int | Value, inputs: Sequence[Value], *options: int) -> Value:
        """`result` is the width of a new value, or an earlier value to write into."""
        value = Value(self, result) if isinstance(result, int) else result
        self.instructions.append(Instruction(operation, [value, *inputs], options))
        return value

    def matrix(self, weight: Tensor, bias: Tensor | None = None) -> int:
        return _append(self.matrices, QuantisedMatrix(weight, bias).packed().ravel())

    def vector(self, values: np.ndarray) -> int:
        return _append(self.vectors, values.astype(np.float32))

    def write_results(self, values: Sequence[Any]) -> None:
        """Side by side."""
        for value in values:
            self.add(Operation.WRITE_RESULT, 0, [value], 0, self.result_width, value.width)
            self.result_width += value.width

    def program(self) -> Program:
        slots = self._slots()
        table = np.zeros((len(self.instructions), 1 + 2 * OPERANDS + 3), np.int64)
        for row, (operation, operands, options) in zip(table, self.instructions, strict=True):
            row[0] = operation
            row[1 : 1 + 2 * len(operands)] = [field for value in operands for field in (slots[value], value.width)]
            row[-3:][: len(options)] = options
        matrices = np.concatenate(self.matrices, out=aligned(sum(map(len, self.matrices)), dtype=torch.int32))
        vectors = np.concatenate([*self.vectors, np.empty(0, np.float32)])
        widest = max(value.width for value in slots)
        return Program(table, matrices, vectors, self.table, max(slots.values()) + 1, widest, self.most_heads)

    def _slots(self) -> dict[Value, int]:
        """Where each value is kept. A slot is used again as soon as it can be, so that the work stays in the cache."""
        last_use = {value: number for number, (_, operands, _) in enumerate(self.instructions) for value in operands}
        slots: dict[Value, int] = {}
        for number, (_, (result, *_), _) in enumerate(self.instructions):
            taken = {slot for value, slot in slots.items() if last_use[value] >= number}
            slots.setdefault(result, min(set(range(len(taken) + 1)) - taken))
        return slots


def _append(arrays: list[np.ndarray], array: np.ndarray) -> int:
    """Returns where it will start, once they are joined."""
    start = sum(map(len, arrays))
    arrays.append(array)
    return start


class Recording(NamedTuple):
    encoder: Program  # its results are the seeds
    seed_count: int
    step: Program  # its results are the output layer's input, then the recurrent states
    memory_count: int
    head_counts: set[int]


@torch.no_grad()
def record(model: EncoderDecoder) -> Recording:
    """Raises TypeError or AttributeError if the model uses anything but recordable operations."""
    encoder = Recorder()
    source: Any = SimpleNamespace(ids=Value(encoder, 0), positions=None, longest=0)
    encoded = model.encode(source, torch.float32)

    step = Recorder()
    memories = [Store(number) for number in range(len(encoded.memories))]
    caches = [Store(number) for number in range(model.cache_count)]
    starts = np.cumsum([model.size, *model.state_sizes]).tolist()
    states = [
        step.add(Operation.READ_STATE, size, [], start, 0, size)
        for start, size in zip(starts, model.state_sizes, strict=False)
    ]
    stand_ins: list[Any] = [Value(step, 0), None, 0, memories, None, caches, None, states]
    hidden, next_states = model.advance(Step(*stand_ins))
    step.write_results([hidden, *next_states])

    values: list[Any] = encoded.memories
    for value, memory in zip(values, memories, strict=True):
        encoder.add(Operation.WRITE_MEMORY, 0, [value], memory.number, memory.heads, model.size)
    encoder.write_results(encoded.seeds)
    head_counts = {encoder.most_heads, *(store.heads for store in memories + caches)}
    return Recording(encoder.program(), len(encoded.seeds), step.program(), len(memories), head_counts)


def _records(operation: Any) -> Callable[[Any], Any]:
    return operation.register(Value)


@_records(ops.embed)
def _embed(ids: Value, table: Tensor, is_output_layer: bool = False) -> Any:
    ids.recorder.table = table.detach().numpy()
    return ids.recorder.add(Operation.EMBED, table.shape[1], [])


@_records(ops.add_positions)
def _add_positions(rows: Value, positions: None, longest: int) -> Any:
    return rows.recorder.add(Operation.ADD_POSITIONS, rows.width, [rows])


@_records(ops.rotate)
def _rotate(projected: Value, heads: int, view: Any) -> Any:
    return projected.recorder.add(Operation.ROTATE, projected.width, [projected])


@_records(ops.join)
def _join(first: Value, *others: Value) -> Any:
    joined = Value(first.recorder, sum(part.width for part in (first, *others)))
    column = 0
    for part in (first, *others):
        first.recorder.add(Operation.COPY, joined, [part], 0, column, part.width)
        column += part.width
    return joined


@_records(ops.add_norm)
def _add_norm(branch: Value, stream: Value | None, gain: Tensor, rate: float) -> Any:
    recorder = branch.recorder
    stream = branch if stream is None else recorder.add(Operation.ADD, branch.width, [stream, branch])
    constants = recorder.vector(np.append(gain.detach().numpy(), EPSILON))
    return stream, recorder.add(Operation.NORM, stream.width, [stream], constants)


@_records(ops.linear)
def _linear(rows: Value, weight: Tensor, bias: Tensor | None = None) -> Any:
    return rows.recorder.add(Operation.LINEAR, len(weight), [rows], rows.recorder.matrix(weight, bias))


@_records(ops.feed_forward)
def _feed_forward(rows: Value, widen: Tensor, narrow: Tensor, rate: float) -> Any:
    wide = _linear(rows, widen)
    return rows.recorder.add(Operation.LINEAR, len(narrow), [wide], rows.recorder.matrix(narrow), 1)


@_records(ops.remember)
def _remember(projected: Value, cache: Store) -> Any:
    """How keys are stored depends on the heads, so writing them is left to the attention."""
    return projected, cache


@_records(ops.dot_attention)
def _dot_attention(queries: Value, memory: Any, size: int, heads: int, view: Any) -> Any:
    recorder = queries.recorder
    recorder.most_heads = max(recorder.most_heads, heads)
    if isinstance(memory, Store):
        memory.heads = heads
        return recorder.add(Operation.ATTEND_TO_MEMORY, size, [queries], memory.number, heads, -1)
    projected, cache = (memory, Store(0)) if isinstance(memory, Value) else memory  # the encoder's layers share one
    cache.heads = heads
    recorder.add(Operation.WRITE_CACHE, 0, [projected], cache.number, heads, size)
    return recorder.add(Operation.ATTEND_TO_CACHE, size, [queries], cache.number, heads)


@_records(ops.additive_attention)
def _additive_attention(queries: Value, memory: Store, vector: Tensor, view: Any) -> Any:
    start = queries.recorder.vector(vector.detach().numpy())
    return queries.recorder.add(Operation.ATTEND_TO_MEMORY, queries.width, [queries], memory.number, 1, start)


@_records(ops.next_state)
def _next_state(given: Value, recurrent: Value, state: Value, cell: str) -> Any:
    return given.recorder.add(Operation.NEXT_STATE, state.width, [given, recurrent, state], CELLS.index(cell))


@_records(ops.recur_packed)
def _recur_packed(rows: Value, weights: ops.CellWeights, packing: Any, reverse: bool = False) -> Any:
    given = _linear(rows, weights.input_weight, weights.input_bias)
    matrix = rows.recorder.matrix(weights.state_weight, weights.state_bias)
    return rows.recorder.add(Operation.RECUR, weights.size, [given], CELLS.index(weights.cell), matrix, int(reverse))
