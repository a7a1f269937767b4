"""The operations of Triton's interpreter, on NumPy arrays, corrected where they differ from a GPU's.

As in LLVM, an integer has no sign of its own: all are kept in signed arrays, and an unsigned operation takes a view.
A pointer is a position in the one tensor that it came from, so that every access can be checked.
"""

import ctypes
import ctypes.util
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray
from triton.runtime.interpreter import InterpreterBuilder

from dslc.operations import OPERATIONS

Array = NDArray[Any]

_ARRAY_TYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(kind)
    for names, kind in {
        ("int1",): np.bool_,
        ("int8", "uint8"): np.int8,
        ("int16",): np.int16,
        ("int32", "uint32"): np.int32,
        ("int64", "uint64"): np.int64,
        ("fp8e4nv",): ml_dtypes.float8_e4m3fn,
        ("fp8e5",): ml_dtypes.float8_e5m2,
        ("fp16",): np.float16,
        ("bf16",): ml_dtypes.bfloat16,
        ("fp32",): np.float32,
        ("fp64",): np.float64,
    }.items()
    for name in names
}
_LIBDEVICE = {row.libdevice: row.torch for row in OPERATIONS.values() if row.libdevice}
_ATOMICS = {"ADD": np.add, "FADD": np.add, "MAX": np.maximum, "MIN": np.minimum}
_NOTHING: Array = np.empty(0)
_POISON = 0x7F  # the bytes of a lane that was not loaded: a huge number in every type

_c_fma = ctypes.CDLL(ctypes.util.find_library("m")).fma
_c_fma.restype, _c_fma.argtypes = ctypes.c_double, [ctypes.c_double] * 3


def array_type(dtype: Any) -> np.dtype[Any]:
    return _ARRAY_TYPES[dtype.scalar.name]


class Handle:
    """A tile's elements. A scalar has the shape (1,)."""

    __slots__ = ("data", "memory")

    def __init__(self, data: Array, memory: "Memory | None" = None) -> None:
        self.data = data
        self.memory = memory  # that a pointer points into

    @staticmethod
    def empty(memory: "Memory | None" = None) -> "Handle":
        """A handle whose elements come later."""
        return Handle(_NOTHING, memory)

    @property
    def is_empty(self) -> bool:
        return self.data is _NOTHING


class Memory:
    """The elements that a tensor spans, from its first to its last."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.elements = _NOTHING

    def places(self, pointers: Handle, mask: Handle) -> Array:
        """The positions that an access touches."""
        places: Array = pointers.data[mask.data]
        outside = places.view(np.uint64) >= len(self.elements)
        if outside.any():
            raise RuntimeError(
                f"generated code accessed element {places[outside][0]} of {self.name}, which spans {len(self.elements)}"
            )
        return places


def check_counters(pointers: Handle, least: Handle) -> None:
    """Blocks run one after another, so a counter that is too low would stay so."""
    assert pointers.memory
    waiting = Handle(least.data > 0)
    if (pointers.memory.elements[pointers.memory.places(pointers, waiting)] < least.data[waiting.data]).any():
        raise RuntimeError("deadlock: a block waits for one that has not started")


def _unsigned(data: Array) -> Array:
    return data.view(f"u{data.itemsize}")


def _on_unsigned(function: Callable[[Array, Array], Array]) -> Callable[[Any, Handle, Handle], Handle]:
    return lambda _, a, b: Handle(function(_unsigned(a.data), _unsigned(b.data)).view(a.data.dtype))


def _remainder(a: Array, b: Array) -> Array:
    """C's remainder. The CPU would trap on the least integer by -1, even in a lane that does not matter."""
    remainder: Array = np.fmod(a, np.where(b == -1, 1, b))
    return remainder


def _fma_f32(a: Array, b: Array, c: Array) -> Array:
    """The product is exact in f64. A sum that is rounded to odd there then rounds to f32 as the exact one does."""
    product = a.astype(np.float64) * b
    total = product + c
    taken = total - product
    error = (product - (total - taken)) + (c - taken)
    move = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    return np.where(move, np.nextafter(total, error * np.inf), total).astype(np.float32)


def rounded_once(function: str, *operands: Array) -> Array:
    """A function of torch's, computed in f64."""
    # Multiplying quiets a NaN, which the C library would tell apart where CUDA's does not.
    wide = [torch.from_numpy(operand.astype(np.float64)) * 1 for operand in operands]
    result: Array = getattr(torch, function)(*wide).numpy().astype(operands[0].dtype)
    return result


