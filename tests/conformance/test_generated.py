from random import Random

import pytest
from conformance import fuzz
from conformance.programs import write_program

from dslc.operations import IN_LANGUAGE
from dslc.program.expr import Op, Read, Reduce, Scan, walk


def assert_agrees(text, seed, backends, reproducible=False):
    verdicts = fuzz.judge(text, seed, backends, reproducible)
    assert {subject: verdict.message for subject, verdict in verdicts.items() if verdict.status == "fail"} == {}


@pytest.mark.parametrize("seed", [*range(8, 26), 40])  # in the last, grouping weighs launches that store nothing
def test_triton_agrees_on_generated_programs(seed):
    """Hypothesis would draw other programs after any change to the source, and a rare one takes long to emulate."""
    assert_agrees(write_program(Random(seed)), seed, ["triton"])


@pytest.mark.parametrize("seed", range(8))
def test_tilelang_agrees_on_generated_programs(seed):
    """Fixed ones, since its emulator can take minutes for nested reductions in a large block."""
    assert_agrees(write_program(Random(seed)), seed, ["tilelang"])


@pytest.mark.parametrize("seed", range(4))
def test_generated_programs_are_reproducible(seed):
    assert_agrees(write_program(Random(seed)), seed, ["triton"], reproducible=True)


def test_the_generator_reaches_the_whole_language():
    seen = set()
    for seed in range(400):
        program = fuzz.default_program(fuzz.define(write_program(Random(seed))))
        seen |= {statement.accumulate for statement in program.statements}
        for node in walk(*(expr for statement in program.statements for expr in statement.expressions)):
            if isinstance(node, Reduce | Scan):
                seen.add((type(node), node.how if isinstance(node.how, str) else "user"))
            seen.add(node.name if isinstance(node, Op) else node.boundary if isinstance(node, Read) else None)
    reductions = ["sum", "prod", "mean", "max", "min", "argmax", "argmin", "any", "all", "logsumexp", "user"]
    scans = ["sum", "prod", "max", "min", "linrec", "user"]
    wanted = {*IN_LANGUAGE, "clamp", "reflect", "wrap", *((Reduce, r) for r in reductions), *((Scan, s) for s in scans)}
    assert wanted - seen == set()


@pytest.mark.parametrize(("seconds", "counts"), [("600", "2 programs passed"), ("-1", "2 were not started")])
def test_the_long_mode_ends_with_counts(seconds, counts, capsys):
    assert fuzz.main(["--count", "2", "--backend", "reference", "--jobs", "0", "--seconds", seconds]) == 0
    assert counts in capsys.readouterr().out


def test_the_bits_of_a_computed_nan_need_not_be_reproducible():
    text = "kernel generated(x: f64[M, N]) -> (y: u8[M]) { y[m] = bitcast(f8e4m3(sum(x[m, n] for n)), u8) }"
    assert_agrees(text, 1, ["triton"], reproducible=True)
