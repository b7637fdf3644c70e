"""Matrix products in int8, for x86 processors. Their sums are exact, so every processor gets the same ones.

Four bytes of a row make a word, and one instruction multiplies words and adds up their four products. A packed matrix
is a run of panels, each for `PANEL` output columns: a row of first sums, of scales, of biases, then one for each word.
"""

from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numpy import ndarray as Array

from nmtflow.kernels.compiling import inner, serial
from nmtflow.kernels.simd import (
    INT,
    INTS,
    LANES,
    address_of,
    broadcast,
    call,
    constant,
    full,
    intrinsic,
    largest,
    load,
    maximum,
    store_lanes,
)


class InstructionSet(NamedTuple):
    feature: str
    tile_rows: int  # a tile's sums must fit the registers
    tile_vectors: int
    offset: int  # VNNI wants unsigned activations; the first sums take it off again


_BEST_FIRST = [
    InstructionSet("+avx512vnni", 6, 4, 128),
    InstructionSet("+avxvnni", 6, 1, 128),
    InstructionSet("+avx2", 4, 1, 0),
]
_FEATURES = (numba.config.CPU_FEATURES or codegen.get_host_cpu_features()).split(",")  # type: ignore[attr-defined]
_AVAILABLE = [candidate for candidate in _BEST_FIRST if candidate.feature in _FEATURES]
SUPPORTED = bool(_AVAILABLE)
FEATURE, TILE_ROWS, TILE_VECTORS, OFFSET = (_AVAILABLE or _BEST_FIRST)[0]
PANEL = TILE_VECTORS * LANES
FIRST_SUMS, SCALES, BIASES, HEADER = range(4)

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_HALF = ir.VectorType(INT, LANES // 2)


def _multiply_add(builder: Any, sums: Any, activations: Any, weights: Any) -> Any:
    if FEATURE == "+avx512vnni":
        return call(builder, "llvm.x86.avx512.vpdpbusd.512", INTS, sums, activations, weights)
    halves = []
    for lanes in (range(8), range(8, 16)):
        operands = [builder.shuffle_vector(whole, whole, _HALF(list(lanes))) for whole in (sums, activations, weights)]
        if FEATURE == "+avxvnni":
            halves.append(call(builder, "llvm.x86.avx512.vpdpbusd.256", _HALF, *operands))
        else:
            halves.append(_multiply_add_avx2(builder, *operands))
    return builder.shuffle_vector(*halves, INTS(list(range(LANES))))


def _multiply_add_avx2(builder: Any, sums: Any, activations: Any, weights: Any) -> Any:
    """The activations' signs move to the weights, so that no 16-bit sum of two products saturates."""
    octets = ir.VectorType(ir.IntType(8), 32)
    shorts = ir.VectorType(ir.IntType(16), 16)
    activations = builder.bitcast(activations, octets)
    magnitudes = call(builder, "llvm.abs.v32i8", octets, activations, cgutils.false_bit)
    signed = call(builder, "llvm.x86.avx2.psign.b", octets, builder.bitcast(weights, octets), activations)
    pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, magnitudes, signed)
    return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", _HALF, pairs, constant(shorts, 1)))


def _tile_of(rows: int) -> Any:
    """Multiplies that many rows of `words` from `row` on by one panel, and writes `out` from `column` on.

    Meanwhile it fetches a part of the next panel, from `ahead` on.
    """
    rows = min(rows, TILE_ROWS)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        words, scales, row, depth, packed, panel, ahead, out, column = arguments
        kinds = signature.args
        index = row.type
        words = context.make_array(kinds[0])(context, builder, words)
        scales = context.make_array(kinds[1])(context, builder, scales)
        stride = builder.extract_value(words.shape, 1)
        width = builder.extract_value(context.make_array(kinds[7])(context, builder, out).shape, 1)
        own_rows = [builder.add(row, index(number)) for number in range(rows)]

        def panel_row(number: Any) -> list[Any]:
            start = builder.add(panel, builder.mul(number, index(PANEL)))
            places = [builder.add(start, index(at)) for at in range(0, PANEL, LANES)]
            return [builder.load(address_of(context, builder, kinds[4], packed, at)[0], align=1) for at in places]

        sums = [[cgutils.alloca_once_value(builder, first) for first in panel_row(index(FIRST_SUMS))] for _ in own_rows]
        with cgutils.for_range(builder, depth) as loop:
            weights = panel_row(builder.add(loop.index, index(HEADER)))
            soon = builder.add(ahead, builder.mul(loop.index, index(LANES)))
            line = builder.bitcast(address_of(context, builder, kinds[4], packed, soon)[0], cgutils.voidptr_t)
            call(builder, "llvm.prefetch.p0", ir.VoidType(), line, INT(0), INT(2), INT(1))
            for own_row, own_sums in zip(own_rows, sums, strict=True):
                word = builder.load(builder.gep(words.data, [builder.add(builder.mul(own_row, stride), loop.index)]))
                for total, vector in zip(own_sums, weights, strict=True):
                    builder.store(_multiply_add(builder, builder.load(total), broadcast(builder, word), vector), total)

        column_scales = [builder.bitcast(bits, _FLOATS) for bits in panel_row(index(SCALES))]
        biases = [builder.bitcast(bits, _FLOATS) for bits in panel_row(index(BIASES))]
        for own_row, own_sums in zip(own_rows, sums, strict=True):
            row_scale = broadcast(builder, builder.load(builder.gep(scales.data, [own_row])))
            for number, total in enumerate(own_sums):
                scaled = builder.fmul(builder.sitofp(builder.load(total), _FLOATS), row_scale)
                result = call(builder, "llvm.fma.v16f32", _FLOATS, scaled, column_scales[number], biases[number])
                at = builder.add(column, index(number * LANES))
                address, _ = address_of(context, builder, kinds[7], out, builder.add(builder.mul(own_row, width), at))
                store_lanes(builder, result, address, builder.sub(width, at))

    @intrinsic
    def tile(
        _: Any, words: Any, scales: Any, row: Any, depth: Any, packed: Any, panel: Any, ahead: Any, out: Any, at: Any
    ) -> Any:
        index = types.intp
        return types.void(words, scales, index, index, packed, index, index, out, index), emit

    return tile


