"""What the printer, the compiler and a launch must agree on."""

import math

from dslc import dtypes
from dslc.tile.ir import Buffer, Kernel, Scalar

# Triton's launcher tells the compiler which addresses and integers are multiples of this, and nothing else about them.
KNOWN_MULTIPLE = 16
ACCESS_BYTES = 16

TYPE_NAMES = {
    dtypes.BOOL: "int1",
    dtypes.I8: "int8",
    dtypes.U8: "uint8",
    dtypes.I16: "int16",
    dtypes.I32: "int32",
    dtypes.I64: "int64",
    dtypes.F8E4M3: "float8e4nv",
    dtypes.F8E5M2: "float8e5",
    dtypes.F16: "float16",
    dtypes.BF16: "bfloat16",
    dtypes.F32: "float32",
    dtypes.F64: "float64",
}

RESERVED = frozenset(
    {"triton", "tl", "libdevice", "float", "len", "range"}
    # The launcher binds a kernel's parameters in a function with these names of its own.
    | {"backend", "options", "params", "specialization", "specialize_impl"}
    # It takes these keywords beside them.
    | {
        "debug",
        "enable_fp_fusion",
        "enable_reflect_ftz",
        "fpsan_homomorphic_casts",
        "instrumentation_mode",
        "num_warps",
    }
)


def type_name(dtype: dtypes.DType) -> str:
    return f"tl.{TYPE_NAMES[dtype]}"


def parameter_name(parameter: Buffer | Scalar) -> str:
    return parameter.name if isinstance(parameter, Buffer) else parameter.value.name


def promised_multiple(parameter: Buffer | Scalar) -> int:
    """What divides the address or the integer."""
    return parameter.alignment if isinstance(parameter, Buffer) else parameter.multiple


def misleading_addresses(kernel: Kernel) -> list[str]:
    """Those whose alignment Triton must not see: it would give each thread a run, and access that piece by piece."""
    has_runs = kernel.narrow and math.prod(axis.held for axis in kernel.axes) > 1
    buffers = (each for each in kernel.parameters if isinstance(each, Buffer) and has_runs)
    return [buffer.name for buffer in buffers if buffer.alignment >= KNOWN_MULTIPLE]


def launch_options(kernel: Kernel) -> dict[str, int | bool]:
    return {"num_warps": kernel.threads // 32, "enable_fp_fusion": kernel.fast_math, "enable_reflect_ftz": False}


def tile_sizes(kernel: Kernel) -> dict[str, int]:
    """The compile-time parameters, which follow the kernel's own."""
    return {axis.size_name: axis.size for axis in kernel.axes if axis.size_name}


def launch_settings(kernel: Kernel) -> dict[str, int | bool]:
    return tile_sizes(kernel) | launch_options(kernel)
