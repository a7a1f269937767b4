"""A call whose arguments have derivatives: it runs as a pure function, and `inout` tensors are assigned afterwards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from dslc.derive import flattened, pure
from dslc.errors import ArgumentError
from dslc.program.signature import LEADING
from dslc.runtime.arguments import Arguments
from dslc.runtime.autograd import Maker, Pure
from dslc.runtime.binding import Binding, has_leading
from dslc.runtime.call import bind_tensors, bind_traced, common_device, is_traced, refuse_out
from dslc.runtime.traced_overlap import refuse_overlap
from dslc.runtime.values import check_values
from dslc.runtime.variants import Variants, check_requirements

_MOST_REMEMBERED = 2048


@dataclass(frozen=True)
class _Bound:
    pure: Pure
    values: Mapping[str, Any]
    leading: tuple[int, ...]


class Training:
    def __init__(self, variants: Variants, maker: Maker) -> None:
        self._variants, self._maker = variants, maker
        signature = self._signature = variants.definition.signature
        self._inouts = [parameter.name for parameter in signature.parameters if parameter.inout]
        self._leading = {each.name for each in (*signature.parameters, *signature.outputs) if has_leading(each)}
        self._pures: dict[object, tuple[Pure, str]] = {}
        self._bound: dict[object, _Bound] = {}

    def call(self, arguments: Arguments) -> Sequence[torch.Tensor]:
        refuse_out(self._signature, arguments.tensors)
        tensors, outputs = dict(arguments.tensors), [output.name for output in self._signature.outputs]
        bound, written = self._bind(arguments), [name for name in self._inouts if name in tensors]
        if written:
            refuse_overlap(self._signature.name, tensors, written)
            _refuse_leaves({name: tensors[name] for name in written})
            tensors |= {name: tensors[name].clone() for name in written}  # the backward pass reads what they held
        if not (outputs or written):
            return []
        rank = len(bound.leading)
        for name in self._leading & tensors.keys() if rank != 1 else ():
            tensors[name] = tensors[name].flatten(0, rank - 1) if rank else tensors[name].unsqueeze(0)
        results = dict(zip([*outputs, *written], bound.pure(tensors, bound.values), strict=True))
        for name in self._leading & results.keys() if rank != 1 else ():
            results[name] = results[name].view((*bound.leading, *results[name].shape[1:]))
        for name in written:
            arguments.tensors[name].copy_(results[name])
        return [results[name] for name in outputs]

    def _bind(self, arguments: Arguments) -> _Bound:
        tensors, values = arguments.tensors, arguments.values
        common_device(arguments)
        if any(map(is_traced, values.values())) or any(type(n) is not int for t in tensors.values() for n in t.shape):
            return self._with_pure(bind_traced(self._signature, arguments))
        key = (*((name, t.shape, t.dtype) for name, t in tensors.items()), repr(values))
        if (bound := self._bound.get(key)) is None:
            binding = bind_tensors(self._signature, tensors, check_values(self._signature, values))
            check_requirements(self._variants.program(binding), binding)
            if len(self._bound) >= _MOST_REMEMBERED:
                self._bound.clear()
            bound = self._bound[key] = self._with_pure(binding)
        return bound

    def _with_pure(self, binding: Binding) -> _Bound:
        constants = self._variants.settings(binding)
        key = (*constants.values(), binding.absent)
        if key not in self._pures:
            program, rows = flattened(pure(self._variants.definition.steered_program(constants, binding.absent)))
            self._pures.setdefault(key, (self._maker.pure(program), rows))
        function, rows = self._pures[key]
        return _Bound(function, {**binding.values, rows: binding.values.get(LEADING.name)}, binding.leading)


def _refuse_leaves(written: Mapping[str, torch.Tensor]) -> None:
    """PyTorch would refuse too, but only after the tensors before this one were written."""
    for name, tensor in written.items() if torch.is_grad_enabled() else ():
        base = tensor if tensor._base is None else tensor._base
        if base.is_leaf and base.requires_grad:
            raise ArgumentError(
                f"{name}: it is written in place, which a leaf that requires a gradient cannot be. "
                f"Pass {name}.clone(), or use torch.no_grad()."
            )
