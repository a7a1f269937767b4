"""ptxas 12.8 to 13.0 can lose a negation when it joins two minima or maxima, and does not wrap one of 16 bits."""

import importlib.util
import re
import shutil
import subprocess

import pytest
import torch

import dslc
from dslc.lower import launch
from semantics.test_compiled_output import cuobjdump

ARCHS = ["sm_90", "sm_100"]
NEGATION = r"-R\d|\bIABS\b"
MAP = "kernel k(a: i32[{n}], b: i32[{n}], c: i32[{n}]) -> (y: i32[{n}]) {{ y[i] = {value} }}"
AMAX = "kernel k(x: i32[64, 4096]) -> (y: i32[64]) { y[m] = max(abs(x[m, n]) for n) }"
SHIFTED = "kernel k(x: f32[M, N], s: i32) -> (y: f32[M, N]) { y[m, n] = x.clamp[s - m, n] }"
MASKED = "kernel k(x: f32[M, N], s: i32) -> (y: f32[M, N]) { y[m, n] = x.fill(0)[s - m, n] }"
WRITTEN = ["max(a[i], max(b[i], -c[i]))", "min(a[i], min(b[i], -c[i]))"]
# A compiler finds the negation or the maximum in these.
FOUND = ["max(a[i], max(b[i], c[i] * -1))", "max(a[i], where(b[i] > -c[i], b[i], -c[i]))"]
NARROW = "kernel k(z: i16[N]) -> (y: {result}[N]) {{ y[i] = {value} }}"
WRAPPED = {
    ("i16", "i8(-z[i])"): lambda z: (-z).char().short(),
    ("i16", "i8(z[i] * -1)"): lambda z: (-z).char().short(),
    ("i16", "i16(-z[i]) >> 3"): lambda z: -z >> 3,
    ("i32", "i16(-z[i])"): lambda z: (-z).int(),
    ("f32", "f32(i16(-z[i]))"): lambda z: (-z).float(),
    ("bool", "i16(-z[i]) < 5"): lambda z: -z < 5,
    ("i32", "(-z[i] << 16) >> 16"): lambda z: (-z).int(),
    ("i32", "(z[i] * -65536) >> 16"): lambda z: (-z).int(),
    ("bool", "((z[i] * -65536) >> 16 & 0xffff) >= 0x8000"): lambda z: -z < 0,
    ("bool", "(abs(z[i]) & 0x8000) != 0"): lambda z: z.abs() < 0,
    ("i32", "((abs(z[i]) & 0xffff) ^ 0x8000) - 0x8000"): lambda z: z.abs().int(),
    ("i32", "bitcast(bitcast(i16(-z[i]), bf16), i16)"): lambda z: (-z).int(),
}


@pytest.fixture
def faulty_ptxas(monkeypatch):
    """Later Tritons ship assemblers that keep these negations, so they are given the one of the CUDA toolkit."""
    ptxas = shutil.which("ptxas")
    version = ptxas and subprocess.run([ptxas, "--version"], capture_output=True, text=True, check=True).stdout
    if not version or not re.search(r"release (12\.8|13\.0)", version):
        pytest.skip("needs the ptxas of CUDA 12.8 or 13.0")
    monkeypatch.setenv("TRITON_PTXAS_PATH", ptxas)
    monkeypatch.setenv("TRITON_PTXAS_BLACKWELL_PATH", ptxas)


def negations(text, backend, arch, folder):
    listing = cuobjdump(dslc.compile(text, backend=backend).emit("cubin", arch=arch), folder)
    return len(re.findall(NEGATION, listing))


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("value", [*WRITTEN, *FOUND])
def test_the_negation_is_in_the_machine_code(value, backend, arch, tmp_path):
    assert negations(MAP.format(n=1, value=value), backend, arch, tmp_path) >= 1


@pytest.mark.parametrize("arch", ARCHS)
def test_it_is_the_seal_that_keeps_it(backend, arch, tmp_path, monkeypatch, faulty_ptxas):
    text = MAP.format(n=1, value=WRITTEN[0])
    assert negations(text, backend, arch, tmp_path) == 1
    monkeypatch.setattr(launch, "seal_negations", lambda body: body)
    assert negations(text, backend, arch, tmp_path) == 0


