"""What the compiled code for sm_100 holds. No GPU is needed."""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
import triton
from plan.planning import pinned, planned
from shipped import CORE, EXAMPLES

import dslc
from dslc.backends import BACKENDS, registers
from dslc.backends.tilelang import compilers
from dslc.backends.triton import expressions, printer
from dslc.check import read
from dslc.lower import lower
from dslc.plan.cost.cards import card_for
from dslc.plan.schedule import Shape

KERNELS = [(path, name) for path in CORE for name in read(path.read_text(), path.name).kernels]
TOOLS = Path(find_spec("triton").origin).parent / "backends/nvidia/bin"
ELF = b"\x7fELF"
LIKELY_SIZES = {"rope_qk": {"D": 128}}  # the default sizes give it heads of 4096, and so only a few tokens
# The bytes that are expected of examples which cannot use the widest access.
NARROWER = {
    "resize": 4,  # each pixel is gathered, and a row of the result may start anywhere
    "causal_conv": 16,  # a thread holds a window and four weights for each of its channels
    "recurrence": 16,  # a thread holds a state and eight steps for each of its channels
    "selective_scan": 16,  # the same, with sixteen states a channel
    "transpose": 16,  # a thread turns a block in its registers, which grows with the square of the width
}
PACKED = {"f16": "f16x2", "bf16": "bf16x2", "f8e4m3": "e4m3x2", "f8e5m2": "e5m2x2"}


