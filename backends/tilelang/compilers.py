"""Compiles CUDA C for a GPU, with the newer of NVRTC and nvcc. Of equals it takes NVRTC, which is quicker."""

import ctypes
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from dslc.backends.tilelang.source import packaged_text
from dslc.errors import ToolchainError

Form = Literal["ptx", "cubin"]

# Through the toolkit's own package, the compiler matches the CUDA headers that torch has installed.
INSTALL_NVCC = "pip install 'cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]'"


@dataclass(frozen=True)
class _Compiler:
    name: str
    version: tuple[int, int]
    archs: frozenset[str]
    run: Callable[[str, Sequence[str], Form], bytes]


def compile_for_gpu(code: str, arch: str, flags: Sequence[str], form: Form) -> bytes:
    text = packaged_text("gpu.h") + packaged_text("types.h") + code
    compiler = _compiler_for(arch)
    if compiler is None:
        raise ToolchainError(f"{arch} is unknown to {compiler_versions()}: put a newer CUDA's nvcc on the PATH")
    if "to_e2m1" in code and int(arch.removeprefix("sm_")) >= 100:
        arch += "a"  # only then may the code use that card's own instructions
    return compiler.run(text, [f"--gpu-architecture={arch}", "-std=c++17", "-w", *flags], form)


def cuda_version(arch: str) -> tuple[int, int]:
    """Of the compiler that `compile_for_gpu` takes, or (0, 0) if none knows the card."""
    return compiler.version if (compiler := _compiler_for(arch)) else (0, 0)


def compiler_versions() -> str:
    return " and ".join(compiler.name for compiler in _compilers())


def run_compiler(command: Sequence[str], text: str, suffix: str) -> bytes:
    """What a compiler makes of one source file."""
    with tempfile.TemporaryDirectory(prefix="dslc-") as folder:
        source, output = Path(folder, f"kernel{suffix}"), Path(folder, "output")
        source.write_text(text)
        result = _run([*command, source, "-o", output])
        if result.returncode != 0:
            raise ToolchainError(f"{command[0]} failed on a generated kernel:\n{result.stdout}{result.stderr}")
        return output.read_bytes()


def _run(command: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
    """The child gets a copy of the environment: it fails to start if another thread's TileLang changes the original."""
    return subprocess.run(command, env=os.environ.copy(), capture_output=True, text=True, check=False)


def _compiler_for(arch: str) -> _Compiler | None:
    return next((compiler for compiler in _compilers() if arch in compiler.archs), None)


def _compilers() -> list[_Compiler]:
    """The best first. One whose code the driver cannot load comes last."""
    found = [compiler for compiler in (_nvrtc(), _nvcc()) if compiler is not None]
    if not found:
        raise ToolchainError(f"compiling TileLang's CUDA needs NVRTC, or nvcc and g++: {INSTALL_NVCC}")
    driver = _driver_major()
    return sorted(found, key=lambda each: (driver is None or each.version[0] <= driver, each.version), reverse=True)


@cache
def _driver_major() -> int | None:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000


@cache
def _nvrtc() -> _Compiler | None:
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()  # loads the library
    except (ImportError, RuntimeError, OSError):
        return None
    archs = frozenset(f"sm_{number}" for number in nvrtc.nvrtcGetSupportedArchs()[1])
    return _Compiler(f"NVRTC {major}.{minor}", (major, minor), archs, partial(_run_nvrtc, nvrtc))


def _run_nvrtc(nvrtc: Any, text: str, options: Sequence[str], form: Form) -> bytes:
    def fetch(part: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{part}Size")(program)
        content = bytes(size)
        getattr(nvrtc, f"nvrtcGet{part}")(program, content)
        return content

    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise ToolchainError(f"NVRTC failed on a generated kernel:\n{fetch('ProgramLog').decode()[:-1]}")
        return fetch("CUBIN") if form == "cubin" else fetch("PTX").rstrip(b"\0")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _nvcc() -> _Compiler | None:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    folders = [
        *(f"{home}/bin" for home in homes if home),
        *os.get_exec_path(),
        *_packaged_nvcc(),
        "/usr/local/cuda/bin",
    ]
    program = shutil.which("nvcc", path=os.pathsep.join(folders))
    has_host_compiler = shutil.which(os.environ.get("NVCC_CCBIN", "g++"))
    return _nvcc_at(program) if program and has_host_compiler else None


@cache
def _nvcc_at(program: str) -> _Compiler | None:
    def ask(question: str) -> str:
        return _run([program, question]).stdout

    def run(text: str, options: Sequence[str], form: Form) -> bytes:
        return run_compiler([program, f"--{form}", *options], text, ".cu")

    release = re.search(r"\bV((\d+)\.(\d+)\.\d+)", ask("--version"))
    if release is None:
        return None
    archs = frozenset(ask("--list-gpu-code").split())
    return _Compiler(f"nvcc {release[1]}", (int(release[2]), int(release[3])), archs, run)


@cache
def _packaged_nvcc() -> list[str]:
    from importlib import metadata  # slow to import, and printing does without

    try:
        files = metadata.files("nvidia-cuda-nvcc") or []
    except metadata.PackageNotFoundError:
        return []
    return [str(Path(file.locate()).parent) for file in files if file.name == "nvcc"]
