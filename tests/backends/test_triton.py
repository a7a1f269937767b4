import ast
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from backends import tile_cases
from backends.tile_cases import BLOCK, CASES, LANE, at, check, elementwise, function, gathered_rows, index, kernel
from dslc.backends.triton import TritonBackend
from dslc.dtypes import BF16, F8E4M3, F32, I32
from dslc.program.build import const, op
from dslc.tile import ir

TRITON = TritonBackend()
ALL_CASES = CASES | {"histogram": tile_cases.histogram()}


def access_bits(ptx):
    """The width of each global load and store."""
    found = re.findall(r"\b(?:ld|st)\.global\S*?(?:\.v(\d))?\.b(\d+)\b", ptx)
    return [int(count or 1) * int(bits) for count, bits in found]


def launch_specialised(case):
    """The PTX that the launch in a standalone module would compile, through Triton's own binder."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import create_function_from_signature

    from dslc.backends.triton.compiler import jit_function

    jitted = jit_function(TRITON.source(case.kernel), case.kernel.name)
    target = GPUTarget("cuda", 90, 32)
    compiler = triton.compiler.make_backend(target)
    bind = create_function_from_signature(jitted.signature, jitted.params, compiler)
    launch = TRITON.launch_source(case.kernel, "1", ["*given"])
    bound, specialisation, keywords = eval(launch, {case.kernel.name: {(1,): bind}, "given": case.arguments})
    options, signature, constants, attributes = jitted._pack_args(compiler, keywords, bound, specialisation, keywords)
    source = triton.compiler.ASTSource(jitted, signature, constants, attributes)
    return triton.compile(source, target, options.__dict__).asm["ptx"]


@pytest.mark.parametrize("name", ALL_CASES)
def test_computes(name, device, tmp_path):
    check(TRITON, ALL_CASES[name], device, tmp_path)


@pytest.mark.parametrize("name", ALL_CASES)
def test_compiles_to_an_entry_with_every_parameter_and_null_scratch_pointers(name):
    case = ALL_CASES[name]
    binary = TRITON.compile(case.kernel, "sm_100")
    assert binary.cubin.startswith(b"\x7fELF")
    assert (binary.entry, binary.threads) == (case.kernel.name, case.kernel.threads)
    assert binary.parameters == (*range(len(case.arguments)), None, None)


@pytest.mark.parametrize(("dtype", "alignment", "width"), [(BF16, 16, 8), (BF16, 8, 4), (F32, 16, 2), (F8E4M3, 16, 8)])
def test_accesses_are_as_wide_as_promised(dtype, alignment, width):
    case = gathered_rows(dtype, alignment, width)
    for ptx in (TRITON.emit(case.kernel, "sm_90", "ptx"), launch_specialised(case)):
        gather, *tiles = access_bits(ptx)
        assert (gather, set(tiles)) == (32, {width * dtype.bits})


def test_a_broadcast_row_needs_no_shared_memory_and_no_hints():
    built = gathered_rows().kernel
    assert "tl.multiple_of" not in str(TRITON.source(built))
    assert "convert_layout" not in TRITON.emit(built, "sm_90", "ttgir")


def test_hints_carry_what_triton_cannot_derive():
    axis = ir.Axis("col", threads=32, vector=4)
    x, y, limit = ir.Buffer("x", F32, 16), ir.Buffer("y", F32, 16, written=True), ir.Value(I32, "limit")
    offset, mask = op("add", op("xor", BLOCK, limit), at(axis)), op("ne", op("shr", op("xor", at(axis), 8), 2), limit)
    v = ir.Value(F32, "v", (axis,))
    body = [ir.Load(v, ir.Access(x, offset, mask, axis, 4)), ir.Store(ir.Access(y, offset, mask, axis, 4), v)]
    built = kernel("hinted", [x, y, ir.Scalar(limit)], [axis], body, threads=32)
    assert access_bits(TRITON.emit(built, "sm_90", "ptx")) == [128, 128]


def test_a_launch_keeps_the_types_of_scalars_and_views():
    assert re.findall(r"\.param \.(\w+) scalars_param_[5-9]", launch_specialised(CASES["scalars"])) in (
        ["u32", "u64", "u64", "f32", "f64"],
        ["b32", "b64", "b64", "b32", "b64"],
    )
    assert access_bits(launch_specialised(CASES["wider_view"])) == [32, 32]


def test_only_fast_math_contracts_and_approximates():
    x = torch.ones(1)
    strict = elementwise("math", [(F32, x)], lambda a: [(op("div", op("add", op("mul", a, a), a), op("sqrt", a)), x)])
    fast = replace(strict.kernel, fast_math=True)
    assert str(TRITON.source(fast)) != str(TRITON.source(strict.kernel))
    for built, expected in ((strict.kernel, set()), (fast, {"fma", "approx", "full"})):
        assert set(re.findall(r"\b(fma|approx|full)\.", TRITON.emit(built, "sm_100", "ptx"))) == expected
    assert ".ftz" not in TRITON.emit(CASES["float_arithmetic-f32"].kernel, "sm_100", "ptx")


@pytest.mark.parametrize("arch", ["sm_89", "sm_90", "sm_100"])
@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_fp8_is_rounded_once_from_f32(arch, name):
    ptx = TRITON.emit(CASES[f"narrow_floats-f8{name}"].kernel, arch, "ptx")
    assert f"cvt.rn.satfinite.{name}x2.f32" in ptx and f"{name}x2.f16x2" not in ptx


def test_a_sum_of_outer_products_does_not_become_a_dot_product():
    i, k, j = ir.Axis("i", registers=16), ir.Axis("k", registers=16), ir.Axis("j", threads=32)
    x, y = ir.Buffer("x", F32, 16), ir.Buffer("y", F32, 16, written=True)
    a, b, c = ir.Value(F32, "a", (i, k)), ir.Value(F32, "b", (k, j)), ir.Value(F32, "c", (i, j))
    body = [
        ir.Load(a, ir.Access(x, index(at(i), 16, at(k)))),
        ir.Load(b, ir.Access(x, index(at(k), 32, at(j)))),
        ir.TileReduce((c,), (op("mul", a, b),), k, function("plus", [F32], lambda a, b: [op("add", a, b)])),
        ir.Store(ir.Access(y, index(at(i), 32, at(j))), c),
    ]
    built = kernel("product", [x, y], [i, k, j], body, threads=32)
    assert not re.search(r"\.dot|_dot\b|\.mma|_mma\b", TRITON.emit(built, "sm_90", "ttgir"))


def test_a_flag_is_stored_once_for_a_whole_tile():
    assert access_bits(TRITON.emit(CASES["atomics"].kernel, "sm_90", "ptx")) == [32, 32]


def test_compiling_needs_no_cache_of_tritons(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert TRITON.compile(CASES["loops"].kernel, "sm_90").cubin


def test_long_lines_wrap_and_keep_their_meaning(device, tmp_path):
    x = torch.arange(5.0)

    def chain(a):
        expr, expected = a, x
        for step in range(8):
            expr = op("max", op("sub", op("mul", expr, 1.5), op("sub", a, float(step))), op("div", a, 3.0))
            expected = torch.maximum(expected * 1.5 - (x - step), x / torch.tensor(3.0))
        return [(expr, expected)]

    case = elementwise("long", [(F32, x)], chain)
    assert max(map(len, str(TRITON.source(case.kernel)).splitlines())) <= 120
    check(TRITON, case, device, tmp_path)


@pytest.mark.parametrize(("start", "size", "element"), [(0, 31, 31), (-1, 32, -1), (0, 0, 0)])
def test_emulation_reports_an_access_outside_a_tensor(start, size, element):
    y = ir.Buffer("y", F32, 4, written=True)
    built = kernel("stray", [y], [LANE], [ir.Store(ir.Access(y, op("add", at(LANE), start)), const(1, F32))])
    memory = torch.zeros(100)
    with pytest.raises(RuntimeError, match=f"element {element} of y"):
        TRITON.emulator(built, "sm_100")(1, [memory[8 : 8 + size]])
    assert not memory.any()


def test_emulation_and_compiles_run_side_by_side(tmp_path):
    def work(number):
        case = CASES["reductions"]
        if number % 2:
            check(TRITON, case, "cpu", tmp_path)
        return TRITON.compile(replace(case.kernel, name=f"threaded{number}"), "sm_90").entry

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [f"threaded{number}" for number in range(4)]


def test_two_compiles_never_parse_python_at_once(monkeypatch):
    parse, parsing, most = ast.parse, set(), [0]

    def slow_parse(*args, **options):
        parsing.add(threading.get_ident())
        time.sleep(0.05)
        most[0] = max(most[0], len(parsing))
        parsing.discard(threading.get_ident())
        return parse(*args, **options)

    monkeypatch.setattr(ast, "parse", slow_parse)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda arch: TritonBackend().emit(kernel("empty", [], [], []), arch, "ptx"), ["sm_90", "sm_100"]))
    assert most == [1]


def test_printing_needs_no_triton_and_compiling_says_what_to_install():
    script = """
import sys
sys.modules["triton"] = None
from dslc.backends.triton import TritonBackend
from dslc.dtypes import I32
from dslc.tile.ir import Kernel, Value
empty = Kernel("empty", (), (), (), 32, Value(I32, "block"), ())
print(TritonBackend().source(empty))
TritonBackend().compile(empty, "sm_100")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "def empty(" in result.stdout
    assert re.search(r"ToolchainError: the triton backend needs Triton: pip install 'triton", result.stderr)
