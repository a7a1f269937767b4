"""Says what is installed, tries each way of running a kernel, and says what to do about those that fail."""

import argparse
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

import torch

import dslc
from dslc.backends import BACKENDS
from dslc.cache import cache_folder
from dslc.errors import Error
from dslc.plan.cost.cards import DEFAULT_ARCH, card_for
from dslc.runtime.samples import sample_call
from dslc.runtime.variants import Choice, Variants, installed_backends

_EXAMPLES = """examples:
  dslc doctor
"""
_PACKAGES = ("torch", "triton", "tilelang", "apache-tvm-ffi", "lark", "numpy")
_PROBE = "kernel probe(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] + 1 }"
_MODULE_CHECK = """
x = torch.arange(100.0, device="cuda")
assert torch.equal(probe(x), x + 1), "a test kernel gave a wrong result"
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES


def run(arguments: argparse.Namespace) -> int:
    print("Installed")
    _row("dslc", f"{dslc.__version__}, on Python {platform.python_version()}")
    for package in _PACKAGES:
        _row(package, _version(package))
    _row("GPU", _gpu())
    _row("cache", _cache())
    _row("auto chooses from", ", ".join(installed_backends()) or "nothing")
    print("\nWhat works here")
    _try("reference, on the CPU", partial(_run_probe, "reference", "cpu"))
    arch = _arch()
    for name in BACKENDS:
        kernel = dslc.compile(_PROBE, backend=name)
        _try(f"{name}, print source", partial(kernel.emit, "source"))
        _try(f"{name}, compile for {arch}", partial(kernel.emit, "cubin", arch=arch))
        _try(f"{name}, emulate on the CPU", partial(_run_probe, name, "cpu"))
        _try(f"{name}, run on the GPU", partial(_run_probe, name, "cuda"))
        _try(f"{name}, build a module", partial(_build_module, name, arch))
        _try(f"{name}, run a module", partial(_run_module, name, arch))
    return 0


def _row(label: str, text: str) -> None:
    print(f"  {label:30}{text}", flush=True)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"  # the rows below name the versions to install


def _arch() -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability()) if torch.cuda.is_available() else DEFAULT_ARCH


def _gpu() -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.get_device_name()}, {_arch()}"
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
    if device == "cuda":
        _need_gpu()
    x = torch.arange(100, dtype=torch.float32, device=device)
    if not torch.equal(dslc.compile(_PROBE, backend=backend)(x), x + 1):
        raise Error("a test kernel gave a wrong result; dslc conform shows more")


def _need_gpu() -> None:
    if not torch.cuda.is_available():
        raise Error("there is no GPU")


def _build_module(backend: str, arch: str) -> None:
    """A printed module goes through the backend's own JIT, which may need tools that dslc itself does without."""
    variants, card = Variants(dslc.compile(_PROBE).definition), card_for(arch)
    sample = sample_call(variants, {})
    [launch] = variants.pipeline(
        sample.program, sample.argument_class(card.access_bytes), card, Choice(backend)
    ).launches
    BACKENDS[backend].compile_standalone(launch.kernel, arch)


def _run_module(backend: str, arch: str) -> None:
    _need_gpu()
    with tempfile.TemporaryDirectory(prefix="dslc-") as folder:
        module = Path(folder, "module.py")
        module.write_text(f"{dslc.compile(_PROBE, backend=backend).emit('source', arch=arch)!s}{_MODULE_CHECK}")
        done = subprocess.run([sys.executable, module], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Error(done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}")
