"""Makes the contents of a kernel's arguments from its program alone."""

import math
import zlib
from collections.abc import Mapping
from typing import Literal, get_args

import torch

from dslc.conform.ranges import IndexRange, index_range
from dslc.dtypes import INTEGER_OF_SIZE, DType, Number
from dslc.program.build import evaluate
from dslc.program.expr import Tensor
from dslc.program.ir import Program
from dslc.reference.elementwise import cast, select, torch_dtype

# uniform: in 0..1. normal: both signs, about a mean that is not 0. ties: a few small integers, whose sums are exact in
# any order. special: normal, with a few NaNs, infinities, subnormals, zeros and extremes. bits: any bit pattern.
Data = Literal["uniform", "normal", "ties", "special", "bits"]
DATA: tuple[Data, ...] = get_args(Data)


def as_passed(program: Program, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Tensors of codes, with the dtypes that a caller passes."""
    coded = {tensor.name: torch_dtype(tensor.coded) for tensor in program.interface if tensor.coded}
    return {name: tensor.view(coded[name]) if name in coded else tensor for name, tensor in tensors.items()}


def make_arguments(
    program: Program,
    values: Mapping[str, Number],
    device: torch.device | str = "cpu",
    *,
    seed: int = 0,
    data: Data = "uniform",
    padding: bool = False,
) -> dict[str, torch.Tensor]:
    """A contiguous tensor for each tensor parameter, given every size and scalar in `values`.

    Index tensors are in range for what they subscript, and distinct where there is room. `padding` puts some -1s in.
    """
    arguments = {}
    for tensor in program.parameters:
        if isinstance(tensor, Tensor):
            generator = torch.Generator(device).manual_seed(zlib.crc32(f"{seed} {data} {tensor.name}".encode()))
            shape = shape_of(tensor, values)
            indices = index_range(program, tensor, values) if tensor.dtype.kind == "int" else None
            if indices is None:
                flat = _data(tensor.dtype, math.prod(shape), data, generator)
            else:
                flat = cast(_indices(indices, shape, data == "ties", padding, generator), tensor.dtype)
            arguments[tensor.name] = flat.view(shape)
    return arguments


def shape_of(tensor: Tensor, values: Mapping[str, Number]) -> tuple[int, ...]:
    return tuple(evaluate(size, values) for size in tensor.shape)


def _integers(low: int, high: int, count: int, generator: torch.Generator) -> torch.Tensor:
    return torch.randint(low, high, (count,), generator=generator, device=generator.device)


def _indices(
    allowed: IndexRange, shape: tuple[int, ...], repeats: bool, padding: bool, generator: torch.Generator
) -> torch.Tensor:
    count = math.prod(shape)
    if count <= allowed.count <= 1 << 24 and not repeats:
        values = torch.randperm(allowed.count, generator=generator, device=generator.device)[:count].clone()
    else:
        values = _integers(0, max(allowed.count, 1), count, generator)
    if allowed.ascending:
        return values.view(shape).sort().values
    return values.masked_fill(_integers(0, 4, count, generator) == 0, -1) if padding else values


def _data(dtype: DType, count: int, data: Data, generator: torch.Generator) -> torch.Tensor:
    if dtype.kind == "bool":
        return _integers(0, 8 if data == "special" else 2, count, generator) == 0
    if data == "bits":
        patterns = _integers(-(2**63), 2**63 - 1, count, generator)
        return cast(patterns, INTEGER_OF_SIZE[dtype.size]).view(torch_dtype(dtype))
    if data == "ties":
        return cast(_integers(-2, 4, count, generator), dtype)
    if dtype.is_float:
        draw = torch.rand if data == "uniform" else torch.randn
        values = draw(count, generator=generator, device=generator.device, dtype=torch_dtype(dtype.widened))
        values = values if data == "uniform" else values * 1.5 + 0.5
    else:
        values = _integers(0 if data == "uniform" else -60, 100, count, generator)
    values = cast(values, dtype)
    if data != "special":
        return values
    # Few enough that most rows of a reduction stay finite.
    rare = _integers(0, max(count // 12, 4), count, generator) == 0
    specials = _specials(dtype).to(generator.device)
    return select(rare, cast(specials[_integers(0, len(specials), count, generator)], dtype), values)


def _specials(dtype: DType) -> torch.Tensor:
    if not dtype.is_float:
        return torch.tensor([0, -1, dtype.smallest, dtype.largest])
    subnormal = torch.finfo(torch_dtype(dtype)).tiny / 2
    magnitudes = [math.nan, math.inf, 0.0, subnormal, dtype.largest]
    return torch.tensor([*magnitudes, *(-value for value in magnitudes)], dtype=torch.float64)
