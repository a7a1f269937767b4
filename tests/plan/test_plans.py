"""What reaches memory, and in how many launches."""

import math

import pytest
from plan.planning import class_of, example, planned, program_of

from dslc.lower import lower
from dslc.plan import explain
from dslc.program.expr import Const
from dslc.program.ir import reads_in

ROWS = {"M": 16384, "N": 8192}


def pipeline(*arguments, **options):
    return lower(planned(*arguments, **options))


@pytest.mark.parametrize(
    ("file", "name", "sizes"),
    [
        ("contrast.k", None, {"H": 8192, "W": 8192}),
        ("rope.k", None, {"T": 16384, "H": 32, "P": 8192}),
        ("rope_inplace.k", None, {"T": 16384, "H": 32, "P": 8192}),
        ("rows.k", "rmsnorm", ROWS),
        ("rows.k", "rmsnorm", {"M": 1, "N": 4096}),
        ("rows.k", "softmax", ROWS),
        ("silu_mul_quant.k", None, {"M": 8192, "N": 14336}),
        ("add_rmsnorm.k", "add_rmsnorm", {"...": 16384, "N": 8192}),
        ("add_rmsnorm.k", "add_rmsnorm_inplace", {"...": 16384, "N": 8192}),
        ("block_fp8.k", None, ROWS),
        ("selective_scan.k", None, {"B": 4, "T": 1024, "C": 2048}),
    ],
)
def test_one_launch_and_no_temporary(backend, file, name, sizes):
    made = pipeline(example(file), sizes, backend, name)
    assert (len(made.launches), made.temporaries) == (1, ())


@pytest.mark.parametrize(
    ("file", "name", "sizes"),
    [
        ("rows.k", "softmax", {"M": 1024, "N": 131072}),
        ("add_rmsnorm.k", "add_rmsnorm_inplace", {"...": 4096, "N": 65536}),
    ],
)
def test_rows_too_long_for_a_block_take_two_passes_and_keep_only_their_statistics(backend, file, name, sizes):
    plan = planned(example(file), sizes, backend, name)
    points = math.prod(sizes.values())
    assert all(plan.context.elements(tensor) * 100 < points for tensor in lower(plan).temporaries)
    large = [any(plan.context.elements(r.tensor) >= points for r in reads_in(*s.group.statements)) for s in plan.stages]
    assert sum(large) <= 2


@pytest.mark.parametrize(
    "body",
    [
        "y[m, n] = cumsum(x[m, n], along=n) / (n + 1)",
        "s[m, n] = cumsum(x[m, n], along=n); y[m, n] = s[m, n] / sum(x[m, k] for k)",
        "forall m, n { if x[m, n] > 0 { y[m, n] = 1 } else if x[m, n] < 0 { y[m, n] = -1 } else { y[m, n] = 0 } }",
        "forall m, n { if x[m, n] > 0 { y[m, n] = x[m, n] } }",
        "y[m, n] = x[m, n]; y[m, n] += 1; y[m, n] max= 0",
        "require N % 2 == 0; forall m, n in 0..N // 2 { y[m, 2 * n] = x[m, n]; y[m, 2 * n + 1] = 0 }",
        "y[m, n] = x[m, n] / max(abs(x[m, k]) for k)",
    ],
)
def test_variations_are_one_launch_without_a_fill(backend, body):
    plan = planned(f"kernel f(x: f32[M, N]) -> (y: f32[M, N]) {{ {body} }}", ROWS, backend)
    assert (len(plan.stages), lower(plan).temporaries) == (1, ())
    assert "starts as 0" not in explain(plan, ROWS)


def test_an_output_that_is_not_covered_is_filled():
    source = "kernel f(x: f32[M, N]) -> (y: f32[M, N]) { forall m, n in 0..N // 2 { y[m, 2 * n] = x[m, n] } }"
    assert "y starts as 0" in explain(planned(source, ROWS), ROWS)


@pytest.mark.parametrize("side", [256, 8192])
def test_binarize_takes_four_launches(backend, side):
    assert len(pipeline(example("binarize.k"), {"H": side, "W": side}, backend).launches) <= 4


def test_a_tested_bin_needs_no_check(backend):
    assert pipeline(example("histogram.k"), {"N": 2**20}, backend).faults == ()


def test_the_general_path_has_a_launch_a_statement():
    made = pipeline(example("rows.k"), ROWS, name="softmax", fuse=False)
    assert (len(made.launches), [tensor.name for tensor in made.temporaries]) == (4, ["top", "e", "total"])


def test_the_explanation_names_memory_and_reasons():
    source = "kernel f(x: f32[N]) -> (y: f32[N]) { t[i] = exp(x[i]); y[i] = t[i] / sum(t[k] for k) }"
    text = explain(planned(source, {"N": 2**24}), {"N": 2**24})
    assert "3 launches" in text and "not fused with an earlier launch: it would need all of" in text
    assert "bytes moved: 201.4 MB; the least possible is 134.2 MB" in text


def test_a_range_from_a_scalar_is_spread_over_blocks():
    source = "kernel f(x: f32[N], n: i32) -> (y: f32[n + 1]) { y[i in 0..n] = x[i] }"
    assert all(stage.group.grid for stage in planned(source, {"N": 100, "n": 5}).stages)


