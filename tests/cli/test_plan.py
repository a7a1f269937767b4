"""What the command line says of plans, and how it takes schedules."""

import re
from functools import partial

import pytest

from dslc.check import read

PAIR = """kernel negate(x: f32[N]) -> (y: f32[N]) { y[i] = -x[i] }
kernel centre(x: f32[M, N]) -> (y: f32[M, N]) {
    middle[m] = mean(x[m, n] for n)
    y[m, n] = x[m, n] - middle[m]
}
"""
SIZES = ["-D", "M=1024", "-D", "N=1048576"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pair.k").write_text(PAIR)
    return tmp_path


def test_a_long_list_of_tensors_is_wrapped(dslc_command):
    names = [f"a_rather_long_name_{number}" for number in range(12)]
    header = ", ".join(f"{name}: f32[N]" for name in names)
    source = f"kernel k({header}) -> (y: f32[N]) {{ y[i] = {' + '.join(f'{name}[i]' for name in names)} }}"
    plan = dslc_command("-", "--emit", "plan", "-D", "N=1000", stdin=source.encode()).out
    [listed] = re.findall(r"  reads .*?B\n", plan, re.DOTALL)
    assert max(map(len, listed.splitlines())) <= 120
    assert " ".join(listed.split()) == f"reads {', '.join(names)}: 48.0 kB"


def test_one_schedule_file_serves_all_kernels_of_a_file(folder, dslc_command):
    pair = partial(dslc_command, "pair.k", "-D", "N=1024")
    assert pair("--backend", "tilelang", "--emit", "schedule", "-o", "pair.toml").status == 0
    assert pair("--schedule", "pair.toml").out == pair("--backend", "tilelang").out
    assert "def centre(" not in dslc_command("pair.k", "--schedule", "pair.toml", "--kernel", "negate").out
    assert "tilelang backend" in dslc_command("pair.k", "--schedule", "pair.toml", "--backend", "triton").err
    assert "overwrite" in dslc_command("pair.k", "--schedule", "pair.toml", "-o", "pair.toml").err
    assert dslc_command("pair.k", "--schedule", "missing.toml").status == 2


def test_run_takes_the_schedule(folder, dslc_command):
    (folder / "ramp.k").write_text("kernel ramp() -> (y: i64[N]) { y[i] = i }")
    for threads, status, text in ((64, 0, "[0, 1, 2]"), (48, 2, "powers of two")):
        launch = f'launch = [{{ statements = ["y"], tiles.i.threads = {threads} }}]'
        (folder / "ramp.toml").write_text(f'[ramp]\nbackend = "triton"\n{launch}')
        done = dslc_command("run", "ramp.k", "N=3", "--schedule", "ramp.toml")
        assert done.status == status and text in done.out + done.err


def test_the_plan_counts_a_second_read_and_names_its_line(folder, dslc_command):
    (folder / "twice.toml").write_text("[centre.choices]\nchain = false")
    text = dslc_command("pair.k", "--kernel", "centre", "--emit", "plan", "--schedule", "twice.toml", *SIZES).out
    assert "line 4 reads `x` again" in text
    assert "bytes moved: 12.9 GB; the least possible is 8.6 GB" in text
    assert re.search(r"predicted time: [\d,.]+ us, bound by memory", text)


@pytest.mark.parametrize(
    ("header", "body", "warns"),
    [
        ("(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N])", "c[m, n] = sum(a[m, k] * b[k, n] for k)", True),
        ("(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N])", "forall m, n, k { c[m, n] += a[m, k] * b[k, n] }", True),
        ("(a: i8[B, M, K]) -> (c: f32[B, M, M])", "c[b, m, n] = sum(2 * f32(a[b, m, k]) * a[b, n, k] for k)", True),
        ("(a: f32[M, K], b: f32[K]) -> (c: f32[M])", "c[m] = sum(a[m, k] * b[k] for k)", False),
        ("(a: f32[M, 3], b: f32[3, N]) -> (c: f32[M, N])", "c[m, n] = sum(a[m, k] * b[k, n] for k)", False),
        ("(a: f32[4, K], b: f32[K, N]) -> (c: f32[4, N])", "c[m, n] = sum(a[m, k] * b[k, n] for k)", False),
        ("(x: f32[C, T], w: f32[C, P]) -> (y: f32[C, T])", "y[c, t] = sum(x.clamp[c, t + p] * w[c, p] for p)", False),
    ],
)
def test_only_a_matrix_product_gets_the_warning(header, body, warns):
    warnings = read(f"kernel k{header} {{\n{body}\n}}", "k.k").warnings
    assert [(warning.span.line, "torch.matmul" in warning.hint) for warning in warnings] == [(2, True)] * warns


def test_the_plan_warns_of_a_matrix_product_at_its_own_sizes(folder, dslc_command):
    header = "kernel product(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N])"
    (folder / "product.k").write_text(f"{header} {{ c[m, n] = sum(a[m, k] * b[k, n] for k) }}")
    assert "torch.matmul" in dslc_command("check", "product.k").err
    assert "torch.matmul" in dslc_command("product.k", "--emit", "plan", "-D", "M=512").out
    assert "torch.matmul" not in dslc_command("product.k", "--emit", "plan", "-D", "M=1").out


def test_the_plan_of_training_has_both_passes_with_the_sources_lines(folder, dslc_command):
    words = ["pair.k", "--kernel", "centre", "--emit", "plan", "--grad", *SIZES]
    text = dslc_command(*words).out
    assert re.findall(r"^(\w+) on sm_100 for (.*):", text, re.MULTILINE) == [
        (name, "M=1024, N=1048576") for name in ("centre_forward", "centre_backward")
    ]
    assert "| y[m, n] = x[m, n] - middle[m]" in text.partition("centre_backward")[2]
    assert "got y" in dslc_command(*words, "--wrt", "y").err
    assert dslc_command("pair.k", "--emit", "ptx", "--grad").status == 2


def test_the_plan_of_training_ends_with_the_kernels_own_ways_to_split(folder, dslc_command):
    (folder / "loss.k").write_text("kernel loss(x: f32[M, N]) -> (y: f32[]) { y = mean(x[m, n] for m, n) }")
    splits = dslc_command("loss.k", "--emit", "plan", "--grad").out.partition("DTensors")[2]
    assert splits == " may be split along\n  M: x on 0; y is a partial sum\n  N: x on 1; y is a partial sum\n"
