"""What people read and take away: tile-level TileLang, launchers, and variants for each width."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from shipped import CORE, EXAMPLES
from torch.nn import functional

import dslc
from dslc.backends import BACKENDS
from dslc.backends.standalone import launcher
from dslc.backends.tilelang.tile_level import limits
from dslc.check import read
from dslc.cli import main
from dslc.conform import assert_conforms
from dslc.plan.schedule import Schedule
from dslc.runtime import modules
from dslc.runtime.emulation import EMULATED_CARD, emulator_for
from dslc.runtime.modules import exports_of
from dslc.runtime.printed import emulated_module, load_module
from dslc.runtime.samples import sample_call
from dslc.runtime.variants import Choice, Variants
from dslc.tile import ir

GOLDENS = sorted(Path("examples/printed").glob("*.py"))
SOURCES = dict.fromkeys(["rmsnorm", "softmax", "greedy"], "rows") | dict.fromkeys(["norm", "rotate", "swiglu"], "llama")
SOURCES |= {"cross_entropy_grad": "cross_entropy", "dropout_add_norm": "dropout"}
SOURCES |= dict.fromkeys(["cumsum_1d", "cumsum_rows"], "scans")
SOURCES |= {"expert_combine": "experts", "fake_quantize": "fake_quant", "add_rmsnorm_inplace": "add_rmsnorm"}
SOURCES |= {"dequantize_nf4": "nf4", "nvfp4": "block_scaled", "mxfp8": "block_scaled"}
SHORT = [
    *["add_rmsnorm", "block_fp8", "cast", "dequantize_int4", "greedy", "hadamard", "kv_write", "merge_attention"],
    *["norm", "rmsnorm_fp8", "rope_inplace", "rotate", "softmax", "swiglu", "transpose", "expert_combine"],
    *["adamw", "add_rmsnorm_inplace", "dropout_add_norm", "fake_quantize", "qk_norm_rope", "rope_qk", "silu_mul_quant"],
    *["cross_entropy_grad", "resize"],
]
SEVERAL_LAUNCHES = ["dequantize_nf4", "mxfp8", "nvfp4"]


def request(name, backend, **defines):
    file = EXAMPLES[SOURCES.get(name, name)]
    return Variants(read(file.read_text(), str(file)).kernels[name]), defines, Choice(backend)


@pytest.mark.parametrize("golden", GOLDENS, ids=lambda path: path.stem)
def test_the_printed_examples_are_current(golden, capsys):
    name, backend = golden.stem.split("_")
    words = [str(EXAMPLES[SOURCES.get(name, name)]), "--kernel", name, "--emit", "kernel", "--backend", backend]
    assert main(words) == 0
    assert capsys.readouterr().out == golden.read_text(), f"to renew it: dslc {' '.join(words)} -o {golden}"


def test_the_printed_examples_are_short():
    assert max(len(golden.read_text().splitlines()) for golden in GOLDENS) <= 70


@pytest.mark.parametrize("backend_name", ["tilelang", "triton"])
@pytest.mark.parametrize("name", SHORT)
def test_a_row_or_pointwise_kernel_is_short(name, backend_name):
    text = modules.kernel_source([request(name, backend_name)], "sm_100")
    assert len(text.splitlines()) <= 90 and "written for one thread" not in " ".join(text.split())


@pytest.mark.parametrize(("name", "most"), [("kv_write", 90), ("qk_norm_rope", 90), ("resize", 90), ("rope", 70)])
def test_a_kernel_for_sm_90_is_short_too(name, most):
    assert len(modules.kernel_source([request(name, "tilelang")], "sm_90").splitlines()) <= most


@pytest.mark.parametrize("name", SEVERAL_LAUNCHES)
def test_a_longer_row_or_pointwise_kernel_is_still_at_tile_level(name):
    text = modules.kernel_source([request(name, "tilelang")], "sm_100")
    assert "T.Parallel" in text and "written for one thread" not in " ".join(text.split())


def test_a_module_prints_equal_kernels_and_helpers_once(backend):
    text = modules.module_source([request("binarize", backend)], "sm_100")
    bodies = re.findall(r"^ *@(?:triton.jit|T.macro)\n *def \w+(.*?)\n\n", text, re.MULTILINE | re.DOTALL)
    assert len(set(bodies)) == len(bodies) > 0 and len(text.splitlines()) < 900
    assert set(re.findall(r"\b_?binarize_\w+", text)) <= vars(load_module(text)).keys()


def test_the_readme_quotes_a_printed_example():
    excerpt = re.search(r"on TileLang:\n\n```text\n(.*?)```", Path("README.md").read_text(), re.DOTALL)[1]
    assert textwrap.indent(excerpt, " " * 12) in Path("examples/printed/rmsnorm_tilelang.py").read_text()


@pytest.mark.parametrize("form", ["source", "kernel"])
def test_printed_code_passes_ruff(form, backend, tmp_path):
    pytest.importorskip("ruff")
    for name in ("rope", "histogram", "compact", "dilate", "cast"):
        assert main([str(EXAMPLES[name]), "--emit", form, "--backend", backend, "-o", f"{tmp_path}/{name}.py"]) == 0
    done = subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("name", "seed"), [("rope", 0), ("rmsnorm", 1), ("block_fp8", 1), ("kv_write", 0)])
def test_tile_level_kernels_conform(name, seed):
    path = str(EXAMPLES[SOURCES.get(name, name)])
    assert "T.Parallel" in dslc.load(path, name=name, backend="tilelang").emit("kernel")
    options = {"compile_for_sm_100": False, "gradients": False, "printed": True}
    assert_conforms(path, kernel=name, backends=["tilelang"], cases=[2, 3], seed=seed, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("path", CORE, ids=lambda path: path.stem)
def test_each_printed_example_conforms_through_its_backends_jit(path, backend):
    assert_conforms(path, backends=[backend], cases=[0], compile_for_sm_100=False, gradients=False, printed=True)


def test_a_chain_says_why_it_is_written_for_one_thread():
    variants, defines, _ = request("cumsum_1d", "tilelang")
    choice = Choice("tilelang", Schedule(choices=(("chain", True),)))
    assert "since its blocks do different work" in " ".join(
        modules.kernel_source([(variants, defines, choice)], "sm_100").split()
    )


@pytest.mark.parametrize(("name", "why"), [("cumsum_rows", "it scans"), ("rmsnorm", "its instructions bound it")])
def test_a_per_thread_kernel_says_why(name, why, monkeypatch):
    monkeypatch.setattr(limits, "_MOST_SLOWDOWN", 0)
    text = " ".join(modules.kernel_source([request(name, "tilelang")], "sm_100").split())
    assert "T.Parallel" not in text and f"written for one thread, since {why}" in text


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


def test_tilelangs_own_functions_keep_nan_and_signed_zeros():
    source = "kernel f(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = where(x[m, n] < 1, -0.0, N / abs(x[m, n])) }"
    [export] = exports_of([(Variants(read(source, "f.k").kernels["f"]), {"N": 64}, Choice("tilelang"))], EMULATED_CARD)
    text = str(BACKENDS["tilelang"].source(export.cases[0].planned[0].pipeline.launches[0].kernel))
    assert all(f"T.{name}(" in text for name in ("if_then_else", "abs", "ieee_fdiv"))
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0, 0.5, 1, 3, 1e30]).repeat(2, 8)
    y, expected = (
        emulated_module([export], BACKENDS["tilelang"]).f(x),
        torch.where(x < 1, -0.0, torch.tensor(64.0) / x.abs()),
    )
    torch.testing.assert_close(y, expected, rtol=0, atol=0, equal_nan=True)
    assert y[x < 1].signbit().all()


def test_a_kernel_that_takes_tensors_has_the_cuda_of_one_that_takes_addresses():
    """Only the second can be emulated."""
    import tilelang

    def statements(cuda):
        return [line for line in cuda[cuda.rindex("__global__") :].splitlines()[1:] if "__builtin_assume" not in line]

    backend, (variants, _, choice) = BACKENDS["tilelang"], request("rope", "tilelang")
    sample, card = sample_call(variants, {}), modules.card_for("sm_100")
    plan = variants.plan(sample.program, sample.argument_class(card.access_bytes), card, choice)
    kernel = backend.lower_to_paste(plan).launches[0].kernel
    source, target = backend.source(kernel), tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_100"})
    function = load_module(str(source)).rope_kernel.get_tir(**dict(source.settings))
    with tilelang.tvm.transform.PassContext(opt_level=3, config=function.attrs["tilelang_pass_configs"]), target:
        taking_tensors = tilelang.lower(function, target=target).kernel_source
    assert statements(taking_tensors) == statements(backend.emit(ir.Kernel(**vars(kernel)), "sm_100", "cuda"))


def test_each_usual_width_takes_a_planned_variant(backend):
    [export] = exports_of([request("rmsnorm", backend, E="f32")], EMULATED_CARD)
    for variant in export.cases[0].planned[:-1]:
        [launch] = variant.pipeline.launches
        assert max(axis.size for axis in launch.kernel.axes) < 2 * variant.limit[1]
    assert backend == "triton" or export.cases[0].planned[-2].limit[1] >= 32768  # a cluster holds such a row
    module = emulated_module([export], BACKENDS[backend])
    for width in (128, 5120, 20480):
        x, w = torch.randn(2, width), torch.randn(width)
        torch.testing.assert_close(module.rmsnorm(x, w), functional.rms_norm(x, [width], w, 1e-6))
        assert "general" not in module.launched[-1]


def test_long_rows_get_more_threads_than_a_loop_was_planned_with(backend):
    source = "kernel f(x: bf16[M, N]) -> (y: i64[M]) { y[m] = argmax(x[m, n] for n) }"
    [export] = exports_of([(Variants(read(source, "f.k").kernels["f"]), {}, Choice(backend))], EMULATED_CARD)
    *others, long = export.cases[0].planned
    planned = next(variant for variant in others if variant.limit[1] > 4096)
    threads = [max(a.threads for a in variant.pipeline.launches[0].kernel.axes) for variant in (planned, long)]
    assert long.limit is None and threads[1] >= 4 * threads[0]
    module, x = emulated_module([export], BACKENDS[backend]), torch.randn(1, 70000).bfloat16()
    assert torch.equal(module.f(x), x.argmax(1)) and "general" not in module.launched[-1]


def test_short_rows_do_not_take_the_tiles_of_long_ones(backend):
    source = "kernel f(x: f32[M, N], s: f32[M]) -> (y: f32[M, N]) { y[m, n] = x[m, n] * s[m] }"
    [export] = exports_of([(Variants(read(source, "f.k").kernels["f"]), {}, Choice(backend))], EMULATED_CARD)
    first = export.cases[0].planned[0]
    assert first.limit == ("N", 128) and first.pipeline.launches[0].kernel.axes[-1].size <= 128
    module = emulated_module([export], BACKENDS[backend])
    for width in (64, 4096):
        x, s = torch.randn(5, width), torch.randn(5)
        assert torch.equal(module.f(x, s), x * s[:, None]) and "general" not in module.launched[-1]


@pytest.fixture
def pasted(monkeypatch):
    """The launchers of `--emit kernel`, on CPU tensors."""

    def load(name, backend_name="triton", **defines):
        backend, kernels = BACKENDS[backend_name], []

        def launch_source(kernel, blocks, arguments):
            kernels.append(kernel)
            return f"_emulate({len(kernels) - 1}, {blocks}, {', '.join(arguments)})"

        monkeypatch.setattr(backend, "launch_source", launch_source, raising=False)
        monkeypatch.setattr("dslc.backends.tilelang.backend.taking_tensors", lambda launch: launch)
        monkeypatch.setattr(launcher, "_RECORD", launcher._RECORD.replace("pin_memory=True", "pin_memory=False"))
        module = load_module(
            modules.kernel_source([request(name, backend_name, **defines)], "sm_90").replace("is_cuda", "is_cpu")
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
    expected = dslc.load("examples/attention/rope.k")(x, torch.tensor([1, -1]), cache)
    assert torch.equal(rope(x, torch.tensor([1, -1]), cache), expected)
    rope(x, torch.tensor([1, 4]), cache)
    with pytest.raises(AssertionError, match="out of range"):
        rope(x, torch.tensor([1, 2]), cache)


def test_a_launcher_reads_leading_and_solved_sizes(pasted):
    gate, up = torch.randn(2, 3, 2, 16).bfloat16()
    torch.testing.assert_close(pasted("swiglu")(gate, up), functional.silu(gate) * up)
    quantize, x = pasted("silu_mul_quant"), torch.randn(3, 256).bfloat16()
    (q, scale), (gate, up) = quantize(x), x.float().chunk(2, 1)
    assert torch.equal(q.float(), (functional.silu(gate) * up / scale).to(q.dtype).float())
    with pytest.raises(AssertionError):
        quantize(x[:, :128].clone())


def test_a_scalar_that_is_an_outputs_dimension_is_asserted_to_be_small(pasted, backend):
    resize, image = pasted("resize", backend), torch.randn(3, 5, 8)
    assert torch.equal(resize(image, 7, 70), dslc.load(str(EXAMPLES["resize"]), backend="reference")(image, 7, 70))
    with pytest.raises(AssertionError):
        resize(image, 2**30 + 1, 0)


def test_a_held_logsumexp_keeps_nan_and_infinities(pasted):
    logits, target = torch.randn(7, 48) * 30, torch.tensor([3, 3, 3, 3, 47, -100, -100])
    logits[0, 5], logits[1], logits[2, 9], logits[3, 4:], logits[5, 0] = (
        *[torch.nan] * 2,
        torch.inf,
        -torch.inf,
        torch.nan,
    )
    logits[4] = -torch.inf
    reference = dslc.load(str(EXAMPLES["cross_entropy"]), name="cross_entropy_grad", backend="reference")
    results = pasted("cross_entropy_grad", "tilelang", E="f32")(logits, target)
    torch.testing.assert_close(results, reference(logits, target), equal_nan=True)
    assert modules.kernel_source([request("cross_entropy_grad", "tilelang")], "sm_100").count("(v < V, ") == 1


def arguments_to_paste(name):
    """Small whole numbers, whose sums are exact in any order."""
    generator = torch.Generator().manual_seed(0)

    def some(*shape, dtype=torch.bfloat16):
        return torch.randint(-8, 9, shape, generator=generator).to(dtype)

    f32, positions = torch.float32, torch.tensor([4, 0, 6])
    pages = some(4, 16, 5, 128, dtype=torch.float8_e4m3fn)
    return {
        "adamw": [some(160), some(160, dtype=f32), some(160, dtype=f32).abs(), some(160), 3, 7],
        "block_fp8": [some(130, 160)],
        "cast": [some(4160, dtype=f32)],
        "cross_entropy_grad": [(torch.eye(3, 160).bfloat16() - 1) * 1000, positions],
        "dequantize_int4": [some(3, 32, dtype=torch.int32) * 0x1234567, some(3, 2, dtype=torch.float16)],
        "dequantize_nf4": [some(2080, dtype=torch.uint8) * 37, some(65, dtype=f32)],
        "dropout_add_norm": [some(3, 160), some(3, 160), some(160), -(2**40) - 5, 0.5],
        "expert_combine": [some(9, 1040), some(3, 8, dtype=torch.int32).abs(), some(3, 8, dtype=f32)],
        "fake_quantize": [some(3, 160, dtype=f32), torch.tensor([0.3, 0.0, 2.0])],
        "greedy": [some(3, 1600)],
        "hadamard": [some(19, 128)],
        "kv_write": [some(3, 5, 128), torch.tensor([17, -1, 40]), torch.tensor(0.3), pages],
        "norm": [some(3, 1, 160), some(160), 1e-5],
        "nvfp4": [some(130, 192), torch.tensor(3.0)],
        "resize": [some(3, 5, 8, dtype=f32), 7, 70],
        "rmsnorm": [some(3, 160), some(160)],
        "rmsnorm_fp8": [some(3, 160), some(160)],
        "rope": [some(3, 70, 128), positions - 3, some(7, 128)],
        "rope_inplace": [some(3, 70, 128), positions, some(7, 128)],
        "rope_qk": [some(3, 5, 160), some(3, 2, 160), positions, some(7, 128)],
        "silu_mul_quant": [some(3, 512)],
        "softmax": [some(3, 160).clamp(min=0) * -1000],
        "swiglu": [some(3, 2, 160), some(3, 2, 160)],
        "transpose": [some(48, 80, dtype=f32)],
    }[name]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name",
    [
        "adamw",
        "block_fp8",
        "cast",
        "cross_entropy_grad",
        "dequantize_int4",
        "dequantize_nf4",
        "dropout_add_norm",
        "expert_combine",
        "fake_quantize",
        "greedy",
        "hadamard",
        "kv_write",
        "norm",
        "nvfp4",
        "resize",
        "rmsnorm",
        "rmsnorm_fp8",
        "rope",
        "rope_inplace",
        "rope_qk",
        "silu_mul_quant",
        "softmax",
        "swiglu",
        "transpose",
    ],
)
def test_a_pasted_kernel_gives_the_runtimes_bits_on_the_current_stream(name, backend):
    assert_pasted_bits(name, backend, "sm_100")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["kv_write", "resize", "rope", "rope_inplace"])
def test_a_pasted_kernel_with_a_simpler_plan_gives_the_runtimes_bits(name):
    assert_pasted_bits(name, "tilelang", "sm_90")


def assert_pasted_bits(name, backend, arch):
    def results(function):
        given = [each.cuda() if torch.is_tensor(each) else each for each in arguments_to_paste(name)]
        returned = function(*given)
        everything = [*given, *(returned if isinstance(returned, tuple) else [returned])]
        return [each.reshape(-1).view(torch.uint8).tolist() for each in everything if torch.is_tensor(each)]

    module = load_module(modules.kernel_source([request(name, backend)], arch))
    expected = results(dslc.load(str(EXAMPLES[SOURCES.get(name, name)]), name=name, backend=backend))
    with torch.cuda.stream(torch.cuda.Stream()):
        assert results(getattr(module, name)) == expected


@pytest.mark.gpu
def test_a_pasted_kernel_reports_a_fault_from_the_card(backend):
    rope = load_module(modules.kernel_source([request("rope", backend)], "sm_100")).rope
    x, positions, cache = (each.cuda() for each in arguments_to_paste("rope"))
    rope(x, positions + 7, cache)
    torch.cuda.synchronize()
    with pytest.raises(AssertionError, match="out of range"):
        rope(x, positions, cache)


def test_a_pasted_kernel_keeps_the_conversion_that_its_combiner_calls():
    source = """fn plus(a, b) = f32(f8e4m3(a + b))
    kernel f(x: f32[M, 1024]) -> (y: f8e4m3[M, 1024]) { y[m, n] = scan(plus, x[m, n], along=n, identity=0) }"""
    text = modules.kernel_source([(Variants(read(source, "f.k").kernels["f"]), {}, Choice("triton"))], "sm_100")
    assert set(re.findall(r"\b_to_e4m3\w*", text)) == set(re.findall(r"def (_to_e4m3\w*)", text)) != set()


def test_the_comments_give_the_bounds_that_a_division_checks():
    text = modules.kernel_source([request("softmax", "triton")], "sm_100")
    comments, check = re.search(r"(# The quick way.*?)if \((.*?)\):", text, re.DOTALL).groups()
    least, *bounds = (2.0 ** int(power) for power in re.findall(r"2\^(-?\d+)", comments)[:4])
    key, *numbers = re.findall(r"[<>]= ([^)]+)", check)
    assert list(map(float, numbers)) == pytest.approx(bounds, rel=1e-6, abs=0)
    assert key in comments and int(key, 16) == torch.tensor(least).view(torch.int32) * 2 + 0x7FFFFFFF
