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

_BYTE, _WORD, _ADDRESS, _FLOAT = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
CACHE_LINE = 64
# Weights are asked for this many bytes before they are used.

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


class Job(ctypes.Structure):
    """One product, as its threads see it. Arrays are addresses, and 0 stands for none."""

    _fields_ = (
        ("panels", ctypes.c_int64),
        ("depth", ctypes.c_int64),
        ("inputs", ctypes.c_int64),
        ("outputs", ctypes.c_int64),
        ("bias", ctypes.c_int64),  # (O,)
        ("scales", ctypes.c_int64),  # (O,): what an int8 weight of 1 stands for
        ("sums", ctypes.c_int64),  # (O,): of each output's scaled weights
        ("count", ctypes.c_int64),
        ("states", ctypes.c_int64),  # (count, I)
        ("products", ctypes.c_int64),  # (count, O)
        ("residual", ctypes.c_int64),  # (count, O)
        ("norm_gains", ctypes.c_int64),  # (I,)
        ("norm_bias", ctypes.c_int64),  # (I,)
        ("norm_epsilon", ctypes.c_float),
        ("floor", ctypes.c_float),  # 0 for a ReLU
        ("shares", ctypes.c_int64),
        ("shares_taken", ctypes.c_int64),
    )


@intrinsic(prefer_literal=True)
def multiply_tile(typing: Any, instructions: Any, storage: Any, height: Any, tile: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        job, rows, grids, places, addresses = cgutils.unpack_tuple(builder, arguments[3])
        rows = context.make_array(tile[1])(context, builder, rows)
        grids = context.make_array(tile[2])(context, builder, grids)
        top, first_row, first_column = cgutils.unpack_tuple(builder, places)
        code = _Tile(
            builder,
            INSTRUCTION_SETS[instructions.literal_value],
            storage.literal_value,
            height.literal_value,
            job,
        )
        code.add_up(rows, top, *cgutils.unpack_tuple(builder, addresses))
        code.write(grids, top, first_row, first_column)
        return context.get_dummy_value()

    return types.void(instructions, storage, height, tile), generate


class _Tile:
    """Writes the code of one tile. Its Python loops are unrolled in that code."""

    def __init__(
        self, builder: Any, instructions: InstructionSet, storage: str, height: int, job: Any
    ) -> None:
        self._builder = builder
        self._instructions = instructions
        self._storage = storage
        self._height = height
        self._job = builder.ptrtoint(job, _ADDRESS)
        self._floats = ir.VectorType(_FLOAT, instructions.lanes)
        self._words = ir.VectorType(_WORD, instructions.lanes)
        # Where each vector starts, in bytes from the tile's left edge.
        self._offsets = range(0, 4 * instructions.panel_width, 4 * instructions.lanes)
        zeros = self._words(None) if storage == "int8" else self._floats(None)
        self._sums = [
            [cgutils.alloca_once_value(builder, zeros) for _ in self._offsets]
            for _ in range(height)
        ]

    def add_up(
        self, rows: Any, top: Any, panel: Any, widened: Any, upcoming: Any, stride: Any
    ) -> None:
        builder = self._builder
        row_bytes = builder.extract_value(rows.strides, 0)
        first = self._moved(builder.ptrtoint(rows.data, _ADDRESS), top, row_bytes)
        starts = [self._moved(first, row, row_bytes) for row in range(self._height)]
        panel_bytes = self._offsets.stop
        words = builder.extract_value(rows.shape, 1)
        if self._storage == "bfloat16":
            words = builder.lshr(words, _ADDRESS(1))
        with cgutils.for_range(builder, words) as loop:
            weights = self._moved(panel, loop.index, panel_bytes)
            self._prefetch(self._moved(upcoming, loop.index, stride), locality=2)
            for line in range(0, panel_bytes, CACHE_LINE):
                self._prefetch(self._moved(weights, _LOOK_AHEAD + line), locality=3)
            if self._storage != "bfloat16":
                kind = self._words if self._storage == "int8" else self._floats
                self._add_products(starts, loop.index, self._load_across(weights, kind))
            else:
                for half in range(2):
                    index = self._moved(_ADDRESS(half), loop.index, 2)
                    vectors = self._widen(weights, half)
                    if self._height > 4:
                        self._store_across(vectors, self._moved(widened, index, panel_bytes))
                    self._add_products(starts, index, vectors)

    def write(self, grids: Any, top: Any, first_row: Any, first_column: Any) -> None:
        builder = self._builder
        bias = self._load_across(self._moved(self._field("bias"), first_column, 4), self._floats)
        floor = self._spread(self._field("floor", _FLOAT))
        residual = self._field("residual")
        products = self._field("products")
        outputs = self._field("outputs")
        count = self._field("count")
        for row, cells in enumerate(self._sums):
            number = self._moved(first_row, row)
            place = self._moved(first_column, number, outputs)
            with builder.if_then(builder.icmp_signed("<", number, count), likely=True):
                values = [builder.load(cell) for cell in cells]
                if self._storage == "int8":
                    grid = self._moved(
                        builder.ptrtoint(grids.data, _ADDRESS), self._moved(top, row), 8
                    )
                    values = self._dequantise(values, grid, first_column)
                values = list(map(builder.fadd, values, bias))
                # This comparison lets NaN through.
                values = [
                    builder.select(builder.fcmp_ordered("<", each, floor), floor, each)
                    for each in values
                ]
                target = self._moved(products, place, 4)
                with builder.if_else(cgutils.is_null(builder, residual)) as (alone, added):
                    with alone:
                        self._store_across(values, target)
                    with added:
                        before = self._load_across(self._moved(residual, place, 4), self._floats)
                        self._store_across(list(map(builder.fadd, values, before)), target)

    def _add_products(self, starts: list[Any], index: Any, weights: list[Any]) -> None:
        builder = self._builder
        for start, cells in zip(starts, self._sums, strict=True):
            state = self._spread(self._load(self._moved(start, index, 4), weights[0].type.element))
            for weight, cell in zip(weights, cells, strict=True):
                add = self._add_bytes if self._storage == "int8" else self._multiply_add
                builder.store(add(state, weight, builder.load(cell)), cell)

    def _multiply_add(self, left: Any, right: Any, sums: Any) -> Any:
        return self._call(f"llvm.fma.v{self._floats.count}f32", self._floats, left, right, sums)

    def _add_bytes(self, codes: Any, weights: Any, sums: Any) -> Any:
        """Adds to each word the four products of its unsigned codes and its signed weights."""
        lanes = self._instructions.lanes
        if self._instructions.has_vnni:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
            return self._call(name, self._words, sums, codes, weights)
        family = "llvm.x86.avx512.{}.512" if lanes == 16 else "llvm.x86.avx2.{}"
        first, second = ("pmaddubs.w", "pmaddw.d") if lanes == 16 else ("pmadd.ub.sw", "pmadd.wd")
        shorts = ir.VectorType(ir.IntType(16), 2 * lanes)
        factors = [
            self._builder.bitcast(x, ir.VectorType(_BYTE, 4 * lanes)) for x in (codes, weights)
        ]
        pairs = self._call(family.format(first), shorts, *factors)
        fours = self._call(family.format(second), self._words, pairs, shorts([1] * 2 * lanes))
        return self._builder.add(sums, fours)

    def _widen(self, address: Any, half: int) -> list[Any]:
        """A bfloat16 is the upper half of the float32 of the same value."""
        builder = self._builder
        lanes = self._instructions.lanes
        # Without a fence, LLVM keeps the words for the second half, and runs out of registers.
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
        words = self._load_across(address, self._words)
        if half:
            bits = [builder.and_(each, self._words([-(1 << 16)] * lanes)) for each in words]
        else:
            bits = [builder.shl(each, self._words([16] * lanes)) for each in words]
        return [builder.bitcast(each, self._floats) for each in bits]

    def _dequantise(self, totals: list[Any], grid: Any, first_column: Any) -> list[Any]:
        builder = self._builder
        step = self._spread(self._load(grid, _FLOAT))
        lowest = self._spread(self._load(self._moved(grid, 4), _FLOAT))
        scales, sums = (
            self._load_across(self._moved(self._field(name), first_column, 4), self._floats)
            for name in ("scales", "sums")
        )
        values = []
        for total, scale, weight_sum in zip(totals, scales, sums, strict=True):
            scaled = builder.fmul(builder.sitofp(total, self._floats), scale)
            values.append(self._multiply_add(scaled, step, builder.fmul(weight_sum, lowest)))
        return values

    def _field(self, name: str, kind: Any = _ADDRESS) -> Any:
        return self._load(self._moved(self._job, getattr(Job, name).offset), kind)

    def _moved(self, start: Any, steps: Any, stride: Any = 1) -> Any:
        factors = (_ADDRESS(each) if isinstance(each, int) else each for each in (steps, stride))
        return self._builder.add(start, self._builder.mul(*factors))

    def _load(self, address: Any, kind: Any) -> Any:
        return self._builder.load(self._builder.inttoptr(address, kind.as_pointer()), align=4)

    def _load_across(self, address: Any, kind: Any) -> list[Any]:
        return [self._load(self._moved(address, offset), kind) for offset in self._offsets]

    def _store_across(self, vectors: list[Any], address: Any) -> None:
        for vector, offset in zip(vectors, self._offsets, strict=True):
            pointer = self._builder.inttoptr(self._moved(address, offset), vector.type.as_pointer())
            self._builder.store(vector, pointer, align=4)

    def _spread(self, value: Any) -> Any:
        empty = ir.VectorType(value.type, self._instructions.lanes)(None)
        first = self._builder.insert_element(empty, value, _WORD(0))
        return self._builder.shuffle_vector(first, first, self._words(None))

    def _prefetch(self, address: Any, locality: int) -> None:
        """Locality 3 is the nearest cache. An address past an array's end does no harm."""
        pointer = self._builder.inttoptr(address, _BYTE.as_pointer())
        self._call("llvm.prefetch.p0", ir.VoidType(), pointer, _WORD(0), _WORD(locality), _WORD(1))

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [each.type for each in arguments])
        function = cgutils.get_or_insert_function(self._builder.module, signature, name)
        return self._builder.call(function, arguments)
