"""The code through which Python calls a loop.

Numba has matched the arguments' types before it gets here, so arrays and tuples are not checked
again. This builds on Numba's private classes, which is why Numba's version has an upper bound.
"""

from functools import partial

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.callwrapper import PyCallWrapper
from numba.core.pythonapi import NativeValue, PythonAPI
from numba.np.numpy_support import as_dtype

from fastml._jit.builder import FoldingBuilder

_SIZE, _DATA, _SHAPE, _STRIDES = 2, 4, 5, 6  # places among an array's fields


class LoopWrapper(PyCallWrapper):
    def build_wrapper(self, _: PythonAPI, plain: ir.IRBuilder, *arguments: ir.Value) -> None:
        plain.function.attributes.update(("noinline", "optnone"))  # it does little but call Python
        api = self.context.get_python_api(builder := FoldingBuilder(plain.block))
        api.to_native_value = partial(_argument, api)
        super().build_wrapper(api, builder, *arguments)
        builder.drop_unread_aggregates()


def _argument(api: PythonAPI, kind: types.Type, given: ir.Value) -> NativeValue:
    """An integer may still be too large."""
    return NativeValue(_unboxed(api, kind, given), api.c_api_error())


def _unboxed(api: PythonAPI, kind: types.Type, given: ir.Value) -> ir.Value:
    if isinstance(kind, types.Array):
        return _array(api, kind, given)
    if isinstance(kind, types.BaseTuple):
        items = [_unboxed(api, own, api.tuple_getitem(given, k)) for k, own in enumerate(kind)]
        return api.context.make_tuple(api.builder, kind, items)
    if kind == types.int64:
        return api.long_as_longlong(given)
    return PythonAPI.to_native_value(api, kind, given).value


def _array(api: PythonAPI, kind: types.Array, given: ir.Value) -> ir.Value:
    """Field by field, since LLVM's quick code generator cannot load a whole record."""
    builder, record = api.builder, api.context.get_value_type(kind)
    with builder.goto_entry_block():
        fields = builder.alloca(record)
    api.numba_array_adaptor(given, builder.bitcast(fields, api.voidptr))

    def read(*place: int) -> ir.Value:
        return builder.load(cgutils.gep_inbounds(builder, fields, 0, *place))

    lengths, strides = (
        cgutils.pack_array(
            builder, [read(place, axis) for axis in range(kind.ndim)], cgutils.intp_t
        )
        for place in (_SHAPE, _STRIDES)
    )
    item_size = cgutils.intp_t(as_dtype(kind.dtype).itemsize)
    values = record.elements[0](None), given, read(_SIZE), item_size, read(_DATA), lengths, strides
    return cgutils.make_anonymous_struct(builder, values, record)
