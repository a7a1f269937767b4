"""Runs TileLang's CUDA C on the CPU. `cpu.h` says how."""

from __future__ import annotations

import ctypes
import platform
import re
import shutil
import struct
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dslc.backends.tilelang.compilers import run_compiler
from dslc.backends.tilelang.cuda import Cuda
from dslc.backends.tilelang.expressions import MATH_FUNCTIONS
from dslc.backends.tilelang.source import packaged_text
from dslc.cache import cache_key, cached
from dslc.dtypes import F32, F64, I32, I64
from dslc.errors import Error, ToolchainError
from dslc.operations import OPERATIONS
from dslc.threads import new_lock
from dslc.tile.ir import Buffer, Kernel, Scalar

if TYPE_CHECKING:
    import torch

_FLAGS = ("-std=c++17", "-O0", "-w", "-pipe", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions")
_ARITHMETIC_FLAGS = ("-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing", "-fsigned-char")
_DYNAMIC_SHARED = re.compile(r"extern __shared__ __align__\(\d+\) (.+) (\w+)\[\];")
_STATIC_SHARED = re.compile(r"__shared__ (?:__align__\(\d+\) )?(.+) (\w+)\[(\d+)\];")
# `cpu.h` has its own of each.
_ONE_INSTRUCTION = re.compile(r"^__device__ (float|int) \w+\(.*\) {.* asm\(.*$", re.MULTILINE)
_FORMATS = {I32: "i4x", I64: "q", F32: "f4x", F64: "d"}


class EmulationError(Error):
    """Generated code did something that a GPU would fault or hang on."""


class Emulation:
    """A kernel, built for the CPU. Even blocks run their threads from the first on, and odd ones from the last."""

    def __init__(self, kernel: Kernel, cuda: Cuda) -> None:
        self._kernel, self._cuda = kernel, cuda
        self._lock = new_lock()  # the library holds the state of one launch
        with tempfile.NamedTemporaryFile(prefix="dslc-", suffix=".so") as file:
            file.write(_build(cuda))
            file.flush()
            self._launch = ctypes.CDLL(file.name).launch
        self._launch.restype = ctypes.c_char_p

    def __call__(self, blocks: int, arguments: Sequence[torch.Tensor | int | float]) -> None:
        words = [_word(*pair) for pair in zip(self._kernel.parameters, arguments, strict=True)]
        packed = b"".join(bytes(8) if position is None else words[position] for position in self._cuda.parameters)
        with self._lock:
            fault = self._launch(packed, blocks, self._kernel.threads, self._kernel.cluster, self._cuda.shared_bytes)
        if fault:
            raise EmulationError(f"{self._kernel.name}: {fault.decode()}")


def _word(parameter: Buffer | Scalar, argument: torch.Tensor | int | float) -> bytes:
    if isinstance(parameter, Scalar):
        assert isinstance(argument, int | float)
        return struct.pack(_FORMATS[parameter.value.dtype], parameter.value.dtype.convert(argument))
    assert not isinstance(argument, int | float)
    return struct.pack("Q", argument.data_ptr())


def _build(cuda: Cuda) -> bytes:
    arguments = ", ".join(f"emulation::Argument{{{number}}}" for number in range(len(cuda.parameters)))
    entry = f"void emulation::run_kernel() {{ ::{cuda.entry}({arguments}); }}\n"
    code = _ONE_INSTRUCTION.sub("", cuda.without_includes)
    code = _DYNAMIC_SHARED.sub(r"\1 *\2 = (\1 *)emulation::own_shared();", code)
    code = _STATIC_SHARED.sub(r"static emulation::Shared<\1[\3]> \2_all; auto &\2 = \2_all.own();", code)
    text = "".join([_math_declarations(), packaged_text("cpu.h"), packaged_text("types.h"), code, entry])

    def make() -> bytes:
        compiler = shutil.which("g++")
        if compiler is None:
            raise ToolchainError("running TileLang kernels on CPU tensors needs g++: install it (apt install g++)")
        return run_compiler([compiler, *_FLAGS, *_ARITHMETIC_FLAGS], text, ".cc")

    return cached("tilelang-cpu", cache_key(platform.machine(), *platform.libc_ver(), *_FLAGS, text), make)


def _math_declarations() -> str:
    """Including <math.h> would double the time of a build."""
    lines = ['extern "C" float nearbyintf(float);\n']  # for `T.nearbyint`
    for operation, name in MATH_FUNCTIONS.items():
        arity = OPERATIONS[operation].arity if operation in OPERATIONS else 2
        for dtype, suffix in (("float", "f"), ("double", "")):
            lines.append(f'extern "C" {dtype} {name}{suffix}({", ".join([dtype] * arity)});\n')
    return "".join(lines)
