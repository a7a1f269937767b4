"""Runs a kernel through the module that is printed for it, as a user who takes that module away does."""

import contextlib
import inspect
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from dslc.backends.base import Backend
from dslc.backends.parsing import readable_code
from dslc.backends.standalone.exports import Export
from dslc.backends.standalone.module import print_module
from dslc.backends.standalone.names import free_identifier
from dslc.plan.cost.cards import card_for
from dslc.runtime.emulation import EMULATED_CARD, emulator_for
from dslc.runtime.modules import Request, exports_of
from dslc.runtime.variants import backend_named
from dslc.tile.ir import Kernel


def load_module(text: str) -> types.ModuleType:
    module = types.ModuleType("printed")
    exec(readable_code(text), vars(module))
    return module


def emulated_module(exports: Sequence[Export], backend: Backend) -> Any:
    """The module for CPU tensors. Its host code is the printed one; launches are emulated, and listed in `launched`."""
    kernels: list[Kernel] = []

    def launch_source(kernel: Kernel, blocks: str, arguments: Sequence[str]) -> str:
        kernels.append(kernel)
        return f"_emulate({', '.join([str(len(kernels) - 1), blocks, *arguments])})"

    def emulate(number: int, blocks: int, *arguments: Any) -> None:
        module.launched.append(kernels[number].name)
        emulator_for(backend, kernels[number])(blocks, arguments)

    def synchronize() -> None:
        if number := int(record):
            record.zero_()
            raise IndexError(module._FAULTS[number - 1])

    module: Any = load_module(print_module(exports, backend, EMULATED_CARD.arch, launch_source))
    record = torch.zeros(1, dtype=torch.int32, device="cpu")
    module.launched, module._emulate = [], emulate
    module._device_of = lambda **tensors: torch.device("cpu")
    module._launching = lambda device: contextlib.nullcontext(record)
    setattr(module, _synchronize_name(export.signature.name for export in exports), synchronize)
    return module


def _synchronize_name(kernels: Iterable[str]) -> str:
    return free_identifier("synchronize", list(kernels))


class PrintedKernel:
    """Takes the keywords that a `dslc.Kernel` takes. Its compile-time parameters are those of the request."""

    def __init__(self, request: Request, device: str) -> None:
        self._signature, backend = request[0].definition.signature, backend_named(request[2].backend)
        if device == "cpu":
            module = emulated_module(exports_of([request], EMULATED_CARD), backend)
        else:
            card = card_for("sm_{}{}".format(*torch.cuda.get_device_capability()))
            module = load_module(print_module(exports_of([request], card), backend, card.arch))
        self._function: Callable[..., Any] = getattr(module, self._signature.name)
        self.synchronize: Callable[[], None] = getattr(module, _synchronize_name([self._signature.name]))

    def __call__(self, **keywords: Any) -> Any:
        given = [keywords.pop(parameter.name, parameter.default) for parameter in self._signature.parameters]
        options = list(inspect.signature(self._function).parameters)[len(given) :]
        known = {option: keywords.get(option, keywords.get(option.rstrip("_"))) for option in options}
        return self._function(*given, **known)
