"""Runs printed source on the CPU, with the typing rules and the operations of Triton's interpreter.

Triton's own driver patches `triton.language` while it runs, which breaks compiles in other threads. It also types
each operation anew in every block, and calls a combiner once an element. This one traces the source once, and plays
the trace for each block.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl

from dslc.backends.base import Emulator, Source
from dslc.backends.triton.arrays import Array, Handle, Memory, array_type
from dslc.backends.triton.interface import TYPE_NAMES, parameter_name, promised_multiple, tile_sizes
from dslc.backends.triton.tape import play
from dslc.backends.triton.tracing import trace
from dslc.program.depth import deep_recursion
from dslc.threads import new_lock
from dslc.tile.ir import Buffer, Kernel, Scalar


def emulator(kernel: Kernel, source: Source) -> Emulator:
    block, values = Handle.empty(), [_placeholder(parameter) for parameter in kernel.parameters]
    with deep_recursion(), np.errstate(all="ignore"):
        tape = trace(str(source), kernel.name, block, [*values, *tile_sizes(kernel).values()])
    lock = new_lock()  # the tape holds one block's values

    def launch(blocks: int, arguments: Sequence[torch.Tensor | int | float]) -> None:
        with lock, np.errstate(all="ignore"):
            for parameter, value, argument in zip(kernel.parameters, values, arguments, strict=True):
                _pass(parameter, value, argument)
            for number in range(blocks):
                block.data = np.array([number], np.int32)
                play(tape)

    return launch


def _placeholder(parameter: Buffer | Scalar) -> Any:
    if isinstance(parameter, Scalar):
        return tl.tensor(Handle.empty(), getattr(tl, TYPE_NAMES[parameter.value.dtype]))
    return tl.tensor(Handle.empty(Memory(parameter.name)), tl.pointer_type(getattr(tl, TYPE_NAMES[parameter.dtype])))


def _pass(parameter: Buffer | Scalar, value: Any, argument: Any) -> None:
    multiple = promised_multiple(parameter)
    if multiple > 1 and (argument.data_ptr() if isinstance(parameter, Buffer) else argument) % multiple:
        raise RuntimeError(f"generated code expects {parameter_name(parameter)} to be a multiple of {multiple}")
    if isinstance(parameter, Scalar):
        value.handle.data = np.array([argument], array_type(value.dtype))
    else:
        element = value.dtype.element_ty
        elements = _span(argument, array_type(tl.int8 if element.is_bool() else element))
        elements.flags.writeable = parameter.written
        value.handle.data, value.handle.memory.elements = np.zeros(1, np.int64), elements


def _span(tensor: torch.Tensor, dtype: np.dtype[Any]) -> Array:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    memory = memoryview((ctypes.c_byte * length).from_address(tensor.data_ptr()))
    return np.frombuffer(memory, dtype, length // dtype.itemsize)