_tile_1, _tile_2, _tile_3, _tile_4, _full_tile = map(_tile_of, (1, 2, 3, 4, TILE_ROWS))


@intrinsic
def _store_bytes(_: Any, words: Any, index: Any, vector: Any) -> Any:
    """Rounds a vector to 16 bytes."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        whole = builder.fptosi(call(builder, "llvm.rint.v16f32", _FLOATS, arguments[2]), INTS)
        octets = builder.trunc(builder.add(whole, constant(INTS, OFFSET)), ir.VectorType(ir.IntType(8), LANES))
        address, _ = address_of(context, builder, words, *arguments[:2])
        builder.store(octets, builder.bitcast(address, octets.type.as_pointer()), align=1)

    return types.void(words, types.intp, vector), emit


@serial
def pack(rows: Array, chosen: Array, panels: Array) -> None:
    """Each chosen row, a header and its words, becomes a column of a panel."""
    for number, row in enumerate(chosen):
        for word in range(rows.shape[1]):
            panels[number // PANEL, word, number % PANEL] = rows[row, word]


@inner
def word_count(width: int) -> int:
    return (width + LANES - 1) // LANES * (LANES // 4)


@inner
def quantise(rows: Array, width: int, floor: float, words: Array, scales: Array) -> None:
    """The first `width` columns, raised to at least `floor`. Each row has its own scale, so no other affects it."""
    for row in range(len(rows)):
        peaks = full(rows, 1e-30)
        for column in range(0, width, LANES):
            value = maximum(load(rows, row * rows.shape[1] + column, width - column), floor)
            peaks = maximum(peaks, maximum(value, value * -1))
        scales[row] = largest(peaks) / 127
    for row in range(len(rows)):
        inverse = 1 / scales[row]
        for column in range(0, width, LANES):
            value = maximum(load(rows, row * rows.shape[1] + column, width - column), floor)
            _store_bytes(words, row * words.shape[1] + column // 4, value * inverse)


@inner
def multiply(
    words: Array, scales: Array, first_row: int, end_row: int, width: int,
    packed: Array, panel: int, out: Array, first_column: int, end_column: int,
) -> None:  # fmt: skip
    """Fills a block of `out` from quantised rows of that `width`, and the matrix that starts at `panel` in `packed`."""
    depth = word_count(width)
    for column in range(first_column, end_column, PANEL):
        next_panel = panel + (HEADER + depth) * PANEL
        row = first_row
        ahead = next_panel
        while row < end_row:
            left = end_row - row
            if left >= TILE_ROWS:
                _full_tile(words, scales, row, depth, packed, panel, ahead, out, column)
                row += TILE_ROWS
            elif left == 4:
                _tile_4(words, scales, row, depth, packed, panel, ahead, out, column)
                row += 4
            elif left >= 3:
                _tile_3(words, scales, row, depth, packed, panel, ahead, out, column)
                row += 3
            elif left == 2:
                _tile_2(words, scales, row, depth, packed, panel, ahead, out, column)
                row += 2
            else:
                _tile_1(words, scales, row, depth, packed, panel, ahead, out, column)
                row += 1
            ahead = min(ahead + depth * LANES, next_panel + depth * (PANEL - LANES))
        panel = next_panel
