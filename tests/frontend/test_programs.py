"""The Programs and Signatures that the checker makes."""

import pickle

import pytest
import torch
from shipped import EXAMPLES

from dslc.check import read
from dslc.dtypes import BF16, F32, I32
from dslc.errors import CompileError
from dslc.program.build import evaluate, unnamed
from dslc.program.expr import FALSE, TRUE, Read, Reduce, Scan, walk
from dslc.program.signature import LEADING
from dslc.program.text import show, show_program
from dslc.runtime import Kernel

VECTOR = "(x: f32[N]) -> (y: f32[N])"


def definition(header, body, functions=""):
    return read(f"{functions}\nkernel k{header} {{\n{body}\n}}", "k.k").kernels["k"]


def program(header, body, functions="", absent=(), **constants):
    return definition(header, body, functions).program(constants, frozenset(absent))


def nodes(kind, made):
    return [node for s in made.statements for node in walk(*s.expressions) if isinstance(node, kind)]


def ranges(statement):
    return [f"{axis.name} in {show(axis.start)}..{show(axis.stop)}" for axis in statement.axes]


@pytest.mark.parametrize("path", EXAMPLES.values(), ids=lambda path: path.stem)
def test_examples_check_without_warnings(path):
    module = read(path.read_bytes(), str(path))
    assert module.kernels
    assert module.warnings == ()


@pytest.mark.parametrize(
    ("header", "body", "expected"),
    [
        ("(x: f32[M]) -> (y: f32[N])", "y[i] = x[i]; require M == N", ["i in 0..N"]),
        ("(x: f32[M]) -> (y: f32[N])", "y[i] = x.clamp[i]", ["i in 0..N"]),
        ("(x: f32[M], z: f32[N]) -> (y: f32[])", "t[i] = x.wrap[i]; forall j { y += z.wrap[j] + t[j] }", ["j in 0..M"]),
        ("(x: f32[M]) -> (y: f32[N])", "forall i { y[i] = sum(x[i] for i) }", ["i in 0..N"]),
        ("(x: f32[N + N]) -> (y: f32[2 * N])", "y[i] = x[i]", ["i in 0..2 * N"]),
        ("(x: f32[N]) -> (y: f32[2 * N])", "y[2 * i + 1] = x[i]", ["i in 0..N"]),
        ("(k: i64[M]) -> (y: f32[N])", "y[k[i]] += 1", ["i in 0..M"]),
        (VECTOR, "forall i { t[j] = x[j]; y[0] += t[i] }", ["i in 0..N"]),
        ("() -> (y: f32[N, N])", "y[j in 0..=i, i] = 1", ["i in 0..N", "j in 0..i + 1"]),
        ("() -> (y: f32[N])", "y[pi] = 1", ["pi in 0..N"]),
    ],
)
def test_ranges(header, body, expected):
    assert ranges(program(header, body).statements[-1]) == expected


def test_a_temporary_over_an_empty_range_has_size_0():
    made = program(VECTOR, "d[i in 0..N - 1] = x[i + 1] - x[i]; e[j] = d[j]; y[0] = sum(e[j] for j)")
    assert [[evaluate(t.shape[0], {"N": n}) for t in made.temporaries] for n in (0, 5)] == [[0, 0], [4, 4]]


def test_a_named_value_keeps_its_version():
    made = program("(inout x: f32[N])", "forall i { old = x[i]; x[i] = 0; x[i] = x[i] + old }")
    assert [unnamed(term).version for term in made.statements[1].value.args] == [1, 0]


@pytest.mark.parametrize(
    "value",
    [
        "where(i > 0, x[i - 1], 0)",
        "where(i <= 0, 0, x[i - 1])",
        "i > 0 and x[i - 1] > 0",
        "i <= 0 or x[i - 1] > 0",
        "i > 0 < x[i - 1]",
        "sum(x[i - 1] for j in 0..2 if i > 0)",
    ],
)
def test_a_read_knows_the_condition_that_it_is_written_under(value):
    (only,) = nodes(Read, program(VECTOR, f"y[i] = {value}"))
    assert show(only.guard) == "i > 0"


