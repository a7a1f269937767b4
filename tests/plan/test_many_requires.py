"""The work of compiling, counted in function calls, is linear in the number of chained `require`s."""

import cProfile

import pytest

import dslc


def scalars(link):
    def source(count):
        parameters = ", ".join(f"a{n}: i64" for n in range(count + 1))
        rules = "\n".join(f"require {link.format(n, n + 1)}" for n in range(count))
        return f"kernel f(x: f32[N], {parameters}) -> (y: f32[N]) {{\n{rules}\nrequire a{count} <= N\ny[i] = x[a0] }}"

    return source


def sizes(count):
    parameters = ", ".join(f"x{n}: f32[N{n}]" for n in range(count + 1))
    rules = "\n".join(f"require N{n} < N{n + 1}" for n in range(count))
    return f"kernel f({parameters}) -> (y: f32[N0]) {{\n{rules}\ny[i in 0..N0] = x{count}[i] }}"


def named_values(count):
    rules = "\n".join(f"a{n + 1} = max(a{n} - 1, {n % 2})\nrequire a{n + 1} < 9000000000" for n in range(count))
    return f"kernel f(x: f32[N]) -> (y: f32[N]) {{\na0 = N\n{rules}\ny[i] = x[i] }}"


CHAINS = {
    "less": scalars("a{0} < a{1}"),
    "equal": scalars("a{0} == a{1}"),
    "successor": scalars("a{1} == a{0} + 1"),
    "sizes": sizes,
    "named values": named_values,
}


def calls_to_compile(source):
    with cProfile.Profile() as profile:
        dslc.compile(source).emit("source")
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("chain", CHAINS)
def test_each_further_require_costs_the_same(chain):
    calls_to_compile(CHAINS[chain](2))  # imports, and fills caches
    few, more, most = (calls_to_compile(CHAINS[chain](count)) for count in (30, 60, 120))
    assert most - more < 2.4 * (more - few)  # 2 if linear, and 4 if quadratic
