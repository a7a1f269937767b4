"""A kernel as a `torch.library` operator, which is how torch.compile, torch.export and tensor subclasses see it."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from dslc.backends.standalone.dimensions import name_alone
from dslc.backends.standalone.names import free_identifier
from dslc.cache import cache_key
from dslc.dtypes import BY_NAME, DType
from dslc.errors import ArgumentError, Error
from dslc.program.expr import Expr
from dslc.program.signature import Parameter, Signature
from dslc.program.variables import names_in
from dslc.reference import torch_dtype
from dslc.runtime.arguments import Arguments, Convention
from dslc.runtime.autograd import has_derivative
from dslc.runtime.call import bind_traced, common_device, is_traced, new_output, refuse_out
from dslc.runtime.sharded import has_dtensors
from dslc.runtime.traced_overlap import refuse_overlap
from dslc.threads import fork_waiting_lock

_NAMESPACE = "dslc"
_SCHEMA_TYPES = {"dtype": "ScalarType", "bool": "bool", "int": "SymInt", "float": "float"}
_SCHEMA_WORDS = ("self", "Ellipsis", "NoneType")  # reserved there, beside Python's keywords
_TORCH_DTYPES = {name: torch_dtype(dtype) for name, dtype in BY_NAME.items()}
_MOST_ARGUMENTS = 64
_OUT_SHAPES = "out shapes"  # an argument that no name of a kernel can clash with

# Operators are never taken back: a compiled graph may outlive the Kernel that it was traced from.
_library = torch.library.Library(_NAMESPACE, "FRAGMENT")  # type: ignore[no-untyped-call]
_registered: set[str] = set()
_lock = fork_waiting_lock()


def needs_dispatcher(tensor: torch.Tensor) -> bool:
    """Whether a tensor only stands for data, as fake, distributed and batched ones do."""
    wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor)
    wrapped = wrapped or torch._C._functorch.is_legacy_batchedtensor(tensor)
    return wrapped or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


class CustomOp:
    """The operator's name is the same in every process, so an exported program runs wherever its kernels are loaded.

    Two more overloads serve traced calls. `shaped` also takes the shapes of `out=`, where only they may give a size.
    `varying` does too, and takes floats as CPU tensors, since torch.compile fixes the value of a `float` argument.
    """

    def __init__(
        self,
        run: Callable[..., Any],
        compose: Callable[[Arguments], Sequence[torch.Tensor]],
        convention: Convention,
        identity: str,
    ) -> None:
        self._run, self._compose = run, compose
        self._convention = convention
        signature = self._signature = convention.signature
        self._names = [*(parameter.name for parameter in signature.parameters), *convention.keywords]
        self._names += ["device"] * convention.takes_device
        self._floats = _free_floats(signature)
        self._takes_shapes = _has_own_sizes(signature) and len(self._names) < _MOST_ARGUMENTS
        name = f"{_ascii(signature.name)}_{cache_key(signature.name, identity)[:10]}"
        kinds = ["default", *["shaped"] * self._takes_shapes, *["varying"] * bool(self._floats)]
        self._overloads: dict[str, torch._ops.OpOverload] = {}
        if len(self._names) <= _MOST_ARGUMENTS:
            with _lock:
                if name not in _registered:
                    for kind in kinds:
                        self._register(name, kind)
                    _registered.add(name)
            self._overloads = {kind: getattr(getattr(getattr(torch.ops, _NAMESPACE), name), kind) for kind in kinds}

    @property
    def overload(self) -> torch._ops.OpOverload:
        if not self._overloads:
            raise Error(
                f"{self._signature.name} takes {len(self._names)} arguments, sizes counted, and a PyTorch operator at "
                f"most {_MOST_ARGUMENTS}; call it outside torch.compile and torch.export"
            )
        return self._overloads["default"]

    def call(self, arguments: Arguments) -> Sequence[torch.Tensor]:
        """Calls the operator, and gives its outputs. torch.compile traces this."""
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in arguments.tensors.values()):
            refuse_out(self._signature, arguments.tensors)
        given = {**arguments.tensors, **arguments.values}
        if self._convention.takes_device:
            given["device"] = common_device(arguments)
        for name, value in arguments.values.items():
            if isinstance(value, str) and value in _TORCH_DTYPES:
                if value in ("u4", "i4"):
                    raise ArgumentError(f"{name}: an operator has no dtype for {value}; write it in the signature")
                given[name] = _TORCH_DTYPES[value]
        outs = [given[output.name] for output in self._signature.outputs if output.name in arguments.tensors]
        for output, out in zip(self._signature.outputs, outs, strict=False):
            if isinstance(output.dtype, str) and output.dtype not in given:
                given[output.dtype] = out.dtype
        if outs:
            names = [output.name for output in self._signature.outputs]
            written = [p.name for p in self._signature.parameters if p.inout and p.name in arguments.tensors] + names
            refuse_overlap(self._signature.name, {name: given[name] for name in written}, names)
        result = self._invoke(given, outs)
        outputs = [result] if len(self._signature.outputs) == 1 else list(result or ())
        for out, made in zip(outs, outputs, strict=False):
            if out.dtype != made.dtype or out.shape != made.shape or out.device != made.device:
                raise ArgumentError(f"{self._signature.name}: out: expected the dtype, shape and device of the result")
            out.copy_(made)
        return outs or outputs

    def _invoke(self, given: dict[str, Any], outs: Sequence[torch.Tensor]) -> Any:
        operator, kind = self.overload, "default"
        # torch.jit.trace cannot record a list of sizes.
        if outs and self._takes_shapes and not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            given[_OUT_SHAPES] = [number for out in outs for number in (out.dim(), *out.shape)]
            kind = "shaped"
        if any(_varies(given.get(name)) for name in self._floats):
            given.update({name: _as_tensor(given[name]) for name in self._floats if name in given})
            kind = "varying"
        return self._overloads.get(kind, operator)(*[given.get(name) for name in self._arguments(kind)])

    def _arguments(self, kind: str) -> list[str]:
        return self._names + [_OUT_SHAPES] * (self._takes_shapes and kind != "default")

    def _register(self, name: str, kind: str) -> None:
        library: Any = _library
        name = name if kind == "default" else f"{name}.{kind}"
        # A replayed CUDA graph would keep the floats that it was captured with.
        tags = [torch.Tag.pt2_compliant_tag, *[torch.Tag.cudagraph_unsafe] * (kind == "varying")]
        library.define(name + self._schema(kind), tags=tags)
        library.impl(name, partial(self._implementation, kind), "CompositeExplicitAutograd")
        library.impl(name, partial(self._autograd, kind), "Autograd", with_keyset=True)
        torch.library.register_fake(f"{_NAMESPACE}::{name}", partial(self._fake, kind), lib=library)

    def _schema(self, kind: str) -> str:
        constants = {constant.name: constant.kind for constant in self._signature.constants}
        types = [
            _schema_type(parameter, at, as_tensor=kind == "varying" and parameter.name in self._floats)
            for at, parameter in enumerate(self._signature.parameters)
        ]
        types += [f"{_SCHEMA_TYPES[constants.get(name, 'int')]}?" for name in self._convention.keywords]
        types += ["Device?"] * self._convention.takes_device
        types += ["SymInt[]?"] * (_OUT_SHAPES in self._arguments(kind))
        names: list[str] = []
        for name in map(_ascii, self._arguments(kind)):
            names.append(free_identifier(name, [*_SCHEMA_WORDS, *names]))
        required = max((at + 1 for at, spelled in enumerate(types) if not spelled.endswith("?")), default=0)
        parts = [f"{types[at]} {name}{'=None' if at >= required else ''}" for at, name in enumerate(names)]
        results = ", ".join(["Tensor"] * len(self._signature.outputs))
        return f"({', '.join(parts)}) -> ({results})"

    def _given(self, kind: str, args: Sequence[Any]) -> dict[str, Any]:
        return {name: value for name, value in zip(self._arguments(kind), args, strict=False) if value is not None}

    def _keywords(self, kind: str, args: Sequence[Any], number: Callable[[torch.Tensor], object]) -> dict[str, Any]:
        """The kernel's arguments for the operator's. `number` reads a float that came as a tensor."""
        keywords = self._given(kind, args)
        if kind == "varying":
            keywords |= {name: number(keywords[name]) for name in self._floats if name in keywords}
        if _OUT_SHAPES in keywords:
            numbers = iter(keywords.pop(_OUT_SHAPES))  # for each output its rank, then its sizes
            device = common_device(self._convention.sort((), keywords))
            keywords["out"] = [
                torch.empty(
                    list(itertools.islice(numbers, next(numbers))),
                    dtype=keywords[output.dtype] if isinstance(output.dtype, str) else torch_dtype(output.dtype),
                    device=device,
                )
                for output in self._signature.outputs
            ]
        return keywords

    def _implementation(self, kind: str, *args: Any) -> Any:
        # A mode that was switched off is still on the stack, and would send the call back to the operator.
        with _disable_current_modes() if torch._C._len_torch_dispatch_stack() else contextlib.nullcontext():
            result = self._run(**self._keywords(kind, args, torch.Tensor.item))
        return tuple(result) if len(self._signature.outputs) > 1 else result

    def _autograd(self, kind: str, keys: torch._C.DispatchKeySet, *args: Any) -> Any:
        tensors = {name: value for name, value in self._given(kind, args).items() if isinstance(value, torch.Tensor)}
        if any(map(has_derivative, tensors.values())) or has_dtensors(tensors.values()):
            keywords = self._keywords(kind, args, lambda number: number if is_traced(number) else number.item())
            outputs = self._compose(self._convention.sort((), keywords))
            return outputs[0] if len(outputs) == 1 else tuple(outputs) or None
        with torch._C._AutoDispatchBelowAutograd():
            return self._overloads[kind].redispatch(keys & torch._C._after_autograd_keyset, *args)

    def _fake(self, kind: str, *args: Any) -> Any:
        signature = self._signature
        arguments = self._convention.sort((), self._keywords(kind, args, lambda _: 0))  # no shape depends on these
        binding = bind_traced(signature, arguments)
        device = common_device(arguments)
        outputs = [new_output(output, binding, arguments.tensors, device) for output in signature.outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def _has_own_sizes(signature: Signature) -> bool:
    """Whether an output has a size that the other tensors may not give."""
    read = {name_alone(dim) for p in signature.parameters if not p.optional for dim in p.shape or ()}
    return not read.issuperset(names_in(*(dim for output in signature.outputs for dim in output.shape or ())))


def _free_floats(signature: Signature) -> list[str]:
    """The scalars that may be floats, and that no shape and no compile-time default depends on."""
    dims = [dim for parameter in signature.parameters + signature.outputs for dim in parameter.shape or ()]
    shaping = names_in(*dims, *(c.default for c in signature.constants if isinstance(c.default, Expr)))
    scalars = [p for p in signature.parameters if p.shape is None and p.name not in shaping]
    return [scalar.name for scalar in scalars if isinstance(scalar.dtype, str) or scalar.dtype.is_float]


def _varies(value: object) -> bool:
    """Under Dynamo, a float is symbolic once it has changed between calls. Derived kernels then get its tensor."""
    if not torch.compiler.is_dynamo_compiling():
        return isinstance(value, torch.Tensor) and is_traced(value)
    return isinstance(value, float) and not torch.fx.experimental.symbolic_shapes.has_static_value(value)


def _as_tensor(number: float | torch.Tensor) -> torch.Tensor:
    """Arithmetic keeps a float symbolic, where `torch.tensor` and `torch.scalar_tensor` fix its value."""
    if isinstance(number, torch.Tensor):
        return number
    return torch.ones((), dtype=torch.float64 if isinstance(number, float) else torch.int64, device="cpu") * number


def _schema_type(parameter: Parameter, position: int, as_tensor: bool) -> str:
    if parameter.shape is not None or as_tensor:
        kind = f"Tensor(a{position}!)" if parameter.inout else "Tensor"
    else:
        kind = _SCHEMA_TYPES[parameter.dtype.kind] if isinstance(parameter.dtype, DType) else "Scalar"
    return f"{kind}?" if parameter.optional or parameter.default is not None else kind


def _ascii(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name).lstrip("_0123456789") or "unnamed"
