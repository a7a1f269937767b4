"""What only a real driver can show."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import dslc
from dslc.cli import main
from dslc.runtime.timing import copy_bandwidth, time_call

pytestmark = pytest.mark.gpu

TAKE = "kernel take(x: f32[N], at: i64[M], plus: f32 = 0) -> (y: f32[M]) { y[m] = x[at[m]] + plus }"


@pytest.fixture
def x():
    return torch.arange(1000.0, device="cuda")


@pytest.fixture
def at():
    return torch.arange(1000, device="cuda")


def test_a_fault_is_raised_once_and_the_next_call_works(backend, x, at):
    take = dslc.compile(TAKE, backend=backend)
    take(x, at + 1)
    with pytest.raises(IndexError, match="`x`"):
        dslc.synchronize()
    take(x, at - 1)
    torch.cuda.synchronize()
    with pytest.raises(IndexError):
        take(x, at)
    assert torch.equal(take(x, at, 1.5), x + 1.5)
    dslc.synchronize()


def test_a_graph_captures_a_first_call_and_replays_its_faults(backend, x, at):
    take = dslc.compile(TAKE.replace("take", "first_in_capture"), backend=backend)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = take(x, at, 1.0)
    x.fill_(5)
    graph.replay()
    assert y.eq(6).all()
    at += 1
    graph.replay()
    with pytest.raises(IndexError):
        dslc.synchronize()


def test_threads_with_and_without_streams_of_their_own(backend, x, at):
    take = dslc.compile(TAKE, backend=backend)
    out = torch.empty_like(x)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(take, x, at, 2.0, out=out).result()
    assert torch.equal(out, x + 2)

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(5_000_000)  # a launch on another stream would overtake this
            y = x + number
            for _ in range(50):
                y = take(y, at, float(number))
            return torch.equal(y, x + 51 * number)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_inductor_runs_a_kernel_in_place(backend, x):
    double = dslc.compile("kernel double(inout x: f32[N]) { x[i] = x[i] * 2 }", backend=backend)
    expected = x * 2

    @torch.compile(fullgraph=True, dynamic=True)
    def step(x):
        double(x)
        return x + 1

    assert torch.equal(step(x), expected + 1)
    assert torch.equal(x, expected)


def test_tuning_doubles_once_and_bench_reports(empty_cache, tmp_path, capsys):
    (source := tmp_path / "double.k").write_text("kernel double(inout x: f32[N]) { x[i] = x[i] * 2 }")
    x = torch.ones(2**22, device="cuda")
    dslc.load(source, tune=True)(x)
    assert x.eq(2).all()
    progress = capsys.readouterr().err
    assert "chose" in progress
    assert "rejected" not in progress
    assert main(["bench", str(source), "-D", f"N={len(x)}", "--tune"]) == 0
    report = capsys.readouterr()
    assert report.out.count(f"{2 * x.nbytes:,}") == 2
    assert "tuning" not in report.err


def test_timing_gives_positive_figures(x):
    assert time_call(lambda: x + 1) > 0
    assert copy_bandwidth() > 0


WITHOUT_DSLC = """if True:
    import sys
    sys.modules["dslc"] = None
    import torch
    import kernels

    saved = torch.load("saved.pt")
    pos, cache = saved["pos"], saved["cache"]
    for x, expected in saved["rope"]:
        assert torch.equal(kernels.rope(x, pos, cache), expected)
    for image, expected in saved["binarize"]:
        assert torch.equal(kernels.binarize(image), expected)
    g, ids, expected = saved["scatter"]
    kernels.scatter(g, ids, total := torch.zeros_like(expected))
    torch.testing.assert_close(total, expected)
    for rows, expected in saved["quantize"]:
        assert all(torch.equal(a.float(), b.float()) for a, b in zip(kernels.quantize(rows), expected))
    kernels.rope(x, pos + 1000, cache)
    try:
        kernels.synchronize()
    except IndexError as error:
        print(error)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = kernels.rope(x, pos, cache)
    graph.replay()
    kernels.synchronize()
    assert torch.equal(y, saved["rope"][-1][1])
"""
OTHERS = """
kernel scatter(g: f32[T, D], ids: i64[T], inout total: f32[V, D]) {
    total[ids[t], d] += sigmoid(g[t, d])
}

kernel quantize(x: f32[M, N]) -> (q: f8e4m3[M, N], unit: f32[M, N]) {
    top[m] = max(abs(x[m, n]) for n)
    q[m, n] = x[m, n] / (top[m] / 448)
    unit[m, n] = sqrt(abs(x[m, n])) / top[m]
}
"""


def test_a_standalone_module_runs_without_dslc(backend, tmp_path):
    source = tmp_path / "kernels.k"
    source.write_text(
        Path("examples/attention/rope.k").read_text() + Path("examples/images/binarize.k").read_text() + OTHERS
    )
    assert main([str(source), "--backend", backend, "--arch", "sm_90", "-o", str(tmp_path / "kernels.py")]) == 0
    rope, binarize, quantize = (
        dslc.load(source, name=name, backend="reference") for name in ("rope", "binarize", "quantize")
    )
    g, ids = torch.randn(33, 4096, device="cuda"), torch.randint(5, [33], device="cuda")
    qkv, cache = (torch.randn(33, width, device="cuda").bfloat16() for width in (1024, 128))
    pos, image = torch.randperm(33, device="cuda"), torch.rand(96, 128, device="cuda")
    planned_and_general = [qkv[:, start : start + 384].unflatten(1, (3, 128)) for start in (128, 1)]
    saved = {
        "pos": pos,
        "cache": cache,
        "scatter": (g, ids, torch.zeros_like(g).index_add(0, ids, g.sigmoid())),
        "quantize": [(rows, [result.cuda() for result in quantize(rows.cpu())]) for rows in (g, g[:, 1:])],
        "rope": [(x, rope(x, pos, cache)) for x in planned_and_general],
        "binarize": [(view, binarize(view.cpu()).cuda()) for view in (image, image.t()[1:])],
    }
    torch.save(saved, tmp_path / "saved.pt")
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    command = [sys.executable, "-c", WITHOUT_DSLC]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "`cache`" in done.stdout
