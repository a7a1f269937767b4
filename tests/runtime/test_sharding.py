"""DTensors, on real processes with gloo, and the rules that say where a kernel can be split."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dslc.check import read
from dslc.derive.sharding import sharding_rules

HERE = Path(__file__).parent


@pytest.mark.parametrize("count", [2, 4])
def test_processes_give_the_unsharded_results_and_gradients(count, tmp_path):
    logs = [tmp_path / f"{rank}.log" for rank in range(count)]
    search = os.pathsep.join([str(HERE.parent), os.environ.get("PYTHONPATH", "")])
    processes, environment = [], os.environ | {"PYTHONPATH": search}
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as file:
                command = [sys.executable, HERE / "sharded_process.py", str(rank), str(count), tmp_path / "store"]
                processes.append(subprocess.Popen(command, env=environment, stdout=file, stderr=subprocess.STDOUT))
        statuses = [process.wait(timeout=600) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert statuses == [0] * count, "\n".join(log.read_text()[-3000:] for log in logs)
    assert all("checked" in log.read_text() for log in logs)


@pytest.mark.parametrize("processes", ["2", pytest.param("1", marks=pytest.mark.gpu)])
def test_the_example_runs_under_torchrun(processes):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launcher, "--nproc-per-node", processes, HERE.parents[1] / "examples/models/sequence_parallel.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    assert "y is (Shard(dim=1),)" in done.stdout


ROWS, COLUMNS = "M: x on 0, y on 0", "N: x on 1, y on 1"


@pytest.mark.parametrize(
    ("output", "body", "rules"),
    [
        ("f32[M, N]", "y[m, n] = x[m, n] + m * n", [ROWS, COLUMNS]),
        ("f32[M, N]", "y[m, n] = x[m, n] / sum(x[m, j] for j)", [ROWS]),
        ("f32[M, N]", "y[m, n] = cumsum(x[m, n], along=m)", [COLUMNS]),
        ("f32[M, N]", "y[m, n] = x[m, n] + x.clamp[m, n + 1]", [ROWS]),
        ("f32[M, N]", "y[m, n] = max(x[m, j] for j, rank=n)", [ROWS, "N: y on 1"]),
        ("f32[M]", "y[m] = 2 * sum(x[m, n] for n) / N", [ROWS, "N: x on 1; y is a partial sum"]),
        ("f32[M]", "forall n { y[m] += x[m, n] }", [ROWS, "N: x on 1; y is a partial sum"]),
        ("i64[M]", "y[m] = max(i64(x[m, n]) for n)", [ROWS, "N: x on 1; y is a partial max"]),
        ("f32[M]", "y[m] = max(x[m, n] for n)", [ROWS]),
        ("f32[M]", "y[m] = sum(x[m, n] for n) + 1", [ROWS]),
        ("f32[M]", "y[m] = 1; forall n { y[m] += x[m, n] }", [ROWS]),
        ("f32[M]", "y[m] = sum(x[m, n] for n); y[m] = y[m] * y[m]", [ROWS]),
        ("f32[M]", "y[m] = mean(x[m, n] for n if x[m, n] > 0)", [ROWS]),
        ("i32[M]", "y[m] = i32(sum(x[m, n] for n))", [ROWS]),
        ("f32[5]", "y[k] = x[0, 0] * k", ["a dimension of 5: y on 0"]),
        ("f32[N, N]", "y[i, j] = sum(x[m, i] * x[m, j] for m)", ["M: x on 0; y is a partial sum"]),
    ],
)
def test_rules(output, body, rules):
    program = read(f"kernel k(x: f32[M, N]) -> (y: {output}) {{ {body} }}", "k.k").kernels["k"].program({})
    assert [rule.describe(program) for rule in sharding_rules(program)] == rules
