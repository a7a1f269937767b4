"""Spots a `forall` that was meant as a `for`: its block updates a state, and seems to expect the running value."""

from collections.abc import Sequence

from dslc.errors import Diagnostic
from dslc.program.build import conjuncts, unnamed
from dslc.program.expr import Index, Op, Tensor, free_in
from dslc.program.ir import Statement, reads_in


def loop_hint(index: str) -> str:
    return f"to carry a value from one `{index}` to the next, write `for {index} in 0..N {{ ... }}`"


def running_values(indices: Sequence[Index], block: Sequence[Statement]) -> list[Diagnostic]:
    """At most one warning, for the statements of a `forall` over these indices."""
    started: set[Tensor] = set()  # a loop would reset these in each pass, so they are no states
    for update in (store for store in block if store.tensor not in started):
        place, name = free_in(update.subscripts), update.tensor.name
        is_fed_back = _reads_state(update, update.tensor)
        if not (update.accumulate or is_fed_back):
            started.add(update.tensor)
            continue
        for index in (index for index in indices if index not in place and not _picks_values(update, index)):
            hint = f"{loop_hint(index.name)}; otherwise move this statement out of the `forall`"
            if not update.accumulate and place.isdisjoint(indices):
                message = f"a `forall` is not a loop, so this updates `{name}` once, and not for each `{index.name}`"
                return [Diagnostic(update.span, message, hint, severity="warning")]
            if update.accumulate and (reader := update if is_fed_back else _reader(update, index, block)):
                message = f"a `forall` is not a loop, so `{name}` holds no running value along `{index.name}`"
                seen = (
                    "the result over all" if block.index(reader) > block.index(update) else "the value from before any"
                )
                notes = ((reader.span, f"this sees {seen} `{index.name}`"),) * (reader is not update)
                return [Diagnostic(update.span, message, hint, notes, "warning")]
    return []


def _picks_values(store: Statement, index: Index) -> bool:
    """Whether a test such as `t == 0`, or `start[t] <= i` for `h[i]`, ties an element to its own values of `index`."""
    place = free_in(store.subscripts)
    return any(
        (isinstance(test, Op) and test.name == "eq" and index in map(unnamed, test.args))
        or (index in test.free and not store.accumulate and not place.isdisjoint(test.free))
        for test in map(unnamed, conjuncts(store.guard))
    )


def _reads_state(store: Statement, state: Tensor, index: Index | None = None) -> bool:
    """With an index, only an element that is the same for all of its values counts."""
    return any(read.tensor == state and index not in free_in(read.subscripts) for read in reads_in(store))


def _reader(update: Statement, index: Index, block: Sequence[Statement]) -> Statement | None:
    """A store of the state for each value of `index`. One that relates a term to the total, as `x / sum`, means it."""
    sources: dict[Tensor, set[Tensor]] = {}
    terms: set[Tensor] = set()
    for store in block:
        varying = {read.tensor for read in reads_in(store) if index in free_in(read.subscripts)}
        data = varying.union(*(sources.get(tensor, ()) for tensor in varying))
        sources.setdefault(store.tensor, set()).update(data)
        if store is update:
            terms = data
        elif index in free_in(store.subscripts) and _reads_state(store, update.tensor, index) and not data & terms:
            return store
    return None