def test_arguments_are_read_at_the_call():
    (only,) = nodes(Read, program(VECTOR, "y[i] = pick(i > 0, x[i])", "fn pick(c, v) = where(c, v, 0)"))
    assert only.guard == TRUE


def test_a_value_from_every_arm():
    body = "forall i { if i < 1 { v = 1 } else if i < 2 { v = 2.5 }\n else { v = 3 }\n y[i] = v }"
    value = unnamed(program(VECTOR, body).statements[0].value)
    assert show(value) == "where(i < 1, 1.0, where(i < 2, 2.5, 3.0))"


def test_code_that_is_left_out_need_not_suit_the_parameters():
    header = "[E = f32, WIDE = true](x: E[N]) -> (y: i32[N])"
    kernel = definition(header, "if WIDE { y[i] = bitcast(x[i], i32) } else { y[i] = bitcast(x[i], i16) }")
    assert len(kernel.program({"E": BF16, "WIDE": False}).statements) == 1
    with pytest.raises(CompileError, match="keeps the width"):
        kernel.program({"E": BF16, "WIDE": True})


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = x[i]; if bias is not none { y[i] += sum(bias[k] for k) }",
        "y[i] = x[i] + where(bias is none, 0, bias[0])",
        "y[i] = x[i] + (bias is not none and bias[0] > 0)",
        "y[i] = x[i] + sum(bias[k] for k in 0..1 if bias is not none)",
        "forall i { if bias is none { v = x[i] } else { v = x[i] + bias[0] }\n y[i] = v }",
    ],
)
def test_an_absent_tensor_leaves_no_trace(body):
    kernel = definition("(x: f32[N], bias: f32[K] = none) -> (y: f32[N])", body)
    full, without = kernel.program({}), kernel.program({}, frozenset(["bias"]))
    assert {node.tensor.name for node in nodes(Read, full)} == {"x", "bias"}
    assert {node.tensor.name for node in nodes(Read, without)} == {"x"}
    assert [[part.name for part in group] for group in (without.parameters, without.sizes)] == [["x"], ["N"]]


def test_leading_dimensions_are_one():
    body = "top[...] = max(x[..., n] for n); y[n] = sum(x[..., n] / top[...] for ...)"
    made = program("(x: f32[..., N]) -> (y: f32[N])", body)
    assert made.temporaries[0].shape == (LEADING,)
    assert LEADING in made.sizes


def test_a_combiners_types_grow_until_they_agree():
    merge = "fn merge((n1, m1), (n2, m2)) { n = n1 + n2\n n, (n1 * m1 + n2 * m2) / max(n, 1) }"
    body = "n, m = reduce(merge, (1, x[i]) for i, identity=(0, 0)); y = m"
    (node,) = nodes(Reduce, program("(x: i32[N]) -> (y: f32[])", body, merge))
    assert [value.dtype.name for value in (*node.values, *node.how.identity)] == ["i64", "f32"] * 2
    assert node.item == 1


def test_scan_options():
    body = "y[t] = scan(both, x[t] > 0, along=t, identity=true, reverse=true, exclusive=true, reset=t % 4 == 0)"
    (node,) = nodes(Scan, program(VECTOR, body, "fn both(a, b) = a and b"))
    assert (node.dtype.name, node.reverse, node.exclusive, show(node.reset)) == ("bool", True, True, "t % 4 == 0")


def test_a_require_under_a_condition_is_an_implication():
    (needed,) = program(VECTOR, 'if N > 4 { require N % 2 == 0, "it\'s # even" }; y[i] = x[i]').requirements
    assert [evaluate(needed.condition, {"N": n}) for n in (3, 5, 6)] == [True, False, True]
    assert needed.message == "it's # even"


def test_defaults_may_break_a_require():
    kernel = definition(f"[P = -1]{VECTOR}", 'require P >= 0, "no roots"; y[i] = i ** P')
    assert kernel.program({"P": 2}).requirements == ()
    with pytest.raises(CompileError, match="no roots"):
        kernel.program({"P": -1})


