"""Standalone modules. Here their host code runs on CPU tensors, with each launch emulated."""

import ast
import itertools
import linecache
import math
import re
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from shipped import EXAMPLES
from torch.autograd import forward_ad

import dslc
from dslc.backends import BACKENDS
from dslc.backends.standalone import support
from dslc.backends.standalone.excerpts import excerpts
from dslc.backends.standalone.expressions import HostPrinter
from dslc.check import read
from dslc.dtypes import BF16, BOOL, F32, F64, I8, I32, I64
from dslc.program.build import cast, const, evaluate, op
from dslc.program.expr import Var
from dslc.runtime.emulation import EMULATED_CARD
from dslc.runtime.modules import exports_of, module_source
from dslc.runtime.printed import emulated_module
from dslc.runtime.samples import sample_call
from dslc.runtime.variants import Choice, Variants


@pytest.fixture
def standalone():
    def load(source, *, grad=False, wrt=None, **defines):
        kernels = [(Variants(each), defines, Choice("triton")) for each in read(source, "user.k").kernels.values()]
        return emulated_module(exports_of(kernels, EMULATED_CARD, grad=grad, wrt=wrt), BACKENDS["triton"])

    return load


def example(name):
    return EXAMPLES[name].read_text()


@pytest.mark.parametrize("name", ["rope", "contrast", "rows"])
def test_a_module_imports_only_the_standard_library_torch_and_its_backend(name, backend):
    definitions = read(example(name), name).kernels.values()
    kernels = [(Variants(each), {each.signature.sizes[-1]: 64} if name == "rows" else {}) for each in definitions]
    tree = ast.parse(module_source([(*each, Choice(backend)) for each in kernels], "sm_100"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    roots = {(getattr(node, "module", None) or node.names[0].name).split(".")[0] for node in imports}
    assert roots - sys.stdlib_module_names == {"torch", backend}
    defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    assert len(defined) == len(set(defined))
    assert {"synchronize", *(variants.definition.signature.name for variants, _ in kernels)} <= set(defined)


def test_the_host_and_the_backends_use_different_names_for_their_helpers():
    files = [Path("backends/triton/helpers.py"), Path("backends/tilelang/library.py")]
    defined = {name for path in files for name in re.findall(r"^def (_\w+)", path.read_text(), re.MULTILINE)}
    assert "_launch" in defined
    assert not defined & excerpts().keys()


def test_packed_views_take_the_planned_variant_and_others_the_general_one(standalone):
    module, reference = standalone(example("rope"), D=32, T=4, H=2), dslc.load("examples/attention/rope.k")
    qkv, cache, pos = torch.randn(4, 200).bfloat16(), torch.randn(9, 32).bfloat16(), torch.tensor([3, -1, 0, 8])
    for x, general in [
        (qkv[:, :64].contiguous().view(4, 2, 32), False),
        (qkv[:, 64:128].view(4, 2, 32), False),
        (qkv[:, 1:65].view(4, 2, 32), True),
        (qkv[:, :192:2].unflatten(1, (3, 32)), True),
    ]:
        assert torch.equal(module.rope(x, pos, cache), reference(x, pos, cache))
        assert ("general" in module.launched[-1]) == general
    assert module.rope(x[:0], pos[:0], cache).shape == (0, 3, 32)
    module.rope(x, pos + 5, cache)
    with pytest.raises(IndexError, match="`cache`"):
        module.synchronize()


@pytest.mark.parametrize("width", [0, 1, 32, 37, 200])
def test_sizes_other_than_the_planned_ones(standalone, width):
    module = standalone(example("rows").split("\n\n")[0], E="f32", N=32)
    x, w = torch.randn(3, width), torch.randn(width)
    torch.testing.assert_close(module.rmsnorm(x, w, eps=0.1), torch.nn.functional.rms_norm(x, (width,), w, 0.1))


def test_a_kernel_with_several_launches(standalone):
    module = standalone("""kernel share(k: i64[N]) -> (y: i32[N]) {
        counts: i32[8] = 0
        counts[k[i]] += 1
        y[i] = counts[k[i]]
    }""")
    for k in (torch.randint(8, [64]), torch.randint(8, [77])[::2]):
        assert torch.equal(module.share(k).long(), k.bincount()[k])
    assert len(set(module.launched)) >= 4


MIXED = """kernel mixed(inout x: f32[..., 2 * N + 1], bias: f32[N] = none, k: i32 = 2) -> (
    y: f32[..., N], z: i64[k, K]
) {
    require N > 0, "no columns"
    if bias is none { y[..., n] = x[..., N + n] } else { y[..., n] = x[..., N + n] + bias[n] }
    x[..., 0] = k
    z[i, j] = i + j
}"""


def test_leading_dimensions_optional_tensors_solved_sizes_and_keywords(standalone):
    mixed = standalone(MIXED).mixed
    x, bias = torch.rand(3, 2, 5).transpose(0, 1), torch.rand(2)
    y, z = mixed(x, bias, K=3)
    assert torch.equal(y, x[..., 2:4] + bias)
    assert z.tolist() == [[0, 1, 2], [1, 2, 3]]
    assert x[..., 0].eq(2).all()
    out = torch.empty(3, 2, 2).transpose(0, 1), torch.empty(1, 1, dtype=torch.int64)
    assert mixed(x, k=1, K=1, out=out)[0] is out[0]
    assert torch.equal(out[0], x[..., 2:4])


def test_wrong_arguments_are_named(standalone):
    module, x = standalone(MIXED, K=1), torch.rand(2, 5)
    for args, keywords, message in [
        ((x.double(),), {}, "x: expected dtype torch.float32, got torch.float64"),
        ((x[0, 0],), {}, "x: expected rank 1 or more"),
        ((x[:, :4],), {}, r"x: expected shape \(2, 3\), got \(2, 4\)"),
        ((x, torch.rand(3)), {}, "x: expected shape"),
        ((x[:, :1],), {}, "no columns, N = 0"),
        ((x, x[0, :2]), {}, "x: .* overlaps bias"),
        ((x[:1].expand(2, 5),), {}, "x: .* overlaps itself"),
        ((x,), {"k": 0.5}, "k: expected"),
        ((x,), {"k": -1}, "negative"),
        ((x,), {"K": -1}, "K: expected a size"),
        ((x,), {"out": x}, "out: expected a tuple of 2"),
    ]:
        with pytest.raises(module.ArgumentError, match=message):
            module.mixed(*args, **keywords)
    assert module.launched == []
    with pytest.raises(ValueError, match="x: expected a tensor on a CUDA device"):
        support._device_of(x=x)


def test_tangents_and_tensors_without_memory_are_refused(standalone):
    module, x = standalone(MIXED, K=1), torch.rand(2, 5)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="x carries a forward-mode tangent"):
        module.mixed(forward_ad.make_dual(x, x.clone()))
    x.untyped_storage().resize_(8)
    for hollow in (x, torch._efficientzerotensor((2, 5))):
        with pytest.raises(module.ArgumentError, match="x: expected a tensor with memory"):
            module.mixed(hollow)
    assert module.launched == []


@pytest.mark.parametrize(("length", "general"), [(200, False), (64, False), (4, True)])
def test_a_row_shorter_than_a_window_was_promised_takes_the_general_variant(standalone, length, general):
    module = standalone("kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = x.wrap[i + 9] }", N=256)
    x = torch.rand(length)
    assert torch.equal(module.f(x), x.roll(-9))
    assert ("general" in module.launched[-1]) == general


@pytest.mark.parametrize("name", ["sum", "range", "overlap", "lambda", "synchronize", "größe", "torch_", "_fits_"])
def test_any_name_works_for_a_kernel_and_for_its_parts(standalone, name):
    """A name that the module itself defines or imports gets an underscore."""
    source = f"""kernel {name.rstrip("_")}(torch: f32[math], min: f32, device: f32[blocks], out: f32,
            class: f32) -> (_output: f32[math]) {{
        _output[i] = torch[i] + min + out + class + sum(device[j] for j)
    }}"""
    function = getattr(standalone(source), name)
    assert function(torch.ones(2), min=2, device=torch.ones(3), out=4, class_=5).tolist() == [15, 15]


def test_shapes_may_round_and_take_roots_in_a_kernel_called_round(standalone):
    module = standalone("""kernel round(x: f32[N], s: f32 = 1) -> (y: i64[i64(round(sqrt(N) * s))]) {
        require ceil(s) < 4
        y[i] = i
    }""")
    assert [len(module.round(torch.ones(25), s)) for s in (0.5, 0.7, 1.5)] == [2, 4, 8]
    with pytest.raises(module.ArgumentError, match="ceil"):
        module.round(torch.ones(25), 3.5)


@pytest.mark.parametrize(
    ("count", "step"), [(250, "max(a{0} - 1, {0} % 2)"), (30, "a{0} // 2 + a{0} % 3")], ids=["deep", "shared"]
)
def test_host_code_grows_with_the_named_values_and_no_faster(standalone, count, step):
    steps = "\n".join(f"a{n + 1} = {step.format(n)}" for n in range(count))
    module = standalone(f"""kernel f(x: f32[N], least: i64) -> (y: f32[N]) {{
        a0 = N * 1000000007
        {steps}
        require a{count} >= least
        y[i] = x[i]
    }}""")
    exec(steps, expected := {"a0": 5 * 1000000007})
    assert module.f(torch.ones(5), expected[f"a{count}"]).tolist() == [1] * 5
    with pytest.raises(module.ArgumentError, match="must hold"):
        module.f(torch.ones(5), expected[f"a{count}"] + 1)
    assert len("".join(linecache.getlines(module.f.__code__.co_filename))) < 50_000


def test_a_shape_may_be_a_long_chain_of_shared_values(standalone):
    steps = "\n".join(f"a{n + 1} = a{n} ^ (a{n} >> 1)" for n in range(30))
    source = f"""kernel f(x: f32[N]) -> (y: f32[N]) {{
        a0 = N
        {steps}
        t: f32[a30 + 1] = 1
        y[i] = x[i] + sum(t[j] for j)
    }}"""
    exec(steps, expected := {"a0": 5})
    assert standalone(source).f(torch.zeros(5)).tolist() == [expected["a30"] + 1] * 5
    assert all(len(dslc.compile(source).emit(form)) < 200_000 for form in ("ir", "plan", "source"))


def test_loops_that_python_cannot_nest_are_refused_with_their_place(backend):
    def module(count):
        ranges = ", ".join(f"d{n} in 0..r" for n in range(count))
        source = f"kernel f(x: f32[N], r: i64) -> (y: f32[N]) {{\ny[i] = sum(x[i] for {ranges}) }}"
        return dslc.compile(source, backend=backend).emit("source")

    compile(module(6), "module", "exec")
    with pytest.raises(dslc.CompileError, match=r":2:1: .* past a limit of Python"):
        module(25)


def test_a_tensor_at_an_odd_address_is_refused(standalone):
    with pytest.raises(ValueError, match="x: expected an address that is a multiple of 4"):
        standalone(MIXED, K=1).mixed(torch.frombuffer(bytearray(41), dtype=torch.float32, offset=1).view(2, 5))


def test_a_users_text_stays_text(backend):
    trap = '""" + marker() + """\\'
    source = f"""# {trap}
    kernel f(x: f32[N], at: i64[N]) -> (y: f32[N]) {{
        require N > 1, "' + marker() + '{{marker()}}"
        y[i] = x[at[i]]  # {trap}
    }}"""
    definition = read(source, f"{trap}\nmarker()\r\x00.k").kernels["f"]
    text = module_source([(Variants(definition), {}, Choice(backend))], "sm_100")
    assert "marker" in text
    assert not any(isinstance(node, ast.Name) and node.id == "marker" for node in ast.walk(ast.parse(text)))


@pytest.mark.parametrize(
    "condition", ["N % 96 == 0", "M == N + 1", "N <= 100 and M == 3 * N", "M % 7 == 0 and N % M == 0", "s > 100"]
)
def test_the_sizes_to_plan_for_meet_the_requires(condition):
    source = f"kernel f(x: f32[M, N], s: i32) -> (y: f32[M, N]) {{ require {condition}; y[m, n] = x[m, n] }}"
    values = sample_call(Variants(read(source, "f.k").kernels["f"]), {}).binding.values
    assert eval(condition, dict(values))
    assert min(values["M"], values["N"]) > 1


def test_defines_that_break_a_require_are_refused():
    with pytest.raises(dslc.ArgumentError, match=re.escape("whole groups, got N = 100")):
        dslc.load("examples/quantization/silu_mul_quant.k").emit(defines={"N": 100})


@st.composite
def host_expressions(draw, dtype, depth=3):
    if depth == 0 or draw(st.integers(0, 5)) == 0:
        return draw(st.sampled_from([Var(dtype, dtype.name, False), *(const(v, dtype) for v in (0, -3, 70))]))
    other = draw(st.sampled_from([BOOL, I32, I64, F32, F64]))
    names = {"bool": "and or xor not", "int": "add sub mul neg floordiv mod shl shr and or xor not min max abs"}
    unary = ("sqrt", "floor", "ceil", "trunc", "round")
    floats = " ".join(["add sub mul div neg min max abs", *unary])
    name = draw(st.sampled_from([*names.get(dtype.kind, floats).split(), "cast", "where"]))
    left, right = (draw(host_expressions(dtype, depth - 1)) for _ in range(2))
    if name == "cast":
        return cast(cast(draw(host_expressions(other, depth - 1)), draw(st.sampled_from([other, I8, BF16]))), dtype)
    if name == "where":
        return op(name, op("lt", cast(left, F64), cast(draw(host_expressions(other, 1)), F64)), left, right)
    return op(name, left) if name in ("neg", "not", "abs", *unary) else op(name, left, right)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.sampled_from([BOOL, I32, I64, F32, F64]).flatmap(host_expressions),
    st.integers(-(2**31), 2**31 - 1),
    st.floats(width=32),
)
def test_printed_host_code_means_what_the_language_does(expr, whole, real):
    values = {"bool": whole > 0, "i32": whole, "i64": whole * 2**31, "f32": real, "f64": real / 3}
    printer = HostPrinter({name: name for name in values}, (f"part{n}" for n in itertools.count()).__next__)
    text, scope = printer(expr), vars(support) | values
    exec("\n".join(printer.definitions), scope)
    printed = eval(text, scope)
    expected = evaluate(expr, values)
    assert printed == expected or (math.isnan(printed) and math.isnan(expected))


