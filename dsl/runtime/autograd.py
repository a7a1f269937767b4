"""A pure Program as a function that PyTorch can differentiate and batch, to any order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch._C import _functorch
from torch.autograd import forward_ad

from dslc.derive import Backward, Derived, Forward, batched, forward_of
from dslc.derive.shapes import equal_outputs
from dslc.program.expr import Tensor, Var
from dslc.program.ir import Program, reads_in
from dslc.reference import torch_dtype
from dslc.runtime.binding import compute
from dslc.threads import cached_property

Tensors = Mapping[str, torch.Tensor]
Values = Mapping[str, Any]  # of the sizes and the scalars
Run = Callable[..., Any]


def has_derivative(tensor: torch.Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def is_transformed(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether `torch.func` works on a call. Its `functionalize` knows only operators."""
    if not any(map(_functorch.is_functorch_wrapped_tensor, tensors)):
        return False
    return all(
        each.key() != _functorch.TransformType.Functionalize for each in _functorch.get_interpreter_stack() or ()
    )


def wants_derivatives(tensors: Tensors) -> bool:
    return is_transformed(tensors.values()) or any(map(has_derivative, tensors.values()))


@dataclass(frozen=True)
class Maker:
    """Makes the kernels that derive from one, with its options."""

    origin: str
    kernel: Callable[[Derived], Run]

    def pure(self, program: Program) -> Pure:
        return Pure(program, self, cache(lambda: self.kernel(Derived.of(self.origin, program))))


class Pure:
    def __init__(self, program: Program, maker: Maker, kernel: Callable[[], Run]) -> None:
        self.program, self._maker, self._kernel = program, maker, kernel
        self.inputs = [entry for entry in program.parameters if isinstance(entry, Tensor)]
        self._values = [entry.name for entry in (*program.parameters, *program.sizes) if not isinstance(entry, Tensor)]
        self.pullback = cache(lambda wrt: _Pullback(self._forward.backward(wrt), maker))
        self.batched = cache(lambda names: maker.pure(batched(self._forward.program, names)))

    def __call__(self, tensors: Tensors, values: Values) -> Sequence[torch.Tensor]:
        tensors = {entry.name: tensors[entry.name] for entry in self.inputs}
        if not wants_derivatives(tensors):
            return self.run(tensors, values)
        outputs: Sequence[torch.Tensor] = self._function.apply(_Use(self, values), *tensors.values())
        return outputs[: len(self.program.outputs)]

    def run(self, tensors: Tensors, values: Values) -> tuple[torch.Tensor, ...]:
        result = self._kernel()(**tensors, **{name: values[name] for name in self._values})
        return (result,) if len(self.program.outputs) == 1 else tuple(result)

    @cached_property
    def _forward(self) -> Forward:
        return forward_of(self.program)

    @cached_property
    def saving(self) -> Pure:
        """Gives the saved statistics too. They are outputs like any other, so that second derivatives reach them."""
        return self._maker.pure(self._forward.program)

    @cached_property
    def _function(self) -> Any:
        return type(self.program.name, (_Function,), {})  # which names the `grad_fn`


