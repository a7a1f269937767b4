"""Refuses written tensors that overlap, in a call that PyTorch traces.

An operator returns new tensors, which are then copied to `out=`, so the kernel's own check never sees those.
"""

from typing import Any

import torch

from dslc.backends.standalone.overlap import overlap, overlaps_itself
from dslc.errors import ArgumentError
from dslc.runtime.call import Footprint, overlap_message


def refuse_overlap(kernel: str, tensors: dict[str, torch.Tensor], outs: list[str]) -> None:
    """`tensors` are all that are written, and `outs` names those of them that `out=` gave."""
    # Dynamo cannot trace a look at storages, but it runs an operator on fake tensors that alias as the real ones do.
    check = torch.ops.dslc.refuse_overlap if torch.compiler.is_dynamo_compiling() else _refuse
    others = list(tensors)
    for name in outs:
        others.remove(name)
        check(tensors[name], None, f"{kernel}: {overlap_message(name, 'itself')}")
        for other in others:
            check(tensors[name], tensors[other], f"{kernel}: {overlap_message(name, other)}")


def _refuse(written: torch.Tensor, other: torch.Tensor | None, message: str) -> None:
    if not (first := _place(written)):
        return
    if other is None:
        if overlaps_itself(*first[1]):
            raise ArgumentError(message)
    elif second := _place(other):
        aliased = torch._C._is_alias_of(written, other)  # type: ignore[attr-defined]
        if aliased and overlap(first[1], second[1], second[0] - first[0]):
            raise ArgumentError(message)


def _place(tensor: torch.Tensor) -> tuple[int, Footprint] | None:
    """The offset in bytes and the footprint, for the sizes being traced. None if those depend on data."""
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return None
    numbers: list[Any] = [tensor.storage_offset(), *tensor.stride(), *tensor.shape]
    numbers = [n.node.hint if isinstance(n, torch.SymInt) else n for n in numbers]  # int(n) would fix a dynamic size
    if not all(isinstance(number, int) for number in numbers):
        return None
    offset, *steps = (number * tensor.itemsize for number in numbers[: tensor.dim() + 1])
    return offset, (tensor.itemsize, tuple(numbers[tensor.dim() + 1 :]), tuple(steps))


# As a composite of no other operators, it leaves nothing in the compiled graph.
_library: Any = torch.library.Library("dslc", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define("refuse_overlap(Tensor written, Tensor? other, str message) -> ()")
_library.impl("refuse_overlap", _refuse, "CompositeImplicitAutograd")
_library.impl("refuse_overlap", _refuse, "FuncTorchBatched")
