"""`dslc run`, `bench` and `doctor`."""

import argparse
import re
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import dslc
from dslc.backends import BACKENDS
from dslc.cli import bench
from dslc.runtime import timing

COPY = b"kernel copy[E = f32](img: E[H, W]) -> (same: E[H, W]) { same[y, x] = img[y, x] }"
STEP = b"""kernel step(inout total: f32[N], x: f32[N], gain: f32[], k: i32 = 1) -> (top: f32[]) {
    total[i] = total[i] + x[i] * gain * k
    top = max(total[i] for i)
}"""
LEVELS = np.array([[0, 51, 255], [102, 204, 153]], dtype=np.uint8)


def test_arrays_in_and_out(dslc_command, tmp_path):
    np.save(tmp_path / "x.npy", x := np.linspace(-1, 1, 20, dtype=">f4"))
    done = dslc_command(
        "run", "examples/quantization/cast.k", "-D", "Out=bf16", f"x={tmp_path}/x.npy", "-o", tmp_path / "y.safetensors"
    )
    assert (done.status, done.out) == (0, "")
    assert torch.equal(
        safetensors.torch.load_file(tmp_path / "y.safetensors")["y"], torch.tensor(x.tolist()).bfloat16()
    )
    done = dslc_command("run", "examples/quantization/cast.k", f"x={tmp_path}/y.safetensors", "Out=f16")
    assert done.out.startswith("y: f16[20] = [-1, ")
    assert "min -1, mean 0, max 1" in done.out


def test_named_tensors_numbers_and_inout_results(dslc_command, tmp_path):
    inputs = tmp_path / "in.safetensors"
    safetensors.torch.save_file({"total": torch.ones(3), "other": torch.arange(3.0)}, inputs)
    words = [inputs, f"x={inputs}:other", "gain=0.5", "k=4", "-o", f"total={tmp_path}/total.npy"]
    assert dslc_command("run", "-", *words, stdin=STEP).out == "top: f32[] = [5]\n"
    assert np.load(tmp_path / "total.npy").tolist() == [1, 3, 5]


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "I;16"])
def test_images_are_read_as_grey(dslc_command, tmp_path, mode):
    image = Image.fromarray(LEVELS.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(LEVELS).convert(mode)
    image.save(page := tmp_path / "page.png")
    done = dslc_command("run", "-", f"img={page}", "-o", tmp_path / "a.npy", "-o", tmp_path / "a.png", stdin=COPY)
    assert f"(mode {mode}) as grey f32" in done.err
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), LEVELS / 255, rtol=1e-6)
    assert np.array_equal(Image.open(tmp_path / "a.png"), LEVELS)


