"""Gradients in the conformance suite, on the command line and in the benchmark."""

from dataclasses import replace

import pytest
import torch
from conformance import fuzz
from shipped import CORE, EXAMPLES

import dslc
from benchmarks import training
from benchmarks.layers import LAYERS
from dslc import reference
from dslc.cli import main
from dslc.conform import survey
from dslc.conform.arguments import make_arguments, shape_of
from dslc.derive import borders, reductions, reverse, scans, sums
from dslc.derive.text import print_kernels
from dslc.operations import OPERATIONS
from dslc.program.build import const
from dslc.program.expr import FALSE, TRUE
from dslc.program.steering import plain
from dslc.reference import torch_dtype
from dslc.runtime.derivatives import passes_of
from dslc.syntax.formatter import format_source

SUBJECT = """kernel subject(x: f32[M, N]) -> (y: f32[M, N], z: f32[M]) {
    y[m, n] = linrec(tanh(x[m, n]), x.clamp[m, n + 1] + x.wrap[m, n * n], along=n, reset=n == 3)
    y[m, 0] = with_gradient(round(x[m, 1]), x[m, 2])
    z[m] = max(x[m, n] for n)
}"""


def gradient_verdicts(tmp_path):
    (tmp_path / "subject.k").write_text(SUBJECT)
    report = survey(tmp_path, backends=["reference"], cases=[1], defines={"M": 3, "N": 9}, compile_for_sm_100=False)
    return report, [outcome.verdict.status for outcome in report.outcomes if outcome.gradients]


def test_right_rules_pass(tmp_path):
    report, verdicts = gradient_verdicts(tmp_path)
    assert report.passed and verdicts == ["pass"]


def test_what_is_saved_for_a_rank_that_no_point_has_is_no_failure(tmp_path):
    text = "kernel k(x: f32[M, N]) -> (y: f32[M]) { y[m] = max(x[m, n] for n if n != 2, rank=17) ** 2 }"
    (tmp_path / "k.k").write_text(text)
    report = survey(tmp_path, backends=["triton"], cases=[1], defines={"M": 3, "N": 9}, compile_for_sm_100=False)
    assert report.passed, report
    assert [each.verdict.status for each in report.outcomes if each.gradients and each.backend == "triton"] == ["pass"]


@pytest.mark.parametrize(
    "plant",
    [
        lambda patch: patch.setitem(OPERATIONS, "tanh", replace(OPERATIONS["tanh"], derivative=lambda g, y, a: (g,))),
        lambda patch: patch.setattr(scans.Line, "previous", lambda self, value: value),
        lambda patch: patch.setattr(scans.Line, "next", lambda self, value: value),
        lambda patch: patch.setattr(reductions, "wins", lambda value, extreme: TRUE),
        lambda patch: patch.setattr(reverse._Reversal, "_overwrites", lambda self, store, place: FALSE),
        lambda patch: patch.setattr(borders.Padding, "folded", borders.Padding.own),
        lambda patch: patch.setattr(sums, "within_boundary", lambda mode, at, size, facts: const(0)),
    ],
    ids=["an operation", "the state before", "the next factor", "the winner", "overwriting", "a border", "a mode"],
)
def test_a_planted_fault_fails(plant, monkeypatch, tmp_path):
    plant(monkeypatch)
    report, verdicts = gradient_verdicts(tmp_path)
    assert not report.passed and verdicts == ["fail"] and "finite differences give" in str(report)


@pytest.mark.parametrize("seed", [*range(8), 37, 2491])
def test_a_generated_program_has_the_right_gradients(seed):
    backends = ["tilelang" if seed % 4 == 0 else "triton"]
    verdicts = fuzz.judge_gradients(fuzz.differentiable_program(seed), seed, backends)
    assert verdicts and [verdict.message for verdict in verdicts.values() if verdict.status == "fail"] == []


@pytest.mark.parametrize("path", CORE, ids=lambda path: path.stem)
def test_the_printed_gradient_of_an_example_compiles_and_is_formatted(path, capsys):
    status, (text, error) = main([str(path), "--emit", "grad"]), capsys.readouterr()
    if path.stem in ("histogram", "integral_image"):
        assert status and "there is no gradient" in error
        return
    assert status == 0 and format_source(text, "grad.k") == text and "# line " in text
    assert any(name.endswith("_backward") for name in dslc.check.read(text, "grad.k").kernels)


def test_wrt_picks_the_inputs(capsys):
    words = [str(EXAMPLES["rows"]), "--kernel", "rmsnorm"]
    assert main([*words, "--emit", "grad", "--wrt", "w"]) == 0
    backward = dslc.compile(capsys.readouterr().out, name="rmsnorm_backward")
    assert [output.name for output in backward.definition.signature.outputs] == ["d_w"]
    for wrong, message in [(["--grad", "--wrt", "eps"], "got eps"), (["--wrt", "w"], "--wrt goes with")]:
        assert main([*words, *wrong]) != 0 and message in capsys.readouterr().err


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_of_the_benchmark_matches_pytorch(name):
    torch.compiler.reset()
    record = training.measured(name, "triton", tiny=True)
    assert record["errors"] == {} and f"| {name} |" in training.table({name: record})


def empty(tensor, values):
    return torch.zeros(shape_of(tensor, values), dtype=torch_dtype(tensor.dtype))


def assert_prints_the_same(seed):
    definition = fuzz.define(fuzz.differentiable_program(seed))
    case = fuzz.gradient_case(definition, seed)
    if not (passes := passes_of(definition.steered_program(case.constants, case.absent), None, "generated")):
        return
    printed = dslc.check.read(print_kernels([(passes.forward, ""), (passes.backward, "")]), "grad.k").kernels
    derived = [plain(passes.forward), plain(passes.backward)]

    def results(programs):
        """Without the saved statistics, which may hold anything where a guard fails."""
        known, found = {}, {}
        for program, each in zip(derived, programs, strict=True):
            outputs = {t.name: empty(t, case.values) for t in program.outputs}
            known = make_arguments(program, case.values, seed=seed, data="normal") | known | outputs
            try:
                reference.run(each, known, {"rows": case.values.get("..."), **case.values})
            except IndexError:
                break
            found |= outputs
        return {name: output.double() for name, output in found.items() if name not in passes.statistics}

    respelled = [printed[program.name].program({}) for program in derived]
    torch.testing.assert_close(results(derived), results(respelled), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("seed", [*range(28), 1107])
def test_the_printed_gradient_of_a_generated_program_gives_the_same_values(seed):
    assert_prints_the_same(seed)


@pytest.mark.parametrize(
    "value", ["max(x[m, n] / 2 for n, rank=20)", "max(x[m, n] for n in 0..9, rank=3)", "f32(f4e2m1(x[m, 0])) ** 2"]
)
def test_a_value_made_from_bits_is_no_false_alarm(value, tmp_path):
    (path := tmp_path / "k.k").write_text(f"kernel k(x: f32[M, 40]) -> (y: f32[M]) {{ y[m] = {value} }}")
    assert "2 passed, 0 failed, 0 not run" in str(survey(path, backends=["reference"], cases=1))