def test_parameters_without_defaults():
    header = "[E, I, G, P, BACK, Out = E, H = G // 2](x: E[G], at: I[256]) -> (y: Out[G])"
    kernel = definition(header, "y[i] = cumsum(exp(x[at[i]]) * i ** P, along=i, reverse=BACK)")
    constants = kernel.signature.constants
    assert [constant.kind for constant in constants] == ["dtype", "dtype", "int", "int", "bool", "dtype", "int"]
    assert (constants[5].default, evaluate(constants[6].default, {"G": 6})) == ("E", 3)
    right = {"E": F32, "I": I32, "G": 256, "P": 3, "BACK": True, "Out": BF16, "H": 1}
    assert kernel.program(right) is kernel.program(dict(right))
    for wrong, message in [({"G": 8}, "may differ"), ({"I": F32}, "must be an integer"), ({"E": 3}, "must be a dtype")]:
        with pytest.raises(CompileError, match=message):
            kernel.program(right | wrong)


def test_a_dimension_may_be_a_compile_time_power():
    kernel = definition("[L = 3](x: f32[2 ** L], w: f32[3 ** L]) -> (y: f32[2 ** L])", "y[i] = x[i] * w[0]")
    assert [evaluate(parameter.shape[0], {"L": 5}) for parameter in kernel.signature.parameters] == [32, 243]
    assert [tensor.shape[0].value for tensor in kernel.program({"L": 4}).parameters] == [16, 81]


def test_a_literal_that_a_compile_time_if_picks_stays_a_literal():
    made = program("[F = true]() -> (y: f64[])", "if F { v = 0.1 } else { v = 0.2 }; y = v", F=False)
    assert made.statements[0].value.value == 0.2


def test_signature():
    source = "# Not this.\n\n# Scales.\n#   Twice.\nkernel k(\n  x: f32[n],  # in\n  n: i32,\n  s: f32 = -1 / 4,\n) {}"
    signature = read(source, "k.k").kernels["k"].signature
    assert (signature.doc, signature.text) == ("Scales.\n  Twice.", "kernel k(x: f32[n], n: i32, s: f32 = -1 / 4)")
    assert (signature.sizes, signature.parameters[2].default) == ((), -0.25)


def test_every_name_that_is_not_reserved_is_the_users():
    header = "(sin: f32[N], mean: f32[N], lambda: f32, f16: f32) -> (max: f32[N])"
    body = "half = sin(lambda); inf = f16(f16); max[i] = exp(sin[i]); max[i] max= mean(mean[j] for j) + half + inf"
    first, second = program(header, body, "fn exp(v) = v + 1").statements
    assert (show(first.value), second.accumulate) == ("sin[i] + 1.0", "max")


@pytest.mark.parametrize(
    ("store", "warns"),
    [
        ("h[t in 1..N] = h[t - 1] + x[t]", True),
        ("h[t] = 0.5 * h.fill(0)[t + 1] + x[t]", True),
        ("forall t in 1..N { last = h[t - 1]; h[t] = max(last, h[t]) }", True),
        ("h[t] = h.clamp[t - 1]", False),
        ("h[t] = h.clamp[t - 1] + h.clamp[t + 1]", False),
        ("h[t] = h[t] + x[t]", False),
        ("forall t in 1..N { if t % 2 == 1 { h[t] = max(h[t], h[t - 1]) } }", False),
        ("h[t in 0..4] = h[t + 4] * 2", False),
        ("forall t in 0..N // 2 { h[2 * t] = h[2 * t + 1] * 2 }", False),
    ],
)
def test_the_warning_for_a_recurrence(store, warns):
    warnings = read(f"kernel k(x: f32[N], inout h: f32[N]) {{ {store} }}", "k.k").warnings
    assert [(warning.severity, "linrec" in warning.hint) for warning in warnings] == [("warning", True)] * warns


