"""A call whose arguments have passed every check, and what follows from them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch._subclasses.fake_tensor import is_fake

from dslc.backends.standalone.overlap import extent, overlap, overlaps_itself
from dslc.errors import ArgumentError
from dslc.plan.classes import ArgumentClass, classify
from dslc.plan.cost.cards import Card
from dslc.program.ir import Program
from dslc.program.signature import Parameter, Signature
from dslc.reference import torch_dtype
from dslc.runtime.arguments import Arguments
from dslc.runtime.binding import Binding, Shaped, bind, has_leading
from dslc.runtime.samples import contiguous_strides
from dslc.runtime.values import Value, as_dtype, check_values
from dslc.runtime.variants import Variants, check_requirements
from dslc.threads import cached_property

Footprint = tuple[int, tuple[int, ...], tuple[int, ...]]  # as `overlap` takes a view


@dataclass(frozen=True)
class View:
    """An interface tensor as the Program sees it, with its leading dimensions as one."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int  # 0 for an output that is yet to be allocated


@dataclass(frozen=True)
class Call:
    signature: Signature
    arguments: Arguments
    binding: Binding
    program: Program
    device: torch.device

    @cached_property
    def written(self) -> list[str]:
        """The caller's tensors that the kernel writes."""
        written = [parameter for parameter in self.signature.parameters if parameter.inout] + [*self.signature.outputs]
        return [parameter.name for parameter in written if parameter.name in self.arguments.tensors]

    @cached_property
    def views(self) -> dict[str, View]:
        """For `program.interface`, less the tensors that need a copy."""
        parameters = self.signature.parameters + self.signature.outputs
        present = [p for p in parameters if p.shape is not None and p.name not in self.binding.absent]
        return {parameter.name: view for parameter in present if (view := self._view(parameter))}

    def needing_copies(self) -> list[str]:
        """The tensors that no aligned address and strides describe."""
        return [name for name in self.arguments.tensors if name not in self.views]

    def with_tensors(self, tensors: Mapping[str, torch.Tensor]) -> Call:
        """The same call on other tensors of the same shapes and dtypes."""
        return replace(self, arguments=self.arguments.with_tensors(tensors))

    def argument_class(self, card: Card, *, stored: bool = False) -> ArgumentClass:
        views = [(view.strides, view.address) for view in self.views.values()]
        return classify(self.program, self.binding.values, views, card.access_bytes, stored=stored)

    def rivals(self) -> Iterator[tuple[str, str]]:
        """The pairs of tensors that must not overlap. The first is written."""
        others = list(self.arguments.tensors)
        for name in self.written:
            others.remove(name)
            yield from ((name, other) for other in others)

    def new_output(self, output: Parameter) -> torch.Tensor:
        return new_output(output, self.binding, self.arguments.tensors, self.device)

    def strides_of(self, output: Parameter) -> tuple[int, ...]:
        """Of a new output."""
        if output.like is None:
            return contiguous_strides(self.binding.shape(output))
        return new_output(output, self.binding, self.arguments.tensors, torch.device("meta")).stride()

    def _view(self, parameter: Parameter) -> View | None:
        tensor = self.arguments.tensors.get(parameter.name)
        if tensor is None:
            view = View(self.binding.shape(parameter), self.strides_of(parameter), 0)
        elif tensor.is_neg() or tensor._is_zerotensor() or tensor.data_ptr() % tensor.itemsize:
            return None
        else:
            view = View(tuple(tensor.shape), tensor.stride(), tensor.data_ptr())
        return _merge_leading(view, len(self.binding.leading)) if has_leading(parameter) else view


def new_output(
    output: Parameter, binding: Binding, tensors: Mapping[str, torch.Tensor], device: torch.device
) -> torch.Tensor:
    shape, dtype = binding.shape(output), torch_dtype(binding.dtype(output))
    if output.like is None or output.like not in tensors:
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.empty_permuted(shape, tensors[output.like].dim_order(), dtype=dtype, device=device)


def check_call(variants: Variants, arguments: Arguments) -> Call:
    signature = variants.definition.signature
    device = common_device(arguments)
    binding = bind_tensors(signature, arguments.tensors, check_values(signature, arguments.values))
    program = variants.program(binding, repeatable=torch.are_deterministic_algorithms_enabled())
    check_requirements(program, binding)
    call = Call(signature, arguments, binding, program, device)
    if device.type != "meta":
        _check_storage(arguments.tensors)
        _check_overlap(call)
    return call


