"""Compiles CUDA C for a GPU: with NVRTC where it is installed, since that is quicker, and else with nvcc."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

from dslc.backends.tilelang.source import packaged_text
from dslc.errors import ToolchainError

Form = Literal["ptx", "cubin"]


def compile_for_gpu(code: str, arch: str, flags: Sequence[str], form: Form) -> bytes:
    text = packaged_text("gpu.h") + packaged_text("types.h") + code
    options = [f"--gpu-architecture={arch}", "-std=c++17", "-w", *flags]
    nvrtc = _nvrtc()
    if nvrtc is not None:
        return _run_nvrtc(nvrtc, text, options, form)
    return run_compiler([_nvcc(), f"--{form}", *options], text, ".cu")


@cache
def compiler_version() -> str:
    nvrtc = _nvrtc()
    if nvrtc is not None:
        return "NVRTC {1}.{2}".format(*nvrtc.nvrtcVersion())
    program = Path(_nvcc()).resolve()
    return f"{program} of {program.stat().st_mtime_ns}"


def run_compiler(command: Sequence[str], text: str, suffix: str) -> bytes:
    """What a compiler makes of one source file."""
    with tempfile.TemporaryDirectory(prefix="dslc-") as folder:
        source, output = Path(folder, f"kernel{suffix}"), Path(folder, "output")
        source.write_text(text)
        result = subprocess.run([*command, source, "-o", output], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise ToolchainError(f"{command[0]} failed on a generated kernel:\n{result.stdout}{result.stderr}")
        return output.read_bytes()


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # loads the library
    except (ImportError, RuntimeError, OSError):
        return None
    return nvrtc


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


def _nvcc() -> str:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    folders = [
        *(f"{home}/bin" for home in homes if home),
        *os.get_exec_path(),
        *_packaged_nvcc(),
        "/usr/local/cuda/bin",
    ]
    program = shutil.which("nvcc", path=os.pathsep.join(folders))
    if program is None:
        raise ToolchainError("compiling TileLang's CUDA needs nvcc or NVRTC: pip install 'tilelang[nvcc]'")
    return program


def _packaged_nvcc() -> list[str]:
    from importlib import metadata  # slow to import, and printing does without

    try:
        files = metadata.files("nvidia-cuda-nvcc") or []
    except metadata.PackageNotFoundError:
        return []
    return [str(Path(file.locate()).parent) for file in files if file.name == "nvcc"]