def test_binarize_runs_on_an_image(dslc_command, tmp_path):
    page = np.random.default_rng(0).integers(220, 230, (24, 24), dtype=np.uint8)
    page[10:12, 4:20] = 20
    Image.fromarray(page).save(tmp_path / "page.png")
    assert (
        dslc_command("run", "examples/images/binarize.k", f"img={tmp_path}/page.png", "-o", tmp_path / "ink.png").status
        == 0
    )
    ink = np.array(Image.open(tmp_path / "ink.png"))
    assert ink[page == 20].all()
    assert np.array_equal(ink, dslc.load("examples/images/binarize.k")(torch.tensor(page / 255).float()).numpy() * 255)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "img: expected E[H, W], got no argument"),
        (["img=wide.npy", "-D", "E=f32"], "E: expected f64 (from img), got f32"),
        (["img=flat.npy"], "rank 2, got rank 1"),
        (["img=objects.npy"], "not a .npy file of numbers"),
        (["img=words.npy"], "is not one of the language's"),
        (["img=junk.npy"], "not a .npy file"),
        (["img=junk.png"], "cannot read junk.png"),
        (["img=junk.safetensors"], "not a valid .safetensors"),
        (["img=model.pt"], "expected a .npy"),
        (["img=missing.png"], "No such file"),
        (["img=deep.png", "-D", "E=u8"], "cannot hold the levels"),
        (["image=wide.npy"], "image"),
        (["wide.npy"], "NAME=VALUE"),
        (["img=wide.npy", "-o", "out.txt"], "expected a .npy"),
        (["img=wide.npy", "-o", "other=out.npy"], "results are same"),
        (["img=deep.png", "-D", "E=bf16", "-o", "out.png", "-o", "out.npy"], "write a .safetensors"),
    ],
)
def test_wrong_input_is_named_and_nothing_is_written(dslc_command, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    arrays = {"wide": np.ones((2, 2)), "flat": np.ones(2), "objects": np.array([{}]), "words": np.array(["a"])}
    for name, array in arrays.items():
        np.save(name, array)
    for suffix in ("npy", "png", "safetensors"):
        (tmp_path / f"junk.{suffix}").write_text("junk")
    Image.fromarray(LEVELS.astype(np.uint16)).save("deep.png")
    done = dslc_command("run", "-", *words, stdin=COPY)
    assert done.status == 2
    assert message in done.err
    assert not list(tmp_path.glob("out.*"))


def test_a_fault_exits_with_1(dslc_command):
    source = b"kernel f(at: i64[]) -> (y: f32[2]) { y[at] = 1 }"
    done = dslc_command("run", "-", "at=2", stdin=source)
    assert done.status == 1
    assert "out of range" in done.err


def test_bench_says_when_there_is_no_gpu(dslc_command, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    done = dslc_command("bench", "examples/attention/rope.k")
    assert done.status == 1
    assert "needs a CUDA GPU" in done.err


def test_bench_relates_bytes_to_time_and_bandwidth(monkeypatch, capsys):
    monkeypatch.setattr(timing, "time_call", lambda fn: fn().numel() / 1000)
    options = argparse.Namespace(backend="triton", fast_math=False, reproducible=False, tune=False, printed=False)
    bench.bench(dslc.load("examples/quantization/cast.k").definition, {"N": "2000"}, options, 20e9, "cpu")
    assert capsys.readouterr().out.split()[-6:] == ["triton", "2.0", "us", "10,000", "5", "25%"]


def test_bench_times_both_passes_of_training(dslc_command, monkeypatch):
    calls, on_card = [], bench.bench_training
    monkeypatch.setattr(bench, "bench_training", lambda *given: on_card(*given[:-1], "cpu"))
    monkeypatch.setattr(
        bench, "torch", SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: 1, get_device_name=str))
    )
    monkeypatch.setattr(timing, "copy_bandwidth", lambda: 1e9)
    monkeypatch.setattr(timing, "time_call", lambda fn: calls.append(fn.keywords) or 1.0)
    source = b"""kernel whole(k: i32[N]) -> (y: i32[N]) { y[n] = k[n] }
    kernel share(x: f32[M, N], w: f32[N]) -> (y: f32[M, N]) {
        total[m] = sum(x[m, n] for n)
        y[m, n] = w[n] / total[m]
    }"""
    done = dslc_command("bench", "-", "--grad", "--wrt", "w", "--backend", "triton", "-DM=2", "-DN=50", stdin=source)
    assert re.findall(r"(\w+): M", done.out) == ["share_forward", "share_backward"]
    assert re.findall(r" us +(\S+)", done.out) == ["1,008", "608"]
    torch.testing.assert_close(calls[1]["total"], calls[0]["x"].sum(1))


@pytest.mark.parametrize("words", ["--wrt x", "--grad --tune", "--grad --schedule cast.toml", "--grad --wrt z"])
def test_bench_refuses_what_does_not_suit_training(dslc_command, words):
    done = dslc_command("bench", "examples/quantization/cast.k", *words.split())
    assert done.status == 2
    assert words.split()[-2].lstrip("-") in done.err or "--grad" in done.err


def test_doctor_tries_each_backend_and_says_what_to_install(dslc_command, monkeypatch):
    def missing(*arguments):
        raise dslc.ToolchainError("TileLang is missing: pip install tilelang")

    monkeypatch.setattr(BACKENDS["tilelang"], "toolchain", missing)
    done = dslc_command("doctor")
    rows = dict(line.strip().split("  ", 1) for line in done.out.splitlines() if line.startswith("  "))
    assert rows["triton, compile for sm_100"].strip() == rows["triton, emulate on the CPU"].strip() == "yes"
    assert "pip install tilelang" in rows["tilelang, compile for sm_100"]
    assert rows["torch"].strip().startswith(torch.__version__.split("+")[0])
