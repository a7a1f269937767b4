"""Versions of TileLang, the choice of a CUDA compiler, and Triton's environment."""

import os
import subprocess
import sys
from dataclasses import replace
from importlib import metadata
from types import SimpleNamespace

import pytest

import dslc
from dslc.backends.tilelang import compilers, cuda
from dslc.backends.tilelang.versions import tilelang_version
from dslc.backends.triton import compiler as triton_compiler
from dslc.cli import main
from dslc.runtime.variants import installed_backends

DOUBLE = "kernel double(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"
WORKING = r"TileLang 0\.1\.9 to [\d.]+ are known to work"


@pytest.fixture
def pretend(monkeypatch):
    """Changes the versions that the metadata gives."""

    def install(tilelang, ffi):
        real, versions = metadata.version, {"tilelang": tilelang, "apache-tvm-ffi": ffi}
        monkeypatch.setattr(metadata, "version", lambda name: versions.get(name) or real(name))
        tilelang_version.cache_clear()

    yield install
    tilelang_version.cache_clear()


@pytest.mark.parametrize(
    ("tilelang", "ffi", "advice"), [("0.1.8", "0.1.9", WORKING), ("0.1.9", "0.1.12", "apache-tvm-ffi<0.1.12")]
)
def test_a_tilelang_that_cannot_work_says_which_can_and_auto_uses_triton(pretend, tilelang, ffi, advice):
    pretend(tilelang, ffi)
    kernel = dslc.compile(DOUBLE, backend="tilelang")
    with pytest.raises(dslc.ToolchainError, match=advice):
        kernel.emit("cubin")
    assert "def double(" in kernel.emit("source")
    assert installed_backends() == ["triton"]


@pytest.mark.parametrize(("tilelang", "ffi"), [("0.1.9", "0.1.9"), ("0.1.12", "0.1.11"), ("0.1.16+cu130", "0.1.12")])
def test_auto_may_use_the_pinned_versions(pretend, tilelang, ffi):
    pretend(tilelang, ffi)
    assert installed_backends() == ["triton", "tilelang"]


def test_a_later_tilelang_is_tried_only_by_name(pretend, monkeypatch):
    pretend("9.0", "9.0")
    assert installed_backends() == ["triton"]
    monkeypatch.setattr(cuda, "trace", lambda source, name: source.renamed_since)
    with pytest.raises(dslc.ToolchainError, match=rf"TileLang 9\.0 failed on double.*renamed_since.*{WORKING}"):
        dslc.compile(DOUBLE, backend="tilelang").emit("cubin")


def test_cuda_of_an_unfamiliar_shape_is_refused():
    definition = 'extern "C" __global__ void f(float* y) {\n}\n'
    known = cuda.Cuda(f"#include <tl_templates/cuda/copy.h>\n{definition}", "f", 0, [0])
    assert known.without_includes == definition
    for text, problem in [(f"#include <new.h>\n{definition}", "#include <new.h>"), ("", "does not define f")]:
        with pytest.raises(dslc.ToolchainError, match=f"{problem}.*{WORKING}"):
            _ = replace(known, text=text).without_includes


@pytest.fixture
def offer(monkeypatch):
    """Installs an NVRTC and an nvcc that compile anything to their own names."""

    def stand_in(name, version):
        archs = frozenset(["sm_90", "sm_100"] if version >= (12, 8) else ["sm_90"])
        return lambda: compilers._Compiler(f"{name} {version}", version, archs, lambda *job: name.encode())

    def install(nvrtc, nvcc, driver):
        monkeypatch.setattr(compilers, "_nvrtc", stand_in("NVRTC", nvrtc))
        monkeypatch.setattr(compilers, "_nvcc", stand_in("nvcc", nvcc))
        monkeypatch.setattr(compilers, "_driver_major", lambda: driver)

    return install


@pytest.mark.parametrize(
    ("nvrtc", "nvcc", "driver", "arch", "chosen"),
    [
        ((12, 6), (13, 0), 13, "sm_90", b"nvcc"),
        ((13, 0), (12, 8), 13, "sm_90", b"NVRTC"),
        ((13, 0), (13, 0), None, "sm_90", b"NVRTC"),
        ((12, 6), (13, 0), 12, "sm_90", b"NVRTC"),
        ((12, 6), (13, 0), 12, "sm_100", b"nvcc"),
    ],
)
def test_the_newest_compiler_that_suits_the_card_and_driver_is_chosen(offer, nvrtc, nvcc, driver, arch, chosen):
    offer(nvrtc, nvcc, driver)
    assert compilers.compile_for_gpu("", arch, [], "cubin") == chosen


def test_a_card_that_no_compiler_knows_is_named(offer):
    offer((12, 6), (12, 4), 12)
    with pytest.raises(dslc.ToolchainError, match=r"sm_100 is unknown to NVRTC .* and nvcc"):
        compilers.compile_for_gpu("", "sm_100", [], "cubin")


def test_doctor_says_when_a_printed_module_lacks_nvcc(monkeypatch, tmp_path, capsys):
    from tilelang.contrib import nvcc

    monkeypatch.setattr(nvcc, "get_nvcc_compiler", lambda: str(tmp_path / "nvcc"))
    monkeypatch.setattr("dslc.cli.doctor._run_module", lambda *arguments: None)  # which takes seconds on a GPU
    assert main(["doctor"]) == 0
    [row] = (line for line in capsys.readouterr().out.splitlines() if "tilelang, build a module" in line)
    assert "no: TileLang's JIT needs g++ and an nvcc" in row and "pip install 'cuda-toolkit[" in row


def test_tritons_override_of_the_arch_is_not_served_from_the_cache(monkeypatch, tmp_path):
    def cubin():
        text = "kernel narrow(x: bf16[N]) -> (y: bf16[N]) { y[i] = x[i] * 3 }"
        return dslc.compile(text, backend="triton").emit("cubin", arch="sm_90")

    cubin()
    compiles, run = [], triton_compiler._run
    monkeypatch.setattr(triton_compiler, "_run", lambda job: compiles.append(job) or run(job))
    monkeypatch.setenv("DSLC_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    cubin()
    assert len(compiles) == 0
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", "sm80")
    cubin()
    assert len(compiles) == 1


def test_tritons_interpreter_switch_changes_nothing(tmp_path, device):
    script = f"""
import sys, torch, dslc
kernel = dslc.compile("kernel total(x: f32[N]) -> (y: f32[]) {{ y = sum(x[i] for i) }}", backend="triton")
assert kernel(torch.arange(100.0, device="{device}")).item() == 4950
assert kernel.emit("cubin", defines={{"N": 100}}).startswith(b"\\x7fELF")
"""
    environment = os.environ | {"TRITON_INTERPRET": "1", "DSLC_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_card_that_tritons_assembler_does_not_know_takes_one_line(monkeypatch, tmp_path, capfd):
    """Triton's assembler for sm_80 is of CUDA 12, as Triton 3.6's are for all, and lacks sm_110."""
    older = SimpleNamespace(path=triton_compiler.get_ptxas(80).path)
    monkeypatch.setattr(triton_compiler, "get_ptxas", lambda capability: older)
    monkeypatch.setenv("DSLC_CACHE_DIR", str(tmp_path))
    (source := tmp_path / "unknown.k").write_text(DOUBLE.replace("double", "unknown"))
    assert main([str(source), "--emit", "cubin", "--arch", "sm_110", "-o", str(tmp_path / "unknown.cubin")]) == 1
    out, err = capfd.readouterr()
    assert out == "" and err.count("\n") == 1 and "sm_110 is unknown to the assembler of Triton" in err
