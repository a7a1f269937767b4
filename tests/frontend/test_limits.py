"""Past a limit comes a refusal that names it. Large programs below the limits check."""

import pytest

from dslc.check import read
from dslc.errors import CompileError
from dslc.program.expr import walk
from dslc.syntax import limits


def kernel(body, functions=""):
    return f"{functions}\nkernel k(x: f32[N]) -> (y: f32[N]) {{\n{body}\n}}"


def chain(count, step="v{0} * v{0} + 1"):
    steps = "\n".join(f"v{n + 1} = {step.format(n)}" for n in range(count))
    return kernel(f"forall i {{\nv0 = x[i]\n{steps}\ny[i] = v{count}\n}}")


def calls(count, body):
    functions = "\n".join(f"fn f{n + 1}(v) = {body.format(n)}" for n in range(count))
    return kernel(f"y[i] = f{count}(x[i])", f"fn f0(v) = v + 1\n{functions}")


TOO_LARGE = {
    "file": "#" * (limits.FILE_BYTES + 1),
    "brackets": kernel("y[i] = " + "(" * 100_000 + "1" + ")" * 100_000),
    "blocks": kernel("if N > 0 {\n" * 1000 + "}\n" * 1000),
    "statement": kernel("y[i] = max(" + "1, " * limits.STATEMENT_TOKENS + ")"),
    "operators": kernel("y[i] = " + "-" * (limits.TREE_DEPTH + 1) + "1"),
    "chain": chain(limits.VALUE_DEPTH // 20 + 1, "-" * 20 + "v{0}"),
    "inlining": calls(40, "f{0}(f{0}(v)) + f{0}(-v)"),
    "digits": kernel("y[i] = " + "9" * 5000),
    "power": kernel("y[i] = 10 ** 10 ** 10"),
    "shift": kernel("y[i] = 1 << (1 << 60)"),
    "squares": kernel("v0 = 3\n" + "\n".join(f"v{n + 1} = v{n} * v{n}" for n in range(60)) + "\ny[i] = v60"),
}
LARGE = {
    "brackets": kernel("y[i] = " + "abs(" * 150 + "x[i]" + ")" * 150),
    "operators": kernel("y[i] = x[i]" + " + 1" * 1500),
    "chain": chain(200),
    "shared calls": calls(100, "f{0}(v) * f{0}(v)"),
    "arms": kernel(
        "forall i {\n" + "".join(f"if i == {n} {{ v = {n} }} else " for n in range(100)) + "{ v = 0 }\ny[i] = v }"
    ),
    "exponent": kernel("y[i] = i ** (2 ** 62 + 1)"),
}


@pytest.mark.parametrize("what", TOO_LARGE)
def test_refused(what):
    with pytest.raises(CompileError, match="the limit of") as raised:
        read(TOO_LARGE[what], "k.k")
    assert len(raised.value.diagnostics) == 1


@pytest.mark.parametrize("what", LARGE)
def test_the_program_grows_with_its_source(what):
    (statement,) = read(LARGE[what], "k.k").kernels["k"].program({}).statements
    nodes = len(list(walk(statement.value)))
    assert 50 < nodes < 2 * len(LARGE[what])


@pytest.mark.parametrize("line", ["y[i] = $", "y[i] = nothing"])
def test_a_report_has_an_end(line):
    with pytest.raises(CompileError) as raised:
        read(kernel(f"{line}\n" * 100), "k.k")
    assert len(raised.value.diagnostics) == limits.ERRORS
