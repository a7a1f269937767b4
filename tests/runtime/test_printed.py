"""What people read and take away: tile-level TileLang, launchers, and variants for each width."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import dslc
from dslc.backends import BACKENDS
from dslc.backends.standalone import launcher
from dslc.check import read
from dslc.cli import main
from dslc.conform import assert_conforms
from dslc.runtime import modules
from dslc.runtime.emulation import EMULATED_CARD, emulator_for
from dslc.runtime.modules import exports_of
from dslc.runtime.printed import emulated_module, load_module
from dslc.runtime.variants import Choice, Variants

GOLDENS = sorted(Path("examples/printed").glob("*.py"))
SOURCES = {"rope": "rope", "rmsnorm": "rows"}


def request(name, backend, **defines):
    file = Path(f"examples/{SOURCES.get(name, name)}.k")
    return Variants(read(file.read_text(), str(file)).kernels[name]), defines, Choice(backend)


@pytest.mark.parametrize("golden", GOLDENS, ids=lambda path: path.stem)
def test_the_printed_examples_are_current(golden, capsys):
    name, backend = golden.stem.split("_")
    words = [f"examples/{SOURCES[name]}.k", "--kernel", name, "--emit", "kernel", "--backend", backend]
    assert main(words) == 0
    assert capsys.readouterr().out == golden.read_text(), f"to renew it: dslc {' '.join(words)} -o {golden}"


@pytest.mark.parametrize("form", ["source", "kernel"])
def test_printed_code_passes_ruff(form, backend, tmp_path):
    pytest.importorskip("ruff")
    for name in ("rope", "histogram", "compact", "dilate", "cast"):
        assert main([f"examples/{name}.k", "--emit", form, "--backend", backend, "-o", f"{tmp_path}/{name}.py"]) == 0
    done = subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("name", "seed"), [("rope", 0), ("rmsnorm", 1), ("block_fp8", 1), ("kv_write", 0)])
def test_tile_level_kernels_conform(name, seed):
    path = f"examples/{SOURCES.get(name, name)}.k"
    assert "T.Parallel" in dslc.load(path, name=name, backend="tilelang").emit("kernel")
    options = {"compile_for_sm_100": False, "gradients": False, "printed": True}
    assert_conforms(path, kernel=name, backends=["tilelang"], cases=[2, 3], seed=seed, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("path", sorted(Path("examples").glob("*.k")), ids=lambda path: path.stem)
def test_each_printed_example_conforms_through_its_backends_jit(path, backend):
    assert_conforms(path, backends=[backend], cases=[0], compile_for_sm_100=False, gradients=False, printed=True)


def test_a_per_thread_kernel_says_why():
    text = " ".join(dslc.load("examples/rows.k", name="softmax", backend="tilelang").emit("kernel").split())
    assert "T.Parallel" not in text and "written for one thread, since T.reduce_max and T.reduce_min drop NaN" in text


@pytest.mark.parametrize(
    "body",
    [
        "y[m, n] = x[m, n] * x[m, n] + x[m, n]",
        "y[m, n] = x[m, n] * sum(x[m, k] for k)",
        "y[m, n] = x[(m * 5 + 1) % M, n]",
    ],
)
def test_tile_level_accesses_stay_wide_and_products_apart(body):
    source = f"kernel f(x: bf16[M, N]) -> (y: bf16[M, N]) {{ {body} }}"
    own = Variants(read(source, "f.k").kernels["f"]), {"N": 4096}, Choice("tilelang")
    [launch] = exports_of([own], modules.card_for("sm_100"))[0].cases[0].planned[0].pipeline.launches
    cuda = BACKENDS["tilelang"].emit(launch.kernel, "sm_100", "cuda")
    assert launch.kernel.views and not re.search(r"(?<!&\()\b[xy]\[|mul2", cuda)
    assert set(re.findall(r"(?:load|store)_global_(\d+)", cuda)) <= {"128", "256"} and "store_global" in cuda


def test_each_usual_width_takes_a_planned_variant(backend):
    [export] = exports_of([request("rmsnorm", backend, E="f32")], EMULATED_CARD)
    for variant in export.cases[0].planned[:-1]:
        [launch] = variant.pipeline.launches
        assert max(axis.size for axis in launch.kernel.axes) < 2 * variant.limit[1]
    module = emulated_module([export], BACKENDS[backend])
    for width in (128, 5120, 20480):
        x, w = torch.randn(2, width), torch.randn(width)
        torch.testing.assert_close(module.rmsnorm(x, w), functional.rms_norm(x, [width], w, 1e-6))
        assert "general" not in module.launched[-1]


@pytest.fixture
def pasted(monkeypatch):
    """The launchers of `--emit kernel`, on CPU tensors."""

    def load(name, **defines):
        backend, kernels = BACKENDS["triton"], []

        def launch_source(kernel, blocks, arguments):
            kernels.append(kernel)
            return f"_emulate({len(kernels) - 1}, {blocks}, {', '.join(arguments)})"

        monkeypatch.setattr(backend, "launch_source", launch_source, raising=False)
        monkeypatch.setattr(launcher, "_RECORD", launcher._RECORD.replace("pin_memory=True", "pin_memory=False"))
        module = load_module(
            modules.kernel_source([request(name, "triton", **defines)], "sm_90").replace("is_cuda", "is_cpu")
        )
        module._emulate = lambda at, blocks, *arguments: emulator_for(backend, kernels[at])(blocks, arguments)
        return getattr(module, name)

    return load


def test_a_launcher_asserts_what_its_kernel_assumes(pasted):
    rmsnorm, x, w = pasted("rmsnorm", E="f32"), torch.randn(3, 64), torch.randn(64)
    torch.testing.assert_close(rmsnorm(x, w), functional.rms_norm(x, [64], w, 1e-6))
    wide = torch.randn(1, 8192)
    for wrong in [(x.double(), w), (x[:, :32], w[:32]), (x, w[:32]), (x[:, :6].clone(), w[:6]), (wide, wide[0])]:
        with pytest.raises(AssertionError):
            rmsnorm(*wrong)


def test_a_launcher_reports_an_earlier_fault(pasted):
    rope, x, cache = pasted("rope", E="f32", D=8), torch.randn(2, 3, 8), torch.randn(4, 8)
    expected = dslc.load("examples/rope.k")(x, torch.tensor([1, -1]), cache)
    assert torch.equal(rope(x, torch.tensor([1, -1]), cache), expected)
    rope(x, torch.tensor([1, 4]), cache)
    with pytest.raises(AssertionError, match="out of range"):
        rope(x, torch.tensor([1, 2]), cache)