def test_a_module_gives_each_call_of_a_chain_its_own_counters(standalone):
    module = standalone("kernel total(x: f32[N]) -> (y: f32[N]) { y[i] = cumsum(x[i], along=i) }", N=2**27)
    for length in (20_000, 4, 20_000):
        x = torch.arange(length) % 7 - 3.0
        assert torch.equal(module.total(x), x.cumsum(0))
    assert [name.endswith("_reset") for name in module.launched] == [True, False] * 3


def test_a_module_with_gradients_trains(standalone):
    module = standalone(
        """kernel norm(inout x: f32[..., N], w: f32[N] = none, eps: f32 = 0.5) -> (y: f32[..., K], top: i64[...]) {
            inv[...] = rsqrt(mean(x[..., n] ** 2 for n) + eps)
            top[...] = argmax(x[..., n] for n)
            x[..., n] = x[..., n] * inv[...] * where(w is none, 1, w[n])
            y[..., k] = x[..., 0] * k
        }
        kernel norm_backward(x: i32[N]) -> (y: i32[N]) { y[i] = -x[i] }""",
        grad=True,
        N=8,
    )
    x, w = (torch.randn(shape, requires_grad=True) for shape in [(2, 3, 8), 8])
    for learned in ([x, w], [x]):
        y, top = module.norm(written := x * 1, *learned[1:], K=4)
        normed = torch.nn.functional.rms_norm(x, [8], *learned[1:], eps=0.5)
        losses = [(a.sin().sum() + b.sum()) for a, b in [(written, y), (normed, normed[..., :1] * torch.arange(4))]]
        torch.testing.assert_close(*(torch.autograd.grad(loss, learned) for loss in losses))
        assert torch.equal(top, x.argmax(-1))
    assert module.norm_backward(torch.ones(1, dtype=torch.int32)).item() == -1


