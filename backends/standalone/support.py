# mypy: disable-error-code="no-untyped-call"
"""The checks and the fault record of a standalone module. dslc only reads this file, to copy what a module needs."""

import contextlib
import ctypes
import math
import numbers
import threading
from collections.abc import Iterator
from typing import Any

import torch

from dslc.backends.standalone.overlap import extent, overlap, overlaps_itself

_FAULTS: tuple[str, ...] = ()  # each module has its own


class ArgumentError(ValueError, TypeError):
    """Arguments that a kernel's signature does not admit. Nothing was launched."""


def _check_tensor(name: str, tensor: Any, dtype: torch.dtype, rank: int, or_more: bool = False) -> None:
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided or tensor.is_neg():
        raise ArgumentError(f"{name}: expected a plain dense tensor, got {type(tensor).__name__}")
    if tensor.dtype != dtype:
        raise ArgumentError(f"{name}: expected dtype {dtype}, got {tensor.dtype}")
    if tensor.dim() < rank or (tensor.dim() > rank and not or_more):
        raise ArgumentError(f"{name}: expected rank {rank}{' or more' * or_more}, got shape {tuple(tensor.shape)}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise RuntimeError(f"{name} requires a gradient, and this module has none: print it with --grad")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise RuntimeError(f"{name} carries a forward-mode tangent, which a printed module cannot follow: detach it")
    needed = tensor.storage_offset() * tensor.itemsize + extent(*_footprint(tensor))
    if tensor.numel() and (tensor._is_zerotensor() or tensor.untyped_storage().nbytes() < needed):
        raise ArgumentError(f"{name}: expected a tensor with memory behind all of its elements")
    if tensor.numel() and tensor.data_ptr() % tensor.itemsize:
        raise ArgumentError(f"{name}: expected an address that is a multiple of {tensor.itemsize}")


def _check_shape(name: str, tensor: torch.Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise ArgumentError(f"{name}: expected shape {shape}, got {tuple(tensor.shape)}")


def _require(condition: bool, message: str, /, **values: float) -> None:
    if not condition:
        raise ArgumentError(", ".join([message, *(f"{name} = {value}" for name, value in values.items())]))


def _checked_size(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 0:
        raise ArgumentError(f"{name}: expected a size of 0 or more, got {value!r}")
    return int(value)


def _checked_integer(name: str, value: Any, dtype: torch.dtype) -> int:
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise ArgumentError(f"{name}: expected a value that fits {dtype}, got {value!r}")
    return int(value)


def _checked_real(name: str, value: Any, dtype: torch.dtype) -> float:
    if not isinstance(value, numbers.Real):
        raise ArgumentError(f"{name}: expected a number, got {value!r}")
    return _rounded(float(value), dtype)


def _rounded(value: float, dtype: torch.dtype) -> float:
    if dtype == torch.float64:
        return float(value)
    value = ctypes.c_float(value).value
    if dtype == torch.float8_e4m3fn and abs(value) > 448:
        return math.copysign(448, value)
    return value if dtype == torch.float32 else float(torch.tensor(value, dtype=torch.float32, device="cpu").to(dtype))


def _truncated(value: float, dtype: torch.dtype) -> int:
    return 0 if math.isnan(value) else int(min(max(value, torch.iinfo(dtype).min), torch.iinfo(dtype).max))


def _wrapped(value: int, dtype: torch.dtype) -> int:
    limits = torch.iinfo(dtype)
    return (value - limits.min) % (1 << limits.bits) + limits.min


def _host_floordiv(a: int, b: int) -> int:
    return a // b if b else 0


def _host_mod(a: int, b: int) -> int:
    return a % b if b else 0


def _host_div(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _host_sqrt(a: float) -> float:
    return math.nan if a < 0 else math.sqrt(a)


def _host_floor(a: float) -> float:
    return math.copysign(math.floor(a), a) if math.isfinite(a) else a


def _host_ceil(a: float) -> float:
    return math.copysign(math.ceil(a), a) if math.isfinite(a) else a


def _host_trunc(a: float) -> float:
    return math.copysign(math.trunc(a), a) if math.isfinite(a) else a


def _host_round(a: float) -> float:
    return math.copysign(round(a), a) if math.isfinite(a) else a


def _host_shl(a: int, b: int) -> int:
    return a << b if 0 <= b < 64 else 0


def _host_shr(a: int, b: int) -> int:
    return a >> (b if 0 <= b < 64 else 64)


def _host_min(a: Any, b: Any) -> Any:
    return a if math.isnan(a) or a < b else b


def _host_max(a: Any, b: Any) -> Any:
    return a if math.isnan(a) or a > b else b


def _host_abs(a: Any) -> Any:
    return abs(a)


def _device_of(**tensors: torch.Tensor) -> torch.device:
    devices = [tensor.device for tensor in tensors.values()] or [torch.device("cuda", torch.cuda.current_device())]
    for name, tensor in tensors.items():
        if not tensor.is_cuda or tensor.device != devices[0]:
            expected = devices[0] if devices[0].type == "cuda" else "a CUDA device"
            raise ArgumentError(f"{name}: expected a tensor on {expected}, got one on the device {tensor.device}")
    return devices[0]


def _each_output(out: Any, count: int) -> tuple[Any, ...]:
    if out is not None and (not isinstance(out, tuple | list) or len(out) != count):
        raise ArgumentError(f"out: expected a tuple of {count} tensors")
    return (None,) * count if out is None else tuple(out)


def _output(
    name: str, out: Any, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, like: Any = None
) -> torch.Tensor:
    """A new tensor, or the one that `out=` gave."""
    if min(shape, default=0) < 0:
        raise ArgumentError(f"{name}: a size cannot be negative, got shape {shape}")
    if out is None and like is not None:
        return torch.empty_permuted(shape, like.dim_order(), dtype=dtype, device=device)
    if out is None:
        return torch.empty(shape, dtype=dtype, device=device)
    tensor: torch.Tensor = out[0] if isinstance(out, tuple | list) and len(out) == 1 else out
    _check_tensor(name, tensor, dtype, len(shape))
    _check_shape(name, tensor, *shape)
    if tensor.device != device:
        raise ArgumentError(f"{name}: expected a tensor on {device}, got one on the device {tensor.device}")
    return tensor


def _footprint(tensor: torch.Tensor) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    return tensor.itemsize, tuple(tensor.shape), tuple(stride * tensor.itemsize for stride in tensor.stride())


def _claim(name: str, tensor: torch.Tensor, /, **others: torch.Tensor) -> None:
    """Checks that a tensor can be written, and tells autograd that it changes."""
    if overlaps_itself(*_footprint(tensor)):
        raise ArgumentError(f"{name}: it is written, and overlaps itself")
    for other_name, other in others.items():
        if overlap(_footprint(tensor), _footprint(other), other.data_ptr() - tensor.data_ptr()):
            raise ArgumentError(f"{name}: it is written, and overlaps {other_name}")
    torch.autograd.graph.increment_version(tensor)


def _copy_back(tensor: torch.Tensor, flattened: torch.Tensor) -> None:
    if flattened.data_ptr() != tensor.data_ptr():
        tensor.copy_(flattened.view(tensor.shape))


def _fits(tensor: torch.Tensor, dense: int, alignment: int, unit: int | None = None, wide: bool = False) -> bool:
    """Whether the last `dense` dimensions are contiguous, the rest aligned, and 32-bit offsets reach every element."""
    shape, strides, outer = tuple(tensor.shape), tensor.stride(), tensor.dim() - dense
    return (
        all(strides[dim] == math.prod(shape[dim + 1 :]) for dim in range(outer, len(shape)))
        and all(
            strides[dim] == 1 if dim == unit else strides[dim] * tensor.itemsize % alignment == 0
            for dim in range(outer)
        )
        and tensor.data_ptr() % alignment == 0
        and (wide or max((extent(1, shape, strides), *strides)) < 2**31)
    )


# For each device, a pinned word where a kernel that meets a subscript out of range writes that fault's number.
_records: dict[torch.device, torch.Tensor] = {}

_records_lock = threading.Lock()


def _raise_fault(device: torch.device) -> None:
    record = _records[device]
    if not torch.cuda.is_current_stream_capturing() and record.item():
        torch.cuda.synchronize(device)  # or the kernel at fault could write the record again
        with _records_lock:
            number = int(record)
            record.zero_()
        if number:
            raise IndexError(_FAULTS[number - 1])


@contextlib.contextmanager
def _launching(device: torch.device) -> Iterator[torch.Tensor]:
    """Makes the device current, raises the fault of an earlier call, and gives the record for new ones."""
    with torch.cuda.device(device):
        if device not in _records:
            with torch.inference_mode(False):
                _records.setdefault(device, torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True))
        _raise_fault(device)
        yield _records[device]


def synchronize() -> None:
    """Waits for the kernels, and raises IndexError if one met a subscript out of range."""
    for device in list(_records):
        torch.cuda.synchronize(device)
        _raise_fault(device)


def _has_gradient(*tensors: Any) -> bool:
    return torch.is_grad_enabled() and any(getattr(tensor, "requires_grad", False) for tensor in tensors)


class _Trained(torch.autograd.Function):
    """`forward` gives `count` results, then statistics. `backward` takes the `saved` ones and gives `wrt` gradients."""

    @staticmethod
    def forward(ctx: Any, forward: Any, backward: Any, saved: Any, count: int, wrt: Any, *arguments: Any) -> Any:
        results = forward(*arguments)
        results = results if isinstance(results, tuple) else (results,)
        ctx.run, ctx.wrt, ctx.floats = backward, wrt, [each.is_floating_point() for each in results[:count]]
        ctx.numbers = {at: each for at, each in enumerate(arguments) if not isinstance(each, torch.Tensor)}
        tensors = [each if isinstance(each, torch.Tensor) else None for each in arguments]
        ctx.save_for_backward(*tensors, *(results[at] for at in saved))
        return results[:count]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        saved = [ctx.numbers.get(at, each) for at, each in enumerate(ctx.saved_tensors)]
        floats = [seed for seed, is_float in zip(seeds, ctx.floats, strict=True) if is_float]
        results = ctx.run(*saved, *(seed.clone() if seed._is_zerotensor() else seed.resolve_neg() for seed in floats))
        gradients = dict(zip(ctx.wrt, results if isinstance(results, tuple) else [results], strict=True))
        return tuple(gradients.get(at - 5) for at in range(len(ctx.needs_input_grad)))


def _train(passes: Any, arguments: dict[str, Any], wrt: list[str], inout: list[str], outputs: int, out: Any) -> Any:
    if out is not None:
        raise ArgumentError("out: it cannot be used while an argument requires a gradient")
    for name, argument in arguments.items():
        if name not in wrt and _has_gradient(argument):
            raise ArgumentError(f"{name} requires a gradient, and this module gives those of {', '.join(wrt)}")
        if name in inout and _has_gradient(argument) and argument.is_leaf:
            raise ArgumentError(f"{name}: it is written in place, which a leaf that requires a gradient cannot be")
    given = [argument.clone() if name in inout else argument for name, argument in arguments.items()]
    results = _Trained.apply(*passes, outputs + len(inout), [list(arguments).index(name) for name in wrt], *given)
    for name, result in zip(inout, results[outputs:], strict=True):
        arguments[name].copy_(result)
    return results[0] if outputs == 1 else results[:outputs] or None
