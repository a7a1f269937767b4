"""A GPU call with all its thinking done: what is left is to allocate, pack and launch.

It serves every call with the same shapes, strides, dtypes and alignments. All that a launch passes is picked from one
list of slots: the arguments (addresses and numbers, as `spread` orders them), the fixed values, then the addresses of
new tensors, the numbers derived from scalars, and the stream.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import c_float, c_void_p
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch

from dslc.backends.base import Backend, Binary
from dslc.backends.standalone.dimensions import name_alone
from dslc.backends.standalone.overlap import extent, overlap
from dslc.dtypes import F32, F64, DType, Number
from dslc.errors import ArgumentError
from dslc.lower.pipeline import FaultBase, FaultRecord, Launch, Pipeline, Source, Stride
from dslc.program.build import evaluate, unnamed
from dslc.program.depth import without_collections
from dslc.program.expr import Expr, Op, Tensor
from dslc.program.ir import Program
from dslc.program.signature import Signature
from dslc.program.variables import names_in
from dslc.reference import torch_dtype
from dslc.runtime.binaries import binaries_for
from dslc.runtime.call import Call, Footprint, footprint, overlap_message
from dslc.runtime.driver import geometry, launch_layout, scratch
from dslc.runtime.gpu import Gpu
from dslc.runtime.samples import contiguous_strides
from dslc.runtime.values import as_scalar
from dslc.runtime.variants import Choice, Variants, backend_named
from dslc.tile.ir import Buffer

NUMBER_TYPES = frozenset({bool, int, float})
_MOST_BLOCKS = 2**31 - 1
_increment_version = torch._C._increment_version

Allocation = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]


@dataclass(frozen=True)
class LoadedLaunch:
    launch: Launch
    binary: Binary
    function: c_void_p
    pack: Callable[..., None]


class Loaded:
    """A pipeline, compiled and on one device."""

    def __init__(self, gpu: Gpu, backend: Backend, signature: Signature, program: Program, pipeline: Pipeline) -> None:
        self.gpu = gpu
        self.pipeline = pipeline
        self.fault_base = gpu.fault_base(pipeline.faults)
        binaries = binaries_for(backend, [launch.kernel for launch in pipeline.launches], gpu.card.arch)
        self.launches = [self._load(*pair) for pair in zip(pipeline.launches, binaries, strict=True)]
        shapes = [dim for parameter in signature.parameters + signature.outputs for dim in parameter.shape or ()]
        shaping = names_in(
            *shapes,
            *(constant.default for constant in signature.constants if isinstance(constant.default, Expr)),
            *(requirement.condition for requirement in program.requirements),
            *(dim for temporary in pipeline.temporaries for dim in temporary.shape),
            *(launch.blocks for launch in pipeline.launches),
        )
        # The scalars that only kernels see. A prepared call takes any value for them.
        self.free_scalars = {
            p.name: p.dtype for p in program.parameters if isinstance(p, Expr) and p.name not in shaping
        }

    def _load(self, launch: Launch, binary: Binary) -> LoadedLaunch:
        parameters = [
            None if position is None else launch.kernel.parameters[position] for position in binary.parameters
        ]
        kinds = ["address" if p is None or isinstance(p, Buffer) else p.value.dtype.name for p in parameters]
        return LoadedLaunch(launch, binary, self.gpu.function(binary), launch_layout(kinds).pack_into)


@without_collections()
def load(variants: Variants, gpu: Gpu, call: Call, choice: Choice) -> Loaded:
    pipeline = variants.pipeline(call.program, call.argument_class(gpu.card), gpu.card, choice)
    return Loaded(gpu, backend_named(choice.backend), call.signature, call.program, pipeline)


class _Rivalry:
    """Two arguments that must not overlap. With their shapes and strides fixed, only the gap between them decides."""

    def __init__(self, written: Footprint, other: Footprint, message: str) -> None:
        self._views = (written, other)
        self._message = message
        self._last_good: int | None = None

    def check(self, gap: int) -> None:
        if gap != self._last_good:
            if overlap(*self._views, gap):
                raise ArgumentError(self._message)
            self._last_good = gap


class Prepared:
    def __init__(self, loaded: Loaded, call: Call, bundle: Callable[[list[torch.Tensor]], Any]) -> None:
        """`bundle` makes the result out of the outputs."""
        self._gpu = loaded.gpu
        self._bundle = bundle
        slots = _Slots(loaded, call)
        self._launches = [step for launch in loaded.launches if (step := slots.step(launch))]
        self._fixed = slots.fixed
        self._allocations = slots.allocations
        self._derived = slots.derived
        positions = call.arguments.positions
        self._scalars = [(positions[name], _checker(name, dtype)) for name, dtype in slots.varying.items()]
        self._rivals = [_rivalry(call, *names) for names in call.rivals()]
        self._written = [positions[name] for name in call.written]
        self._outputs = len(call.signature.outputs)
        self._given_outputs = [positions[output.name] for output in call.signature.outputs if output.name in positions]
        # The numbers that this call was prepared for, and cannot change.
        self.pinned = tuple(positions[name] for name in _numbers(call) if name not in slots.varying)

    def run(self, given: Sequence[Any], slots: list[Any]) -> Any:
        """`slots` has the address of each tensor in `given`, and each number. It is used up."""
        gpu = self._gpu
        hooks = gpu.hooks
        if hooks.current_device() != gpu.index:
            with hooks.switch_to(gpu.index):
                return self.run(given, slots)
        for position, check in self._scalars:
            slots[position] = check(slots[position])
        for written, other, low, high, rivalry in self._rivals:
            if low < (gap := slots[other] - slots[written]) < high:
                rivalry.check(gap)
        if gpu.fault.value:
            gpu.raise_fault()
        slots += self._fixed
        tensors = []
        for shape, strides, dtype in self._allocations:
            tensors.append(tensor := hooks.allocate(shape, strides, dtype))
            slots.append(tensor.data_ptr())
        for derive in self._derived:
            slots.append(derive(slots))
        slots.append(hooks.current_stream(gpu.index))
        block, config, parameters = scratch.parts
        for pack, pick, function in self._launches:
            pack(block, 0, *pick(slots))
            if status := gpu.context.launch(config, function, parameters, None):
                gpu.context.retry_launch(status, function)
        if self._written:
            _increment_version([given[position] for position in self._written])
            if self._given_outputs:
                tensors = [given[position] for position in self._given_outputs]
        return self._bundle(tensors[: self._outputs])


def slots_of(given: Sequence[Any]) -> list[Any]:
    return [value.data_ptr() if isinstance(value, torch.Tensor) else value for value in given]


def _numbers(call: Call) -> list[str]:
    return [name for name, value in call.arguments.values.items() if type(value) in NUMBER_TYPES]


class _Slots:
    """Decides where in the list of slots each parameter of each launch is found."""

    def __init__(self, loaded: Loaded, call: Call) -> None:
        self._loaded = loaded
        self._call = call
        self._first_fixed = len(call.arguments.given)
        positions, values = call.arguments.positions, call.binding.values
        self.varying = {name: loaded.free_scalars[name] for name in _numbers(call) if name in loaded.free_scalars}
        self.fixed: list[Any] = []
        outputs = [output for output in call.signature.outputs if output.name not in positions]
        new = {o.name: (call.binding.shape(o), call.strides_of(o), call.binding.dtype(o)) for o in outputs}
        for temporary in loaded.pipeline.temporaries:
            shape = tuple(evaluate(dim, values) for dim in temporary.shape)
            new[temporary.name] = (shape, contiguous_strides(shape), temporary.dtype)
        self.allocations: list[Allocation] = [
            (shape, steps, torch_dtype(dtype)) for shape, steps, dtype in new.values()
        ]
        sources = [source for launch in loaded.pipeline.launches for source in launch.arguments] if self.varying else []
        formulas = [
            source for source in dict.fromkeys(sources) if isinstance(source, Expr) and self._is_formula(source)
        ]
        self.derived = [self._deriver(formula) for formula in formulas]
        # What comes after the fixed values is counted from the end, where the stream is.
        self._late: dict[object, int] = {key: -2 - back for back, key in enumerate(reversed([*new, *formulas]))}

    def step(self, loaded: LoadedLaunch) -> tuple[Callable[..., None], Callable[[list[Any]], Any], c_void_p] | None:
        blocks = evaluate(loaded.launch.blocks, self._call.binding.values)
        if blocks > _MOST_BLOCKS:
            raise ArgumentError(f"these sizes need {blocks} blocks, and a launch has at most {_MOST_BLOCKS}")
        if blocks == 0:
            return None
        sources = loaded.launch.arguments
        picks = [self._fix(0) if at is None else self._slot(sources[at]) for at in loaded.binary.parameters]
        return loaded.pack, itemgetter(self._fix(geometry(blocks, loaded.binary)), -1, *picks), loaded.function

    def _slot(self, source: Source) -> int:
        positions = self._call.arguments.positions
        match source:
            case Tensor():
                return self._late.get(source.name) or positions[source.name]
            case Stride():
                return self._fix(self._call.views[source.tensor.name].strides[source.dim])
            case FaultRecord():
                return self._fix(self._loaded.gpu.fault_address)
            case FaultBase():
                return self._fix(self._loaded.fault_base)
        if (name := _scalar_alone(source)) in self.varying:
            return positions[name]
        return self._late.get(source) or self._fix(evaluate(source, self._call.binding.values))

    def _fix(self, value: object) -> int:
        self.fixed.append(value)
        return self._first_fixed + len(self.fixed) - 1

    def _is_formula(self, source: Expr) -> bool:
        return _scalar_alone(source) is None and any(name in self.varying for name in names_in(source))

    def _deriver(self, formula: Expr) -> Callable[[list[Any]], Number]:
        values = dict(self._call.binding.values)
        varying = {name: self._call.arguments.positions[name] for name in self.varying}
        return lambda slots: evaluate(formula, values | {name: slots[at] for name, at in varying.items()})


def _scalar_alone(source: Expr) -> str | None:
    """The name, if `source` has the value of one scalar, perhaps in its widened type."""
    match unnamed(source):
        case Op(name="cast", args=(value,)) if value.dtype.widened == source.dtype:
            return name_alone(value)
    return name_alone(source)


def _checker(name: str, dtype: DType) -> Callable[[Any], Number]:
    """`as_scalar`, with a short cut for the usual values."""
    if dtype == F32:
        return lambda value: c_float(value).value if type(value) is float else as_scalar(name, value, dtype)
    usual, low, high = float if dtype == F64 else int, dtype.smallest, dtype.largest
    if dtype == F64 or dtype.kind == "int":
        return lambda value: value if type(value) is usual and low <= value <= high else as_scalar(name, value, dtype)
    return lambda value: as_scalar(name, value, dtype)


def _rivalry(call: Call, written: str, other: str) -> tuple[int, int, int, int, _Rivalry]:
    """Both slots, the gaps between which the two ranges of bytes meet, and the full test for those."""
    first, second = (footprint(call.arguments.tensors[name]) for name in (written, other))
    positions = call.arguments.positions
    rivalry = _Rivalry(first, second, f"{call.signature.name}: {overlap_message(written, other)}")
    return positions[written], positions[other], -extent(*second), extent(*first), rivalry
