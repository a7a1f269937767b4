"""The TileLang backend on hand-built tile kernels: arithmetic, memory, names and the toolchain."""

import math
import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from backends import tile_cases
from backends.tile_cases import BLOCK, CASES, Case, at, elementwise, index, kernel, torch_type
from dslc.backends.tilelang import TileLangBackend, compilers, emulator
from dslc.backends.tilelang.emulator import EmulationError
from dslc.dtypes import BF16, BOOL, DTYPES, F8E4M3, F32, F64, I8, I16, I32, I64
from dslc.errors import ToolchainError
from dslc.program.build import cast, const, op
from dslc.program.expr import Op
from dslc.tile import ir

BACKEND = TileLangBackend()
LANE = ir.Axis("lane", threads=64)


@pytest.fixture
def check(device, tmp_path):
    return lambda case: tile_cases.check(BACKEND, case, device, tmp_path)


@pytest.fixture
def cold_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DSLC_CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.parametrize("name", CASES)
def test_case(name, check):
    check(CASES[name])
    assert BACKEND.compile(CASES[name].kernel, "sm_100").cubin.startswith(b"\x7fELF")


def random_tree(rng, leaves, depth):
    """An unfolded expression and its value, of so few leaves that the patterns which a simplifier looks for abound."""
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(leaves)
    (a, x), (b, y) = random_tree(rng, leaves, depth - 1), random_tree(rng, leaves, depth - 1)
    name = rng.choice(["add", "sub", "sub", "mul", "neg", "where", "div" if a.dtype.is_float else "max"])
    if name == "neg":
        return Op(a.dtype, name, (a,)), -x
    if name == "where":
        relation = rng.choice(["lt", "le", "gt", "ge", "eq", "ne"])
        (c, z), (d, w) = rng.choice(leaves), rng.choice(leaves)
        opposite = Op(BOOL, "not", (Op(BOOL, relation, (a, b)),))
        return Op(a.dtype, name, (opposite, c, d)), torch.where(~getattr(torch, relation)(x, y), z, w)
    return Op(a.dtype, name, (a, b)), getattr(torch, name)(x, y)


@pytest.mark.parametrize("dtype", [F32, F64, I32, I64])
def test_no_algebra_changes_a_result(dtype, check):
    numbers = tile_cases.SPECIALS if dtype.is_float else [0, 1, -1, 5, dtype.smallest, dtype.largest]
    numbers = torch.tensor(numbers, dtype=torch_type(dtype))
    x, y = (column.contiguous() for column in torch.cartesian_prod(numbers, numbers).T)
    constants = [const(number, dtype) for number in (0, -0.0, 1, -1, 0.1, 3, dtype.largest, dtype.smallest)]

    def results(a, b):
        rng = random.Random(0)
        leaves = [(a, x), (b, y)] * 6 + [(each, torch.full_like(x, each.value)) for each in constants]
        return [random_tree(rng, leaves, rng.randint(1, 3)) for _ in range(60)]

    check(elementwise("algebra", [(dtype, x), (dtype, y)], results))


def test_a_condition_that_is_known_does_not_fold_floats(check):
    x = torch.tensor([math.nan, math.inf, -1.0])
    always = op("lt", BLOCK, 2**30)

    def results(a):
        zeros = [op("where", op("ge", BLOCK, 0), 0.0, a), cast(op("min", BLOCK, 0), F32)]
        return [*[(op("mul", zero, a), 0 * x) for zero in zeros], (op("sub", op("where", always, a, 2.0), a), x - x)]

    check(elementwise("known", [(F32, x)], results))


def test_bools_from_equalities_combine(check):
    x = torch.arange(8, dtype=torch.int32)

    def results(a):
        low, high = op("eq", op("and", a, 1), 0), op("ne", op("and", a, 2), 0)
        return [
            (op(name, low, high), getattr(x & 1 == 0, f"logical_{name}")(x & 2 != 0)) for name in ("and", "or", "xor")
        ]

    check(elementwise("bools", [(I32, x)], results))


def test_deep_expressions(check):
    x = torch.linspace(0, 1, 10)

    def results(a):
        value, expected = a, x
        for step in range(300):
            value, expected = op("sub", float(step), value), step - expected
        return [(value, expected)]

    check(elementwise("deep", [(F32, x)], results))


