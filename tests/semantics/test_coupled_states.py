"""Loops whose states feed each other, and are read by an index. No state is kept twice."""

import pytest
import torch
from plan.planning import planned

import dslc
from dslc.dtypes import I32
from dslc.lower import lower
from dslc.lower.names import Naming
from dslc.lower.twins import without_twins
from dslc.program.build import const, op
from dslc.program.expr import Scan
from dslc.program.ir import nodes_in
from dslc.tile.ir import Carried, Let, Loop, Value
from dslc.tile.walking import instructions
from semantics.test_loops import assert_all_close, gradients, normal

HEADER = "kernel k(x: f32[M, N], w: f32[4, 4], u: f32[4])"
DENSE = f"""{HEADER} -> (y: f32[M, N]) {{
    h: f32[M, 4]
    for t in 0..N {{
        h[m, k] = tanh(sum(w[k, j] * h[m, j] for j) + u[k] * x[m, t])
        y[m, t] = sum(h[m, j] for j)
    }}
}}"""
GATED = f"""{HEADER} -> (y: f32[M, N, 4]) {{
    h: f32[M, 4]
    for t in 0..N {{
        z[m, k] = sigmoid(sum(w[k, j] * h[m, j] for j) + u[k] * x[m, t])
        h[m, k] = (1 - z[m, k]) * h[m, k] + z[m, k] * x[m, t]
        y[m, t, k] = h.fill(2)[m, k + 1] - h[m, k]
    }}
}}"""
# Each state needs only the first and itself, so each of the sum's terms has a recurrence of its own.
LED = f"""{HEADER} -> (y: f32[M, N]) {{
    h: f32[M, 4]
    for t in 0..N {{
        h[m, k] = tanh(u[k] * h[m, k] + w[k, 0] * h[m, 0] * h[m, 0] + x[m, t])
        y[m, t] = sum(h[m, j] for j)
    }}
}}"""
# Two states that start alike and take the same step, each from a third that does not.
ALMOST_TWINS = f"""{HEADER} -> (y: f32[M, N]) {{
    a: f32[M]; b: f32[M]; c: f32[M]; d: f32[M]
    for t in 0..N {{
        y[m, t] = a[m] - 2 * b[m]
        a[m] = tanh(c[m] + a[m]); b[m] = tanh(d[m] + b[m])
        c[m] = u[0] * x[m, t]; d[m] = w[0, 0] * x[m, t]
    }}
}}"""


def walked(step, result):
    def loop(x, w, u):
        h, steps = x.new_zeros(len(x), 4), []
        for each in x[:, :, None].unbind(1):
            steps.append(result(h := step(h, each, w, u)))
        return torch.stack(steps, 1)

    return loop


def almost_twins(x, w, u):
    a = b = c = d = torch.zeros_like(x[:, 0])
    steps = []
    for each in x.unbind(1):
        steps.append(a - 2 * b)
        a, b, c, d = torch.tanh(c + a), torch.tanh(d + b), u[0] * each, w[0, 0] * each
    return torch.stack(steps, 1)


LOOPS = {
    "dense": (DENSE, walked(lambda h, x, w, u: torch.tanh(h @ w.T + u * x), lambda h: h.sum(1))),
    "gated": (
        GATED,
        walked(
            lambda h, x, w, u: torch.lerp(h, x, torch.sigmoid(h @ w.T + u * x)),
            lambda h: torch.nn.functional.pad(h[:, 1:], (0, 1), value=2.0) - h,
        ),
    ),
    "led": (LED, walked(lambda h, x, w, u: torch.tanh(u * h + w[:, 0] * h[:, :1] ** 2 + x), lambda h: h.sum(1))),
    "almost twins": (ALMOST_TWINS, almost_twins),
}
each_loop = pytest.mark.parametrize(("text", "loop"), LOOPS.values(), ids=LOOPS)


def arguments():
    return normal(5, 11), normal(4, 4, seed=1) / 2, normal(4, seed=2) / 2


@each_loop
def test_coupled_states_give_what_the_loop_does(build, text, loop):
    assert_all_close([build(text)(*arguments())], [loop(*arguments())])


@each_loop
def test_gradients_of_coupled_states(text, loop):
    assert_all_close(gradients(dslc.compile(text), *arguments()), gradients(loop, *arguments()))


def test_an_index_picks_among_states_that_are_all_kept_anyway():
    program = dslc.compile(DENSE).definition.program({})
    scans = [node for node in nodes_in(*program.statements) if isinstance(node, Scan)]
    assert {index.name for scan in scans for index in scan.free} == {"m", "t"}


def test_copies_of_a_recurrence_share_what_they_carry(backend):
    """Triton would take minutes, or for ever, to find that they are equal."""
    [launch] = lower(planned(LED, {"M": 16384, "N": 4096}, backend)).launches
    [loop] = (step for step in instructions(launch.kernel.body) if isinstance(step, Loop))
    labels = [each.label for each in loop.carried]
    assert (labels.count("h_carry"), labels.count("started")) == (4, 1)


def test_values_stay_apart_if_they_differ_only_after_several_passes():
    """Three delay lines start at 0. The first two are fed the same."""
    lines = [[Value(I32, f"{line}{place}") for place in range(3)] for line in "abc"]
    carried = (
        Carried(value, const(0, I32), update)
        for line, fed in zip(lines, (1, 1, 2), strict=True)
        for value, update in zip(line, [*line[1:], const(fed, I32)], strict=True)
    )
    loop = Loop(Value(I32, "t"), const(0, I32), const(9, I32), const(1, I32), tuple(carried), ())
    loop, after = without_twins((loop, Let(Value(I32, "y"), op("add", lines[1][0], lines[2][0]))), Naming())
    assert [each.value for each in loop.carried] == lines[0] + lines[2]
    assert after.value.args == (lines[0][0], lines[2][0])


# As it was printed when each value of `k` had a recurrence of its own.
OLDER_SCHEDULE = """[k.choices]
"sum of 4" = "copies"
"roll y along k" = "no"

[[k.launch]]
statements = ["y_loop", "y_loop2", "y_loop3", "y_loop4", "y_loop5", "y_loop6", "y_loop7", "y_loop8", "y_loop9", "y"]
grid = ["m"]
flatten = false
copies = {}
tables = false
loads_ahead = true
tiles.k = { registers = 1, threads = 4, vector = 1 }
tiles.t = { registers = 1, threads = 1, vector = 1 }
tiles.m = { registers = 1, threads = 4, vector = 1 }
"""


def test_a_schedule_that_names_the_copies_still_pins(build, backend):
    text, loop = LOOPS["gated"]
    assert_all_close([build(text, schedule=OLDER_SCHEDULE)(*arguments())], [loop(*arguments())])
    assert OLDER_SCHEDULE in dslc.compile(text, backend=backend, schedule=OLDER_SCHEDULE).emit("schedule")


def test_a_schedule_that_fits_neither_form_is_told_of_the_present_one():
    with pytest.raises(dslc.ArgumentError, match="no statement") as refusal:
        dslc.compile(GATED, schedule=OLDER_SCHEDULE.replace("y_loop9", "z")).emit("plan")
    assert "y_loop9" not in str(refusal.value)
