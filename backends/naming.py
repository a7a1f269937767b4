"""Names for the values that the source does not name. Lowering only joins a first operand to a last operation."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from dslc.backends.tidying import rewritten, rounded_up, with_bodies
from dslc.dtypes import I32
from dslc.lower.names import Names, names_in
from dslc.program.expr import Const, Expr, Op, rewriter, walk
from dslc.tile import ir, walking

_WORDS = {"add": "plus", "sub": "minus", "mul": "times", "div": "over", "floordiv": "over", "mod": "mod"}
_WORDS |= {"lt": "below", "le": "up_to", "gt": "above", "ge": "from", "eq": "is", "ne": "is_not"}
_LONGEST = 24  # characters of a name that spells a formula
_LONG_LINE = 6  # operations, of which the last says little


def with_telling_names(kernel: ir.Kernel) -> ir.Kernel:
    """A value is called after the tensor that it goes to, its formula, or the one line that it is a part of."""
    steps, names = list(walking.instructions(kernel.body)), Names(names_in(kernel))
    lets = [step for step in steps if isinstance(step, ir.Let) and not step.label]
    readers: dict[Expr, list[ir.Instruction]] = defaultdict(list)
    for step in steps:
        for node in walk(*walking.operands(step)):
            readers[node].append(step)
    wishes: dict[Expr, str] = {}
    for let in reversed(lets):
        own = readers[let.result]
        wish = _after_store(let, own) or _formula(let.value) * let.is_anonymous
        if not wish and let.is_anonymous and sum(isinstance(node, Op) for node in walk(let.value)) >= _LONG_LINE:
            wish = _as_part(own, wishes)
        if wish:
            wishes[let.result] = wish
    renamed = {
        let.result: replace(let.result, name=names.new(wishes[let.result]))
        for let in lets
        if wishes.get(let.result, let.result.name) != let.result.name
    }

    def defining(step: ir.Instruction) -> ir.Instruction:
        return replace(step, result=renamed.get(step.result, step.result)) if isinstance(step, ir.Let) else step

    kernel = rewritten(kernel, rewriter(lambda node: node, dict[Expr, Expr](renamed.items())))
    return with_bodies(kernel, lambda body: map(defining, body))


def _tensor(store: ir.Store) -> str:
    return store.access.buffer.name.removesuffix("_ptr")


def _unconverted(value: Expr) -> Expr:
    return _unconverted(value.args[0]) if isinstance(value, Op) and value.name in ("cast", "seal") else value


def _after_store(let: ir.Let, readers: list[ir.Instruction]) -> str:
    """Also one that is rounded for a store and used again, which has the name of its first operand."""
    result = let.result
    for store in (step for step in readers if isinstance(step, ir.Store)):
        if store.value == result and result.dtype.is_float and result.dtype.size < I32.size:
            return f"{_tensor(store)}_{result.dtype}"
        if let.is_anonymous and _unconverted(store.value) == result:
            return f"{_tensor(store)}_new"
    return ""


def _formula(value: Expr) -> str:
    if dividend := rounded_up(value):
        return (name := _term(dividend)) and f"{name}_tiles"
    match value:
        case Op(name="where", args=(_, ir.Value(name=name), Const())):
            return f"{name}_masked"
        case Op(name="min", args=(Op(name="max", args=(inner, _)), _)):
            return (name := _term(inner)) and f"{name}_clamped"
        case Op(name=name, args=(left, right)) if word := _WORDS.get(name.removeprefix("index_")):
            first, second = _term(left), _term(right)
            text = f"{'one' if first == '1' else first}_{word}_{second}"
            # A size's capital would not be told from an index's letter once the name is made safe for C.
            is_fit = first and second and text[0].isalpha() and second == second.lower() and len(text) <= _LONGEST
            return text if is_fit else f"{first}_ok" * (name == "lt" and first[:1].isalpha() and bool(second))
    return ""


def _term(value: Expr) -> str:
    match _unconverted(value):
        case ir.Value(name=name):
            return name
        case Const(value=number) if 0 <= number <= I32.largest and number == int(number):
            return str(int(number))
    return ""


def _as_part(readers: list[ir.Instruction], wishes: Mapping[Expr, str]) -> str:
    match readers:
        case [ir.Let(result, _, label)] if whole := label or wishes.get(result, ""):
            return f"{whole.removesuffix('_part').removesuffix('_new')}_part"
        case [ir.Store(access) as store] if access.buffer.space != "host":
            return f"{_tensor(store)}_part"
    return ""
