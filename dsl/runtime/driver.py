"""The CUDA driver, through ctypes: the one launcher that every backend's cubins share."""

import ctypes
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_int32, c_size_t, c_uint64, c_void_p

from dslc.backends.base import Binary
from dslc.errors import Error, ToolchainError
from dslc.plan.cost.cards import PORTABLE_CLUSTER

# From cuda.h.
_MULTIPROCESSOR_COUNT = 16
_MEMORY_KILOHERTZ = 36
_MEMORY_BUS_BITS = 37
_L2_BYTES = 38
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14
_CAPTURE_MODE_RELAXED = 2
_HOST_ALLOC_PORTABLE_AND_MAPPED = 0x01 | 0x02

# A CUlaunchConfig is the grid, the block and the shared bytes; the stream; and attributes, of which there are none.
_GEOMETRY = struct.Struct("=7I4x")
_CONFIG = f"={_GEOMETRY.size}sQ16x"
_SLOTS = {"address": "Q", "i32": "i4x", "i64": "q", "f32": "f4x", "f64": "d"}
_SLOT_BYTES = 8
_MOST_PARAMETERS = 1024  # a kernel's parameters take 4 KB at most


class DriverError(Error, RuntimeError):
    """The CUDA driver refused a call."""


class _Scratch(threading.local):
    """One thread's launch block: a CUlaunchConfig, then a slot for each parameter, and pointers to the slots."""

    def __init__(self) -> None:
        start = struct.calcsize(_CONFIG)
        block = (c_uint64 * (start // _SLOT_BYTES + _MOST_PARAMETERS))()
        first = ctypes.addressof(block) + start
        slots = (c_void_p * _MOST_PARAMETERS)(*range(first, first + _SLOT_BYTES * _MOST_PARAMETERS, _SLOT_BYTES))
        self.parts = (memoryview(block), byref(block), byref(slots))


scratch = _Scratch()


def launch_layout(kinds: Sequence[str]) -> struct.Struct:
    """Packs a `geometry`, a stream and parameters of these kinds ("address", or a dtype's name) into the scratch."""
    return struct.Struct(_CONFIG + "".join(_SLOTS[kind] for kind in kinds))


def geometry(blocks: int, binary: Binary) -> bytes:
    return _GEOMETRY.pack(blocks, 1, 1, binary.threads, 1, 1, binary.shared_bytes)


def open_library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise ToolchainError(f"cannot load NVIDIA's driver: {error}") from error


class Context:
    """The primary context of one device, which is the one that torch uses."""

    def __init__(self, library: ctypes.CDLL, index: int) -> None:
        self._library = library
        self._device = c_int()
        self._handle = c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(self._device), index)
        self._call("cuDevicePrimaryCtxRetain", byref(self._handle), self._device)
        self.arch = f"sm_{self._attribute(_CAPABILITY_MAJOR)}{self._attribute(_CAPABILITY_MINOR)}"
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), self._device)
        self.name = name.value.decode(errors="replace")
        self.multiprocessors = self._attribute(_MULTIPROCESSOR_COUNT)
        self.cache_bytes = self._attribute(_L2_BYTES)
        # Bytes per microsecond, with two transfers in each cycle. It is 0 where memory is shared with the host.
        self.bandwidth = 2 * self._attribute(_MEMORY_KILOHERTZ) / 1000 * self._attribute(_MEMORY_BUS_BITS) / 8
        # Takes a config, a function, the parameters and None. Without argtypes, ctypes converts them fastest.
        self.launch = library.cuLaunchKernelEx

    def load(self, binary: Binary) -> c_void_p:
        """The function's handle. Modules stay loaded, since a CUDA graph may refer to them."""
        module, function = c_void_p(), c_void_p()
        with self._current(), self._outside_capture():
            self._call("cuModuleLoadData", byref(module), binary.cubin)
            self._call("cuModuleGetFunction", byref(function), module, binary.entry.encode())
            if binary.shared_bytes:
                self._call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, binary.shared_bytes)
            if binary.cluster > PORTABLE_CLUSTER:
                self._call("cuFuncSetAttribute", function, _NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        return function

    def pinned_word(self) -> tuple[c_int32, int]:
        """A zero in host memory that kernels can write, and the address that they know it by."""
        host, address = c_void_p(), c_uint64()
        with self._current(), self._outside_capture():
            self._call("cuMemHostAlloc", byref(host), c_size_t(4), _HOST_ALLOC_PORTABLE_AND_MAPPED)
            self._call("cuMemHostGetDevicePointer_v2", byref(address), host, 0)
        word = ctypes.cast(host, ctypes.POINTER(c_int32)).contents
        word.value = 0
        return word, address.value

    def retry_launch(self, status: int, function: c_void_p) -> None:
        """Deals with a failed `launch`. A thread that has not used CUDA yet has no context, and is given this one."""
        self._call("cuCtxGetCurrent", byref(current := c_void_p()))
        if current.value != self._handle.value:
            self._call("cuCtxSetCurrent", self._handle)
            _, config, parameters = scratch.parts
            status = self.launch(config, function, parameters, None)
        self._check("cuLaunchKernelEx", status)

    @contextmanager
    def _current(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent_v2", self._handle)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))

    @contextmanager
    def _outside_capture(self) -> Iterator[None]:
        """Allows calls that a graph capture would otherwise refuse. They do not become part of the graph."""
        mode = c_int(_CAPTURE_MODE_RELAXED)
        self._call("cuThreadExchangeStreamCaptureMode", byref(mode))
        try:
            yield
        finally:
            self._call("cuThreadExchangeStreamCaptureMode", byref(mode))

    def _attribute(self, attribute: int) -> int:
        value = c_int()
        self._call("cuDeviceGetAttribute", byref(value), attribute, self._device)
        return value.value

    def _call(self, name: str, *arguments: object) -> None:
        self._check(name, getattr(self._library, name)(*arguments))

    def _check(self, name: str, status: int) -> None:
        if status:
            text = c_char_p()
            self._library.cuGetErrorString(status, byref(text))
            raise DriverError(f"{name} failed with CUDA error {status}: {(text.value or b'unknown error').decode()}")
