"""Calls with DTensors. Each process runs a kernel on its own shards, and PyTorch moves the data."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from dslc.derive import Derived
from dslc.derive.sharding import Rule, Shard, shard_of, sharding_rules
from dslc.errors import ArgumentError
from dslc.program.ir import Program
from dslc.program.signature import LEADING, Parameter
from dslc.runtime.arguments import Arguments
from dslc.runtime.autograd import Maker, Run, has_derivative
from dslc.runtime.binding import Binding, compute, has_leading
from dslc.runtime.call import bind_traced, is_traced
from dslc.runtime.samples import contiguous_strides
from dslc.runtime.variants import Variants, check_requirements

_DTENSORS = "torch.distributed.tensor"  # slow to import, and whoever has a DTensor has done so


def has_dtensors(tensors: Iterable[object]) -> bool:
    kind = getattr(sys.modules.get(_DTENSORS), "DTensor", ())
    return any(isinstance(tensor, kind) for tensor in tensors)


@dataclass(frozen=True)
class _Layout:
    """What one dimension of the mesh splits. With no rule, all of its processes compute everything."""

    rule: Rule | None
    dims: Mapping[str, int]  # with the leading dimensions spelled out

    def placement(self, name: str) -> Any:
        placements = sys.modules[_DTENSORS]
        if self.rule and name in self.rule.partials:
            return placements.Partial(self.rule.partials[name])
        return placements.Shard(self.dims[name]) if name in self.dims else placements.Replicate()

    def repeats(self, name: str) -> bool:
        """Whether processes that do different work all hold the whole of a tensor."""
        return self.rule is not None and self.placement(name).is_replicate()


class Sharding:
    def __init__(self, variants: Variants, maker: Maker) -> None:
        self._variants, self._maker = variants, maker
        signature = self._signature = variants.definition.signature
        self._entries = {entry.name: entry for entry in (*signature.parameters, *signature.outputs)}
        self._rules, self._kernel = cache(sharding_rules), cache(self._kernel_for)

    def call(self, arguments: Arguments) -> Sequence[torch.Tensor]:
        tensors: Mapping[str, Any] = arguments.tensors
        mesh, binding = self._mesh(tensors), bind_traced(self._signature, arguments)
        constants = self._variants.settings(binding)
        program = self._variants.definition.steered_program(constants, binding.absent)
        if not any(map(is_traced, binding.values.values())):
            check_requirements(program, binding)
        offered = [_Layout(None, {}), *self._layouts(program, len(binding.leading))]
        layouts = [self._cheapest(offered, tensors, axis) for axis in range(mesh.ndim)]
        rules = tuple(rule for rule in self._rules(program) if any(layout.rule is rule for layout in layouts))
        shard, kernel = self._kernel(program, rules)
        local = {name: self._local(name, tensor, layouts) for name, tensor in tensors.items()}
        result = kernel(**local, **self._values(shard, binding, layouts, mesh))
        outputs = self._signature.outputs
        results = zip(outputs, [result] if len(outputs) == 1 else result or (), strict=True)
        return [_as_dtensor(part, output, binding, layouts, mesh) for output, part in results]

    def _mesh(self, tensors: Mapping[str, Any]) -> Any:
        first = next(name for name, tensor in tensors.items() if has_dtensors([tensor]))
        for name, tensor in tensors.items():
            if self._entries[name] in self._signature.outputs:
                raise ArgumentError("out: it cannot be used with DTensors; leave it out, or make the tensor `inout`")
            if not has_dtensors([tensor]):
                raise ArgumentError(f"{name}: expected a DTensor, like {first}, got a plain tensor")
            if tensor.device_mesh != tensors[first].device_mesh:
                raise ArgumentError(f"{name}: expected a DTensor on the mesh of {first}, got one on another")
            if self._entries[name].inout and any(map(has_derivative, tensors.values())):
                raise ArgumentError(f"{name}: an `inout` DTensor cannot take part in gradients; use torch.no_grad()")
        return tensors[first].device_mesh

    def _layouts(self, program: Program, leading: int) -> Iterable[_Layout]:
        floats = {output.name for output in program.outputs if output.dtype.is_float}
        for rule in self._rules(program):
            if self._variants.reproducible and not floats.isdisjoint(rule.partials):
                continue  # the parts would be added in the mesh's order
            dims = {name: dim for name, dim in rule.dims.items() if name in self._entries}
            if rule.size == LEADING:
                yield from (_Layout(rule, dict.fromkeys(dims, dim)) for dim in range(leading))
            else:
                yield _Layout(rule, {n: dim + (leading - 1) * has_leading(self._entries[n]) for n, dim in dims.items()})

    def _cheapest(self, layouts: Sequence[_Layout], tensors: Mapping[str, Any], axis: int) -> _Layout:
        """By the bytes that must be sent. A replica can be cut without sending any."""
        given = {name: tensor.placements[axis] for name, tensor in tensors.items()}
        written = [name for name in tensors if self._entries[name].inout]
        fitting = [layout for layout in layouts if all(layout.placement(name) == given[name] for name in written)]
        if not fitting:
            placed = ", ".join(f"{name} as {given[name]!r}" for name in written)
            raise ArgumentError(
                f"it cannot write {placed} in place, on dimension {axis} of the mesh; "
                "redistribute it by one of the rules that `--emit plan` lists"
            )

        def sent(layout: _Layout) -> Any:
            moved = (name for name, old in given.items() if not old.is_replicate() and old != layout.placement(name))
            return sum(tensors[name].numel() * tensors[name].element_size() for name in moved)

        return min(fitting, key=sent)

    def _kernel_for(self, program: Program, rules: tuple[Rule, ...]) -> tuple[Shard, Run]:
        shard = shard_of(program, rules)
        origin = f"{self._maker.origin}\n{shard.rows}"  # a size that is not used shows nowhere else
        return shard, self._maker.kernel(Derived.of(origin, shard.program))

    def _local(self, name: str, tensor: Any, layouts: Sequence[_Layout]) -> torch.Tensor:
        wanted, partial = tuple(layout.placement(name) for layout in layouts), sys.modules[_DTENSORS].Partial()
        placed = tensor if wanted == tensor.placements else tensor.redistribute(placements=wanted)
        local = placed.to_local(
            grad_placements=[partial if each.repeats(name) else each.placement(name) for each in layouts]
        )
        # A collective's result is a stand-in until it is waited for.
        waited: torch.Tensor = local.wait() if hasattr(local, "wait") and not local.requires_grad else local
        return waited

    def _values(self, shard: Shard, binding: Binding, layouts: Sequence[_Layout], mesh: Any) -> dict[str, Any]:
        names = [size.name for size in shard.program.sizes if size != LEADING]
        names += [parameter.name for parameter in self._signature.parameters if parameter.shape is None]
        values = {name: binding.values[name] for name in names if name in binding.values}
        for rule, name in shard.firsts.items():
            first, length = 0, compute(rule.size, binding.values)
            for axis in (axis for axis, layout in enumerate(layouts) if layout.rule is rule):
                step = -(-length // mesh.size(axis))  # as `torch.chunk` cuts
                before = torch.sym_min(step * mesh.get_coordinate()[axis], length)  # type: ignore[no-untyped-call]
                first, length = first + before, torch.sym_min(step, length - before)  # type: ignore[no-untyped-call]
            values |= {name: first, shard.lengths[rule]: length}
        return values | ({shard.rows: binding.values[LEADING.name]} if shard.rows else {})


def _as_dtensor(part: torch.Tensor, output: Parameter, binding: Binding, layouts: Sequence[_Layout], mesh: Any) -> Any:
    copies = [mesh.get_coordinate()[axis] for axis, layout in enumerate(layouts) if layout.repeats(output.name)]
    if copies and part.requires_grad:  # the gradients of the copies are summed, so only one may count
        part = torch.where(torch.full((), not any(copies), device=part.device), part, part.detach())
    placements, shape = [layout.placement(output.name) for layout in layouts], binding.shape(output)
    return sys.modules[_DTENSORS].DTensor.from_local(
        part.contiguous(), mesh, placements, run_check=False, shape=torch.Size(shape), stride=contiguous_strides(shape)
    )
