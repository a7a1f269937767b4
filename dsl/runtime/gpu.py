"""One CUDA device: its loaded functions, its fault record, and the parts of torch that a launch needs."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from ctypes import c_void_p
from dataclasses import dataclass, replace
from typing import Any

import torch

from dslc.backends.base import Binary
from dslc.plan.cost.cards import card_for
from dslc.runtime.driver import Context, open_library
from dslc.threads import cached_property, new_lock


@dataclass(frozen=True)
class Hooks:
    """torch's view of CUDA."""

    current_device: Callable[[], int]
    current_stream: Callable[[int], int]
    allocate: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]  # on the current device
    switch_to: Callable[[int], AbstractContextManager[Any]]
    is_capturing: Callable[[], bool]
    synchronize: Callable[[int], None]


def _torch_hooks() -> Hooks:
    # The first three are what Inductor's generated code calls. Their public forms cost microseconds more.
    native: Any = torch._C
    torch.cuda.init()  # type: ignore[no-untyped-call]
    return Hooks(
        native._cuda_getDevice,
        native._cuda_getCurrentRawStream,
        native._dynamo.guards._empty_strided_cuda,
        torch.cuda.device,
        torch.cuda.is_current_stream_capturing,
        torch.cuda.synchronize,
    )


class Gpu:
    def __init__(self, index: int, context: Context, hooks: Hooks) -> None:
        self.index = index
        self.context = context
        self.hooks = hooks
        usual = card_for(context.arch)
        self.card = replace(
            usual,
            multiprocessors=context.multiprocessors,
            bandwidth=context.bandwidth or usual.bandwidth,
            cache_bytes=context.cache_bytes,
        )
        self.fault, self.fault_address = context.pinned_word()
        self._lock = new_lock()
        self._functions: dict[Binary, c_void_p] = {}
        self._messages = [""]  # by fault code; 0 is no fault
        self._bases: dict[tuple[str, ...], int] = {}

    @cached_property
    def twin(self) -> Gpu:
        """The same device with a fault record of its own, for launches that the user did not ask for."""
        return Gpu(self.index, self.context, self.hooks)

    def function(self, binary: Binary) -> c_void_p:
        with self._lock:
            if binary not in self._functions:
                self._functions[binary] = self.context.load(binary)
            return self._functions[binary]

    def fault_base(self, messages: tuple[str, ...]) -> int:
        """The code of the first of these faults. The others follow it."""
        with self._lock:
            if messages not in self._bases:
                self._bases[messages] = len(self._messages)
                self._messages += messages
            return self._bases[messages]

    def is_capturing(self) -> bool:
        with self.hooks.switch_to(self.index):
            return self.hooks.is_capturing()

    def raise_fault(self) -> None:
        """Raises the recorded fault, if there is one, and clears it. A graph capture leaves the record alone."""
        if not self.fault.value or self.is_capturing():
            return
        # The kernel at fault may still be running, and would write the record again.
        self.hooks.synchronize(self.index)
        with self._lock:
            code, self.fault.value = self.fault.value, 0
        if code:
            raise IndexError(self._messages[code])


_gpus: dict[int, Gpu] = {}
_gpus_lock = new_lock()


def gpu_for(device: torch.device) -> Gpu | None:
    if device.type != "cuda":
        return None
    with _gpus_lock:
        if device.index not in _gpus:
            hooks = _torch_hooks()
            _gpus[device.index] = Gpu(device.index, Context(open_library(), device.index), hooks)
        return _gpus[device.index]


def synchronize() -> None:
    """Waits for the GPUs that kernels have run on, and raises IndexError if one met a subscript out of range."""
    gpus = list(_gpus.values())
    for gpu in gpus:
        gpu.hooks.synchronize(gpu.index)
    for gpu in gpus:
        gpu.raise_fault()
