"""A little of all that dslc asks of its dependencies. `.ci/run` repeats this file with their lowest versions."""

import os
import re
import runpy
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from packaging.requirements import Requirement
from PIL import Image
from pygments.token import Keyword
from shipped import EXAMPLES

import dslc
from dslc.cli import main
from dslc.syntax.lexer import KLexer

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = {requirement.name: requirement for requirement in map(Requirement, PROJECT["dependencies"])}
# Wide accesses, narrow floats, a variable in a loop, shared memory, shuffles and atomics.
MIXED = """kernel mixed(x: bf16[M, N], ids: i64[M], inout table: f32[V, N]) -> (sums: f32[M, N], q: f8e4m3[M, N]) {
    top[m] = max(x[m, n] for n)
    sums[m, n] = cumsum(x[m, n] - top[m], along=n)
    q[m, n] = x[m, n] * 1.1
    table[ids[m], n] += x[m, n]
}"""


def test_the_pins_of_vllm_and_sglang_are_admitted():
    pins = {"lark": ["1.2.2"], "tilelang": ["0.1.9", "0.1.12"], "torch": ["2.11.0", "2.15.0"], "numpy": ["2.2.6"]}
    for name, versions in pins.items():
        assert list(REQUIREMENTS[name].specifier.filter(versions)) == versions
    assert {bound.operator for each in REQUIREMENTS.values() for bound in each.specifier} == {">="}


def test_a_plain_install_brings_the_nvcc_that_fits_torch():
    toolkit = REQUIREMENTS["cuda-toolkit"]
    assert {"nvcc", "cccl"} <= toolkit.extras and not toolkit.specifier


def test_triton_compiles_a_scatter_whose_layouts_trip_its_oldest_version():
    source = "kernel f(inout g: bf16[V, D], ids: i64[T], dy: bf16[T, D]) { g[ids[t], d] += dy[t, d] }"
    tiles = """[f]
    choices = { "copies of g" = "rows" }
    launch = [{ tiles.d = { threads = 4, vector = 8 }, tiles.t = { registers = 2, threads = 32 } }]"""
    kernel = dslc.compile(source, backend="triton", schedule=tiles)
    assert kernel.emit("cubin", arch="sm_90", defines={"V": 5000, "D": 24, "T": 40}).startswith(b"\x7fELF")


@pytest.mark.parametrize("length", [2048, 1000], ids=["whole", "masked"])
def test_a_mixed_kernel_is_right_and_compiles(backend, device, length):
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(-9, 9, (3, length), generator=generator).bfloat16()
    ids, table = torch.tensor([1, 0, 1]), torch.zeros(2, length, device=device)
    kernel = dslc.compile(MIXED, backend=backend)
    sums, q = kernel(x.to(device), ids.to(device), table)
    assert torch.equal(sums.cpu(), (x - x.amax(1, keepdim=True)).float().cumsum(1))
    assert torch.equal(q.cpu().float(), (x.float() * 1.1).to(q.dtype).float())
    assert torch.equal(table.cpu(), torch.zeros(2, length).index_add(0, ids, x.float()))
    assert kernel.emit("cubin").startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("file", "options", "bits"),
    [("rope", [], 128), ("scans", ["--kernel", "cumsum_rows", "-D", "N=8192"], 256)],
    ids=["tile-level", "per-thread"],
)
def test_a_tilelang_module_printed_for_the_default_card_builds_for_hopper(tmp_path, monkeypatch, file, options, bits):
    """Accesses of 256 bits are split: by TileLang, or by its header."""
    import tilelang

    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    module = tmp_path / "module.py"
    assert main([str(EXAMPLES[file]), *options, "--backend", "tilelang", "-o", str(module)]) == 0
    first = re.search(r"with _launching.*?_launch\(\s*(\w+(\(.*?\))?)", module.read_text(), re.DOTALL)[1]
    planned = eval(first, runpy.run_path(str(module)))
    target = tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_90"})
    cuda = tilelang.compile(planned, target=target, execution_backend="tvm_ffi").get_kernel_source()
    assert f"tl::load_global_{bits}(" in cuda and f"tl::store_global_{bits}(" in cuda


def test_arrays_and_images_are_read_and_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("add.k").write_text(
        "kernel add(a: u8[H, W], b: bf16[W], c: i32[H]) -> (y: u8[H, W]) { y[h, w] = u8(a[h, w] + i32(b[w]) + c[h]) }"
    )
    a = np.arange(6, dtype=np.uint8).reshape(2, 3)
    Image.fromarray(a).save("a.png")
    safetensors.torch.save_file({"b": torch.tensor([1, 2, 3], dtype=torch.bfloat16)}, "b.safetensors")
    np.save("c.npy", np.array([10, 20], np.int32))
    assert main(["run", "add.k", "a=a.png", "b=b.safetensors", "c=c.npy", "-o", "y.png"]) == 0
    assert np.asarray(Image.open("y.png")).tolist() == (a + np.add.outer([10, 20], [1, 2, 3])).tolist()


def test_source_is_highlighted():
    assert next(iter(KLexer().get_tokens(MIXED)))[0] in Keyword


@pytest.mark.parametrize("words", [["--emit", "cubin", "-o", "rope.cubin"], ["--backend", "tilelang"]], ids=" ".join)
def test_a_good_compile_is_silent_on_standard_error(words, tmp_path):
    command = [sys.executable, "-m", "dslc", ROOT / "examples/attention/rope.k", *words]
    cold = os.environ | {"DSLC_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=cold, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_doctor_finds_all_well_in_silence(tmp_path, device):
    """Modules are built with the nvcc that pip installed, if it did, and not the machine's own."""
    environment = os.environ | {"DSLC_CACHE_DIR": str(tmp_path)}
    if toolkit := next(metadata.distributions(name="nvidia-cuda-nvcc"), None):
        [nvcc] = (file.locate() for file in toolkit.files if file.name == "nvcc")
        environment["CUDA_HOME"] = str(Path(nvcc).parents[1])
    done = subprocess.run([sys.executable, "-m", "dslc", "doctor"], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    rows = dict(map(str.strip, line.strip().split("  ", 1)) for line in done.stdout.splitlines() if line[:1] == " ")
    assert rows["tilelang, build a module"] == "yes"
    refusals = {text for text in rows.values() if text.startswith("no: ")}
    assert refusals == (set() if device == "cuda" else {"no: there is no GPU"})
