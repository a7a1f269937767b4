"""The programs of benchmarks/programs/ against PyTorch, at their small sizes."""

import pytest
import torch

import dslc
from benchmarks import suite
from benchmarks.workloads.base import ROOT, compare_norms

ROWS = [row for name in suite.SETS if name != "examples" for row in suite.rows_of(name)]


@pytest.mark.parametrize("backend", ["reference", "triton", "tilelang"])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_matches_pytorch(row, backend, device):
    workload, given, fresh = row.workload, row.tiny().arguments(device), row.tiny().arguments(device)
    actual = workload.results(given, workload.kernel(backend)(*given))
    dslc.synchronize()
    workload.check(actual, workload.results(fresh, workload.eager(*fresh)))


def test_every_program_has_a_row():
    assert {ROOT / row.workload.file for row in ROWS} == set(ROOT.glob("benchmarks/programs/*/*.k"))


def test_compare_norms_notices_what_it_should():
    x = torch.tensor([3.0, 4.0, -torch.inf, torch.nan])
    compare_norms([x + torch.tensor([0.04, 0, 0, 0])], [x], 0.01)
    for error in (0.06, torch.inf, torch.nan):
        with pytest.raises(AssertionError, match="differs"):
            compare_norms([x + torch.tensor([error, 0, 0, 0])], [x], 0.01)
    with pytest.raises(AssertionError, match="differs"):
        compare_norms([torch.arange(10).clamp(max=7)], [torch.arange(10)], 0.1)
    with pytest.raises(AssertionError, match="float64"):
        compare_norms([x.double()], [x], 0.01)
