"""Changes to what a Program takes and gives, which leave its arithmetic alone."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from dslc.derive.tape import Tape, element
from dslc.dtypes import I64
from dslc.program.build import const
from dslc.program.expr import Expr, Index, Read, Tensor, Var, rewriter
from dslc.program.fresh import fresh_name, names_of
from dslc.program.ir import Program, Statement, reads_in
from dslc.program.signature import LEADING


def with_tensors(
    program: Program, change: Callable[[Tensor], Tensor], rule: Callable[[Expr], Expr] = lambda node: node
) -> Program:
    """Each tensor gives way to its `change`. `rule` sees each node first."""

    def rebuilt(node: Expr) -> Expr:
        node = rule(node)
        return replace(node, tensor=change(node.tensor)) if isinstance(node, Read) else node

    rewrite = rewriter(rebuilt)
    return replace(
        program,
        parameters=tuple(change(entry) if isinstance(entry, Tensor) else entry for entry in program.parameters),
        outputs=tuple(map(change, program.outputs)),
        temporaries=tuple(map(change, program.temporaries)),
        statements=tuple(replace(store.map(rewrite), tensor=change(store.tensor)) for store in program.statements),
    )


def pure(program: Program) -> Program:
    """Each `inout` becomes an input, and one more output with its new contents."""
    tape = Tape(program)
    written = [tensor for tensor in program.interface if tensor.role == "inout"]
    old = {tensor: replace(tensor, role="input") for tensor in written}
    new = {t: replace(t, name=fresh_name(f"{t.name}_new", tape.names), role="output") for t in written}

    def moved(node: Expr) -> Expr:
        if not (isinstance(node, Read) and node.tensor in old):
            return node
        if node.version == 0:
            return replace(node, tensor=old[node.tensor])
        return replace(node, tensor=new[node.tensor], version=node.version + 1)

    for tensor in written:
        tape.origin = next((store for store in program.statements if store.tensor == tensor), tape.origin)
        axes = tape.axes_for(tensor)
        tape.store(new[tensor], axes, axes, element(old[tensor], 0, axes))
    rewrite = rewriter(moved)
    for store in (store.map(rewrite) for store in program.statements):
        tape.add(replace(store, tensor=new[store.tensor], version=store.version + 1) if store.tensor in new else store)
    parameters = tuple(old.get(entry, entry) if isinstance(entry, Tensor) else entry for entry in program.parameters)
    return replace(tape.program(program), parameters=parameters, outputs=(*program.outputs, *new.values()))


def flattened(program: Program) -> tuple[Program, str]:
    """With one ordinary dimension in the place of `...`, and the name of its size."""
    rows = Var(I64, fresh_name("rows", names_of(program)))

    def rule(node: Expr) -> Expr:
        return rows if node == LEADING else node

    rewrite = rewriter(rule)
    flat = with_tensors(program, lambda tensor: replace(tensor, shape=tuple(map(rewrite, tensor.shape))), rule)
    requirements = tuple(replace(each, condition=rewrite(each.condition)) for each in program.requirements)
    sizes = tuple(rows if size == LEADING else size for size in program.sizes)
    return replace(flat, sizes=sizes, requirements=requirements), rows.name


def batched(program: Program, inputs: Collection[str]) -> Program:
    """A pure Program for a batch of calls. The `inputs` and all outputs have one more dimension, in front."""
    size = Var(I64, fresh_name("batch", names_of(program)))
    member = Tape(program).index("member", const(0), size)

    def has_batch(tensor: Tensor) -> bool:
        return tensor.role != "input" or tensor.name in inputs

    def rule(node: Expr) -> Expr:
        if isinstance(node, Read) and has_batch(node.tensor):
            return replace(node, subscripts=(member, *node.subscripts))
        return node

    wide = with_tensors(program, lambda t: replace(t, shape=(size, *t.shape)) if has_batch(t) else t, rule)
    statements = (replace(s, axes=(member, *s.axes), subscripts=(member, *s.subscripts)) for s in wide.statements)
    return replace(wide, name=f"{program.name}_batched", sizes=(*program.sizes, size), statements=tuple(statements))


def without_dead_code(program: Program) -> Program:
    """Keeps the stores that an output depends on."""
    needed: dict[Tensor, int] = {}
    kept: list[Statement] = []
    for store in reversed(program.statements):
        if store.tensor.role == "output" or store.version <= needed.get(store.tensor, 0):
            kept.append(store)
            for read in reads_in(store):
                needed[read.tensor] = max(needed.get(read.tensor, 0), read.version)
    temporaries = tuple(tensor for tensor in program.temporaries if tensor in needed)
    return replace(program, temporaries=temporaries, statements=tuple(reversed(kept)))


def equal_outputs(program: Program) -> dict[Tensor, Tensor]:
    """For each output that is stored just as an earlier one is, that earlier one."""
    first: dict[object, Tensor] = {}
    read, equal = {each.tensor for each in reads_in(*program.statements)}, {}
    for output in program.outputs:
        stores = [store for store in program.statements if store.tensor == output]
        if len(stores) == 1 and output not in read:
            store = stores[0].map(rewriter(_index_numbering(stores[0].axes)))
            key = output.dtype, output.shape, store.accumulate, store.expressions
            if first.setdefault(key, output) != output:
                equal[output] = first[key]
    return equal


def _index_numbering(axes: tuple[Index, ...]) -> Callable[[Expr], Expr]:
    """Names indices by their places, so that equal statements come out equal."""
    places = {axis.serial: -1 - place for place, axis in enumerate(axes)}
    return lambda n: replace(n, name="", serial=places[n.serial]) if isinstance(n, Index) and n.serial in places else n


def with_roles(program: Program, changed: Mapping[Tensor, Tensor]) -> Program:
    """A tensor that becomes an input has no stores any more, and is read as it comes."""

    def becomes_input(tensor: Tensor) -> bool:
        return tensor in changed and changed[tensor].role == "input"

    def rule(node: Expr) -> Expr:
        return replace(node, version=0) if isinstance(node, Read) and becomes_input(node.tensor) else node

    statements = tuple(store for store in program.statements if not becomes_input(store.tensor))
    new = with_tensors(replace(program, statements=statements), lambda tensor: changed.get(tensor, tensor), rule)
    others = (*new.outputs, *new.temporaries)
    return replace(
        new,
        parameters=(*new.parameters, *(tensor for tensor in others if tensor.role == "input")),
        outputs=tuple(tensor for tensor in others if tensor.role == "output"),
        temporaries=tuple(tensor for tensor in others if tensor.role == "temporary"),
    )
