"""Finds the rounds of Philox4x32, which the checker wrote out, and calls a helper that has them as a loop."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

from dslc.backends.outlining.routines import Call, Routine, replacing, steering
from dslc.backends.tidying import definitions_of, inliner, rewritten, without_unused
from dslc.check.random import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS
from dslc.dtypes import I32, I64, U32
from dslc.program.build import const, folded
from dslc.program.expr import Const, Expr, Op, rewriter, walk
from dslc.tile import ir, walking

# Its arguments are the counter's four words, two keys, the number of rounds, and which word of the result it gives.
# The first and third words come widened to an i64, and the keys are the low bits of one.
PHILOX = Routine("philox", (), (), const(0, I32), "Philox4x32", is_handwritten=True)

# All ten rounds, for a kernel with views. Its arguments are the seed, the counter, the stream and the word, each whole.
RANDOM_WORD = Routine("random_word", (), (), const(0, I32), "Philox4x32-10", is_handwritten=True)

_FEWEST_ROUNDS = 8  # constants may have folded the first


class _Half(NamedTuple):
    """Half a round: `mixed` is the upper word of `factor` times a multiplier, xor `word`, xor `key`."""

    factor: Expr
    product: Expr
    word: Expr
    key: Expr
    mixed: Expr


def with_philox(kernel: ir.Kernel) -> ir.Kernel:
    operands = [operand for step in walking.instructions(kernel.body) for operand in walking.operands(step)]
    nodes = list(walk(*operands))
    if not any(isinstance(node, Const) and node.value in PHILOX_MULTIPLIERS for node in nodes):
        return kernel
    definitions = {name: value for name, value in definitions_of(kernel).items() if name.dtype.kind == "int"}
    normal = rewriter(lambda node: normal(definitions[node]) if node in definitions else _normal(node))
    present = dict.fromkeys(map(normal, nodes))
    calls: dict[Expr, Call] = {}
    for first, second in product(*(list(_halves(present, multiplier)) for multiplier in PHILOX_MULTIPLIERS)):
        for word, call in _last_words(first, second, present).items():
            calls.setdefault(word, call)  # the earliest start has the most rounds

    def find(node: Expr) -> Expr | None:
        if node in definitions or (call := calls.get(normal(node))) is None:
            return None
        spelled = {normal(part): part for part in _behind(node, definitions)}
        *counter, key0, key1, rounds, word = (spelled.get(argument, argument) for argument in call.args)
        return PHILOX([*counter, _widened(key0), _widened(key1), rounds, word])

    kernel = rewritten(kernel, replacing(find, steering(kernel).__contains__))
    kernel = without_unused(rewritten(kernel, rewriter(_with_chosen_word)))
    if not kernel.views:
        return kernel
    lines = definitions_of(kernel)
    written_out = inliner({name: value for name, value in lines.items() if not name.dtype.is_float})
    return without_unused(rewritten(kernel, rewriter(partial(_as_in_the_source, lines, written_out))))


def _normal(node: Expr) -> Expr:
    """One spelling for what lowering and tidying spell in several ways."""
    match node:
        case Op(name="index_mul", args=args):
            return Op(node.dtype, "mul", args)
        case Op(name="sub", args=(value, Const(value=int(number)))) if node.dtype == I32:
            return _stepped(value, -number)
    return node


def _stepped(key: Expr, step: int) -> Expr:
    if isinstance(key, Const):
        return const(I32.convert(int(key.value) + step), I32)
    return Op(I32, "add", (key, const(I32.convert(step), I32)))


def _upper(wide: Expr) -> Expr:
    return Op(I32, "cast", (Op(I64, "shr", (wide, const(32, I64))),))


def _halves(nodes: Mapping[Expr, None], multiplier: int) -> Iterator[_Half]:
    def after(upper: Expr, word: Expr, key: Expr, mixed: Expr) -> Iterator[_Half]:
        match upper:
            case Op(args=(Op(args=(Op(name="mul", args=(factor, Const(value=number))) as wide, _)),)):
                if number == multiplier and wide.dtype == I64 and upper == _upper(wide):
                    yield _Half(factor, wide, word, key, mixed)

    for node in nodes:
        match node:
            case Op(name="xor", args=(Op(name="xor", args=(upper, word)), key)):
                yield from after(upper, word, key, node)
            case Op(name="xor", args=(upper, key)):
                yield from after(upper, const(0, I32), key, node)


def _last_words(first: _Half, second: _Half, present: Mapping[Expr, None]) -> dict[Expr, Call]:
    """If these are the halves of a round, plays the rounds after it for as long as the kernel has them."""
    words: list[Expr] = [
        second.mixed,
        Op(I32, "cast", (second.product,)),
        first.mixed,
        Op(I32, "cast", (first.product,)),
    ]
    keys, rounds = [second.key, first.key], 1
    while rounds < PHILOX_ROUNDS:
        keys = list(map(_stepped, keys, PHILOX_KEY_STEPS))
        factors = (Op(I64, "and", (Op(I64, "cast", (word,)), const(U32.largest, I64))) for word in words[::2])
        low, high = (Op(I64, "mul", (f, const(m, I64))) for f, m in zip(factors, PHILOX_MULTIPLIERS, strict=True))
        following: list[Expr] = [
            word
            for wide, other, key in ((high, words[1], keys[0]), (low, words[3], keys[1]))
            for word in (Op(I32, "xor", (Op(I32, "xor", (_upper(wide), other)), key)), Op(I32, "cast", (wide,)))
        ]
        if not any(word in present for word in following):
            break
        words, rounds = following, rounds + 1
    start = [first.factor, second.word, second.factor, first.word, second.key, first.key, const(rounds, I32)]
    return {word: PHILOX([*start, const(at, I32)]) for at, word in enumerate(words) if rounds >= _FEWEST_ROUNDS}


def _behind(root: Expr, definitions: Mapping[Expr, Expr]) -> list[Expr]:
    """All that a value is made of, and so is in reach of it. Names come last."""
    found, pending = dict[Expr, None](), [root]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += [definitions[node]] if node in definitions else node.children
    return sorted(found, key=definitions.__contains__)


def _widened(key: Expr) -> Expr:
    match key:
        case Op(name="cast", args=(wide,)) if wide.dtype == I64:
            return wide
        case Const(value=number):
            return const(number, I64)
    return Op(I64, "cast", (key,))


def _with_chosen_word(node: Expr) -> Expr:
    """A choice between two words of one result takes one call."""
    match node:
        case Op(name="where", args=(test, Call() as first, Call() as second)):
            if first.routine == second.routine == PHILOX and first.args[:-1] == second.args[:-1]:
                word = Op(I32, "where", (test, first.args[-1], second.args[-1]))
                return replace(first, args=(*first.args[:-1], word))
    return node


def _as_in_the_source(definitions: Mapping[Expr, Expr], written_out: Callable[[Expr], Expr], node: Expr) -> Expr:
    """Undoes what the checker made of a call's arguments. No compiler takes its result for a choice, to be sealed."""
    match node:
        case Call(args=(c0, c1, c2, c3, key0, key1, rounds, word)) if rounds == const(PHILOX_ROUNDS, I32):
            wholes = [_joined(*map(written_out, pair)) for pair in ((key0, key1), (c0, c1), (c2, c3))]
            if node.routine == PHILOX and None not in wholes:
                spelled = {written_out(part): part for part in _behind(node, definitions)}
                arguments = [*filter(None, wholes), _chosen_word(written_out(word))]
                return RANDOM_WORD([spelled.get(argument, argument) for argument in arguments])
        case Op(name="seal", args=(Op(name="and", args=(Op(name="shr", args=(bits, Const())), Const())) as field,)):
            if isinstance(call := definitions.get(bits, bits), Call) and call.routine in (PHILOX, RANDOM_WORD):
                return field
    return node


