"""Runs checked calls: on the reference, in emulation, or on a GPU."""

from __future__ import annotations

from dataclasses import replace

import torch

from dslc import reference
from dslc.backends import BACKENDS
from dslc.plan.schedule import UNPINNED
from dslc.runtime import gpu as gpus
from dslc.runtime.call import Call
from dslc.runtime.choosing import Chooser
from dslc.runtime.emulation import EMULATED_CARD, Emulation, poison
from dslc.runtime.gpu import Gpu
from dslc.runtime.prepared import Loaded, Prepared, load, slots_of
from dslc.runtime.tuning import Tuner
from dslc.runtime.variants import Choice, Variants, backend_named, installed_backends, is_installed
from dslc.threads import new_lock


class Runner:
    def __init__(self, variants: Variants, wanted: Choice, tune: bool) -> None:
        """The backend that is `wanted` may also be "auto" or "reference"."""
        self._variants = variants
        self._wanted = wanted
        self._backend = wanted.backend
        self._tune = tune
        self._lock = new_lock()
        self._loaded: dict[object, Loaded] = {}
        self._emulations: dict[object, Emulation] = {}

    def gpu_for(self, call: Call) -> Gpu | None:
        """The GPU whose launcher runs this call, if any does."""
        return None if self._backend == "reference" else gpus.gpu_for(call.device)

    def may_remember(self, gpu: Gpu) -> bool:
        """Whether what is loaded now is final. Tuning waits for a call outside graph capture."""
        return not (self._tune and gpu.is_capturing())

    def loaded(self, gpu: Gpu, call: Call) -> Loaded:
        key = (gpu, call.program, call.argument_class(gpu.card))
        if key in self._loaded:
            return self._loaded[key]
        with self._lock:
            loaded = self._loaded.get(key) or load(self._variants, gpu, call, self._choose(gpu, call))
            if self.may_remember(gpu):
                self._loaded[key] = loaded
            return loaded

    def _choose(self, gpu: Gpu, call: Call) -> Choice:
        wanted, auto = self._wanted, self._backend == "auto"
        chooser = Chooser(self._variants, call.program, call.argument_class(gpu.card), gpu.card, wanted.schedule)
        if wanted.schedule == UNPINNED and wanted.tuning is None and (self._tune or auto):
            tuner = Tuner(self._variants, gpu, call, chooser)
            choice = tuner.recall(filter(is_installed, BACKENDS) if auto else [self._backend])
            if choice is None and self._tune and not gpu.is_capturing():
                choice = tuner.tune(installed_backends() if auto else [self._backend])
            if choice is not None:
                return choice
        return replace(chooser.contenders()[0] if auto else chooser.on(self._backend), tuning=wanted.tuning)

    def run(self, call: Call) -> list[torch.Tensor]:
        """Runs any call, without remembering it, and gives its outputs."""
        if call.needing_copies():
            return self._run_on_copies(call)
        if gpu := self.gpu_for(call):
            given = call.arguments.given
            outputs: list[torch.Tensor] = Prepared(self.loaded(gpu, call), call, list).run(given, slots_of(given))
            return outputs
        return self._run_on_host(call)

    def _run_on_copies(self, call: Call) -> list[torch.Tensor]:
        given = call.arguments.tensors
        copies = {name: given[name].clone(memory_format=torch.contiguous_format) for name in call.needing_copies()}
        outputs = self.run(call.with_tensors(copies))
        for name in copies.keys() & call.written:
            given[name].copy_(copies[name])
        return [given.get(output.name, made) for output, made in zip(call.signature.outputs, outputs, strict=True)]

    def _run_on_host(self, call: Call) -> list[torch.Tensor]:
        given = call.arguments.tensors
        new = {output.name: call.new_output(output) for output in call.signature.outputs if output.name not in given}
        tensors = given | new
        if call.device.type != "meta":
            stored = {
                t.name: tensors[t.name].detach().view(reference.torch_dtype(t.dtype)) for t in call.program.interface
            }
            views = {name: stored[name].as_strided(view.shape, view.strides) for name, view in call.views.items()}
            if self._backend in ("auto", "reference"):
                reference.run(call.program, views, call.binding.values)
            else:
                for name in new:
                    poison(stored[name])
                self._emulation(call).run(views, call.binding.values)
        torch.autograd.graph.increment_version([given[name] for name in call.written])
        return [tensors[output.name] for output in call.signature.outputs]

    def _emulation(self, call: Call) -> Emulation:
        arguments = call.argument_class(EMULATED_CARD)
        key = (call.program, arguments)
        with self._lock:
            if key not in self._emulations:
                pipeline = self._variants.pipeline(call.program, arguments, EMULATED_CARD, self._wanted)
                self._emulations[key] = Emulation(backend_named(self._backend), pipeline)
            return self._emulations[key]