def bind_tensors(signature: Signature, tensors: Mapping[str, torch.Tensor], values: Mapping[str, Value]) -> Binding:
    for name, tensor in tensors.items():
        if tensor.layout != torch.strided or tensor.is_nested:
            raise ArgumentError(
                f"{name}: expected a dense tensor, got a {'nested' if tensor.is_nested else 'sparse'} one"
            )
    shaped = {name: Shaped(as_dtype(name, tensor.dtype), tuple(tensor.shape)) for name, tensor in tensors.items()}
    absent = frozenset(p.name for p in signature.parameters if p.optional and p.name not in tensors)
    return bind(signature, shaped, values, absent)


def is_traced(value: object) -> bool:
    """Whether a scalar or a size has no value yet. A float that varies between calls is traced as a tensor."""
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) or is_fake(value)


def bind_traced(signature: Signature, arguments: Arguments) -> Binding:
    traced = {name: value for name, value in arguments.values.items() if is_traced(value)}
    plain = check_values(signature, {name: value for name, value in arguments.values.items() if name not in traced})
    return bind_tensors(signature, arguments.tensors, plain | traced)


def common_device(arguments: Arguments) -> torch.device:
    devices = [(name, tensor.device) for name, tensor in arguments.tensors.items()]
    if arguments.device is not None or not devices:
        # An allocation resolves "cuda" to the current device, and None to the default one.
        devices.insert(0, ("device", torch.empty(0, device=arguments.device).device))
    first, expected = devices[0]
    if expected.type not in ("cuda", "cpu", "meta"):
        raise ArgumentError(f"{first}: expected a CUDA or CPU device, got {expected}")
    for name, device in devices:
        if device != expected:
            raise ArgumentError(
                f"{name}: expected a tensor on the device {expected}, like {first}, got one on {device}"
            )
    return expected


def refuse_out(signature: Signature, tensors: Mapping[str, torch.Tensor]) -> None:
    """For a call that has derivatives."""
    if any(output.name in tensors for output in signature.outputs):
        raise ArgumentError("out: it cannot be used while an argument has a derivative; leave it out, or use no_grad")


def footprint(tensor: torch.Tensor) -> Footprint:
    return tensor.itemsize, tuple(tensor.shape), tuple(stride * tensor.itemsize for stride in tensor.stride())


def overlap_message(written: str, other: str) -> str:
    return f"{written}: expected memory of its own, since it is written, got a tensor that overlaps {other}"


def _check_storage(tensors: Mapping[str, torch.Tensor]) -> None:
    """Sharded training frees the storage of parameters, which keep their shapes."""
    for name, tensor in tensors.items():
        needed = tensor.storage_offset() * tensor.itemsize + extent(*footprint(tensor))
        if tensor.numel() and (held := tensor.untyped_storage().nbytes()) < needed:
            raise ArgumentError(f"{name}: expected a storage of at least {needed} bytes, got one of {held}")
        if tensor.is_cuda and tensor.numel() and tensor.data_ptr() % tensor.itemsize:  # even a copy could fault
            raise ArgumentError(
                f"{name}: expected an address that is a multiple of {tensor.itemsize}, got {tensor.data_ptr():#x}"
            )


def _check_overlap(call: Call) -> None:
    tensors = call.arguments.tensors
    for name in call.written:
        if overlaps_itself(*footprint(tensors[name])):
            details = f" (shape {tuple(tensors[name].shape)}, strides {tensors[name].stride()})"
            raise ArgumentError(overlap_message(name, "itself") + details)
    for name, other in call.rivals():
        gap = tensors[other].data_ptr() - tensors[name].data_ptr()
        if overlap(footprint(tensors[name]), footprint(tensors[other]), gap):
            raise ArgumentError(overlap_message(name, other))


def _merge_leading(view: View, count: int) -> View | None:
    inner: Sequence[int] = view.shape[count:]
    total, step = 1, contiguous_strides((1, *inner))[0]
    for size, stride in zip(reversed(view.shape[:count]), reversed(view.strides[:count]), strict=True):
        if total == 1 and size > 1:
            step = stride
        elif size > 1 and stride != total * step and 0 not in view.shape:
            return None
        total *= size
    return View((total, *inner), (step, *view.strides[count:]), view.address)
