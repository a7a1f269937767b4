"""A kernel as a `torch.library` operator, which is how torch.compile, torch.export and tensor subclasses see it."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from dslc.backends.standalone.names import fresh_name
from dslc.cache import cache_key
from dslc.dtypes import BY_NAME, DType
from dslc.errors import ArgumentError, Error
from dslc.program.signature import Parameter
from dslc.reference import torch_dtype
from dslc.runtime.arguments import Arguments, Convention
from dslc.runtime.call import bind_tensors, common_device, refuse_gradients, refuse_tangents
from dslc.runtime.values import check_values

_NAMESPACE = "dslc"
_SCHEMA_TYPES = {"dtype": "ScalarType", "bool": "bool", "int": "SymInt", "float": "float"}
_SCHEMA_WORDS = ("self", "Ellipsis", "NoneType")  # reserved there, beside Python's keywords
_TORCH_DTYPES = {name: torch_dtype(dtype) for name, dtype in BY_NAME.items()}
_MOST_ARGUMENTS = 64
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# Operators are never taken back: a compiled graph may outlive the Kernel that it was traced from.
_library = torch.library.Library(_NAMESPACE, "FRAGMENT")  # type: ignore[no-untyped-call]
_registered: set[str] = set()
_lock = threading.Lock()


def needs_dispatcher(tensor: torch.Tensor) -> bool:
    """Whether a tensor only stands for data, as fake, distributed and batched ones do."""
    wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor)
    return wrapped or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


class CustomOp:
    """The operator's name is the same in every process, so an exported program runs wherever its kernels are loaded."""

    def __init__(self, run: Callable[..., Any], convention: Convention, identity: str) -> None:
        self._run = run
        self._convention = convention
        signature = self._signature = convention.signature
        self._names = [*(parameter.name for parameter in signature.parameters), *convention.keywords]
        self._names += ["device"] * convention.takes_device
        name = f"{_ascii(signature.name)}_{cache_key(signature.name, identity)[:10]}"
        self._overload: torch._ops.OpOverload | None = None
        if len(self._names) <= _MOST_ARGUMENTS:
            with _lock:
                if name not in _registered:
                    self._register(name)
                    _registered.add(name)
            self._overload = getattr(getattr(torch.ops, _NAMESPACE), name).default

    @property
    def overload(self) -> torch._ops.OpOverload:
        if self._overload is None:
            raise Error(
                f"{self._signature.name} takes {len(self._names)} arguments, sizes counted, and a PyTorch operator at "
                f"most {_MOST_ARGUMENTS}; call it outside torch.compile and torch.export"
            )
        return self._overload

    def call(self, arguments: Arguments) -> Sequence[torch.Tensor]:
        """Calls the operator, and gives its outputs. torch.compile traces this."""
        refuse_gradients(self._signature.name, arguments.tensors)
        given = {**arguments.tensors, **arguments.values}
        if self._convention.takes_device:
            given["device"] = common_device(arguments)
        for name, value in arguments.values.items():
            if isinstance(value, str) and value in _TORCH_DTYPES:
                given[name] = _TORCH_DTYPES[value]
        outs = [given[output.name] for output in self._signature.outputs if output.name in arguments.tensors]
        for output, out in zip(self._signature.outputs, outs, strict=False):
            if isinstance(output.dtype, str) and output.dtype not in given:
                given[output.dtype] = out.dtype
        result = self.overload(*[given.get(name) for name in self._names])
        outputs = [result] if len(self._signature.outputs) == 1 else list(result or ())
        for out, made in zip(outs, outputs, strict=False):
            if out.dtype != made.dtype or out.shape != made.shape or out.device != made.device:
                raise ArgumentError(f"{self._signature.name}: out: expected the dtype, shape and device of the result")
            out.copy_(made)
        return outs or outputs

    def _register(self, name: str) -> None:
        _library.define(name + self._schema(), tags=(torch.Tag.pt2_compliant_tag,))  # type: ignore[no-untyped-call]
        _library.impl(name, self._implementation, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        _library.impl(name, self._autograd, "Autograd", with_keyset=True)  # type: ignore[no-untyped-call]
        torch.library.register_fake(f"{_NAMESPACE}::{name}", self._fake, lib=_library)

    def _schema(self) -> str:
        kinds = {constant.name: constant.kind for constant in self._signature.constants}
        types = [_schema_type(parameter, at) for at, parameter in enumerate(self._signature.parameters)]
        types += [f"{_SCHEMA_TYPES[kinds.get(name, 'int')]}?" for name in self._convention.keywords]
        types += ["Device?"] * self._convention.takes_device
        names: list[str] = []
        for name in map(_ascii, self._names):
            names.append(fresh_name(name, [*_SCHEMA_WORDS, *names]))
        required = max((at + 1 for at, kind in enumerate(types) if not kind.endswith("?")), default=0)
        parts = [f"{types[at]} {name}{'=None' if at >= required else ''}" for at, name in enumerate(names)]
        results = ", ".join(["Tensor"] * len(self._signature.outputs))
        return f"({', '.join(parts)}) -> ({results})"

    def _keywords(self, args: Sequence[Any]) -> dict[str, Any]:
        return {name: value for name, value in zip(self._names, args, strict=False) if value is not None}

    def _implementation(self, *args: Any) -> Any:
        # A mode that was switched off is still on the stack, and would send the call back to the operator.
        with _disable_current_modes() if torch._C._len_torch_dispatch_stack() else contextlib.nullcontext():
            result = self._run(**self._keywords(args))
        return tuple(result) if len(self._signature.outputs) > 1 else result

    def _autograd(self, keys: torch._C.DispatchKeySet, *args: Any) -> Any:
        tensors = {name: value for name, value in self._keywords(args).items() if isinstance(value, torch.Tensor)}
        refuse_gradients(self._signature.name, tensors)
        refuse_tangents(self._signature.name, tensors)
        with torch._C._AutoDispatchBelowAutograd():
            return self.overload.redispatch(keys & torch._C._after_autograd_keyset, *args)

    def _fake(self, *args: Any) -> Any:
        signature = self._signature
        arguments = self._convention.sort((), self._keywords(args))
        symbolic: dict[str, Any] = {name: v for name, v in arguments.values.items() if isinstance(v, _SYMBOLIC)}
        plain = check_values(signature, {name: v for name, v in arguments.values.items() if name not in symbolic})
        binding = bind_tensors(signature, arguments.tensors, plain | symbolic)
        device = common_device(arguments)
        outputs = [
            torch.empty(binding.shape(output), dtype=torch_dtype(binding.dtype(output)), device=device)
            for output in signature.outputs
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def _schema_type(parameter: Parameter, position: int) -> str:
    if parameter.shape is not None:
        kind = f"Tensor(a{position}!)" if parameter.inout else "Tensor"
    else:
        kind = _SCHEMA_TYPES[parameter.dtype.kind] if isinstance(parameter.dtype, DType) else "Scalar"
    return f"{kind}?" if parameter.optional or parameter.default is not None else kind


def _ascii(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name).lstrip("_0123456789") or "unnamed"
