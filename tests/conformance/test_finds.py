"""Small programs that were once compiled wrongly, each cut down from one that the suite caught."""

import pytest

from dslc.check import read
from dslc.conform.cases import choose_case
from dslc.conform.trial import Subject, try_case

# For each: the number of the case, its sizes, and the kernel after its name.
FINDS = {
    "saved_copy_read_before_it_is_made": (
        1,
        {"N": 37},
        """(inout x: f32[N]) -> (y: f32[N]) {
            forall i {
                if x[N - 1 - i] > 0.5 { y[i] = 1 } else { x[i] = 2 }
            }
        }""",
    ),
    "overwritten_store_that_is_read_first": (
        1,
        {"N": 37},
        """(x: f32[N], inout t: f32[N]) {
            forall i {
                if x[i] > 0.5 { t[i] = x[i] }
                t[i] = t[i] + 1
            }
        }""",
    ),
    "overwritten_store_that_is_read_elsewhere": (
        1,
        {"M": 300, "N": 8},
        """(x: f32[M, N], inout t: f32[M, N]) {
            forall i, j {
                if x[i, j] > 0.5 { t[i, j] = x[i, j] }
                t[i, j] = t[i, 0]
            }
        }""",
    ),
    "packed_cast_of_three_registers": (
        5,
        {"B": 1, "T": 1, "C": 65},
        """(x: f8e5m2[B, T, C], inout s: f8e5m2[B, 3, C]) {
            s[b, j in 0..3, c] = where(T + j < 3, s[b, T + j, c], x[b, T + j - 3, c])
        }""",
    ),
    "ragged_scans_in_both_directions": (
        1,
        {"M": 3, "N": 9},
        """(x: i32[M, N], ends: i32[M]) -> (y: i64[M, N]) {
            forall i, k in 0..ends[i] {
                y[i, k] = cumprod(x[i, k], along=k, reverse=true, exclusive=true) + cumsum(x[i, k], along=k)
            }
        }""",
    ),
    "inlined_temporary_that_a_later_store_builds_on": (
        1,
        {"N": 37},
        """(x: f32[N]) -> (y: f32[N]) {
            a[i] = x[i] + 1
            b[i] = a[i] * 2
            forall i {
                if x[i] > 0.5 { b[i] = b.fill(2)[i - 1] }
            }
            y[i] = b[i]
        }""",
    ),
    "fp4_of_a_value_that_the_tiles_make_constant": (
        1,
        {"N": 32},
        """(x: f32[N]) -> (y: f32[N]) {
            require N == 32
            y[i] = x[i] + f4e2m1(sum(f32(k) for k in 0..N // 32))
        }""",
    ),
    "atomic_count_in_i64": (5, {"M": 1, "N": 1}, "(at: i32[N]) -> (y: i64[M]) { y[at[i]] += 1 }"),
}


@pytest.mark.parametrize(("number", "sizes", "text"), FINDS.values(), ids=FINDS)
def test_find(number, sizes, text, backend, device):
    definition = read(f"kernel k{text}", "k.k").kernels["k"]
    case = choose_case(definition, number, 0, sizes, budget=1 << 20)
    verdicts = try_case(definition, case, [Subject(backend, fuse=False), Subject(backend)], device)
    assert [(verdict.status, verdict.message) for verdict in verdicts.values()] == [("pass", "")] * 3
