"""Compiled kernels, found by their source: in this process, then on disk, and only then by compiling."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from dslc.backends.base import Backend, Binary
from dslc.cache import cache_key, cached
from dslc.threads import Lock, new_lock
from dslc.tile.ir import Kernel
from dslc.tile.walking import instructions

_FORMAT = "2"
_binaries: dict[str, Binary] = {}
_locks: defaultdict[str, Lock] = defaultdict(new_lock)
_locks_lock = new_lock()


def code_key(backend: Backend, kernel: Kernel, arch: str) -> str:
    return cache_key(_FORMAT, backend.name, backend.toolchain(), arch, str(backend.source(kernel)))


def binary_for(backend: Backend, kernel: Kernel, arch: str) -> Binary:
    key = code_key(backend, kernel, arch)
    with _locks_lock:
        lock = _locks[key]
    with lock:
        if key not in _binaries:
            _binaries[key] = _decode(cached("binaries", key, lambda: _encode(backend.compile(kernel, arch))))
        return _binaries[key]


def binaries_for(backend: Backend, kernels: Sequence[Kernel], arch: str) -> list[Binary]:
    if len(kernels) <= 1:
        return [binary_for(backend, kernel, arch) for kernel in kernels]
    # Only the assemblers run side by side, so the longest kernel goes first.
    order = sorted(range(len(kernels)), key=lambda number: -len(list(instructions(kernels[number].body))))
    compiling = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for number in order:
            backend.source(kernels[number])  # here, or shorter kernels would overtake while it is printed
            compiling[number] = pool.submit(binary_for, backend, kernels[number], arch)
        return [compiling[number].result() for number in range(len(kernels))]


def _encode(binary: Binary) -> bytes:
    header = json.dumps([binary.entry, binary.threads, binary.shared_bytes, binary.parameters, binary.cluster])
    return header.encode() + b"\n" + binary.cubin


def _decode(content: bytes) -> Binary:
    header, cubin = content.split(b"\n", 1)
    entry, threads, shared_bytes, parameters, cluster = json.loads(header)
    return Binary(cubin, entry, threads, shared_bytes, tuple(parameters), cluster)
