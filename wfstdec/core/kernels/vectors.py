"""Operations on LLVM's vector types, since it unrolls a short loop instead of vectorising it.

The plain functions write instructions. The intrinsics are for the attention kernel: each takes
the addresses of a head's worth of floats, and their `size`, which is known when it is compiled.
"""

from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_FLOAT = ir.FloatType()
_WORD = ir.IntType(32)
_FAST = ("contract",)
_WIDEST = 16  # floats in a register


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Calls one of LLVM's own functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments)


def load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=4)


def store(builder: Any, value: Any, address: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=4)


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_WORD, lanes)(None))


def prefetch(builder: Any, address: Any, cache_level: int) -> None:
    """Starts to load a line into that cache. An address past an array's end does no harm."""
    target = builder.inttoptr(address, cgutils.voidptr_t)
    for_reading = _WORD(0)
    locality = _WORD(4 - cache_level)
    is_data = _WORD(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), target, for_reading, locality, is_data)


@intrinsic(prefer_literal=True)
def dots(typing: Any, size: Any, query: Any, keys: Any, offset: Any) -> Any:
    """The query's dot product with each key. Every vector lies `offset` bytes past its address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        length = size.literal_value
        addresses = [arguments[1], *cgutils.unpack_tuple(builder, arguments[2])]
        left, *rights = _load_all(builder, length, addresses, arguments[3])
        terms = [builder.fmul(left, right, flags=_FAST) for right in rights]
        if length % _WIDEST == 0:
            terms = [_fold(builder, term, length, length // _WIDEST) for term in terms]
            length = _WIDEST
        # Sums share a vector as soon as they fit one, so that they share its shuffles too.
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=True)
            terms = [_concatenate(builder, *pair) for pair in pairs]
            if length % 2 == 0:
                terms = [_fold(builder, term, length, 2) for term in terms]
                length //= 2
        sums = _fold(builder, terms[0], length, length)
        results = [builder.extract_element(sums, _WORD(index)) for index in range(len(keys))]
        return context.make_tuple(builder, signature.return_type, results)

    result = types.UniTuple(types.float32, len(keys))
    return result(size, types.int64, keys, types.int64), generate


@intrinsic(prefer_literal=True)
def add_scaled(typing: Any, size: Any, sums: Any, values: Any, offset: Any, scales: Any) -> Any:
    """Adds each value times its scale to `sums`. A value lies `offset` bytes past its address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        length = size.literal_value
        total = load(builder, arguments[1], ir.VectorType(_FLOAT, length))
        addresses = cgutils.unpack_tuple(builder, arguments[2])
        vectors = _load_all(builder, length, addresses, arguments[3])
        for vector, scale in zip(vectors, cgutils.unpack_tuple(builder, arguments[4]), strict=True):
            scaled = builder.fmul(vector, broadcast(builder, scale, length), flags=_FAST)
            total = builder.fadd(total, scaled, flags=_FAST)
        store(builder, total, arguments[1])
        return context.get_dummy_value()

    return types.void(size, types.int64, values, types.int64, scales), generate


def _load_all(builder: Any, length: int, addresses: list[Any], offset: Any) -> list[Any]:
    kind = ir.VectorType(_FLOAT, length)
    return [load(builder, builder.add(address, offset), kind) for address in addresses]


def _fold(builder: Any, vector: Any, length: int, parts: int) -> Any:
    """Cuts each run of `length` lanes into equal parts, and adds those up.

    With a length of 4 and 2 parts, [a, b, c, d] becomes [a + c, b + d].
    """
    shorter = length // parts
    starts = range(0, vector.type.count, length)
    pieces = []
    for cut in range(0, length, shorter):
        lanes: list[int] = []
        for start in starts:
            lanes += range(start + cut, start + cut + shorter)
        pieces.append(_shuffle(builder, vector, vector, lanes))
    return reduce(partial(builder.fadd, flags=_FAST), pieces)


def _concatenate(builder: Any, first: Any, second: Any) -> Any:
    return _shuffle(builder, first, second, list(range(2 * first.type.count)))


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_WORD, len(lanes))(lanes))
