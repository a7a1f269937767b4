"""The scalar operations, on tensors that broadcast. Exact ones give the same bits on the CPU and on a GPU."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from dslc.dtypes import F8E4M3, F32, F64, INTEGER_OF_SIZE, DType, Number
from dslc.operations import OPERATIONS
from dslc.reference.shapes import broadcast_shapes


def torch_dtype(dtype: DType) -> torch.dtype:
    result: torch.dtype = getattr(torch, dtype.torch_name)
    return result


def constant(value: Number, dtype: DType, device: torch.device) -> Tensor:
    # On the device, since CUDA divides by a CPU scalar through its reciprocal.
    wide = torch.full((), dtype.convert(value), dtype=torch_dtype(dtype.widened), device=device)
    return wide.to(torch_dtype(dtype))


def bits(values: Tensor) -> Tensor:
    """A view as integers, which torch can select, gather and scatter whatever the type."""
    return values.view(torch_dtype(INTEGER_OF_SIZE[values.element_size()]))


def select(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return torch.where(condition, bits(chosen), bits(other)).view(chosen.dtype)


def cast(values: Tensor, dtype: DType) -> Tensor:
    if values.dtype == torch_dtype(dtype):
        return values
    if values.is_floating_point() and values.element_size() < 4:
        values = values.float()
    if dtype.kind == "bool":
        return values != 0
    if dtype.kind == "int" and values.is_floating_point():
        wide = values.double().nan_to_num(0.0).clamp(min=dtype.smallest)
        too_large = wide >= float(dtype.largest)
        return wide.masked_fill(too_large, 0).to(torch_dtype(dtype)).masked_fill(too_large, dtype.largest)
    if dtype.is_float and dtype != F64:
        values = values.float()
    if dtype == F8E4M3:
        values = values.clamp(dtype.smallest, dtype.largest)  # some versions of torch overflow to NaN
    return values.to(torch_dtype(dtype))


def apply(name: str, dtype: DType, *args: Tensor) -> Tensor:
    """A row of `OPERATIONS`, with a result of type `dtype`."""
    match name:
        case "cast":
            return cast(args[0], dtype)
        case "bitcast":
            return args[0].view(torch_dtype(dtype))
        case "floordiv" | "mod":
            quotient, remainder = (_float_divmod if dtype.is_float else _integer_divmod)(*args)
            return quotient if name == "floordiv" else remainder
        case "fma":
            return _fma32(*args) if dtype == F32 else _fma64(*args)
    function: Callable[..., Tensor] = _SPECIAL.get(name) or getattr(torch, OPERATIONS[name].torch)
    return function(*args)


def _ieee(name: str, *args: Tensor) -> Tensor:
    """Through NumPy on the CPU, where torch's vector libraries miss the last bit or give up on large operands."""
    with np.errstate(all="ignore"):
        if args[0].is_cpu:
            return torch.as_tensor(getattr(np, name)(*[arg.numpy() for arg in args]))
    result: Tensor = getattr(torch, name)(*args)
    return result


def _integer_divmod(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    trivial = (b == 0) | (b == -1)  # both can trap
    divisor = b.masked_fill(trivial, 1)
    return torch.where(trivial, a * b, a // divisor), a % divisor


def _float_divmod(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    rest = _ieee("fmod", a, b)
    crosses = (rest != 0) & ((b < 0) != (rest < 0))
    near = (a - rest) / b
    near = torch.where(crosses, near - 1, near)
    whole = torch.where(near - near.floor() > 0.5, near.floor() + 1, near.floor())
    quotient = torch.where(b == 0, a / b, torch.where(near == 0, near.copysign(a / b), whole))
    return quotient, torch.where(rest == 0, rest.copysign(b), torch.where(crosses, rest + b, rest))


def _shift_left(a: Tensor, count: Tensor) -> Tensor:
    outside = (count < 0) | (count >= 8 * a.element_size())
    return torch.where(outside, 0, a << count.masked_fill(outside, 0).to(a.dtype))


def _shift_right(a: Tensor, count: Tensor) -> Tensor:
    sign_bit = 8 * a.element_size() - 1
    return a >> count.masked_fill((count < 0) | (count > sign_bit), sign_bit).to(a.dtype)


def _fma32(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """The product is exact in f64. Rounding the sum to odd there makes the second rounding the only one."""
    product, addend = a.double() * b.double(), c.double()
    total = product + addend
    moved = total - product
    error = (product - (total - moved)) + (addend - moved)
    needs_step = (error != 0) & total.isfinite() & (bits(total) & 1 == 0)
    return torch.where(needs_step, total.nextafter(error * math.inf), total).float()


def _fma64(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    shape = broadcast_shapes(a.shape, b.shape, c.shape)
    results = list(map(_fma_exactly, *[arg.expand(shape).flatten().tolist() for arg in (a, b, c)]))
    return torch.tensor(results, dtype=a.dtype, device=a.device).view(shape)


def _fma_exactly(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


_SPECIAL: dict[str, Callable[..., Tensor]] = {
    "where": select,
    "pow": lambda a, b: torch.pow(a * 1, b * 1),  # quiets a NaN, so that NaN ** 0 is 1 whatever its payload
    "shl": _shift_left,
    "shr": _shift_right,
    "sqrt": lambda a: _ieee("sqrt", a),
}