class _Pullback:
    """One kernel takes whichever seeds come. It is made in the forward pass, since a cached graph may call for it."""

    def __init__(self, backward: Backward, maker: Maker) -> None:
        self._backward, self._maker = backward, maker
        self._seeds = {output.name: seed for output, seed in backward.seeds.items()}
        seeds = frozenset(seed.name for seed in self._seeds.values())
        self._used = {read.tensor.name for read in reads_in(*backward.program().statements)} | seeds
        self._equal = equal_outputs(backward.program())  # which share one tensor, as those of `a + b` do in PyTorch
        derived = Derived(maker.origin, lambda absent: self._program(absent, without=self._equal), seeds)
        kernel = maker.kernel(derived)
        self.needed = [each.name for each in backward.program().parameters if each.name in self._used - seeds]
        self._pure = cache(lambda absent: Pure(derived.steered(absent), maker, lambda: kernel))

    def _program(self, absent: Collection[str] = (), without: Collection[Tensor] = ()) -> Program:
        whole = self._backward.program(absent)
        return replace(
            whole,
            parameters=tuple(each for each in whole.parameters if each.name in self._used or isinstance(each, Var)),
            outputs=tuple(each for each in whole.outputs if each not in without),
            statements=tuple(store for store in whole.statements if store.tensor not in without),
        )

    def gradients(self, saved: Tensors, seeds: Mapping[str, torch.Tensor | None], values: Values) -> Tensors:
        given = {self._seeds[name].name: seed for name, seed in seeds.items() if seed is not None}
        if not given:
            return {}
        absent = frozenset(seed.name for seed in self._seeds.values() if seed.name not in given)
        pure = self._pure(absent)
        results = dict(zip(pure.program.outputs, pure({**saved, **given}, values), strict=True))
        return {tensor.name: results[self._equal.get(each, each)] for tensor, each in self._backward.gradients.items()}

    @cached_property
    def _transposed(self) -> tuple[Backward, Pure]:
        """The backward pass is linear in its seeds, so its own derivative by them takes tangents forward."""
        seeds = [seed.name for seed in self._seeds.values()]
        twice = Backward(self._program(), seeds, name=f"{self._backward.forward.name}_tangents")
        return twice, self._maker.pure(twice.program())

    def tangents(self, saved: Tensors, tangents: Tensors, values: Values) -> Tensors:
        twice, pure = self._transposed
        given = {twice.seeds[each].name: tangents[tensor.name] for tensor, each in self._backward.gradients.items()}
        device = next(iter(tangents.values())).device
        for seed in self._seeds.values():
            one = torch.ones((), dtype=torch_dtype(seed.dtype), device=device)
            given[seed.name] = one.expand([compute(size, values) for size in seed.shape])
        return dict(zip(self._seeds, pure({**saved, **given}, values), strict=True))


@dataclass(frozen=True, eq=False)
class _Use:
    pure: Pure
    values: Values

    def by_input(self, items: Sequence[Any]) -> dict[str, Any]:
        return {entry.name: item for entry, item in zip(self.pure.inputs, items, strict=True)}

    def by_output(self, items: Sequence[Any]) -> dict[str, Any]:
        return {entry.name: item for entry, item in zip(self.pure.saving.program.outputs, items, strict=True)}


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(use: _Use, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return use.pure.saving.run(use.by_input(tensors), use.values)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        ctx.use = use = inputs[0]
        ctx.pullback = None
        ctx.set_materialize_grads(False)
        program = use.pure.saving.program
        floats = {tensor.name for tensor in program.interface if tensor.dtype.is_float}
        ctx.mark_non_differentiable(*(each for name, each in use.by_output(output).items() if name not in floats))
        known = use.by_input(inputs[1:]) | use.by_output(output)
        if wrt := frozenset(name for name, needed in use.by_input(ctx.needs_input_grad[1:]).items() if needed) & floats:
            ctx.pullback = use.pure.pullback(wrt)
            ctx.save_for_backward(*(known[name] for name in ctx.pullback.needed))
        if forward_ad._current_level >= 0:
            ctx.names = list(known)
            ctx.save_for_forward(*known.values())

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if ctx.pullback is None:
            return (None,) * (1 + len(ctx.use.pure.inputs))
        use, saved = ctx.use, dict(zip(ctx.pullback.needed, ctx.saved_tensors, strict=True))
        gradients = ctx.pullback.gradients(saved, use.by_output(seeds), use.values)
        return None, *(gradients.get(entry.name) for entry in use.pure.inputs)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        use, saved = ctx.use, dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        given = {name: tangent for name, tangent in use.by_input(tangents).items() if tangent is not None}
        outputs = use.pure.saving.program.outputs
        has_floats = any(output.dtype.is_float for output in outputs)
        results = use.pure.pullback(frozenset(given)).tangents(saved, given, use.values) if has_floats else {}
        return tuple(results.get(output.name) for output in outputs)

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], use: _Use, *tensors: torch.Tensor) -> tuple[Any, Any]:
        places = {name: dim for name, dim in use.by_input(dims[1:]).items() if dim is not None}
        pure, given = use.pure.batched(frozenset(places)), use.by_input(tensors)
        given |= {name: given[name].movedim(dim, 0) for name, dim in places.items()}
        outputs = pure(given, {**use.values, pure.program.sizes[-1].name: info.batch_size})
        return tuple(outputs), (0,) * len(outputs)