@pytest.mark.parametrize(
    ("block", "warns"),
    [
        ("forall t { h[m] += x[m, t]; y[m, t] = h[m] }", True),
        ("forall m, t { h[m] max= x[m, t]; y[m, t] = h[m] / (t + 1) }", True),
        ("forall t { y[m, t] = h[m] + x[m, t]; h[m] += x[m, t] }", True),
        ("forall t { h[m] += x[m, t] - h[m] / 2 }", True),
        ("forall t { forall m { half = h[m] / 2; h[m] = half; y[m, t] = h[m] } }", True),
        ("forall step in 0..20 { h[m] = sqrt(h[m]) }", True),
        ("forall t { h[m] += x[m, t] }; y[m, t] = h[m]", False),
        ("forall m, t { h[m] += x[m, t]; y[m, t] = x[m, t] / h[m] }", False),
        ("forall m, t { e[m, t] = exp(x[m, t]); h[m] += e[m, t]; y[m, t] = exp(x[m, t]) / h[m] }", False),
        ("forall m, t { h[m] += x[m, t]; y[m, 0] = h[m] }", False),
        ("forall m, t { h[m] = 0; h[m] += x[m, t]; y[m, t] = h[m] }", False),
        ("forall m, t { h[m] = h[m] / 2; y[m, t] = x[m, t] * h[m] }", False),
        ("forall t { at = i32(x[0, t]); h[at] += 1; y[0, t] = h[at] }", False),
        ("forall t { y[m, t] = x[m, t]; if t == 0 { h[m] = h[m] + 1 } }", False),
        ("forall t in 0..T { forall m { if 4 * t <= m < 4 * t + 2 { h[m] = -h[m] } } }", False),
        ("forall m { for t in 0..T { h[m] += x[m, t]; y[m, t] = h[m] } }", False),
    ],
)
def test_the_warning_for_a_forall_that_was_meant_as_a_loop(block, warns):
    warnings = read(f"kernel k(x: f32[M, T], inout h: f32[M], inout y: f32[M, T]) {{ {block} }}", "k.k").warnings
    assert ["`for " in warning.hint for warning in warnings] == [True] * warns


@pytest.mark.parametrize(
    ("span", "warns"),
    [("N - 1..0", True), ("N - 1..=0", True), ("N..-1", True), ("1 - N..0", False), ("N - 4..2", False)],
)
def test_the_warning_for_a_loop_that_counts_down(span, warns):
    warnings = read(f"kernel k(x: f32[N], inout h: f32[]) {{ for t in {span} {{ h += x.clamp[t] }} }}", "k.k").warnings
    assert ["counts up" in warning.message for warning in warnings] == [True] * warns


@pytest.mark.parametrize("function", ["softmax", "log_softmax"])
def test_the_hint_for_a_softmax_holds_for_a_masked_row(function):
    header = "kernel k(x: f32[M, N]) -> (y: f32[M, N])"
    with pytest.raises(CompileError) as raised:
        read(f"{header} {{ y[m, n] = {function}(x[m, k] for k) }}", "k.k")
    statements = raised.value.diagnostics[0].hint.split("`")[1::2]
    kernel = Kernel(read(f"{header} {{ {'; '.join(statements)} }}", "k.k").kernels["k"])
    x = torch.tensor([[-1e9] * 4, [1.0, 2.0, -3.0, 0.0]])
    torch.testing.assert_close(kernel(x), getattr(torch, function)(x, 1))


def test_a_fill_never_faults():
    (only,) = nodes(Read, program(VECTOR, "y[i] = x.fill(2)[i + 1]"))
    assert (only.guard, only.fill.value) == (FALSE, 2)


def test_a_definition_pickles():
    kernel = definition(VECTOR, "y[i] = cumsum(x[i], along=i)")
    assert show_program(pickle.loads(pickle.dumps(kernel)).program({})) == show_program(kernel.program({}))


@pytest.mark.parametrize(("last", "warns"), [("+ b * t", True), ("- b", True), ("-r", False), ("b * t", False)])
def test_the_warning_for_a_line_that_was_meant_to_go_on(last, warns):
    warnings = read(f"fn blend(a, b, t) {{\nr = a * (1 - t)\n{last}\n}}", "k.k").warnings
    assert ["parentheses" in warning.hint for warning in warnings] == [True] * warns


def test_a_read_with_a_boundary_mode_gives_a_range_only_if_nothing_else_does():
    body = "t[m, n in 0..N + 2] = x.fill(0)[m, n - 1]\ny[k] = sum(t[m, n] * x.clamp[k, 0] for m, n)"
    padded, result = program("(x: f32[M, N]) -> (y: f32[K])", body).statements
    assert [show(axis.stop) for axis in (*padded.axes, *result.axes)] == ["M", "N + 2", "K"]