def test_a_module_refuses_a_gradient_that_it_was_not_printed_for(standalone):
    module = standalone(
        "kernel times(a: f32[N], b: f32[N]) -> (y: f32[N]) { y[i] = a[i] * b[i] }", grad=True, wrt=["a"]
    )
    a, b = torch.rand(4, requires_grad=True), torch.rand(4)
    assert torch.equal(torch.autograd.grad(module.times(a, b).sum(), a)[0], b)
    for arguments in [(a, a), (b, a)]:
        with pytest.raises((RuntimeError, ValueError), match="b requires a gradient"):
            module.times(*arguments)


def test_packed_and_unsigned_tensors(standalone):
    module = standalone(
        """kernel k(a: u4[M, N], b: u16[N]) -> (y: u32[M, N], q: f4e2m1[M, N]) {
        y[m, n] = u32(a[m, n] * b[n]); q[m, n] = a[m, n]
    }""",
        N=4,
    )
    y, q = module.k(torch.tensor([[0x21, 0xF3]], dtype=torch.uint8), torch.tensor([1, 2, 3, 65535], dtype=torch.uint16))
    assert (y.dtype, y.tolist()) == (torch.uint32, [[1, 4, 9, 15 * 65535]])
    assert (q.dtype, q.view(torch.uint8).tolist()) == (torch.float4_e2m1fn_x2, [[0x42, 0x75]])


def test_an_output_that_is_like_a_parameter(standalone):
    x = torch.randn(5, 3).T
    y = standalone("kernel k(x: f32[M, N]) -> (y: f32[M, N] like x) { y[m, n] = -x[m, n] }").k(x)
    assert y.stride() == x.stride() and torch.equal(y, -x)
