"""The sweep: what it tries, that a slice of it passes, and that it can fail."""

import json
import re
from collections import Counter

import pytest
from conformance.test_planted_faults import wrapped

from dslc.backends import BACKENDS
from dslc.check import read
from dslc.cli import main
from dslc.conform import nests
from dslc.conform.batches import batch_of, groups, title
from dslc.conform.nests import STEPS, probes
from dslc.conform.sweep import sweep
from dslc.dtypes import I32
from dslc.lower import sealing
from dslc.program.expr import Op, walk

EXTREMES = [step for step in STEPS if step.result == I32 and step.form in ("max({}, {})", "(-{})")]


@pytest.fixture(scope="module")
def everything():
    return probes()


@pytest.fixture
def lost_negation(monkeypatch):
    """As the faulty assembler, where a negation is an operand of a maximum."""

    def lose(seal, sealer, value):
        return seal(sealer, value.args[0] if isinstance(value, Op) and value.name == "neg" else value)

    wrapped(sealing._Sealer, "_sealed", lose)(monkeypatch)


def test_every_nest_of_two_steps_is_listed_once():
    assert [[nest.form.replace("{}", "x") for nest in level] for level in nests.nests(EXTREMES, 2)] == [
        ["max(x, x)", "(-x)"],
        ["max(x, max(x, x))", "max(x, (-x))", "(-max(x, x))", "(-(-x))"],
    ]
    assert len(nests.nests(EXTREMES, 3)[2]) == 2 * 4 + 3  # a step on each of those four, or a maximum of two steps


def test_the_known_faults_are_among_the_nests(everything):
    titles = Counter(map(title, everything))
    known = ["max(a, max(b, (-c))) on i32", "min(a, min(b, (-c))) on i32", "max(abs(a[n]) for n) on i32"]
    known += ["(a + (b * c)) on f32", "f32(f16(f32(a))) on i32", "i16(max(a, (-b))) on i16"]
    assert [titles[each] for each in known] == [1] * len(known)


def test_each_nest_is_in_one_kernel_and_shares_no_value_there(everything):
    kernels = groups(everything, 0)
    assert sorted(id(probe) for group in kernels for probe in group) == sorted(map(id, everything))
    group = next(group for group in kernels if not group[0].reduction and set(group[0].inputs) == {I32})
    program = read(batch_of(group, 0).source, "k.k").kernels["sweep"].program({}, frozenset())
    uses = Counter(node for store in program.statements for node in walk(store.value) if isinstance(node, Op))
    assert len(uses) > 2 * len(group) and max(uses.values()) == 1


def test_a_slice_passes(everything):
    report = sweep([probe for group in groups(everything, 0)[::200] for probe in group[:8]])
    assert report.passed and report.nests >= 32 and report.backends == tuple(BACKENDS), str(report)


def test_a_whole_kernel_of_reductions_passes(everything):
    report = sweep(next(group for group in groups(everything, 0) if group[0].reduction), backends=["triton"])
    assert report.passed and report.nests > 16, str(report)


def test_a_lost_negation_is_named_with_an_input(backend, lost_negation):
    report = sweep([p for p in probes(EXTREMES) if not p.stored and p.reduction in ("", "max")], backends=[backend])
    found = {finding.nest: finding.message for finding in report.findings}
    assert not report.passed and "max((-a[n]) for n) on i32" in found and "(-max(a, b)) on i32" not in found
    a, b, c, got, right = map(int, re.findall(r"-?\d+", found["max(a, max(b, (-c))) on i32"])[:5])
    assert (got, right) == (max(a, b, c), max(a, b, -c))


def test_a_kernel_that_cannot_run_fails_its_nests(monkeypatch):
    monkeypatch.setattr(BACKENDS["triton"], "source", None)
    report = sweep(probes(EXTREMES, 1), backends=["triton"], seed=1)
    assert report.wrong("triton") == 2 and "its kernel failed: it raised TypeError" in str(report)


def test_the_command(monkeypatch, capsys, request):
    monkeypatch.setattr(nests, "probes", lambda: probes(EXTREMES, 2)[:6])
    command = ["conform", "--sweep", "--backend", "triton"]
    assert main([*command, "--jobs", "1"]) == 0
    assert capsys.readouterr().out.startswith("triton: 0 of 6 nests are wrong, ")
    request.getfixturevalue("lost_negation")
    assert main([*command, "--jobs", "0", "--json"]) == 1
    assert [finding["nest"] for finding in json.loads(capsys.readouterr().out)["findings"]] == ["max(a, (-b)) on i32"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "expected a PATH, or --sweep"),
        (["--sweep", "rope.k"], "takes no PATH"),
        (["--sweep", "--case", "0"], "takes no PATH"),
        (["--sweep", "--backend", "reference"], "compares with the reference"),
    ],
)
def test_wrong_uses_of_the_command(words, message, capsys):
    assert main(["conform", *words]) == 2
    assert message in capsys.readouterr().err
