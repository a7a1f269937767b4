"""Sorts Python's positional and keyword arguments into a kernel's tensors and values."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from dslc.backends.standalone.names import keyword_names, python_names
from dslc.dtypes import DType
from dslc.errors import ArgumentError
from dslc.program.signature import Parameter, Signature
from dslc.runtime.binding import show_type
from dslc.runtime.values import unknown_name

_ANNOTATIONS = {"bool": bool, "int": int, "float": float, "dtype": torch.dtype}


@dataclass(frozen=True)
class Arguments:
    """One call's arguments, by the kernel's names."""

    tensors: dict[str, torch.Tensor]  # the parameters that are present, and the outputs if `out=` gave them
    values: dict[str, Any]  # scalars, compile-time parameters and sizes, not yet checked
    device: Any  # from `device=`
    given: list[Any]  # what `spread` makes of the call
    positions: dict[str, int]  # of each tensor and value in `given`

    def with_tensors(self, tensors: Mapping[str, torch.Tensor]) -> Arguments:
        """The same call on other tensors. Outputs may be among them, as if `out=` had given them."""
        given, positions = list(self.given), dict(self.positions)
        for name, tensor in tensors.items():
            positions[name] = len(given)
            given.append(tensor)
        return Arguments({**self.tensors, **tensors}, self.values, self.device, given, positions)


def spread(args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
    """All arguments in a row, then the items of a tuple given as `out`."""
    out = keywords.get("out")
    return [*args, *keywords.values(), *(out if isinstance(out, tuple | list) else ())]


class Convention:
    """How one kernel is called from Python. torch.compile traces `sort`, so it keeps to plain Python."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.keywords = keyword_names(signature)
        self.spelling = python_names([*(parameter.name for parameter in signature.parameters), *self.keywords])
        self._names = {spelled: name for name, spelled in self.spelling.items()} | {
            name: name for name in self.spelling
        }
        self._takes_out = bool(signature.outputs) and "out" not in self._names
        needs_tensor = any(p.shape is not None and not p.optional for p in signature.parameters)
        self.takes_device = not needs_tensor and "device" not in self._names

    def sort(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Arguments:
        positions = self._positions(len(args), keywords)
        given = spread(args, keywords)
        tensors: dict[str, torch.Tensor] = {}
        for parameter in self.signature.parameters:
            if parameter.name not in positions and not parameter.optional and parameter.default is None:
                raise ArgumentError(f"{parameter.name}: expected {show_type(parameter)}, got no argument")
            value = given[positions[parameter.name]] if parameter.name in positions else None
            if parameter.shape is not None and not (parameter.optional and value is None):
                tensors[parameter.name] = _tensor(parameter, value)
        scalars = [parameter.name for parameter in self.signature.parameters if parameter.shape is None]
        values = {name: given[positions[name]] for name in scalars if name in positions}
        for name in self.keywords:
            if name in positions and given[positions[name]] is not None:
                values[name] = given[positions[name]]
        for output, position in zip(self.signature.outputs, self._out_positions(len(args), keywords), strict=False):
            tensors[output.name] = _tensor(output, given[position])
            positions[output.name] = position
        return Arguments(tensors, values, keywords.get("device") if self.takes_device else None, given, positions)

    def python_signature(self) -> inspect.Signature:
        parameters: list[inspect.Parameter] = []
        defaults_allowed = True  # Python wants no required parameter after one with a default
        for parameter in reversed(self.signature.parameters):
            defaults_allowed &= parameter.optional or parameter.default is not None
            default = parameter.default if defaults_allowed else inspect.Parameter.empty
            name, kind = self.spelling[parameter.name], inspect.Parameter.POSITIONAL_OR_KEYWORD
            parameters.insert(0, inspect.Parameter(name, kind, default=default, annotation=_annotation(parameter)))
        kinds = {constant.name: constant.kind for constant in self.signature.constants}
        options: dict[str, Any] = {self.spelling[name]: _ANNOTATIONS[kinds.get(name, "int")] for name in self.keywords}
        count = len(self.signature.outputs)
        result = None if count == 0 else torch.Tensor if count == 1 else tuple[torch.Tensor, ...]
        options |= {"out": result} if self._takes_out else {}
        options |= {"device": torch.device} if self.takes_device else {}
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation | None)
            for name, annotation in options.items()
        ]
        return inspect.Signature(parameters, return_annotation=result)

    def _positions(self, count: int, keywords: Mapping[str, Any]) -> dict[str, int]:
        names = [parameter.name for parameter in self.signature.parameters]
        if count > len(names):
            raise ArgumentError(f"expected at most {len(names)} positional arguments ({', '.join(names)}), got {count}")
        positions = {names[position]: position for position in range(count)}
        for offset, keyword in enumerate(keywords):
            if (keyword == "out" and self._takes_out) or (keyword == "device" and self.takes_device):
                continue
            if keyword not in self._names:
                raise ArgumentError(unknown_name(keyword, list(self.spelling.values())))
            if self._names[keyword] in positions:
                raise ArgumentError(f"{keyword}: expected one argument, got two")
            positions[self._names[keyword]] = count + offset
        return positions

    def _out_positions(self, count: int, keywords: Mapping[str, Any]) -> list[int]:
        out = keywords.get("out") if self._takes_out else None
        if out is None:
            return []
        if isinstance(out, (tuple, list)):
            positions = [count + len(keywords) + item for item in range(len(out))]
        else:
            positions = [count + list(keywords).index("out")]
        names = [output.name for output in self.signature.outputs]
        if len(positions) != len(names):
            raise ArgumentError(f"out: expected a tensor for each of ({', '.join(names)}), got {len(positions)}")
        return positions


def _tensor(parameter: Parameter, value: object) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise ArgumentError(f"{parameter.name}: expected a tensor {show_type(parameter)}, got {type(value).__name__}")
    return value


def _annotation(parameter: Parameter) -> object:
    if parameter.shape is not None:
        return torch.Tensor | None if parameter.optional else torch.Tensor
    return _ANNOTATIONS[parameter.dtype.kind] if isinstance(parameter.dtype, DType) else float