class Builder(InterpreterBuilder):  # type: ignore[misc]
    """Triton's semantic layer calls this with operands that it has already promoted and broadcast."""

    def __init__(self) -> None:
        super().__init__()
        self.options = replace(self.options, sanitize_overflow=False)  # type: ignore[has-type]

    def get_null_value(self, dtype: Any) -> Handle:
        return Handle(np.zeros(1, array_type(dtype)))

    def get_all_ones_value(self, dtype: Any) -> Handle:
        return Handle(~np.zeros(1, array_type(dtype)))

    def get_uint32(self, value: int) -> Handle:
        return Handle(np.array([value], np.uint32).view(np.int32))

    # Shapes

    def create_splat(self, dtype: Any, value: Handle) -> Handle:
        return self.create_broadcast(value, dtype.shape)

    def create_broadcast(self, value: Handle, shape: list[Any]) -> Handle:
        data = np.empty([int(size) for size in shape], value.data.dtype)
        data[...] = value.data
        return Handle(data)

    def create_expand_dims(self, value: Handle, axis: int) -> Handle:
        shape = value.data.shape
        return Handle(value.data.reshape((*shape[:axis], 1, *shape[axis:])))

    def create_reshape(self, value: Handle, shape: list[Any], can_reorder: bool) -> Handle:
        return Handle(value.data.reshape([int(size) for size in shape]))

    def create_join(self, a: Handle, b: Handle) -> Handle:
        return Handle(np.stack([a.data, b.data], -1))

    # Conversions

    def cast_impl(self, value: Handle, dtype: Any) -> Handle:
        return Handle(value.data.astype(array_type(dtype)))

    def create_int_cast(self, value: Handle, dtype: Any, is_signed: bool) -> Handle:
        return self.cast_impl(value if is_signed else Handle(_unsigned(value.data)), dtype)

    def create_fp_to_fp(self, value: Handle, dtype: Any, rounding: object) -> Handle:
        if dtype.scalar.is_fp8():
            largest = float(ml_dtypes.finfo(array_type(dtype)).max)
            value = Handle(value.data.clip(-largest, largest))
        return self.cast_impl(value, dtype)

    def create_bitcast(self, value: Handle, dtype: Any) -> Handle:
        return value if dtype.scalar.is_ptr() else Handle(value.data.view(array_type(dtype)))

    # Arithmetic

    def unary_op(self, value: Handle, function: Callable[[Array], Array]) -> Handle:
        return Handle(function(value.data))

    def binary_op(self, a: Handle, b: Handle, function: Callable[[Array, Array], Array]) -> Handle:
        return Handle(function(a.data, b.data))

    def create_select(self, condition: Handle, a: Handle, b: Handle) -> Handle:
        return Handle(np.where(condition.data, a.data, b.data))

    def create_fabs(self, value: Handle) -> Handle:
        return self.unary_op(value, np.abs)

    # These two drop a NaN, which Triton 3.6's interpreter keeps.
    def create_maxnumf(self, a: Handle, b: Handle) -> Handle:
        return self.binary_op(a, b, np.fmax)

    def create_minnumf(self, a: Handle, b: Handle) -> Handle:
        return self.binary_op(a, b, np.fmin)

    def create_ashr(self, a: Handle, b: Handle) -> Handle:
        return self.binary_op(a, b, np.right_shift)

    def create_srem(self, a: Handle, b: Handle) -> Handle:
        return self.binary_op(a, b, _remainder)

    def create_sdiv(self, a: Handle, b: Handle) -> Handle:
        return Handle((a.data - _remainder(a.data, b.data)) // b.data)

    create_udiv = _on_unsigned(operator.floordiv)
    create_urem = _on_unsigned(operator.mod)

    def create_fma(self, a: Handle, b: Handle, c: Handle) -> Handle:
        fma = _fma_f32 if c.data.dtype == np.float32 else np.vectorize(_c_fma, otypes=[np.float64])
        return Handle(fma(a.data, b.data, c.data))

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[Handle], dtype: Any, is_pure: bool
    ) -> Handle:
        if symbol == "__nv_fmul_rn":
            return self.binary_op(operands[0], operands[1], np.multiply)
        name = symbol.removeprefix("__nv_")
        name = name[:-1] if dtype.scalar.is_fp32() else name
        if name == "fmod":  # PyTorch's gives NaN where the quotient overflows
            return self.binary_op(operands[0], operands[1], np.fmod)
        return Handle(rounded_once(_LIBDEVICE[name], *[operand.data for operand in operands]))

    def create_histogram(self, bins: Handle, size: int, mask: Handle) -> Handle:
        return Handle(np.bincount(bins.data[mask.data], minlength=size).astype(np.int32))

    # Memory

    def create_addptr(self, pointers: Handle, offsets: Handle) -> Handle:
        return Handle(pointers.data + offsets.data)

    def create_load(self, pointers: Handle, *_: object) -> Handle:
        return self.create_masked_load(pointers, Handle(np.ones(pointers.data.shape, bool)))

    def create_store(self, pointers: Handle, values: Handle, *_: object) -> None:
        self.create_masked_store(pointers, values, Handle(np.ones(pointers.data.shape, bool)))

    def create_masked_load(self, pointers: Handle, mask: Handle, other: Handle | None = None, *_: object) -> Handle:
        assert pointers.memory
        elements = pointers.memory.elements
        values = np.empty(pointers.data.shape, elements.dtype)
        values.view(np.uint8).fill(_POISON)
        if other is not None:
            values[...] = other.data
        values[mask.data] = elements[pointers.memory.places(pointers, mask)]
        return Handle(values)

    def create_masked_store(self, pointers: Handle, values: Handle, mask: Handle, *_: object) -> None:
        assert pointers.memory
        pointers.memory.elements[pointers.memory.places(pointers, mask)] = values.data[mask.data]

    def create_atomic_rmw(self, how: Any, pointers: Handle, values: Handle, mask: Handle, *_: object) -> Handle:
        assert pointers.memory
        before = self.create_masked_load(pointers, mask)
        _ATOMICS[how.name].at(pointers.memory.elements, pointers.memory.places(pointers, mask), values.data[mask.data])
        return before