@pytest.mark.parametrize("arch", ARCHS)
def test_every_element_of_an_amax_has_its_magnitude_taken(backend, arch, tmp_path):
    listing = cuobjdump(dslc.compile(AMAX, backend=backend).emit("cubin", arch=arch), tmp_path)
    loaded = sum(int(bits or 32) // 32 for bits in re.findall(r"\bLDG\.E(?:\S*?\.(64|128|256)\b)?", listing))
    assert len(re.findall(NEGATION, listing)) == loaded > 0


@pytest.mark.parametrize("value", ["max(abs(a[i]), 3)", "max(where(a[i] < 0, -a[i], a[i]), 3)"])
def test_a_magnitude_joins_no_other_maximum(value, backend, tmp_path):
    """A compiler may write it as `max(a, -a)`."""
    kernel = dslc.compile(MAP.format(n=1, value=value), backend=backend)
    assert "VIMNMX3" not in cuobjdump(kernel.emit("cubin", arch="sm_90"), tmp_path)


def signed_reads_of_narrow_negations(kernel):
    ptx = kernel.emit("ptx", arch="sm_90")
    read = re.findall(r"\.s16\s+%\w+, (%rs\d+)", ptx)
    return set(read) & set(re.findall(r"\bneg\.s16\s+(%rs\d+)", ptx))


@pytest.mark.parametrize(("result", "value"), WRAPPED)
def test_a_narrow_negation_wraps(result, value, backend, device):
    kernel = dslc.compile(NARROW.format(result=result, value=value), backend=backend)
    assert not signed_reads_of_narrow_negations(kernel)
    z = torch.tensor([-32768, -32767, -129, -128, -1, 0, 1, 127, 128, 384, 32767], dtype=torch.int16)
    assert torch.equal(kernel(z.to(device)).cpu(), WRAPPED[result, value](z))


def test_it_is_the_seal_that_keeps_a_negation_wide(monkeypatch):
    monkeypatch.setattr(launch, "seal_negations", lambda body: body)
    kernel = dslc.compile(NARROW.format(result="i16", value="i8(-z[i])"), backend="triton")
    assert signed_reads_of_narrow_negations(kernel)


def test_a_printed_module_is_sealed(backend):
    source = dslc.compile(MAP.format(n="N", value=WRITTEN[0]), backend=backend).emit("source")
    maxima = [line for line in source.splitlines() if re.search(r"\b(T\.max|tl\.maximum)\(", line)]
    assert len(maxima) >= 2 and all("_sealed(" in line for line in maxima)
    assert "mov.b32 {low, high}" in source


@pytest.mark.parametrize("text", [SHIFTED, MASKED], ids=["shifted", "masked"])
def test_seals_leave_accesses_as_wide(text, backend, monkeypatch):
    def accesses():
        ptx = dslc.compile(text, backend=backend).emit("ptx")
        return sorted(re.findall(r"\b(?:ld|st)\.global\S*", ptx))

    assert "seal(" in dslc.compile(text, backend=backend).emit("ir")
    sealed = accesses()
    monkeypatch.setattr(launch, "seal_negations", lambda body: body)
    assert sealed == accesses() and any(".v" in access for access in sealed)


@pytest.mark.gpu
@pytest.mark.parametrize("printed", [False, True], ids=["runtime", "printed"])
def test_the_values_on_a_card(backend, printed, tmp_path):
    def run(text, *inputs):
        kernel = dslc.compile(text, backend=backend)
        if printed:
            path = tmp_path / f"printed_{len(list(tmp_path.iterdir()))}.py"
            path.write_text(kernel.emit("source", arch="sm_{}{}".format(*torch.cuda.get_device_capability())))
            spec = importlib.util.spec_from_file_location(path.stem, path)
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            kernel = module.k
        return kernel(*(each.cuda() for each in inputs)).cpu()

    x = torch.randint(-(2**20), 2**20, (64, 4096), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
    x[:3, :2] = torch.tensor([[4, 13], [-20, 7], [15, -6]])
    a, b, c = x[:3]
    assert torch.equal(run(MAP.format(n="N", value=WRITTEN[0]), a, b, c), a.maximum(b.maximum(-c)))
    assert torch.equal(run(MAP.format(n="N", value=WRITTEN[1]), a, b, c), a.minimum(b.minimum(-c)))
    assert torch.equal(run(AMAX, x), x.abs().amax(1))
