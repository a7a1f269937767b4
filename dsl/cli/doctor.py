"""Says what is installed, tries each way of running a kernel, and says what to do about those that fail."""

import argparse
import platform
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import metadata

import torch

import dslc
from dslc.backends import BACKENDS
from dslc.cache import cache_folder
from dslc.errors import Error
from dslc.plan.target import DEFAULT_ARCH

_EXAMPLES = """examples:
  dslc doctor
"""
_PACKAGES = ("torch", "triton", "tilelang", "lark", "numpy")
_PROBE = "kernel probe(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] + 1 }"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES


def run(arguments: argparse.Namespace) -> int:
    print("Installed")
    _row("dslc", f"{dslc.__version__}, on Python {platform.python_version()}")
    for package in _PACKAGES:
        _row(package, _version(package))
    _row("GPU", _gpu())
    _row("cache", _cache())
    print("\nWhat works here")
    _try("reference, on the CPU", partial(_run_probe, "reference", "cpu"))
    for name in BACKENDS:
        kernel = dslc.compile(_PROBE, backend=name)
        _try(f"{name}, print source", partial(kernel.emit, "source"))
        _try(f"{name}, compile for {DEFAULT_ARCH}", partial(kernel.emit, "cubin"))
        _try(f"{name}, emulate on the CPU", partial(_run_probe, name, "cpu"))
        _try(f"{name}, run on the GPU", partial(_run_probe, name, "cuda"))
    return 0


def _row(label: str, text: str) -> None:
    print(f"  {label:30}{text}", flush=True)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"  # the rows below name the versions to install


def _gpu() -> str:
    if torch.cuda.is_available():
        return "{}, sm_{}{}".format(torch.cuda.get_device_name(), *torch.cuda.get_device_capability())
    if torch.version.cuda is None:
        return "none: this torch has no CUDA support; to use a GPU, install a CUDA build of torch"
    return "none: torch finds no NVIDIA GPU; if there is one, check its driver with nvidia-smi"


def _cache() -> str:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return f"{folder}: {error.strerror}, so every process compiles again; set DSLC_CACHE_DIR"
    return str(folder)


def _try(label: str, attempt: Callable[[], object]) -> None:
    try:
        attempt()
    except Error as error:
        _row(label, f"no: {error}")
    else:
        _row(label, "yes")


def _run_probe(backend: str, device: str) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise Error("there is no GPU")
    x = torch.arange(100, dtype=torch.float32, device=device)
    if not torch.equal(dslc.compile(_PROBE, backend=backend)(x), x + 1):
        raise Error("a test kernel gave a wrong result; dslc conform shows more")
