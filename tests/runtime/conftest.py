"""A mock GPU: the real launcher talks to a stand-in driver, which runs each launch in emulation on CPU memory."""

import contextlib
import ctypes
import importlib.util
import subprocess
import threading
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import pytest
import torch

from dslc.backends import BACKENDS
from dslc.backends.base import Binary
from dslc.backends.triton import TritonBackend
from dslc.cache import cache_key
from dslc.reference import torch_dtype
from dslc.runtime import binaries, gpu
from dslc.runtime.driver import Context
from dslc.tile.ir import Buffer

C_TYPES = {"i32": ctypes.c_int32, "i64": ctypes.c_int64, "f32": ctypes.c_float, "f64": ctypes.c_double}
ON_LAUNCH = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)
)
ANY_LENGTH = 1 << 24  # a kernel gets an address, and no length
LAUNCH_FAILED = 719


class MockBackend(TritonBackend):
    """Its entries take their parameters backwards, then a null pointer, and need much shared memory."""

    def __init__(self, name):
        self.name = name
        self.kernels = {}
        self.compiled = 0

    def toolchain(self):
        return self.name

    def compile(self, kernel, arch):
        entry = cache_key(self.name, str(self.source(kernel)))
        self.kernels[entry] = kernel
        self.compiled += 1
        return Binary(b"\x7fELF\0\n", entry, kernel.threads, 100_000, (*reversed(range(len(kernel.parameters))), None))


@dataclass(frozen=True)
class Launched:
    backend: str
    stream: int
    device: int
    threads: int = field(default=0, compare=False)


class MockCard:
    def __init__(self, library):
        self.library = library
        self.backends = {name: MockBackend(name) for name in ("first", "second")}
        self.launches = []
        self.stream = 0x7000_0000_1234
        self.device = 0
        self.failing = False
        self.after_launch = lambda backend, buffers: None
        self._lock = threading.Lock()
        self._callback = ON_LAUNCH(self._launch)
        ctypes.c_void_p.in_dll(library, "on_launch").value = ctypes.cast(self._callback, ctypes.c_void_p).value
        self._capturing = ctypes.c_int.in_dll(library, "capturing")
        self._gpu = None

    def gpu_for(self, device):
        with self._lock:
            if self._gpu is None:
                hooks = gpu.Hooks(
                    current_device=lambda: self.device,
                    current_stream=lambda index: self.stream,
                    allocate=lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype),
                    switch_to=self.switched_to,
                    is_capturing=lambda: bool(self._capturing.value),
                    synchronize=lambda index: None,
                )
                self._gpu = gpu._gpus[0] = gpu.Gpu(0, Context(self.library, 0), hooks)
        return self._gpu

    @property
    def modules_loaded(self):
        return ctypes.c_int.in_dll(self.library, "modules_loaded").value

    @contextlib.contextmanager
    def switched_to(self, index):
        before, self.device = self.device, index
        try:
            yield
        finally:
            self.device = before

    @contextlib.contextmanager
    def capture(self):
        self._capturing.value = 1
        try:
            yield
        finally:
            self._capturing.value = 0

    def _launch(self, entry, blocks, threads, stream, pointers):
        backend = next(backend for backend in self.backends.values() if entry.decode() in backend.kernels)
        kernel = backend.kernels[entry.decode()]
        count = len(kernel.parameters)
        if self.failing or threads != kernel.threads or ctypes.c_uint64.from_address(pointers[count]).value:
            return LAUNCH_FAILED
        with self._lock:
            arguments = [_read(parameter, pointers[count - 1 - at]) for at, parameter in enumerate(kernel.parameters)]
            backend.emulator(kernel, "sm_90")(blocks, arguments)
            written = [a for p, a in zip(kernel.parameters, arguments, strict=True) if getattr(p, "written", False)]
            self.after_launch(backend.name, written)
            self.launches.append(Launched(backend.name, stream, self.device, threads))
        return 0


def _read(parameter, address):
    if not isinstance(parameter, Buffer):
        return C_TYPES[parameter.value.dtype.name].from_address(address).value
    start, dtype = ctypes.c_uint64.from_address(address).value, torch_dtype(parameter.dtype)
    if start == 0:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer((ctypes.c_char * ANY_LENGTH).from_address(start), dtype=dtype)


@pytest.fixture(scope="session")
def mock_library(tmp_path_factory):
    headers = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/include"
    library = tmp_path_factory.mktemp("driver") / "mock_driver.so"
    source = Path(__file__).with_name("mock_driver.c")
    subprocess.run(["gcc", "-shared", "-fPIC", f"-I{headers}", source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DSLC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(binaries, "_binaries", {})
    return tmp_path / "cache"


@pytest.fixture
def card(mock_library, empty_cache, monkeypatch):
    """Makes CPU tensors take the GPU's path, with the backends "first" and "second"."""
    card = MockCard(mock_library)
    monkeypatch.setattr(gpu, "_gpus", {})
    monkeypatch.setattr(gpu, "gpu_for", card.gpu_for)
    with mock.patch.dict(BACKENDS, card.backends, clear=True):
        yield card
