"""Whether two plans of one program gave the same result. Tuning uses it to turn down a candidate that is wrong."""

import torch

from dslc.operations import OPERATIONS
from dslc.program.expr import Index, Op, Read, Reduce, Scan, Tensor, walk
from dslc.program.ir import Program, Statement
from dslc.reference import torch_dtype

_ROUNDINGS = 1000  # of the type that is computed in
_STRAY_SHARE = 0.01  # of elements, for results that jump when an inexact value crosses a threshold


def agree(program: Program, tensor: Tensor, result: torch.Tensor, expected: torch.Tensor, fast_math: bool) -> bool:
    result, expected = (codes.view(torch_dtype(tensor.dtype)) for codes in (result, expected))
    if any(statement.tensor == tensor and _may_collide(statement) for statement in program.statements):
        # Any of the colliding values may win, but each plan must write the same elements.
        return _share_that_differs((result.double() == 0) != (expected.double() == 0)) <= _STRAY_SHARE
    exact = not fast_math and all(map(_is_exact, program.statements))
    if not tensor.dtype.is_float:
        return _share_that_differs(result != expected) <= (0 if exact else _STRAY_SHARE)
    wide = torch_dtype(tensor.dtype.widened)
    result, expected = result.to(wide), expected.to(wide)
    if exact:
        return bool(torch.isclose(result, expected, rtol=0, atol=0, equal_nan=True).all())
    noise = _ROUNDINGS * 2.0**-tensor.dtype.widened.mantissa
    typical = float(expected.nan_to_num(0, 0, 0).abs().mean().nan_to_num(0))
    close = torch.isclose(result, expected, 2.0**-tensor.dtype.mantissa + noise, noise * typical, equal_nan=True)
    return _share_that_differs(~close) <= _STRAY_SHARE


def _share_that_differs(differs: torch.Tensor) -> float:
    return int(differs.count_nonzero()) / max(differs.numel(), 1)


def _is_exact(statement: Statement) -> bool:
    if _may_collide(statement) or (statement.accumulate == "add" and statement.value.dtype.is_float):
        return False
    return not any(
        (isinstance(node, Op) and not OPERATIONS[node.name].exact)
        or (isinstance(node, Reduce | Scan) and node.dtype.is_float and node.how not in ("max", "min"))
        for node in walk(*statement.expressions)
    )


def _may_collide(statement: Statement) -> bool:
    """Whether data decides where a plain store goes."""
    nodes = walk(*statement.subscripts, stop=lambda node: isinstance(node, Index))
    return statement.accumulate is None and any(isinstance(node, Read) for node in nodes)
