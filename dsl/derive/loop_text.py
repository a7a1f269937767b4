"""A recurrence as a `for` loop in `.k` text."""

from collections.abc import Callable, Iterator, Sequence

from dslc.derive.spelling import Speller
from dslc.program.build import const, op, unnamed
from dslc.program.combiners import arguments_of, combine, combiner_of
from dslc.program.expr import Expr, Scan, Var, walk
from dslc.program.fresh import fresh_name
from dslc.program.ir import Statement
from dslc.program.poly import count_of, poly
from dslc.program.recurrences import is_recurrence, steps_of
from dslc.program.signature import LEADING


def loop_lines(stores: Sequence[Statement], new_speller: Callable[[], Speller], taken: set[str]) -> Iterator[str]:
    """Each of `stores` is of an item of one recurrence. The states get temporaries, whose names join `taken`."""
    results = [(store, node) for store in stores if is_recurrence(node := unnamed(store.value))]
    first, node = results[0]
    along = node.along if isinstance(node, Scan) else node.axes[0]
    owners = sorted((axis for axis in first.axes if axis != along), key=lambda axis: axis.stop != LEADING)
    found, _ = arguments_of([value.dtype for value in node.values])
    steps = combine(steps_of(combiner_of(node)), found, node.values)
    items = [each.item for _, each in results]
    for item in items:
        items += [at for at, each in enumerate(found) if at not in items and each in set(walk(steps[item]))]
    read = set(walk(*(steps[item] for item in items)))
    tensors = {item: fresh_name("state", taken) for item in sorted(items) if found[item] in read}

    speller = new_speller()
    ends = [
        f"{speller.text(index.start, above='and')}..{speller.text(index.stop, above='and')}"
        for index in (along, *owners)
    ]
    names = [speller.bind(axis, axis.name) for axis in owners]
    binders = [name if name == LEADING.name else f"{name} in {end}" for name, end in zip(names, ends[1:], strict=True)]
    opened, closed = ([f"forall {', '.join(binders)} {{"], ["}"]) if owners else ([], [])

    def listed(values: Sequence[Expr]) -> str:
        return f"[{', '.join(map(speller.text, values))}]" if values else ""

    place = listed([(poly(axis) - poly(axis.start)).expr() for axis in owners])
    shape = listed([axis.stop if axis.stop == LEADING else op("max", count_of(axis), 0) for axis in owners]) or "[]"
    yield from (f"{name}: {found[item].dtype}{shape}" for item, name in tensors.items())
    starts = [item for item in tensors if node.values[item] != const(0, found[item].dtype)]
    if starts:
        yield from [
            *opened,
            *(f"{tensors[item]}{place} = {speller.text(node.values[item])}" for item in starts),
            *closed,
        ]
    if isinstance(node, Scan) and node.reverse:
        last, passed = (poly(along.start) + poly(along.stop) - 1).expr(), speller.bind(Var(along.dtype, ""), "step")
        yield f"for {passed} in {ends[0]} {{"
        yield f"{speller.bind(along, along.name)} = {speller.text(last, above='+', chains=True)} - {passed}"
    else:
        yield f"for {speller.bind(along, along.name)} in {ends[0]} {{"
    yield from opened
    yield from (f"{speller.bind(found[item], 'before')} = {name}{place}" for item, name in tensors.items())
    yield from speller.named([steps[item] for item in items], lambda part: part.free <= {along, *owners})
    for item in items:
        if steps[item] not in speller.names:
            text = speller.text(steps[item])
            yield f"{speller.bind(steps[item], 'after')} = {text}"
    yield from (f"{name}{place} = {speller.names[steps[item]]}" for item, name in tensors.items())
    for store, each in results:
        yield f"{store.tensor.name}{listed(store.subscripts)} = {speller.names[steps[each.item]]}"
    yield from [*closed, "}"]
