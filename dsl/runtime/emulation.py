"""Runs a pipeline's generated code on CPU tensors."""

from collections.abc import Mapping

import torch

from dslc.backends.base import Backend, Emulator
from dslc.dtypes import Number
from dslc.lower.pipeline import FaultBase, FaultRecord, Pipeline, Source, Stride
from dslc.plan.cost.cards import card_for
from dslc.program.build import evaluate
from dslc.program.expr import Tensor
from dslc.reference import torch_dtype
from dslc.runtime.binaries import code_key
from dslc.threads import fork_waiting_lock
from dslc.tile.ir import Kernel

EMULATED_CARD = card_for("sm_90")
_FAULT_BASE = 1


def poison(tensor: torch.Tensor) -> torch.Tensor:
    """Sets every bit of a new tensor, so that an element that is never written shows as NaN or -1."""
    tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).fill_(0xFF)
    return tensor


class Emulation:
    """One pipeline on one backend."""

    def __init__(self, backend: Backend, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._emulators = [emulator_for(backend, launch.kernel) for launch in pipeline.launches]

    def run(self, interface: Mapping[str, torch.Tensor], values: Mapping[str, Number]) -> None:
        tensors = dict(interface)
        for temporary in self._pipeline.temporaries:
            shape = [evaluate(dim, values) for dim in temporary.shape]
            tensors[temporary.name] = poison(torch.empty(shape, dtype=torch_dtype(temporary.dtype), device="cpu"))
        record = torch.zeros(1, dtype=torch.int32, device="cpu")

        def argument(source: Source) -> torch.Tensor | Number:
            match source:
                case Tensor():
                    return tensors[source.name]
                case Stride():
                    return tensors[source.tensor.name].stride(source.dim)
                case FaultRecord():
                    return record
                case FaultBase():
                    return _FAULT_BASE
            number: Number = evaluate(source, values)
            return number

        for launch, emulator in zip(self._pipeline.launches, self._emulators, strict=True):
            if blocks := evaluate(launch.blocks, values):
                emulator(blocks, [argument(source) for source in launch.arguments])
        if code := int(record):
            raise IndexError(self._pipeline.faults[code - _FAULT_BASE])


_emulators: dict[str, Emulator] = {}
_building = fork_waiting_lock()  # a child could never finish importing a toolchain that another thread began to import


def emulator_for(backend: Backend, kernel: Kernel) -> Emulator:
    key = code_key(backend, kernel, EMULATED_CARD.arch)
    with _building:
        if key not in _emulators:
            _emulators[key] = backend.emulator(kernel, EMULATED_CARD.arch)
    return _emulators[key]
