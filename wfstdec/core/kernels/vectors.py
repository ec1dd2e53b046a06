"""Operations on a head's worth of floats at once, for the compiled kernels.

LLVM unrolls a short loop instead of vectorising it, so these are written on its vector types.
Each takes flat float32 arrays with offsets, and a `size` that is known when it is compiled.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_FLOAT = ir.FloatType()
_FAST = ("reassoc", "contract", "nsz")


def _pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """To the vectors that arguments 1 to 4 name: an array and an offset, twice."""
    vector = ir.VectorType(_FLOAT, signature.args[0].literal_value)
    pointers = []
    for place in (1, 3):
        data = context.make_array(signature.args[place])(context, builder, arguments[place]).data
        element = builder.gep(data, [arguments[place + 1]])
        pointers.append(builder.bitcast(element, vector.as_pointer()))
    return pointers


@intrinsic(prefer_literal=True)
def dot(typing: Any, size: Any, left: Any, left_at: Any, right: Any, right_at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _pointers(context, builder, signature, arguments)
        product = builder.fmul(*(builder.load(each, align=4) for each in pointers), flags=_FAST)
        add_up = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(_FLOAT, [_FLOAT, product.type]),
            f"llvm.vector.reduce.fadd.v{size.literal_value}f32",
        )
        return builder.call(add_up, [_FLOAT(0), product], fastmath=_FAST)

    return types.float32(size, left, types.intp, right, types.intp), generate


@intrinsic(prefer_literal=True)
def add_scaled(
    typing: Any, size: Any, sums: Any, sums_at: Any, values: Any, values_at: Any, scale: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _pointers(context, builder, signature, arguments)
        before, value = (builder.load(each, align=4) for each in pointers)
        index = ir.IntType(32)
        first = builder.insert_element(value.type(None), arguments[5], index(0))
        everywhere = ir.VectorType(index, size.literal_value)(None)
        scaled = builder.fmul(value, builder.shuffle_vector(first, first, everywhere), flags=_FAST)
        builder.store(builder.fadd(before, scaled, flags=_FAST), pointers[0], align=4)
        return context.get_dummy_value()

    return types.void(size, sums, types.intp, values, types.intp, types.float32), generate