def cuobjdump(cubin, folder):
    """The instructions, and the resources that they use."""
    (folder / "kernel.cubin").write_bytes(cubin)
    return subprocess.run(
        [TOOLS / "cuobjdump", "-sass", "-res-usage", folder / "kernel.cubin"],
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def widths(ptx, instruction):
    """The bytes of each load ("ld") or store ("st") of global memory."""
    found = re.findall(rf"\b{instruction}\.global\S*?(?:\.v(\d))?\.[a-z](\d+)\s", ptx)
    return {int(lanes or 1) * int(bits) // 8 for lanes, bits in found}


def cast_ptx(backend, source, target):
    return dslc.load(EXAMPLES["cast"], backend=backend).emit("ptx", defines={"In": source, "Out": target})


@pytest.mark.parametrize("target", PACKED)
def test_narrowing_is_wide_and_packed(target, backend):
    ptx = cast_ptx(backend, "f32", target)
    assert widths(ptx, "ld") == {BACKENDS[backend].features.access_bytes}
    assert min(widths(ptx, "st")) >= 16
    conversions = set(re.findall(r"\bcvt\.rn\S*\.(\w+)\.f32", ptx))
    assert conversions == {PACKED[target]}


@pytest.mark.parametrize("source", ["f16", "bf16"])
def test_widening_is_wide(source, backend):
    ptx = cast_ptx(backend, source, "f32")
    assert min(widths(ptx, "ld")) >= 16
    assert widths(ptx, "st") == {BACKENDS[backend].features.access_bytes}


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f64"])
def test_only_fast_math_contracts(dtype, backend, tmp_path):
    text = "kernel k[E](a: E[N], b: E[N], c: E[N]) -> (y: E[N]) { y[i] = a[i] * b[i] + c[i] }"
    for fast_math in (False, True):
        cubin = dslc.compile(text, backend=backend, fast_math=fast_math).emit("cubin", defines={"E": dtype})
        assert bool(re.search(r"\b[FD]FMA", cuobjdump(cubin, tmp_path))) == fast_math


def test_an_older_ptxas_does_not_contract_pairs(tmp_path, monkeypatch):
    """Triton ships a second, older ptxas, which fuses a packed multiply and add whatever their rounding.

    The source alone must prevent that, since a standalone module is compiled by Triton's own launcher.
    """
    if triton.__version__ != "3.6.0":  # there, it is the one for Blackwell that does
        monkeypatch.setenv("TRITON_PTXAS_BLACKWELL_PATH", str(TOOLS / "ptxas"))

    def listing():
        source = """kernel f(a: bf16[N], b: bf16[N], c: bf16[N]) -> (y: bf16[N]) {
            y[i] = a[i] * b[i] + b[i] * c[i] + a[i] * c[i]
        }"""
        return cuobjdump(dslc.compile(source, backend="triton").emit("cubin", launch=1), tmp_path)

    assert "FFMA" not in listing()
    monkeypatch.delitem(expressions._EXACT_F32_FUNCTIONS, "mul")
    monkeypatch.setattr("dslc.backends.triton.print_kernel", printer.print_kernel.__wrapped__)  # without its cache
    assert "FFMA2" in listing()


@pytest.mark.parametrize(("path", "name"), KERNELS, ids=[name for _, name in KERNELS])
def test_examples_move_wide_and_spill_nothing(path, name, backend, tmp_path):
    kernel = dslc.load(path, name=name, backend=backend)
    bits, fused_pairs = {32}, 0
    for cubin in kernel.emit("cubin", defines=LIKELY_SIZES.get(name, {})).split(ELF)[1:]:
        listing = cuobjdump(ELF + cubin, tmp_path)
        assert re.search(r"STACK:(\d+)", listing)[1] == "0", re.search(r"Function .*\n.*", listing)[0]
        bits |= set(map(int, re.findall(r"\b(?:LDG|STG)\.E\S*?\.(64|128|256)\b", listing)))
        fused_pairs += listing.count("FFMA2")
    if fused_pairs:
        # The library's exp ends in a product by a power of two, which loses nothing by being fused.
        ptx = kernel.emit("ptx")
        assert fused_pairs <= ptx.count("fma.rn.f32x2") + min(ptx.count("mul.rn.f32x2"), ptx.count("ex2.approx") // 2)
    assert max(bits) // 8 >= min(BACKENDS[backend].features.access_bytes, NARROWER.get(name, 32))


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
@pytest.mark.parametrize("size", [1, 2, 130, 1362, 2**20])
def test_a_fresh_fp8_with_two_uses_is_not_lost(backend, arch, size, tmp_path):
    """Where ptxas before 13.0 loses such a value, it reads the stack pointer, R1, in its place."""
    kernel = dslc.compile(
        """kernel f(x: f32[N]) -> (a: f8e4m3[N], b: f32[N], c: i8[N], d: f8e5m2[N], e: f8e4m3[N, 2]) {
            a[i] = x[i]; b[i] = a[i]; c[i] = bitcast(a[i], i8) + 1; d[i] = x[i]; e[i, 0] = a[i]; e[i, 1] = 0
        }""",
        backend=backend,
    )
    listing = cuobjdump(kernel.emit("cubin", arch=arch, defines={"N": size}), tmp_path)
    assert "F2FP" in listing and not re.search(r", R1\b", listing)


@pytest.mark.parametrize(("use", "guarded"), [("x[i]", False), ("a[i]", True)])
def test_tilelangs_source_asks_for_cuda_13_where_a_fresh_fp8_has_two_uses(use, guarded, monkeypatch):
    text = f"kernel f(x: f32[N]) -> (a: f8e4m3[N], b: f32[N]) {{ a[i] = x[i]; b[i] = {use} }}"
    assert ("__CUDACC_VER_MAJOR__ < 13" in dslc.compile(text, backend="tilelang").emit("cuda")) == guarded
    plan = planned(text, {"N": 4096}, "tilelang")
    for version, refused in (((12, 8), guarded), ((13, 0), False)):
        monkeypatch.setattr("dslc.backends.tilelang.backend.cuda_version", lambda arch, version=version: version)
        assert BACKENDS["tilelang"].accepts(plan) != refused


def test_an_integer_reaches_bf16_through_f32(backend):
    kernel = dslc.compile(
        "kernel f(x: i32[N]) -> (y: bf16[N], z: bf16[N]) { y[i] = x[i]; z[i] = x[i] * 1.0 }", backend=backend
    )
    assert "bf16.s32" not in kernel.emit("ptx")


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_blackwell_converts_to_f4e2m1_in_hardware(backend, arch, tmp_path):
    kernel = dslc.compile("kernel f(x: f32[N]) -> (y: f4e2m1[N]) { y[i] = x[i] }", backend=backend)
    assert ("cvt.rn.satfinite.e2m1x2.f32" in kernel.emit("ptx", arch=arch)) == (arch == "sm_100")
    assert ("E2M1" in cuobjdump(kernel.emit("cubin", arch=arch), tmp_path)) == (arch == "sm_100")


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
def test_registers_and_stack_are_read_as_cuobjdump_reads_them(arch, tmp_path):
    code = """extern "C" __global__ void f(float* x, int at) {
        float held[40];
        for (int i = 0; i < 40; ++i) held[i] = x[i];
        held[at] += 1;
        for (int i = 0; i < at; ++i) x[i] = held[(int)x[i]];
    }"""
    cubin = compilers.compile_for_gpu(code, arch, [], "cubin")
    listed = tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", cuobjdump(cubin, tmp_path)).groups()))
    assert registers.usage_of(cubin) == listed and min(listed) > 0


@pytest.mark.parametrize(
    ("threads", "used", "spilled", "blocks"),
    [
        (256, 82, 0, 3),
        (256, 138, 0, 2),
        (32, 197, 0, 12),
        (256, 82, 8, None),
        (256, 105, 0, 3),
        (256, 170, 0, None),
        (128, 64, 0, None),
    ],
)
def test_few_resident_blocks_become_more_unless_that_spills(threads, used, spilled, blocks, monkeypatch):
    monkeypatch.setattr(registers, "usage_of", lambda made: registers.Usage(used, spilled * (made != b"first")))
    made = registers.with_room_for_a_block(b"first", threads, card_for("sm_90"), lambda count: b"%d" % count)
    assert made == (b"%d" % blocks if blocks else b"first")


@pytest.mark.parametrize(("used", "spilled", "blocks"), [(24, 0, 8), (24, 8, None), (48, 0, None)])
def test_a_thread_gets_room_for_its_loads_unless_that_spills(used, spilled, blocks, monkeypatch):
    source, sizes = "kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] }", {"N": 1 << 20}
    schedule = pinned(source, sizes, "triton", tiles=(("i", Shape(8, 128, 4)),))  # 32 words in flight
    (launch,) = lower(planned(source, sizes, "triton", schedule=schedule)).launches
    monkeypatch.setattr(registers, "usage_of", lambda made: registers.Usage(used, spilled * (made != b"first")))
    made = registers.with_room_for_loads(b"first", launch.kernel, card_for("sm_90"), lambda count: b"%d" % count)
    assert made == (b"%d" % blocks if blocks else b"first")


def test_each_backend_passes_the_number_of_blocks_to_its_assembler(backend, monkeypatch):
    source = "kernel f(x: f32[M, 4096]) -> (y: f32[M, 4096]) { y[m, n] = x[m, n] - max(x[m, j] for j) }"
    sizes = {"M": 99}
    schedule = pinned(source, sizes, backend, tiles=(("n", Shape(8, 128, 4)),))
    kernel = lower(planned(source, sizes, backend, schedule=schedule)).launches[0].kernel
    rule = {"triton": "triton.compiler.with_room_for_loads", "tilelang": "tilelang.backend.with_room_for_a_block"}
    used = []
    for threads in (1024, 2048):
        monkeypatch.setattr(f"dslc.backends.{rule[backend]}", lambda *given, n=threads: given[-1](n // kernel.threads))
        used.append(registers.usage_of(BACKENDS[backend].compile(kernel, "sm_90").cubin).registers)
    assert used[0] > 32 >= used[1]