def _joined(low: Expr, high: Expr) -> Expr | None:
    """The integer that has these halves, if `high` is a shift of it."""
    match _low_half(high):
        case Op(name="shr", args=(whole, Const(value=count))) if count == min(whole.dtype.bits - 1, I32.bits):
            return whole if _low_half(whole) == _low_half(low) else None
    return None


def _low_half(value: Expr) -> Expr:
    """Without the steps that leave its low 32 bits as they are."""
    match value:
        case Op(name="cast", args=(inner,)) if {value.dtype, inner.dtype} == {I32, I64}:
            return _low_half(inner)
        case Op(name="and", args=(inner, Const(value=U32.largest))):
            return _low_half(inner)
    return value


def _chosen_word(word: Expr) -> Expr:
    """A remainder by 4 that only chooses among the numbers up to 3 is itself the choice."""

    def unsealed(node: Expr) -> Expr:
        return node.args[0] if isinstance(node, Op) and node.name == "seal" else folded(node)

    for rest in reversed(list(walk(word))):
        match _low_half(rest):
            case Op(name="mod", args=(_, Const(value=4))) | Op(name="and", args=(_, Const(value=3))):
                if all(rewriter(unsealed, {rest: const(at, rest.dtype)})(word) == const(at, I32) for at in range(4)):
                    return rest
    return word
