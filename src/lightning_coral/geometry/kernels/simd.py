"""Eight float64 values as one number: explicit SIMD for numba.

Inside a kernel, `Lanes` take `+ - * /` with each other and with scalars, and `lane` reads one. A comparison gives
an integer whose bit i is lane i's answer. LLVM maps the type to one AVX-512 register, two of AVX2 or four of NEON.
Nothing is fused or reordered, so every lane rounds as scalar code would.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8

Lanes: TypeAlias = Any  # The type exists in compiled code only.

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_FLAGS = ir.VectorType(ir.IntType(1), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _VECTOR))


def _broadcast(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    if numba_type == _LANES:
        return value
    scalar = context.cast(builder, value, numba_type, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `emit(builder, *vectors)` into a numba code generator that broadcasts scalar arguments."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        typed = zip(signature.args, arguments, strict=True)
        return emit(builder, *(_broadcast(context, builder, *argument) for argument in typed))

    return generate


def _define_operator(operation: Any, result: Any, emit: Callable[..., Any]) -> None:
    type_callable(operation)(lambda _: lambda a, b: result if _LANES in (a, b) else None)
    for operands in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(operation, *operands)(_lanewise(emit))


def _compare(relation: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(relation, a, b), ir.IntType(WIDTH)), ir.IntType(64))

    return emit


def _pick(relation: str) -> Callable[..., Any]:
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(relation, a, b), a, b))


def _call_llvm(builder: Any, name: str, result: Any, vector: Any, flags: tuple[str, ...] = ()) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [_VECTOR]), name)
    return builder.call(function, [vector], fastmath=flags)


def _row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    if isinstance(index_type, types.BaseTuple):
        typed = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True))
    else:
        typed = [(arguments[1], index_type)]
    index = [context.cast(builder, value, numba_type, types.intp) for value, numba_type in typed]
    first = cgutils.get_item_pointer(context, builder, array_type, array, [*index, cgutils.intp_t(0)])
    return builder.bitcast(first, _VECTOR.as_pointer())


def _holds_rows(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float64 and array.layout == "C"


_define_operator(operator.add, _LANES, ir.IRBuilder.fadd)
_define_operator(operator.sub, _LANES, ir.IRBuilder.fsub)
_define_operator(operator.mul, _LANES, ir.IRBuilder.fmul)
_define_operator(operator.truediv, _LANES, ir.IRBuilder.fdiv)
_define_operator(operator.lt, types.int64, _compare("<"))
_define_operator(operator.le, types.int64, _compare("<="))
_define_operator(operator.gt, types.int64, _compare(">"))
_define_operator(operator.ge, types.int64, _compare(">="))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, where the last axis has `WIDTH` entries and `index` names all the others."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, arguments), align=8, typ=_VECTOR)

    return (_LANES(array, index), generate) if _holds_rows(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`: the reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _broadcast(context, builder, value, arguments[2])
        builder.store(vector, _row_pointer(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return (types.none(array, index, value), generate) if _holds_rows(array) else None


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """A scalar in every lane."""
    return _LANES(value), _lanewise(lambda builder, vector: vector)


@intrinsic
def lane(_: Any, lanes: Any, index: Any) -> Any:
    """The value of one lane."""
    return types.float64(lanes, types.intp), lambda context, builder, _, arguments: builder.extract_element(*arguments)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes whose bit of `mask` is set, and `b` in the others."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.bitcast(builder.trunc(arguments[0], ir.IntType(WIDTH)), _FLAGS)
        return builder.select(
            flags, *(_broadcast(context, builder, *x) for x in ((a, arguments[1]), (b, arguments[2])))
        )

    return _LANES(types.int64, a, b), generate


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller value in each lane, and `b` where `a` is NaN."""
    return _LANES(a, b), _pick("<")


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger value in each lane, and `b` where `a` is NaN."""
    return _LANES(a, b), _pick(">")


@intrinsic
def sqrt(_: Any, lanes: Any) -> Any:
    """The square root of each lane."""
    return _LANES(lanes), _lanewise(lambda builder, x: _call_llvm(builder, f"llvm.sqrt.v{WIDTH}f64", _VECTOR, x))


def _reduce(name: str) -> Callable[..., Any]:
    name = f"llvm.vector.reduce.{name}.v{WIDTH}f64"
    return _lanewise(lambda builder, x: _call_llvm(builder, name, ir.DoubleType(), x, ("nnan", "nsz")))


@intrinsic
def smallest(_: Any, lanes: Any) -> Any:
    """The smallest of the lanes, none of which may be NaN."""
    return types.float64(lanes), _reduce("fmin")


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    """The largest of the lanes, none of which may be NaN."""
    return types.float64(lanes), _reduce("fmax")


@intrinsic
def first_lane(_: Any, mask: Any) -> Any:
    """The lowest set bit of a mask that is not 0. `mask &= mask - 1` clears it."""
    return types.int64(types.int64), lambda context, builder, _, arguments: builder.cttz(*arguments, cgutils.true_bit)
