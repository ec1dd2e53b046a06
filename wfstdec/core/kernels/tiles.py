"""The innermost loop of a matrix product on x86: a tile of the result, summed in registers.

A panel holds the weights of a tile's outputs as (depth, outputs) 32-bit words. A word has one
output's weights for one input in float32, for two in bfloat16, or for four in int8.
LLVM would not find these loops by itself, so they are written on its vector types.
"""

import ctypes
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from wfstdec.core.kernels.jobs import HEADER
from wfstdec.core.kernels.vectors import broadcast, call, load, prefetch, store

_BYTE = ir.IntType(8)
_WORD = ir.IntType(32)
_ADDRESS = ir.IntType(64)
_FLOAT = ir.FloatType()
CACHE_LINE = 64
# The heights of tiles. A short one is for the last rows, or a single sentence's beam.
TALL = 6
SHORT = 4
# Weights are prefetched this many bytes before they are used.
_LOOK_AHEAD = 2048


class InstructionSet(NamedTuple):
    lanes: int  # words in a vector
    vectors: int  # across a tile, so that six rows of sums nearly fill the registers
    has_vnni: bool  # whether one instruction multiplies four pairs of bytes and adds them up

    @property
    def panel_width(self) -> int:
        return self.lanes * self.vectors

    @property
    def levels(self) -> int:
        """An input's highest code. Without VNNI, sums of two products saturate at 16 bits."""
        return 255 if self.has_vnni else 127


INSTRUCTION_SETS = {
    "avx512vnni": InstructionSet(16, 4, True),
    "avx512bw": InstructionSet(16, 4, False),
    "avxvnni": InstructionSet(8, 2, True),
    "avx2": InstructionSet(8, 2, False),
}


class ProductJob(ctypes.Structure):
    """One product, as its threads see it. Arrays are addresses, and 0 stands for none."""

    _fields_ = (
        *HEADER,
        ("panels", ctypes.c_int64),
        ("depth", ctypes.c_int64),
        ("inputs", ctypes.c_int64),
        ("outputs", ctypes.c_int64),
        ("bias", ctypes.c_int64),  # (O,)
        ("scales", ctypes.c_int64),  # (O,): what an int8 weight of 1 stands for
        ("sums", ctypes.c_int64),  # (O,): of each output's scaled weights
        ("states", ctypes.c_int64),  # (N, I)
        ("products", ctypes.c_int64),  # (N, O)
        ("residual", ctypes.c_int64),  # (N, O)
        ("norm_gains", ctypes.c_int64),  # (I,)
        ("norm_bias", ctypes.c_int64),  # (I,)
        ("norm_epsilon", ctypes.c_float),
        ("floor", ctypes.c_float),  # 0 for a ReLU
    )


class Tile(NamedTuple):
    """The arguments of `multiply_tile`. An array is given by its address."""

    job: Any
    first_row: Any  # in the result
    first_column: Any
    rows: Any  # the tile's inputs: floats, or codes in int8
    row_bytes: Any
    grids: Any  # in int8, each row's step and lowest value
    panel: Any
    widened: Any  # where a tall tile of bfloat16 leaves its panel in float32
    upcoming: Any  # weights to prefetch meanwhile
    upcoming_stride: Any