@pytest.mark.parametrize("tokens", [(1, 7, 16), (17, 20, 23, 32)])
def test_nearby_batch_sizes_share_a_class(tokens):
    program = program_of(example("rope.k"))
    assert len({class_of(program, {"T": count, "H": 32, "P": 8192}) for count in tokens}) == 1


def test_a_few_large_samples_are_planned_for_their_number():
    program = program_of(example("scans.k"), "recurrence")
    classes = [class_of(program, {"B": count, "T": 4096, "C": 2048}) for count in (1, 5, 8, 16)]
    assert classes[1] == classes[2] and len(set(classes)) == 3
    assert len(planned(example("scans.k"), {"B": 8, "T": 4096, "C": 2048}, "tilelang", "recurrence").stages) == 1


def test_sums_over_samples_and_over_groups_share_a_read():
    source = """kernel f(x: bf16[B, G, C, S]) -> (y: bf16[B, G, C, S], total: f32[G, C]) {
        total[g, c] = sum(x[b, g, c, s] for b, s)
        y[b, g, c, s] = x[b, g, c, s] - mean(x[b, g, k, u] for k, u)
    }"""
    stages = planned(source, {"B": 32, "G": 32, "C": 16, "S": 4096}, "tilelang").stages
    assert sum(any(read.tensor.name == "x" for read in reads_in(*stage.group.statements)) for stage in stages) == 1


def test_a_usual_row_length_is_not_padded_to_a_power_of_two():
    program = program_of(example("rows.k"), "softmax")
    assert class_of(program, {"M": 999, "N": 136}) == class_of(program, {"M": 999, "N": 152})
    assert class_of(program, {"M": 999, "N": 136}) != class_of(program, {"M": 999, "N": 168})
    (stage,) = planned(example("rows.k"), {"M": 2**20, "N": 80}, "tilelang", "softmax").stages
    assert [tile.size for tile in stage.tiles.values() if tile.resident] in ([80], [96])


@pytest.mark.parametrize("target", ["t{k}[i] = t{j}[i] * 1.5 + x[i]", "z[i] = z[i] * 1.5 + x[i]"])
def test_two_hundred_statements_are_one_launch(target):
    body = "\n".join(target.format(j=k - 1, k=k) for k in range(1, 201))
    last = "t200" if target.startswith("t") else "z"
    source = f"kernel f(x: f32[N], inout z: f32[N]) -> (y: f32[N]) {{ t0[i] = x[i]\n{body}\ny[i] = {last}[i] }}"
    assert len(pipeline(source, {"N": 2**20}).launches) == 1


@pytest.mark.parametrize(
    "value",
    [
        "sum(x[m, k * q + j] for j in 0..k)",
        "sum(x[m, j] for j in q * N // Q..((q + 1) * N + Q - 1) // Q)",
        "sum(x[m, j] for j in ends[q]..ends[q + 1])",
    ],
)
def test_a_short_range_gets_a_short_tile(value):
    source = f"kernel f(x: f32[M, N], ends: i32[Q + 1], k: i32) -> (y: f32[M, Q]) {{ y[m, q in 0..Q] = {value} }}"
    stages = planned(source, {"M": 4096, "N": 8192, "Q": 512, "k": 16}).stages
    assert max(tile.size for stage in stages for index, tile in stage.tiles.items() if index.name == "j") <= 32


def test_a_scalar_that_divides_a_size_is_taken_to_be_small():
    source = "kernel f(x: f32[M, N], k: i32) -> (y: f32[M, N // k]) { y[m, q] = max(x[m, k * q + j] for j in 0..k) }"
    (stage,) = planned(source, {"M": 4096, "N": 8192, "k": 4}).stages
    assert max(tile.size for index, tile in stage.tiles.items() if index.name == "j") <= 8


@pytest.mark.parametrize("length", ["i64(N * 0.7)", "i32(N / 2)", "i64(sqrt(N))", "(N - 9) ^ 1"])
def test_a_length_that_has_no_useful_bounds_is_estimated_from_the_sizes(length):
    source = f"kernel f(x: f32[M, N]) -> (y: f32[M]) {{ y[m] = sum(x.wrap[m, j] for j in 0..{length}) }}"
    (stage,) = planned(source, {"M": 32, "N": 64}).stages
    assert max(tile.size for index, tile in stage.tiles.items() if index.name == "j") <= 64


@pytest.mark.parametrize("length", ["k * k * k", "N * N * N // (N * N - 1)"])
def test_a_range_that_is_guessed_far_too_long_costs_a_bounded_loop(length):
    source = f"kernel f(x: f32[N], k: i64) -> (y: f32[]) {{ y = sum(x.wrap[j] for j in 0..{length}) }}"
    first = planned(source, {"N": 2**16, "k": 2}).stages[0]
    chunks = [index.stop.value for index in first.tiles if index.name == "j" and isinstance(index.stop, Const)]
    assert max(chunks, default=0) <= 2**22 and bool(chunks) == bool(first.group.grid)


def test_a_radius_stays_small_when_it_also_sizes_the_weights():
    source = """kernel f(x: f32[M, N], r: i64) -> (y: f32[M, N]) {
        w[d in 0..2 * r + 1] = exp(-abs(d - r))
        y[m, n] = sum(w[d] * x.reflect[m, n + d - r] for d)
    }"""
    last = planned(source, {"M": 4096, "N": 4096, "r": 4}).stages[-1]
    assert max(tile.size for index, tile in last.tiles.items() if index.name == "d") <= 32
