import json
import os
import shlex

import pytest
import torch
from shipped import CORE

from dslc import ArgumentError, ToolchainError
from dslc.backends import BACKENDS
from dslc.backends.triton import TritonBackend
from dslc.cli import main
from dslc.conform import assert_conforms, survey
from dslc.conform.workers import Crash, run_tasks

DOUBLE = "kernel double[E = f32](x: E[M, N]) -> (y: E[M, N]) { y[m, n] = x[m, n] * 2 }"


class Broken(TritonBackend):
    """Runs `damage` on a launch's tensors after it."""

    name = "broken"

    def __init__(self, damage):
        self.damage = damage

    def toolchain(self):
        return f"broken {self.damage.__name__}"

    def emulator(self, kernel, arch):
        launch = super().emulator(kernel, arch)

        def damaged(blocks, arguments):
            launch(blocks, arguments)
            pairs = zip(kernel.parameters, arguments, strict=True)
            self.damage(**{buffer.name[0]: tensor for buffer, tensor in pairs if isinstance(tensor, torch.Tensor)})

        return damaged


class Missing(TritonBackend):
    name = "missing"

    def toolchain(self):
        raise ToolchainError("install it")


def spoils_column_five(x, y):
    y[:, 5:6] = 7


def writes_the_input(x, y):
    x[0, 0] = 7


def writes_past_the_end(x, y):
    y.as_strided((), (), y.storage_offset() + y.numel()).zero_()


@pytest.fixture
def double(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # the backends above only emulate
    path = tmp_path / "it's here.k"
    path.write_text(DOUBLE)
    return str(path)


@pytest.mark.parametrize("path", CORE, ids=lambda path: path.stem)
def test_an_example_conforms(path):
    """One case each, a different one from file to file. `dslc conform examples` runs them all."""
    case = [1, 2, 3, 4, 5, 7][CORE.index(path) % 6]
    defines = {"S": 4, "B": 2, "T": 9} if path.stem == "selective_scan" else {}  # it is slow to emulate
    report = assert_conforms(path, cases=[case], defines=defines, compile_for_sm_100=False)
    assert {outcome.backend for outcome in report.outcomes} == {"reference", *BACKENDS}


def test_the_command_prints_a_table_and_says_where_it_ran(double, capsys):
    assert main(["conform", double, "--backend", "triton", "--cases", "2", "--jobs", "0"]) == 0
    output, progress = capsys.readouterr()
    heading, row, _, summary = output.splitlines()
    assert heading.split() == ["kernel", "reference", "triton", "gradients", "sm_100", "comparison"]
    assert " ".join(row.removeprefix(f"{double}:double").split()) == "ok 2/2 ok 2/2 ok 4/4 ok 1/1 bit for bit"
    assert summary == "9 passed, 0 failed, 0 not run, in emulation on the CPU"
    assert progress.splitlines()[-1] == "5 of 5 trials done, each with a verdict for every backend"


def test_a_failure_is_shrunk_and_its_command_repeats_it(double, monkeypatch, capsys):
    monkeypatch.setitem(BACKENDS, "broken", Broken(spoils_column_five))
    report = survey(double, backends=["broken"], cases=[1], compile_for_sm_100=False, gradients=False)
    [failure] = [outcome for outcome in report.outcomes if outcome.verdict.status == "fail"]
    assert (failure.backend, failure.defines["M"], failure.defines["N"]) == ("broken", "1", "6")
    assert "y[0, 5] is 7.0, expected" in failure.verdict.message
    assert main([*shlex.split(failure.command)[1:], "--jobs", "0", "--json"]) == 1
    repeated = json.loads(capsys.readouterr().out)
    assert repeated["passed"] is False
    assert [outcome["message"] for outcome in repeated["outcomes"]] == ["", failure.verdict.message]


@pytest.mark.parametrize(
    ("damage", "symptom"), [(writes_the_input, "the read-only x"), (writes_past_the_end, "memory outside y")]
)
def test_a_registered_backend_is_checked_for_stray_writes(double, monkeypatch, damage, symptom):
    monkeypatch.setitem(BACKENDS, "broken", Broken(damage))
    monkeypatch.delitem(BACKENDS, "tilelang")
    with pytest.raises(AssertionError, match=f"on broken(.|\n)*{symptom}"):
        assert_conforms(double, cases=[8], compile_for_sm_100=False)


def test_a_backend_that_cannot_run_does_not_pass(double, monkeypatch):
    monkeypatch.setitem(BACKENDS, "missing", Missing())
    report = survey(double, backends=["missing"], cases=1)
    assert not report.passed
    assert "2 passed, 0 failed, 3 not run" in str(report)
    assert "install it" in str(report)


def test_a_kernel_that_admits_no_sizes_does_not_pass(tmp_path):
    (tmp_path / "k.k").write_text("kernel k(x: f32[N]) -> (y: f32[N]) { require N * N == 7; y[i] = x[i] }")
    assert not survey(tmp_path, cases=1).passed


def test_a_discrete_result_reports_its_mismatch_rate(tmp_path):
    (tmp_path / "k.k").write_text("kernel k(x: f32[N]) -> (y: bool[N]) { y[i] = log(exp(x[i])) >= x[i] }")
    report = assert_conforms(tmp_path, backends=["triton"], cases=1, compile_for_sm_100=False)
    assert "mismatches" in str(report)
    assert "limit" in str(report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"defines": {"NN": 1}}, "did you mean N"),
        ({"kernel": "triple"}, "no kernel called"),
        ({"backends": ["x"]}, "backend"),
    ],
)
def test_wrong_options_are_named(double, options, message):
    with pytest.raises(ArgumentError, match=message):
        survey(double, **options)


def test_a_crash_costs_only_its_own_task():
    results = dict(run_tasks(eval, ["__import__('os')._exit(3)", "__import__('os').getpid()"], jobs=1))
    crashed, worked = results.values()
    assert crashed == Crash("its process ended with the status 3")
    assert worked not in (0, os.getpid())