def copy(dtype, width, shift=0):
    """Copies rows whose length and stride are known only at run time."""
    row, col = ir.Axis("row", registers=2, threads=4, stride=16), ir.Axis("col", threads=16, vector=width)
    x, y = ir.Buffer("x", dtype, 32), ir.Buffer("y", dtype, 32, written=True)
    size, stride, value = ir.Value(I32, "size"), ir.Value(I32, "stride"), ir.Value(dtype, "value", (row, col))
    inside = op("lt", at(col), size)
    body = [
        ir.Load(value, ir.Access(x, index(at(row), stride, at(col)), inside, col, width)),
        ir.Store(ir.Access(y, index(at(row), size, at(col)), inside, col, width), value),
    ]
    data = tile_cases.random(row.size, 12 * width + shift).remainder(3).to(torch_type(dtype))
    expected = data[:, : 11 * width]
    parameters = [x, y, ir.Scalar(size, width), ir.Scalar(stride, width)]
    arguments = [data, torch.zeros(expected.shape, dtype=data.dtype), 11 * width, data.stride(0)]
    return Case(kernel("copy", parameters, [row, col], body), 1, arguments, {1: expected})


def access_bytes(ptx, instruction):
    found = re.findall(rf"\b{instruction}\.global\S*?(?:\.v(\d))?\.[a-z](\d+)\s", ptx)
    return [int(lanes or 1) * int(bits) // 8 for lanes, bits in found]


WIDTHS = [(dtype, size) for dtype in DTYPES for size in (16, 32)]
WIDTHS += [(dtype, size) for dtype in (I8, F8E4M3, I16, BF16, F32) for size in (2, 4, 8) if size > dtype.size]


@pytest.mark.parametrize(("dtype", "size"), WIDTHS)
def test_a_promised_run_is_one_access(dtype, size, check):
    case = copy(dtype, size // dtype.size)
    check(case)
    ptx = BACKEND.emit(case.kernel, "sm_100", "ptx")
    assert access_bytes(ptx, "ld") == access_bytes(ptx, "st") == [size, size]
    assert ".local" not in ptx


def test_runs_along_different_axes(check):
    row, col = ir.Axis("row", threads=8, vector=8, stride=8), ir.Axis("col", registers=2, threads=8, vector=4)
    x, y, value = ir.Buffer("x", F32, 16), ir.Buffer("y", BF16, 16, written=True), ir.Value(F32, "value", (row, col))
    body = [
        ir.Load(value, ir.Access(x, index(at(row), col.size, at(col)), along=col, width=4)),
        ir.Store(ir.Access(y, index(at(col), row.size, at(row)), along=row, width=8), cast(value, BF16)),
    ]
    data = torch.randn(row.size, col.size, generator=torch.Generator().manual_seed(0))
    transposed = data.T.contiguous().bfloat16()
    case = Case(kernel("transpose", [x, y], [row, col], body), 1, [data, torch.zeros_like(transposed)], {1: transposed})
    check(case)
    ptx = BACKEND.emit(case.kernel, "sm_100", "ptx")
    assert (access_bytes(ptx, "ld"), access_bytes(ptx, "st")) == ([16] * 16, [16] * 8)
    assert ptx.count("cvt.rn.bf16x2.f32") == 32


def test_a_run_at_an_offset_that_could_be_narrowed(check):
    lane = ir.Axis("lane", threads=32, vector=4)
    y, slot = ir.Buffer("y", I32, 16, written=True), ir.Value(I64, "slot")
    page = Op(I64, "index_mul", (op("and", slot, 1), const(lane.size)))
    offset = Op(I64, "index_add", (page, ir.Position(lane, I64)))
    body = [ir.Store(ir.Access(y, offset, along=lane, width=4), at(lane))]
    expected = torch.arange(-128, 128).clamp(min=0).int()
    check(Case(kernel("paged", [y, ir.Scalar(slot)], [lane], body), 1, [expected * 0, 2**40 + 1], {0: expected}))


def test_loops_nested_beyond_pythons_limit_are_refused():
    body = ()
    for depth in range(25):
        body = (ir.Loop(ir.Value(I32, f"k{depth}"), const(0, I32), BLOCK, const(1, I32), (), body),)
    with pytest.raises(ToolchainError, match="nested"):
        BACKEND.emit(kernel("nested", [], [], body), "sm_100", "cuda")


def test_a_step_known_only_at_run_time(check):
    y, step = ir.Buffer("y", I32, 4, written=True), ir.Value(I32, "step")
    k, total = ir.Value(I32, "k"), ir.Value(I32, "total")
    loop = ir.Loop(k, BLOCK, const(20, I32), step, (ir.Carried(total, const(0, I32), op("add", total, k)),), ())
    expected = torch.tensor([sum(range(block, 20, 3)) for block in range(3)], dtype=torch.int32)
    built = kernel("strided", [y, ir.Scalar(step)], [], [loop, ir.Store(ir.Access(y, BLOCK), total)])
    check(Case(built, 3, [expected * 0, 3], {0: expected}))


def test_wide_atomics(check):
    row, col = ir.Axis("row", threads=2, stride=16), ir.Axis("col", threads=16, vector=8)
    y = ir.Buffer("y", F32, 32, written=True)
    body = [ir.Atomic(ir.Access(y, at(col), along=col, width=8), cast(op("add", at(row), at(col)), F32), "add")]
    case = Case(kernel("adds", [y], [row, col], body), 3, [torch.zeros(128)], {0: 3 * (2 * torch.arange(128.0) + 1)})
    check(case)
    assert BACKEND.emit(case.kernel, "sm_90", "ptx").count("red.global.add.v4.f32") == 2


def shared_histogram(barrier):
    table = ir.Buffer("table", I32, 16, written=True, space="shared", size=64)
    y, total = ir.Buffer("y", I32, 16, written=True), ir.Value(I32, "total", (LANE,))
    body = [
        ir.Store(ir.Access(table, at(LANE)), const(0, I32)),
        ir.Barrier(),
        ir.Atomic(ir.Access(table, op("mod", op("mul", at(LANE), at(LANE)), 64)), const(1, I32), "add"),
        *barrier,
        ir.Load(total, ir.Access(table, at(LANE))),
        ir.Store(ir.Access(y, at(LANE)), total),
    ]
    expected = (torch.arange(64) ** 2 % 64).bincount(minlength=64).int()
    return Case(replace(kernel("counts", [y], [LANE], body), shared=(table,)), 1, [expected * 0], {0: expected})


def test_shared_atomics(check):
    case = shared_histogram([ir.Barrier()])
    check(case)
    assert re.search(r"(atom|red)\.shared\.add", BACKEND.emit(case.kernel, "sm_100", "ptx"))


def test_emulation_shows_a_missing_barrier():
    with pytest.raises(AssertionError):
        tile_cases.check(BACKEND, shared_histogram([]), "cpu", None)


def test_emulation_shows_a_misaligned_access():
    with pytest.raises(EmulationError, match="copy: misaligned"):
        tile_cases.check(BACKEND, copy(F32, 4, shift=1), "cpu", None)


def test_emulation_shows_a_deadlock():
    lane = ir.Value(I32, "position", (LANE,))
    body = [ir.Let(lane, at(LANE)), ir.If(op("lt", lane, 32), (ir.Barrier(),))]
    with pytest.raises(EmulationError, match="deadlock"):
        BACKEND.emulator(kernel("stuck", [], [LANE], body), "sm_100")(1, [])


def test_emulation_works_with_portable_fibres(monkeypatch):
    monkeypatch.setattr(emulator, "_FLAGS", (*emulator._FLAGS, "-DPORTABLE_FIBRES"))
    tile_cases.check(BACKEND, CASES["reductions"], "cpu", None)


def test_only_unwritten_buffers_are_restricted():
    cuda = BACKEND.emit(CASES["gathered_rows"].kernel, "sm_100", "cuda")
    assert "const bfloat16_t* __restrict__ x" in cuda
    assert "bfloat16_t* y" in cuda


def test_the_binary_names_its_parameters():
    built = CASES["gathered_rows"].kernel
    built = replace(built, parameters=(ir.Scalar(ir.Value(F32, "unused")), *built.parameters))
    binary = BACKEND.compile(built, "sm_100")
    signature = re.search(rf"void {binary.entry}\((.*)\);", BACKEND.emit(built, "sm_100", "cuda"))[1]
    names = ["unused", "x", "table", "pick", "y", "size"]
    assert re.findall(r"(\w+)(?:,|$)", signature) == ["blocks" if n is None else names[n] for n in binary.parameters]


def test_fast_math_contracts_and_approximates():
    x = torch.ones(1)
    strict = elementwise("f", [(F32, x)], lambda a: [(op("add", op("mul", a, a), op("div", 3.0, a)), x)]).kernel
    assert {"div.rn.f32", "mul.rn.f32"} <= set(BACKEND.emit(strict, "sm_100", "ptx").split())
    assert "div.rn" not in BACKEND.emit(replace(strict, fast_math=True), "sm_100", "ptx")


def awkward_names():
    names = "half2 float4 new this uint linux errno NULL M_PI INFINITY threadIdx int64_t expf tl blocks thread i turn"
    y, values = ir.Buffer("stdout", F32, 4, written=True), [ir.Value(F32, name, (LANE,)) for name in names.split()]
    steps = [cast(at(LANE), F32), *[op("add", value, 1.0) for value in values]]
    body = [
        *map(ir.Let, values, steps),
        ir.Store(ir.Access(y, at(LANE)), op("mul", steps[-1], op("exp", const(0, F32)))),
    ]
    return Case(kernel("main", [y], [LANE], body), 1, [torch.zeros(64)], {0: torch.arange(64.0) + len(values)})


def test_names_that_cuda_has_taken(check):
    check(awkward_names())


def test_tilelangs_own_jit_builds_what_we_print(monkeypatch):
    """A standalone module compiles with TileLang's headers and its host wrapper, where we use our own."""
    import tilelang

    from dslc.backends.tilelang.cuda import trace

    parts = [awkward_names(), *[CASES[name] for name in ("narrow_floats-f8e5m2", "reductions", "atomics")]]
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    for built in [case.kernel for case in (*parts, tile_cases.gathered_rows(F8E4M3, 32, 32))]:
        function = trace(BACKEND.source(built), built.name)
        target = tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_100a"})
        compiled = tilelang.compile(function, target=target, execution_backend="tvm_ffi")
        assert compiled.get_kernel_source() == BACKEND.emit(built, "sm_100", "cuda")


def test_nvcc_stands_in_for_nvrtc(monkeypatch):
    monkeypatch.setattr(compilers, "_nvrtc", lambda: None)
    for name in ("gathered_rows", "constants-f64", "reductions", "atomics"):
        assert BACKEND.compile(CASES[name].kernel, "sm_100").cubin.startswith(b"\x7fELF")


def test_a_compiler_does_not_share_the_live_environment():
    os.putenv("DSLC_SET_MEANWHILE", "1")
    try:
        assert compilers.run_compiler(["sh", "-c", 'echo "[$DSLC_SET_MEANWHILE]" > "$2"'], "", ".c") == b"[]\n"
    finally:
        os.unsetenv("DSLC_SET_MEANWHILE")


def test_missing_compilers_are_named(monkeypatch, cold_cache):
    built = CASES["wider_view"].kernel
    BACKEND.emit(built, "sm_100", "cuda")
    monkeypatch.setattr(compilers, "_nvrtc", lambda: None)
    monkeypatch.setattr("shutil.which", lambda *args, **kwargs: None)
    with pytest.raises(ToolchainError, match=r"pip install 'cuda-toolkit\[.*nvcc"):
        BACKEND.compile(built, "sm_100")
    with pytest.raises(ToolchainError, match=r"install it.*g\+\+"):
        BACKEND.emulator(built, "sm_100")


def test_printing_needs_no_tilelang_and_compiling_says_so(cold_cache):
    script = """
import sys
sys.modules["tilelang"] = sys.modules["torch"] = None
from dslc.backends.tilelang import TileLangBackend
from dslc.dtypes import I32
from dslc.tile import ir
kernel = ir.Kernel("empty", (), (), (), 32, ir.Value(I32, "block"), ())
print(TileLangBackend().source(kernel))
TileLangBackend().compile(kernel, "sm_100")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "def empty(" in result.stdout
    assert "ToolchainError: the tilelang backend needs TileLang: pip install" in result.stderr


def test_threads_compile_and_emulate_at_once_and_leave_no_trace(cold_cache, tmp_path, monkeypatch, capfd):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")

    def work(name):
        tile_cases.check(BACKEND, CASES[name], "cpu", None)
        return BACKEND.compile(CASES[name].kernel, "sm_100").cubin

    with ThreadPoolExecutor(4) as pool:
        first, second, *again = pool.map(work, ["loops", "gathered_rows"] * 2)
    assert [first, second] == again
    assert capfd.readouterr().out == ""
    assert not list((tmp_path / "here").iterdir())
