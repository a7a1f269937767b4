"""Bad programs give a CompileError or a sound Program, and nothing else. DSLC_FUZZ_ROUNDS makes the run longer."""

import os
import random
import re
from functools import partial

import pytest
from frontend.corpus import SOURCES, pieces

from dslc.check import read
from dslc.dtypes import DTYPES
from dslc.errors import CompileError
from dslc.operations import OPERATIONS, Typing
from dslc.program.expr import Op, Read, Var, free_in, walk

ROUNDS = int(os.environ.get("DSLC_FUZZ_ROUNDS", "100"))
VOCABULARY = sorted({piece for source in SOURCES for piece in pieces(source)})
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>", "<", "==", "and", "or"]
VALUES = ["0", "-1", "0.5", "1e400", "2**63", "0xffffffff", "true", "nan", "(1, 2)", "bool(2)", "sum(q for q in 0..3)"]
ODD = ["\0", "\ud800", "é", "²", "\u2212", "»", "¶", "{0}", "'", '"', "\\", ";", "@", "let", "\x0b", "\u2028"]

# ¤ stands for an expression, § for a statement, ± for an operator and ƒ for a function.
FRAME = """
fn f(a, b) = a ± b
kernel k[E = f16, G = 2, F = true](x: E[N], u: u8[N], n: i32, inout y: f32[N], o: i64[M] = none) {
    forall i { v = x[i]; § }
}"""
STATEMENTS = [
    *["y[i] = ¤", "y[¤] += ¤", "t[i] = ¤", "t[i] = u[i]; t[i] += ¤", "h: E[¤] = ¤", "w = ¤; y[i] = w", "require ¤"],
    *["if ¤ { § } else { § }", "if ¤ { w = ¤ } else { w = ¤ }; y[i] = w", "forall j in ¤..¤ { § }", "§; §"],
]
LEAVES = [*VALUES, *["i", "v", "n", "N", "G", "F", "u[i]", "x[i]", "y[i]", "1", "2", "(o is none)"] * 4]
EXPRESSIONS = [
    *["(¤ ± ¤)"] * 5,
    *["ƒ(¤)", "ƒ(¤)", "(not ¤)", "-¤", "~¤", "f(¤, ¤)", "max(¤, ¤)", "where(¤, ¤, ¤)", "bitcast(¤, E)", "x[¤]"],
    *["u.fill(¤)[¤]", "x.reflect[¤]", "where(o is none, ¤, o[¤])", "mean(¤ for j in 0..¤ if ¤)", "argmax(¤ for i)"],
    *["cumsum(¤, along=i, reset=¤)", "reduce(f, ¤ for j in 0..3, identity=¤)", "scan(f, ¤, along=i, identity=1)"],
]
FUNCTIONS = ["abs", "exp", "round", "isnan", "E", "i8", "bool", "f64"]


def scrambled(tokens, at, rng):
    """Seldom parses."""
    tokens[at : at + rng.randrange(3)] = rng.choices(rng.choice([VOCABULARY, ODD, tokens]), k=rng.randrange(3))


def swapped(tokens, at, rng):
    """Mostly parses, and so reaches the checker."""
    token = tokens[at]
    if token in OPERATORS:
        tokens[at] = rng.choice(OPERATORS)
    elif token in ("=", "+="):
        tokens[at] = rng.choice(["=", "+=", "min="])
    elif token[0].isalnum() and token not in ("kernel", "fn", "forall", "for", "in", "if", "else"):
        names = [word for word in rng.choice([tokens, tokens, VOCABULARY]) if word.isidentifier()]
        tokens[at] = rng.choice(names if tokens[at + 1] in ("(", "[", ":") else rng.choice([names, VALUES]))


def specialise(kernel, rng):
    choices = {"dtype": DTYPES, "int": [-1, 0, 1, 4, 128, 2**62], "bool": [False, True]}
    constants = {constant.name: rng.choice(choices[constant.kind]) for constant in kernel.signature.constants}
    absent = [parameter.name for parameter in kernel.signature.parameters if parameter.optional and rng.random() < 0.5]
    return kernel.program(constants, frozenset(absent))


def damaged(damage, rng):
    tokens = pieces(rng.choice(SOURCES))
    for _ in range(rng.randint(1, 3)):
        damage(tokens, rng.randrange(len(tokens) - 1), rng)
    return " ".join(tokens)


def invented(rng):
    """Parses, but pays no heed to types and scopes."""

    def expand(text, depth):
        def hole(found):
            forms = STATEMENTS if found[0] == "§" else LEAVES if rng.random() * 3 > depth else EXPRESSIONS
            return expand(rng.choice(forms if depth > 0 or found[0] != "§" else forms[:3]), depth - 1)

        return re.sub("[§¤]", hole, text.replace("±", rng.choice(OPERATORS)).replace("ƒ", rng.choice(FUNCTIONS)))

    return expand(FRAME, 3)


def check_well_formed(program):
    known = {*program.sizes, *(parameter for parameter in program.parameters if isinstance(parameter, Var))}
    tensors = {*program.interface, *program.temporaries}
    for statement in program.statements:
        dtype = statement.tensor.dtype
        assert statement.value.dtype == (dtype.widened if statement.accumulate else dtype)
        assert statement.tensor in tensors
        assert free_in(statement.expressions) == set(statement.axes)
        for node in walk(*statement.expressions, *statement.tensor.shape):
            assert not isinstance(node, Var) or node in known
            assert not isinstance(node, Read) or (node.tensor in tensors and node.fill.dtype == node.dtype)
            if isinstance(node, Op) and OPERATIONS[node.name].typing not in (Typing.CONVERSION, Typing.SHIFT):
                assert len({arg.dtype for arg in node.args[node.name == "where" :]}) == 1


@pytest.mark.parametrize(
    ("make", "rounds"),
    [(partial(damaged, scrambled), ROUNDS), (partial(damaged, swapped), ROUNDS // 2), (invented, ROUNDS * 2)],
    ids=["scrambled", "swapped", "invented"],
)
def test_only_compile_errors(make, rounds):
    refused = 0
    for seed in range(rounds):
        rng = random.Random(seed)
        source = make(rng)
        try:
            for kernel in read(source, "fuzz.k").kernels.values():
                check_well_formed(specialise(kernel, rng))
        except CompileError as error:
            refused += 1
            for diagnostic in error.diagnostics:
                assert 1 <= diagnostic.span.column <= len(diagnostic.span.text) + 1, source
                assert diagnostic.message.isprintable(), source
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source!r}")
            raise
    assert 0 < refused < rounds