@intrinsic(prefer_literal=True)
def multiply_tile(typing: Any, instructions: Any, storage: Any, height: Any, tile: Any) -> Any:
    """Computes and writes a `Tile` of `height` rows, from a panel in that `storage`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = _TileWriter(
            builder,
            INSTRUCTION_SETS[instructions.literal_value],
            storage.literal_value,
            height.literal_value,
            Tile(*cgutils.unpack_tuple(builder, arguments[3])),
        )
        code.accumulate()
        code.write()
        return context.get_dummy_value()

    return types.void(instructions, storage, height, tile), generate


class _TileWriter:
    """Writes the code of one tile. Its Python loops are unrolled in that code."""

    def __init__(
        self, builder: Any, instructions: InstructionSet, storage: str, height: int, tile: Tile
    ) -> None:
        self._builder = builder
        self._instructions = instructions
        self._storage = storage
        self._height = height
        self._tile = tile
        self._floats = ir.VectorType(_FLOAT, instructions.lanes)
        self._words = ir.VectorType(_WORD, instructions.lanes)
        # Where each vector starts, in bytes from the tile's left edge.
        self._vector_starts = range(0, 4 * instructions.panel_width, 4 * instructions.lanes)
        zeros = self._words(None) if storage == "int8" else self._floats(None)
        self._sums = [
            [cgutils.alloca_once_value(builder, zeros) for _ in self._vector_starts]
            for _ in range(height)
        ]

    def accumulate(self) -> None:
        """Emits the loop over the panel's depth, which leaves the products in the sums."""
        builder = self._builder
        tile = self._tile
        starts = [self._offset(tile.rows, row, tile.row_bytes) for row in range(self._height)]
        # LLVM would work each start out again from the last one, at every turn of the loop.
        starts = [self._opaque(start) for start in starts]
        panel_bytes = self._vector_starts.stop
        words = builder.lshr(tile.row_bytes, _ADDRESS(3 if self._storage == "bfloat16" else 2))
        with cgutils.for_range(builder, words) as loop:
            weights = self._offset(tile.panel, loop.index, panel_bytes)
            upcoming = self._offset(tile.upcoming, loop.index, tile.upcoming_stride)
            prefetch(builder, upcoming, cache_level=2)
            for line in range(0, panel_bytes, CACHE_LINE):
                prefetch(builder, self._offset(weights, _LOOK_AHEAD + line), cache_level=1)
            if self._storage != "bfloat16":
                kind = self._words if self._storage == "int8" else self._floats
                self._add_products(starts, loop.index, self._load_across(weights, kind))
            else:
                for half in range(2):
                    index = self._offset(_ADDRESS(half), loop.index, 2)
                    vectors = self._widen(weights, half)
                    if self._height == TALL:
                        self._store_across(vectors, self._offset(tile.widened, index, panel_bytes))
                    self._add_products(starts, index, vectors)

    def write(self) -> None:
        """Emits the bias, the ReLU, the residual and the store, for each row that exists."""
        builder = self._builder
        first_column = self._tile.first_column
        bias = self._load_outputs("bias")
        floor = self._broadcast(self._field("floor", _FLOAT))
        residual = self._field("residual")
        products = self._field("products")
        outputs = self._field("outputs")
        count = self._field("count")
        for row, cells in enumerate(self._sums):
            number = self._offset(self._tile.first_row, row)
            first_cell = self._offset(first_column, number, outputs)
            with builder.if_then(builder.icmp_signed("<", number, count), likely=True):
                values = [builder.load(cell) for cell in cells]
                if self._storage == "int8":
                    values = self._dequantise(values, self._offset(self._tile.grids, row, 8))
                values = list(map(builder.fadd, values, bias))
                # This comparison lets NaN through.
                values = [
                    builder.select(builder.fcmp_ordered("<", value, floor), floor, value)
                    for value in values
                ]
                target = self._offset(products, first_cell, 4)
                with builder.if_else(cgutils.is_null(builder, residual)) as (alone, added):
                    with alone:
                        self._store_across(values, target)
                    with added:
                        source = self._offset(residual, first_cell, 4)
                        before = self._load_across(source, self._floats)
                        self._store_across(list(map(builder.fadd, values, before)), target)

    def _add_products(self, starts: list[Any], index: Any, weights: list[Any]) -> None:
        builder = self._builder
        add = self._add_bytes if self._storage == "int8" else self._multiply_add
        for start, cells in zip(starts, self._sums, strict=True):
            word = load(builder, self._offset(start, index, 4), weights[0].type.element)
            state = self._broadcast(word)
            for weight, cell in zip(weights, cells, strict=True):
                builder.store(add(state, weight, builder.load(cell)), cell)

    def _multiply_add(self, left: Any, right: Any, sums: Any) -> Any:
        name = f"llvm.fma.v{self._floats.count}f32"
        return call(self._builder, name, self._floats, left, right, sums)

    def _add_bytes(self, codes: Any, weights: Any, sums: Any) -> Any:
        """Adds to each word the four products of its unsigned codes and its signed weights."""
        builder = self._builder
        lanes = self._instructions.lanes
        if self._instructions.has_vnni:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
            return call(builder, name, self._words, sums, codes, weights)
        if lanes == 16:
            multiply_bytes = "llvm.x86.avx512.pmaddubs.w.512"
            multiply_shorts = "llvm.x86.avx512.pmaddw.d.512"
        else:
            multiply_bytes = "llvm.x86.avx2.pmadd.ub.sw"
            multiply_shorts = "llvm.x86.avx2.pmadd.wd"
        # Each of these instructions multiplies, and adds neighbouring products in pairs.
        byte_vector = ir.VectorType(_BYTE, 4 * lanes)
        shorts = ir.VectorType(ir.IntType(16), 2 * lanes)
        factors = builder.bitcast(codes, byte_vector), builder.bitcast(weights, byte_vector)
        pairs = call(builder, multiply_bytes, shorts, *factors)
        fours = call(builder, multiply_shorts, self._words, pairs, shorts([1] * 2 * lanes))
        return builder.add(sums, fours)

    def _widen(self, address: Any, half: int) -> list[Any]:
        """Loads one half of each word as a float32, whose upper 16 bits are the bfloat16."""
        builder = self._builder
        lanes = self._instructions.lanes
        # Without a fence, LLVM keeps the words for the second half, and runs out of registers.
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
        words = self._load_across(address, self._words)
        if half:
            widened = [builder.and_(vector, self._words([-(1 << 16)] * lanes)) for vector in words]
        else:
            widened = [builder.shl(vector, self._words([16] * lanes)) for vector in words]
        return [builder.bitcast(vector, self._floats) for vector in widened]

    def _dequantise(self, totals: list[Any], grid: Any) -> list[Any]:
        builder = self._builder
        step = self._broadcast(load(self._builder, grid, _FLOAT))
        lowest = self._broadcast(load(self._builder, self._offset(grid, 4), _FLOAT))
        scales = self._load_outputs("scales")
        sums = self._load_outputs("sums")
        values = []
        for total, scale, weight_sum in zip(totals, scales, sums, strict=True):
            scaled = builder.fmul(builder.sitofp(total, self._floats), scale)
            values.append(self._multiply_add(scaled, step, builder.fmul(weight_sum, lowest)))
        return values

    def _opaque(self, address: Any) -> Any:
        """Passes a value through empty assembly, which hides its origin from the optimiser."""
        kind = ir.FunctionType(_ADDRESS, [_ADDRESS])
        return self._builder.asm(kind, "", "=r,0", [address], side_effect=True)

    def _field(self, name: str, kind: Any = _ADDRESS) -> Any:
        """Loads a field of the `ProductJob`."""
        address = self._offset(self._tile.job, getattr(ProductJob, name).offset)
        return load(self._builder, address, kind)

    def _load_outputs(self, name: str) -> list[Any]:
        """Loads the tile's columns of one of the job's (O,) vectors."""
        address = self._offset(self._field(name), self._tile.first_column, 4)
        return self._load_across(address, self._floats)

    def _offset(self, start: Any, steps: Any, stride: Any = 1) -> Any:
        """Emits `start + steps * stride`. The factors may be Python's integers."""
        factors = [_ADDRESS(x) if isinstance(x, int) else x for x in (steps, stride)]
        return self._builder.add(start, self._builder.mul(*factors))

    def _load_across(self, address: Any, kind: Any) -> list[Any]:
        """Loads as many vectors as the tile is wide."""
        return [
            load(self._builder, self._offset(address, start), kind) for start in self._vector_starts
        ]

    def _store_across(self, vectors: list[Any], address: Any) -> None:
        for vector, offset in zip(vectors, self._vector_starts, strict=True):
            store(self._builder, vector, self._offset(address, offset))

    def _broadcast(self, value: Any) -> Any:
        return broadcast(self._builder, value, self._instructions.lanes)
