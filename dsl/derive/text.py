"""Derived Programs as a `.k` file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dslc.derive.loop_text import loop_lines
from dslc.derive.polish import UNLESS_ZERO, UNLESS_ZERO_TEXT, polished
from dslc.derive.shapes import flattened
from dslc.derive.spelling import Speller, is_rounded, worth_naming
from dslc.derive.tape import Tape, element
from dslc.program.bounds import subscript_requirements
from dslc.program.build import conjuncts, const, op, unnamed
from dslc.program.combiners import first_item
from dslc.program.depth import deep_recursion
from dslc.program.expr import TRUE, Combiner, Expr, Index, Op, Read, Scan, Tensor, Var, free_in, rewriter, walk
from dslc.program.fresh import names_of
from dslc.program.ir import Program, Statement, nodes_in, reads_in
from dslc.program.prove import Facts
from dslc.program.recurrences import is_recurrence
from dslc.program.signature import LEADING
from dslc.program.steering import plain
from dslc.syntax.formatter import format_source

_SIGNS = {None: "=", "add": "+=", "max": "max=", "min": "min="}


@deep_recursion()
def print_kernels(kernels: Sequence[tuple[Program, str]]) -> str:
    """Each Program comes with the comment that goes above it."""
    programs = [_with_steps(polished(_with_snapshots(plain(program)))) for program, _ in kernels]
    if not all(map(_can_spell_leading, programs)):
        programs = [flattened(program)[0] for program in programs]
    functions: dict[Combiner, tuple[str, str]] = {}
    texts = [
        "\n".join([*(f"# {line}" for line in comment.splitlines()), *_Kernel(program, functions).lines()])
        for program, (_, comment) in zip(programs, kernels, strict=True)
    ]
    nodes = nodes_in(*(store for program in programs for store in program.statements))
    guard = [UNLESS_ZERO_TEXT] * any(isinstance(node, Op) and node.name == UNLESS_ZERO for node in nodes)
    return format_source("\n\n".join([*guard, *(text for _, text in functions.values()), *texts]) + "\n", "<derived>")


def _with_snapshots(program: Program) -> Program:
    """Text can only read a tensor as it is, so what is read after it was overwritten is copied first."""
    tape, current = Tape(program), Counter[Tensor]()
    stale = set()
    for store in program.statements:
        stale |= {(read.tensor, read.version) for read in reads_in(store) if read.version < current[read.tensor]}
        current[store.tensor] = store.version
    copies: dict[tuple[Tensor, int], Tensor] = {}

    def from_copy(node: Expr) -> Expr:
        copy = copies.get((node.tensor, node.version)) if isinstance(node, Read) else None
        return replace(node, tensor=copy, version=1) if copy and isinstance(node, Read) else node

    for store in program.statements:
        tape.origin, tensor = store, store.tensor
        if (before := (tensor, store.version - 1)) in stale:
            copy, axes = tape.temporary(f"{tensor.name}_before", tensor.dtype, tensor.shape), tape.axes_for(tensor)
            tape.store(copy, axes, axes, element(*before, axes))
            copies[before] = copy
        tape.add(store.map(rewriter(from_copy)))
    return tape.program(program)


def _with_steps(program: Program) -> Program:
    """Gives temporaries to the values that deserve names, as a person would."""
    tape = Tape(program)
    steps = worth_naming([each for store in program.statements for each in store.expressions])
    steps = {node: name for node, name in steps.items() if node.free and (node.dtype.kind != "int" or is_rounded(node))}
    tape.extract(program.statements, lambda node: node in steps or is_recurrence(node))
    return tape.program(program)


def _can_spell_leading(program: Program) -> bool:
    """There is one name for all indices over `...`. It subscripts nothing else, and has no other use."""
    accesses: list[Read | Statement] = [*reads_in(*program.statements), *program.statements]
    pairs = [pair for each in accesses for pair in zip(each.subscripts, each.tensor.shape, strict=True)]
    scopes = [node.free for node in nodes_in(*program.statements)] + [set(s.axes) for s in program.statements]
    used = {child for node in nodes_in(*program.statements) if isinstance(node, Op) for child in node.children}
    return (
        all((size == LEADING) == (isinstance(at, Index) and at.stop == LEADING) for at, size in pairs)
        and all(sum(axis.stop == LEADING for axis in scope) < 2 for scope in scopes)
        and LEADING not in used
    )


class _Kernel:
    def __init__(self, program: Program, functions: dict[Combiner, tuple[str, str]]) -> None:
        self._program, self._functions = program, functions
        self._facts = Facts(requirement.condition for requirement in program.requirements)
        self._stores = Counter(store.tensor for store in program.statements)
        self._declared, self._names = set(program.interface), names_of(program)

    def _speller(self) -> Speller:
        return Speller(self._facts, self._names, self._functions)

    def _declaration(self, entry: Tensor | Var) -> str:
        shape = f"[{', '.join(map(self._speller().text, entry.shape))}]" if isinstance(entry, Tensor) else ""
        return f"{entry.name}: {entry.dtype}{shape}"

    def lines(self) -> Iterator[str]:
        program = self._program
        in_shapes = set(walk(*(size for tensor in program.interface for size in tensor.shape)))
        parameters = [*program.parameters, *(size for size in program.sizes if size not in in_shapes)]
        listed = (", ".join(map(self._declaration, entries)) for entries in (parameters, program.outputs))
        yield f"kernel {program.name}({next(listed)}) -> ({next(listed)}) {{"
        implied = {requirement.condition for requirement in subscript_requirements(replace(program, requirements=()))}
        for condition in dict.fromkeys(each.condition for each in program.requirements):
            if condition not in implied and not Facts().holds(condition) and LEADING not in walk(condition):
                yield f"require {self._speller().text(condition)}"
        source = None
        loops = self._loops()
        for store in program.statements:
            if loops.get(store) == []:
                continue
            if source != (source := (store.span.line, " ".join(store.text.split()))):
                yield f"# line {source[0]}: {source[1]}"
            for tensor in (read.tensor for read in reads_in(store)):
                yield from self._declare(tensor)
            yield from self._loop(loops[store]) if store in loops else self._statement(store)
        yield "}"

    def _loops(self) -> dict[Statement, list[Statement]]:
        """The first store of a recurrence's items makes them all, and the others nothing."""
        firsts: dict[object, Statement] = {}
        loops: dict[Statement, list[Statement]] = {}
        for store in self._program.statements:
            if is_recurrence(node := unnamed(store.value)):
                key = first_item(node) if self._stores[store.tensor] == 1 else store
                loops[store] = []
                loops[firsts.setdefault(key, store)].append(store)
        return loops

    def _loop(self, stores: Sequence[Statement]) -> Iterator[str]:
        for store in stores:
            yield from self._declare(store.tensor)
        yield from loop_lines(stores, self._speller, self._names)

    def _declare(self, tensor: Tensor) -> Iterator[str]:
        if tensor not in self._declared:
            self._declared.add(tensor)
            yield self._declaration(tensor)

    def _defines(self, store: Statement) -> bool:
        """Whether the store alone says what its temporary is."""
        ranges = [(axis.start, axis.stop) for axis in store.axes]
        is_whole = store.subscripts == store.axes and ranges == [(const(0), size) for size in store.tensor.shape]
        is_only = self._stores[store.tensor] == 1 and not store.accumulate and store.tensor not in self._declared
        return is_whole and is_only and bool(store.axes) and store.guard == TRUE

    def _statement(self, store: Statement) -> Iterator[str]:
        speller, tensor, value = self._speller(), store.tensor, store.value
        if defines := self._defines(store):
            self._declared.add(tensor)
        yield from self._declare(tensor)
        is_cast = isinstance(value, Op) and value.name == "cast" and value.args[0].dtype.is_float
        value = value.children[0] if is_cast and value.dtype.is_float and not defines else value  # a store converts
        places = [] if defines else list(zip(store.subscripts, tensor.shape, strict=True))
        roots = [store.guard, *store.subscripts, value]
        binders = {axis: speller.binder(axis, roots, frozenset(), places) for axis in store.axes}
        has_tests = store.guard != TRUE
        steps = speller.named(roots, lambda node: node.free <= set(store.axes))
        if has_tests and isinstance(unnamed(value), Scan) and unnamed(value) not in speller.names:
            text = speller.text(value)
            steps.append(f"{speller.bind(value, 'scanned')} = {text}")
        is_short = not steps and not has_tests and store.axes == tuple(at for at in store.subscripts if at in binders)
        is_short = is_short and free_in(store.subscripts) == set(store.axes)
        subscripts = [
            binders[at] if is_short and isinstance(at, Index) else speller.text(at) for at in store.subscripts
        ]
        known = frozenset([*conjuncts(store.guard), *(op("lt", axis.start, axis.stop) for axis in store.axes)])
        target = f"{tensor.name}[{', '.join(subscripts)}]" if subscripts else tensor.name
        line = f"{target} {_SIGNS[store.accumulate]} {speller.text(value, known)}"
        body = [*steps, f"if {speller.text(store.guard)} {{", line, "}"] if has_tests else [*steps, line]
        if store.axes and not is_short:
            body = [f"forall {', '.join(binders.values())} {{", *body, "}"]
        yield from ["if true {", *body, "}"] if steps and not store.axes else body
